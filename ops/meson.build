families = [
  'conv',
  'conv_gradient',
  'custom',
  'embedding_bag',
  'pack',
  'pointwise',
  'pool',
  'reduce',
  'roi',
]

foreach family : families
  subdir(family)
  source_groups += {'ops_' + family: library_sources}
  library_sources = []
endforeach
