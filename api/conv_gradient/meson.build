library_sources += files(
  'as_forward.cpp',
  'data_direct.cpp',
  'lowering.cpp',
  'op.cpp',
  'parts.cpp',
  'strategies.cpp',
  'tap_phases.cpp',
  'weight_depthwise.cpp',
  'weight_gemm.cpp',
  'weight_gemm_tile.cpp',
  'weight_split.cpp',
)
