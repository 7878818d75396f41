command_sources = files(
  'cache.cpp',
  'cache_records.cpp',
  'doctor.cpp',
  'gentle_stop.cpp',
  'options.cpp',
  'progress.cpp',
  'report.cpp',
  'rows.cpp',
  'run.cpp',
  'shape_name.cpp',
  'show.cpp',
  'tune.cpp',
  'tune_page.cpp',
  'tune_results.cpp',
  'warm.cpp',
)
if get_option('join_sources')
  command_sources = custom_target(input: command_sources, output: 'cli.unity.cpp', command: join_sources)
endif

# A library, so that the tests can give `run` the emulator in place of a GPU.
commands_library = static_library('kstamp_commands', command_sources, dependencies: kstamp_internal_dep)
commands_dep = declare_dependency(link_with: commands_library, dependencies: kstamp_internal_dep)

kstamp_command = executable(
  'kstamp',
  'main.cpp',
  dependencies: commands_dep,
  install: true,
)
