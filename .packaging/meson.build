# What is installed for those who build against coppice. The two include roots become one.
pkgconfig = import('pkgconfig')
pkgconfig_dir = get_option('datadir') / 'pkgconfig'

install_subdir('../include/coppice', install_dir: get_option('includedir'))
pkgconfig.generate(
  name: 'coppice-core',
  description: 'Plans collective communication for non-uniform networks (header-only, C++20)',
  extra_cflags: '-I${coredir}',
  variables: {'coredir': '${includedir}'},
  uninstalled_variables: {'coredir': meson.project_source_root() / 'include'},
  install_dir: pkgconfig_dir,
)

if has_transports
  install_subdir('../transports/coppice', install_dir: get_option('includedir'))
  pkgconfig.generate(
    name: 'coppice',
    description: 'Collective communication for non-uniform networks (header-only, C++20)',
    libraries: libraries,
    extra_cflags: ['-I${coredir}', '-I${transportsdir}'] + loaded_args,
    variables: {'coredir': '${includedir}', 'transportsdir': '${includedir}'},
    uninstalled_variables: {
      'coredir': meson.project_source_root() / 'include',
      'transportsdir': meson.project_source_root() / 'transports',
    },
    install_dir: pkgconfig_dir,
  )
endif

if installs_compiled
  pkgconfig.generate(
    name: 'coppice-compiled',
    description: 'Collective communication for non-uniform networks (a static library, C++20)',
    libraries: ['-L${archivedir}', '-lcoppice'],
    requires: 'coppice = ' + meson.project_version(),
    extra_cflags: separately,
    variables: {'archivedir': '${prefix}' / get_option('libdir')},
    uninstalled_variables: {'archivedir': meson.project_build_root()},
    install_dir: pkgconfig_dir,
  )
endif

# Meson's own helpers for these files would make installing depend on CMake.
cmake_dir = get_option('datadir') / 'cmake/coppice'
foreach name : ['coppice-config.cmake', 'coppice-config-version.cmake']
  configure_file(
    input: name + '.in',
    output: name,
    format: 'cmake@',
    configuration: {
      'version': meson.project_version(),
      'cmake_dir': get_option('prefix') / cmake_dir,
      'include_dir': get_option('prefix') / get_option('includedir'),
      'lib_dir': get_option('prefix') / get_option('libdir'),
      'has_compiled': installs_compiled.to_string(),
      'has_transports': has_transports.to_string(),
      'loaded_args': ';'.join(loaded_args),
    },
    install_dir: cmake_dir,
  )
endforeach
