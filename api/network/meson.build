library_sources += files(
  'prepare.cpp',
  'run.cpp',
  'select.cpp',
  'trial.cpp',
)
