library_sources += files(
  'floor.cpp',
  'op_task.cpp',
  'record_problem.cpp',
  'recorded.cpp',
  'tune.cpp',
  'worker.cpp',
)
