# Optimised in every build, since it is the inner loop of all kernel tests.
emulator_library = static_library(
  'emulator',
  'barriers.cpp',
  'fiber.cpp',
  'floats.cpp',
  'guarded_memory.cpp',
  'mbarrier.cpp',
  'scheduler.cpp',
  'shared_memory.cpp',
  'signal_trap.cpp',
  'tensor_map.cpp',
  'tma.cpp',
  'warp_matrix.cpp',
  'wgmma.cpp',
  include_directories: internal_includes,
  # The sanitizers cannot follow a switch of stacks.
  cpp_args: ['-fno-sanitize=all'],
  override_options: ['optimization=2'],
  build_by_default: false,
)
