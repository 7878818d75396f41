subdir('c')
subdir('network')
subdir('workload')
library_sources += files(
  'network.cpp',
  'plan.cpp',
  'registry.cpp',
  'runtime.cpp',
  'select_each.cpp',
  'tune.cpp',
  'worker.cpp',
)
