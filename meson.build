project(
  'kstamp',
  'cpp',
  version: '0.1.0',
  meson_version: '>=0.63',
  default_options: ['cpp_std=c++20', 'warning_level=2', 'debug=false', 'optimization=2'],
)

cpp = meson.get_compiler('cpp')
python = find_program('python3')

# All four are used as headers alone, and libcuda and libnvrtc are opened at run time, so a build runs on a
# machine that has none of them.
header_dependencies = []
foreach header, source : {
  'fmt/core.h': 'fmt',
  'xxhash.h': 'xxhash',
  'nlohmann/json.hpp': 'nlohmann_json',
  'CLI/CLI.hpp': 'cli11',
}
  if not cpp.has_header(header)
    # As under pip, where nobody has run scripts/setup.
    fetched = subproject(source, required: false)
    if not fetched.found()
      error('@0@ is missing, and git could not fetch it. scripts/setup installs it.'.format(header))
    endif
    header_dependencies += fetched.get_variable('headers_dep')
  endif
endforeach
add_project_arguments('-DFMT_ASSERT(condition,message)=((void)0)', language: 'cpp')
system_dependencies = [dependency('threads'), cpp.find_library('dl', required: false)]

public_includes = include_directories('include')
internal_includes = include_directories('.', 'include')

library_sources = []
subdir('base')
subdir('templates')
subdir('cache')
subdir('jit')
subdir('plan')
subdir('ops')
subdir('tune')
subdir('api')

# The sources are compiled once, into this archive. The command, the tests and the benchmarks link it, internals
# and all. packaging/ makes the installed library and `kstamp_dep` of the same objects.
kstamp_library = static_library(
  'kstamp',
  library_sources,
  include_directories: internal_includes,
  dependencies: [header_dependencies, system_dependencies],
  pic: true,
)
kstamp_internal_dep = declare_dependency(
  link_with: kstamp_library,
  include_directories: internal_includes,
  dependencies: [header_dependencies, system_dependencies],
)

subdir('cli')
subdir('packaging')
if get_option('python')
  subdir('python')
endif
foreach option, folder : {'examples': 'examples', 'benchmarks': 'bench', 'tests': 'tests'}
  if get_option(option).disable_auto_if(meson.is_subproject()).allowed()
    subdir(folder)
  endif
endforeach
