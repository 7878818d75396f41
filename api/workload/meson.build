library_sources += files(
  'axis_shorthand.cpp',
  'custom_launch.cpp',
  'custom_row.cpp',
  'npy.cpp',
  'read_file.cpp',
  'read_row.cpp',
  'record_problem.cpp',
  'source.cpp',
  'synonyms.cpp',
)
