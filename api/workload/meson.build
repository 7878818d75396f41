library_sources += files(
  'conv_shorthand.cpp',
  'read_file.cpp',
  'read_row.cpp',
  'source.cpp',
  'synonyms.cpp',
  'write_row.cpp',
)
