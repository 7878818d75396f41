# The Python package. All that goes into its wheel has the install tag `python-runtime`.

host_python = import('python').find_installation()
nanobind = run_command(
  [host_python, '-c', 'import nanobind; print(nanobind.__path__[0])'],
  check: false,
)
assert(nanobind.returncode() == 0, 'the Python package needs nanobind: pip install nanobind')
nanobind_folder = nanobind.stdout().strip()

# As flags, since Meson refuses an absolute path into the source tree, where a virtual environment may lie.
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
  'extension/module.cpp',
  'extension/plans.cpp',
  'extension/torch_calls.cpp',
  'extension/tuning.cpp',
  'extension/views.cpp',
  dependencies: [kstamp_internal_dep, nanobind_headers],
  gnu_symbol_visibility: 'hidden',
  pic: true,
)
bindings_dep = declare_dependency(
  link_whole: bindings_library,
  link_with: nanobind_library,
  dependencies: kstamp_internal_dep,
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
  exclude_directories: ['__pycache__', 'torch/__pycache__'],
  install_tag: 'python-runtime',
)
