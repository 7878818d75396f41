library_sources += files(
  'executor.cpp',
  'options.cpp',
  'prepare.cpp',
  'run.cpp',
  'select.cpp',
  'trial.cpp',
  'workload.cpp',
)
