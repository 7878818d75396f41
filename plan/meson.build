library_sources += files(
  'call.cpp',
  'epilogue.cpp',
  'plan_state.cpp',
  'problem.cpp',
  'recipe.cpp',
  'record_file.cpp',
  'recorded.cpp',
  'records.cpp',
  'select.cpp',
  'setting.cpp',
  'signature.cpp',
  'warmed_tiles.cpp',
)
