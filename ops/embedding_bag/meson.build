library_sources += files(
  'backward_binned.cpp',
  'backward_op.cpp',
  'backward_sorted.cpp',
  'lookup.cpp',
  'op.cpp',
  'problem.cpp',
  'rows.cpp',
  'segmented.cpp',
)
