library_sources += files(
  'as_forward.cpp',
  'data_direct.cpp',
  'lowering.cpp',
  'op.cpp',
  'parts.cpp',
  'strategies.cpp',
  'tap_phases.cpp',
)
