library_sources += files(
  'boundary.cpp',
  'code.cpp',
  'kernel.cpp',
  'network.cpp',
  'network_plan.cpp',
  'plan.cpp',
  'runtime.cpp',
  'tensors.cpp',
)
