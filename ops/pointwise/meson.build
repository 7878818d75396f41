library_sources += files(
  'descriptor.cpp',
  'direct.cpp',
  'general.cpp',
  'nest.cpp',
  'op.cpp',
  'stamped.cpp',
  'transpose.cpp',
)
