library_sources += files(
  'cost.cpp',
  'descriptors.cpp',
  'geometry.cpp',
  'op.cpp',
  'strategies.cpp',
)
