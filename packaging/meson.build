# What other projects use: the library that exports only the public interface, its headers, and its
# descriptions for pkg-config, CMake and Meson.

version = meson.project_version()
release = version.split('.')
assert(
  import('fs').read('../include/kstamp/version.h').contains('KSTAMP_VERSION "@0@"'.format(version)),
  'include/kstamp/version.h must give the version of meson.build, ' + version,
)

# The soname stands for the C interface, which only grows. exports.py guards the C++ one.
soversion = '0'
is_static = get_option('default_library') == 'static'
library_folder = get_option('prefix') / get_option('libdir')

facts = configuration_data({
  'VERSION': version,
  'MAJOR': release[0],
  'MINOR': release[1],
  'SOVERSION': soversion,
  'TYPE': is_static ? 'STATIC' : 'SHARED',
  'FILE': is_static ? 'libkstamp.a' : 'libkstamp.so.' + soversion,
})
# A C compiler links none of these by itself.
system_libraries = [cpp.get_define('_LIBCPP_VERSION', prefix: '#include <version>') == '' ? '-lstdc++' : '-lc++']
system_libraries += ['-lm', '-ldl', '-pthread']
facts.set('LIBS', is_static ? ' '.join(system_libraries) : '')
facts.set('PRIVATE_LIBS', is_static ? '' : ' '.join(system_libraries))
# Every path is relative to the library's folder, so that an installation can be moved.
foreach name : ['bindir', 'includedir']
  path = run_command(
    [python, '-c', 'import os, sys; print(os.path.relpath(*sys.argv[1:]))'],
    [get_option('prefix') / get_option(name), library_folder],
    check: true,
  )
  facts.set(name.to_upper(), path.stdout().strip())
endforeach

exports = custom_target(
  'exports',
  input: 'exports.py',
  output: 'exports.map',
  depfile: 'exports.d',
  command: [
    python,
    '@INPUT@',
    meson.project_source_root() / 'include/kstamp',
    release[0] + '.' + release[1],
    '@OUTPUT@',
    '@DEPFILE@',
  ],
)
public_library = library(
  'kstamp',
  link_whole: kstamp_library,
  link_args: '-Wl,--version-script=' + meson.current_build_dir() / 'exports.map',
  link_depends: exports,
  dependencies: system_dependencies,
  version: '.'.join([soversion, release[1], release[2]]),
  soversion: soversion,
  install: true,
)
kstamp_dep = declare_dependency(
  link_with: public_library,
  include_directories: public_includes,
  dependencies: system_dependencies,
  version: version,
)
meson.override_dependency('kstamp', kstamp_dep)
meson.override_find_program('kstamp', kstamp_command)

install_subdir('../include', install_dir: get_option('includedir'), strip_directory: true, install_tag: 'devel')
foreach file, folder : {
  'kstamp.pc': 'pkgconfig',
  'kstamp-config.cmake': 'cmake/kstamp',
  'kstamp-config-version.cmake': 'cmake/kstamp',
}
  configure_file(
    input: file + '.in',
    output: file,
    configuration: facts,
    install_dir: get_option('libdir') / folder,
    install_tag: 'devel',
  )
endforeach
