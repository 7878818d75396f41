library_sources += files(
  'options.cpp',
  'prepare.cpp',
  'run.cpp',
  'select.cpp',
  'trial.cpp',
  'workload.cpp',
)
