library_sources += files(
  'channel.cpp',
  'compile_queue.cpp',
  'contest.cpp',
  'record_file.cpp',
  'records.cpp',
  'recycling_device.cpp',
  'search.cpp',
  'setting.cpp',
  'sweep.cpp',
  'trial_log.cpp',
  'worker.cpp',
  'worker_process.cpp',
)
