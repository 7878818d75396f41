command_sources = files(
  'cache.cpp',
  'cache_records.cpp',
  'disassemble.cpp',
  'doctor.cpp',
  'gentle_stop.cpp',
  'models.cpp',
  'options.cpp',
  'progress.cpp',
  'report.cpp',
  'rows.cpp',
  'run.cpp',
  'run_custom.cpp',
  'run_network.cpp',
  'shape_name.cpp',
  'show.cpp',
  'show_network.cpp',
  'tensor_files.cpp',
  'tune.cpp',
  'tune_page.cpp',
  'tune_results.cpp',
  'warm.cpp',
)
if get_option('join_sources')
  command_sources = custom_target(input: command_sources, output: 'cli.unity.cpp', command: join_sources)
endif

# The commands only parse arguments and print, so they are not worth the time to optimise. As a library, they
# let the tests give `run` the emulator in place of a GPU.
commands_library = static_library(
  'kstamp_commands',
  command_sources,
  dependencies: kstamp_internal_dep,
  override_options: ['optimization=0'],
)
commands_dep = declare_dependency(link_with: commands_library, dependencies: kstamp_internal_dep)

main_library = static_library(
  'kstamp_main',
  'main.cpp',
  dependencies: kstamp_internal_dep,
  override_options: ['optimization=0'],
)
# The library comes first, so that the linker keeps its optimised copy of every inline function.
command_parts = [kstamp_library, commands_library, main_library]
kstamp_command = executable('kstamp', link_whole: command_parts, dependencies: system_dependencies, install: true)
