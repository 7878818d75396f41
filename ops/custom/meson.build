library_sources += files(
  'kernel.cpp',
  'row.cpp',
  'template.cpp',
)
