library_sources += files(
  'kernel.cpp',
  'options.cpp',
  'row.cpp',
  'template.cpp',
)
