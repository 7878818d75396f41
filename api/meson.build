subdir('c')
subdir('network')
subdir('workload')
library_sources += files(
  'custom_task.cpp',
  'network.cpp',
  'plan.cpp',
  'registry.cpp',
  'runtime.cpp',
  'select_each.cpp',
  'tune.cpp',
  'worker.cpp',
)
