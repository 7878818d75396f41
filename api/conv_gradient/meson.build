library_sources += files(
  'op.cpp',
  'parts.cpp',
  'strategies.cpp',
)
