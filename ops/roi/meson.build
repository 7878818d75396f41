library_sources += files(
  'direct.cpp',
  'gather.cpp',
  'op.cpp',
  'planes.cpp',
  'samples.cpp',
  'shape.cpp',
  'tiles.cpp',
)
