library_sources += files(
  'bench.cpp',
  'compare.cpp',
  'job.cpp',
  'kernel.cpp',
  'row.cpp',
  'row_reader.cpp',
  'template.cpp',
  'tune.cpp',
)
