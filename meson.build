project(
  'kstamp',
  'cpp',
  version: '0.1.0',
  meson_version: '>=0.63',
  default_options: ['cpp_std=c++20', 'warning_level=2', 'debug=false', 'optimization=2'],
)

cpp = meson.get_compiler('cpp')
python = find_program('python3')

# All five are used as headers alone, and libcuda and libnvrtc are opened at run time, so a build runs on a
# machine that has none of them.
header_dependencies = []
foreach header, source : {
  'fmt/core.h': 'fmt',
  'xxhash.h': 'xxhash',
  'nlohmann/json.hpp': 'nlohmann_json',
  'CLI/CLI.hpp': 'cli11',
  'protozero/pbf_reader.hpp': 'protozero',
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
if get_option('join_sources')
  # g++ takes an included source for a header, whose anonymous types would differ between its users.
  add_project_arguments(cpp.get_supported_arguments('-Wno-subobject-linkage'), language: 'cpp')
endif
system_dependencies = [dependency('threads'), cpp.find_library('dl', required: false)]

public_includes = include_directories('include')
internal_includes = include_directories('.', 'include')

# Each folder lists its files in `library_sources`. ops/ adds a group for each of its families.
source_groups = {}
foreach folder : ['base', 'cache', 'jit', 'plan', 'ops', 'tune', 'graph', 'api']
  library_sources = []
  subdir(folder)
  source_groups += {folder: library_sources}
endforeach

# A group compiles as one unit, since most of a file's time goes into the standard library's templates. So the
# names in anonymous namespaces must differ within a group.
join_sources = [python, files('scripts/unity.py'), '@OUTPUT@', meson.current_source_dir(), '@INPUT@']
library_sources = []
foreach name, sources : source_groups
  if get_option('join_sources') and sources.length() > 1
    sources = custom_target(input: sources, output: name + '.unity.cpp', command: join_sources)
  endif
  library_sources += sources
endforeach
subdir('templates')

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
  elif option == 'tests' and get_option('python')
    # The extension's twin for the emulator, which is built only when it is named.
    subdir('tests/harness')
    subdir('tests/python')
  endif
endforeach
