library_sources += files(
  'bundle.cpp',
  'bundle_format.cpp',
  'entry.cpp',
  'eviction.cpp',
  'file.cpp',
  'folder.cpp',
  'layers.cpp',
  'line_log.cpp',
  'records.cpp',
  'update.cpp',
)
