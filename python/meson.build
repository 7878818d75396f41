# The Python package. All that goes into its wheel has the install tag `python-runtime`.

host_python = import('python').find_installation()
# DLPack has no package of its own on PyPI, and distributions ship releases without the exchange API of 1.2.
# apache-tvm-ffi carries its header unchanged, and nothing else of that package is used.
package_folders = {}
foreach module, package : {'nanobind': 'nanobind', 'tvm_ffi': 'apache-tvm-ffi'}
  found = run_command(
    [host_python, '-c', 'import importlib.util, sys; print(*importlib.util.find_spec(sys.argv[1]).submodule_search_locations)'],
    module,
    check: false,
  )
  assert(found.returncode() == 0, 'building the Python package needs @0@: pip install @0@'.format(package))
  package_folders += {module: found.stdout().strip()}
endforeach
nanobind_folder = package_folders['nanobind']

# As flags, since Meson refuses an absolute path into the source tree, where a virtual environment may lie.
dlpack_header = declare_dependency(compile_args: '-isystem' + package_folders['tvm_ffi'] / 'include')
nanobind_headers = declare_dependency(
  compile_args: [
    '-isystem' + nanobind_folder / 'include',
    '-isystem' + nanobind_folder / 'ext/robin_map/include',
    '-DNDEBUG',
    '-fno-strict-aliasing',
  ],
  dependencies: host_python.dependency(include_type: 'system'),
)
nanobind_library = static_library(
  'nanobind',
  nanobind_folder / 'src/nb_combined.cpp',
  cpp_args: ['-DNB_COMPACT_ASSERTIONS', '-w'],
  dependencies: nanobind_headers,
  gnu_symbol_visibility: 'hidden',
  pic: true,
)

# All but gpu.cpp, so that the tests can link the emulator in its place.
bindings_library = static_library(
  'kstamp_bindings',
  'extension/custom.cpp',
  'extension/graph.cpp',
  'extension/guards.cpp',
  'extension/module.cpp',
  'extension/networks.cpp',
  'extension/parts.cpp',
  'extension/plans.cpp',
  'extension/torch_backward.cpp',
  'extension/torch_calls.cpp',
  'extension/torch_lists.cpp',
  'extension/tuning.cpp',
  'extension/views.cpp',
  dependencies: [kstamp_internal_dep, nanobind_headers, dlpack_header],
  gnu_symbol_visibility: 'hidden',
  pic: true,
)
bindings_dep = declare_dependency(
  link_whole: bindings_library,
  link_with: nanobind_library,
  dependencies: [kstamp_internal_dep, dlpack_header],
)

# It exports only its entry, so that it cannot clash with a libkstamp of another release in the same process.
host_python.extension_module(
  '_core',
  'extension/gpu.cpp',
  dependencies: bindings_dep,
  link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'extension/exports.map',
  link_depends: 'extension/exports.map',
  subdir: 'kstamp',
  install: true,
  install_tag: 'python-runtime',
)

executable(
  'kstamp',
  link_whole: command_parts,
  dependencies: system_dependencies,
  install: true,
  install_dir: host_python.get_install_dir(pure: false) / 'kstamp/bin',
  install_tag: 'python-runtime',
)

install_subdir(
  'kstamp',
  install_dir: host_python.get_install_dir(pure: false),
  exclude_directories: ['__pycache__', 'torch/__pycache__', 'torch/_rules/__pycache__'],
  install_tag: 'python-runtime',
)
