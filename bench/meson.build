executable('launch_cost', 'launch_cost.cpp', dependencies: kstamp_internal_dep)
executable(
  'cache_bench',
  'cache_bench.cpp',
  '../tests/support/child.cpp',
  '../tests/support/temporary_folder.cpp',
  dependencies: kstamp_internal_dep,
)
executable(
  'custom_compile',
  'custom_compile.cpp',
  '../tests/support/temporary_folder.cpp',
  dependencies: kstamp_internal_dep,
)
probe_library = static_library('probe', 'cost_model/probe.cpp', dependencies: kstamp_internal_dep)
executable('cost_model_probe', 'cost_model/main.cpp', link_with: probe_library, dependencies: kstamp_internal_dep)
