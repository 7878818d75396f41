library_sources += files(
  'formula.cpp',
  'kernel.cpp',
  'numbers.cpp',
  'options.cpp',
  'row.cpp',
  'row_state.cpp',
  'select.cpp',
  'template.cpp',
  'tensor_map.cpp',
  'variables.cpp',
)
