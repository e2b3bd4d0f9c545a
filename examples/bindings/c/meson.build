c_library = shared_library(
  'coppice-c',
  'collectives.cpp',
  'errors.cpp',
  'jobs.cpp',
  'messages.cpp',
  'operators.cpp',
  'requests.cpp',
  dependencies: coppice_compiled_dep,
  link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map',
  link_depends: 'exports.map',
  override_options: ['unity=on', 'unity_size=6'],
  version: meson.project_version(),
  install: true,
)
tested_programs += c_library
install_headers('coppice.h')
meson.override_dependency(
  'coppice-c',
  declare_dependency(include_directories: '.', link_with: c_library),
)

# Given the target itself, Meson would have C programs need the packages that are inside it.
pkgconfig.generate(
  name: 'coppice-c',
  description: 'Collective communication for non-uniform networks (a shared library, C99)',
  libraries: ['-L${shareddir}', '-lcoppice-c'],
  extra_cflags: '-I${headerdir}',
  variables: {'headerdir': '${includedir}', 'shareddir': '${prefix}' / get_option('libdir')},
  uninstalled_variables: {
    'headerdir': meson.current_source_dir(),
    'shareddir': meson.current_build_dir(),
  },
  install_dir: pkgconfig_dir,
)
