test_files = [
  'api/capture_test.cpp',
  'api/check_test.cpp',
  'api/extremes_test.cpp',
  'api/plan_test.cpp',
  'api/prepare_test.cpp',
  'api/select_each_test.cpp',
  'api/substitute_test.cpp',
  'c/interface_test.cpp',
  'c/kernel_test.cpp',
  'c/network_test.cpp',
  'cache/bundle_test.cpp',
  'cache/folder_test.cpp',
  'cache/formats_test.cpp',
  'cache/layers_test.cpp',
  'cache/update_test.cpp',
  'cache/version_1_test.cpp',
  'cli/cache_records_test.cpp',
  'cli/cache_test.cpp',
  'cli/command_test.cpp',
  'cli/network_test.cpp',
  'cli/npy_test.cpp',
  'cli/run_test.cpp',
  'cli/user_text_test.cpp',
  'cli/warm_test.cpp',
  'conv/adapter_test.cpp',
  'conv/cases_test.cpp',
  'conv/compilers_test.cpp',
  'conv/direct_tiled_test.cpp',
  'conv/expression_test.cpp',
  'conv/gemm_mma_test.cpp',
  'conv/grouped_test.cpp',
  'conv/linear_test.cpp',
  'conv/patch_wgmma_test.cpp',
  'conv/planes_test.cpp',
  'conv/planning_test.cpp',
  'conv/stacked_test.cpp',
  'conv/stem_test.cpp',
  'conv/swapped_test.cpp',
  'conv/multicast_test.cpp',
  'conv/wgmma_test.cpp',
  'conv_gradient/data_test.cpp',
  'conv_gradient/transpose_test.cpp',
  'conv_gradient/weight_test.cpp',
  'conv_gradient/wgmma_test.cpp',
  'custom/formula_test.cpp',
  'custom/include_test.cpp',
  'custom/launch_test.cpp',
  'custom/options_test.cpp',
  'custom/row_run_test.cpp',
  'custom/row_test.cpp',
  'custom/stamp_test.cpp',
  'custom/tensor_map_test.cpp',
  'custom/tune_test.cpp',
  'custom/variables_test.cpp',
  'embedding_bag/backward_test.cpp',
  'embedding_bag/cases_test.cpp',
  'embedding_bag/planning_test.cpp',
  'embedding_bag/random_test.cpp',
  'embedding_bag/tables_test.cpp',
  'gemm/pipeline_test.cpp',
  'graph/embedding_test.cpp',
  'graph/memory_test.cpp',
  'graph/passes_test.cpp',
  'graph/plan_test.cpp',
  'graph/random_test.cpp',
  'harness/faults_test.cpp',
  'harness/matrix_test.cpp',
  'harness/threads_test.cpp',
  'harness/tma_test.cpp',
  'jit/compiler_choice_test.cpp',
  'jit/contexts_test.cpp',
  'jit/driver_abi_test.cpp',
  'jit/kernel_store_race_test.cpp',
  'jit/kernel_store_test.cpp',
  'jit/nvrtc_test.cpp',
  'jit/stalls_test.cpp',
  'jit/stamp_test.cpp',
  'jit/target_test.cpp',
  'pack/pack_test.cpp',
  'pointwise/functions_test.cpp',
  'pointwise/pointwise_test.cpp',
  'pool/pool_test.cpp',
  'pool/resize_test.cpp',
  'reduce/cases_test.cpp',
  'reduce/random_test.cpp',
  'onnx/network_test.cpp',
  'onnx/property_test.cpp',
  'onnx/reader_test.cpp',
  'onnx/translate_test.cpp',
  'roi/backward_test.cpp',
  'roi/cases_test.cpp',
  'roi/dynamic_test.cpp',
  'roi/planning_test.cpp',
  'roi/random_test.cpp',
  'support/backends_test.cpp',
  'support/support_test.cpp',
  'tune/command_test.cpp',
  'tune/compiler_pool_test.cpp',
  'tune/formats_test.cpp',
  'tune/records_test.cpp',
  'tune/search_test.cpp',
  'tune/sweep_test.cpp',
  'workload/property_test.cpp',
  'workload/read_test.cpp',
  'workload/words_test.cpp',
]

support_sources = files(
  'conv/problems.cpp',
  'graph/builder.cpp',
  'graph/random_network.cpp',
  'harness/emulator.cpp',
  'harness/host_compiler.cpp',
  'harness/probe.cpp',
  'onnx/writer.cpp',
  'support/allocations.cpp',
  'support/backends.cpp',
  'support/child.cpp',
  'support/command.cpp',
  'support/compilers.cpp',
  'support/environment.cpp',
  'support/mock_driver.cpp',
  'support/plans.cpp',
  'support/process.cpp',
  'support/repository.cpp',
  'support/temporary_folder.cpp',
  'support/throws.cpp',
  'support/tuning.cpp',
  'support/views.cpp',
  'tune/jobs.cpp',
)

if not cpp.has_header('doctest/doctest.h', required: get_option('tests').enabled())
  warning('doctest is missing, so there are no tests. scripts/setup installs it.')
  subdir_done()
endif

subdir('harness')

# Apart, since doctest's implementation cannot follow the precompiled header, which includes doctest.
doctest_arguments = ['-DDOCTEST_CONFIG_SUPER_FAST_ASSERTS', '-DDOCTEST_CONFIG_USE_STD_HEADERS']
tests_main = static_library(
  'tests_main',
  'main.cpp',
  cpp_args: doctest_arguments,
  dependencies: kstamp_internal_dep,
  override_options: ['optimization=0'],
)

kstamp_tests = executable(
  'kstamp_tests',
  support_sources,
  test_files,
  cpp_args: [doctest_arguments, '-idirafter/usr/local/cuda/include'],
  cpp_pch: 'pch/libraries.hpp',
  dependencies: commands_dep,
  # Emulated kernels are loaded at run time, and call into the executable.
  link_whole: [emulator_library, tests_main],
  export_dynamic: true,
  # Test bodies spend their time in the library, the compilers and the emulator.
  override_options: ['optimization=0'],
)

mock_driver = shared_module(
  'mock_driver',
  'jit/mock_driver/contexts.cpp',
  'jit/mock_driver/streams.cpp',
  'jit/mock_driver/unsupported.cpp',
  include_directories: internal_includes,
)
if is_variable('probe_library')
  executable(
    'emulated_probe',
    'bench/emulated_probe.cpp',
    'harness/emulator.cpp',
    'harness/host_compiler.cpp',
    'support/process.cpp',
    'support/repository.cpp',
    'support/temporary_folder.cpp',
    link_with: probe_library,
    dependencies: kstamp_internal_dep,
    link_whole: emulator_library,
    export_dynamic: true,
    override_options: ['optimization=0'],
  )
endif
subdir('fuzz')

subdir('peers')
if get_option('python')
  subdir('python')
endif

foreach file : test_files
  test(
    file.split('.')[0].split('_test')[0],
    kstamp_tests,
    args: ['--source-file=*tests/' + file, '--test-suite-exclude=gpu'],
    depends: kstamp_command,
    workdir: meson.project_source_root(),
    timeout: 1200,
  )
endforeach
