project(
  'coppice',
  'cpp',
  version: '0.1.0',
  license: 'Apache-2.0',
  meson_version: '>=1.0.0',
  default_options: ['optimization=2', 'debug=false', 'warning_level=3'],
)

fs = import('fs')
add_project_arguments('-Wshadow', language: 'cpp')

# The standard travels with the dependency, so that a parent project needs no setting of its own.
# One that has chosen C++20 or later keeps its choice.
standard = get_option('cpp_std').contains('++2') ? [] : ['-std=c++20']

libraries = [
  dependency('boost', version: '>=1.74'),
  dependency('dl'),
  dependency('openssl', version: '>=1.1.1'),
  dependency('pugixml'),
  dependency('threads'),
  dependency('tomlplusplus', version: '>=3.3'),
]

# Only the headers of libfabric and UCX are needed: each is loaded when it is chosen.
fabric_args = []
foreach name, package : {'ofi': ['libfabric', '>=1.11'], 'ucx': ['ucx', '>=1.12']}
  found = dependency(package[0], version: package[1], method: 'pkg-config', required: get_option(name))
  if not found.found()
    fabric_args += '-DCOPPICE_WITHOUT_' + name.to_upper()
  elif found.get_variable('includedir') != '/usr/include'
    fabric_args += '-isystem' + found.get_variable('includedir')
  endif
endforeach

# Planning alone, which needs only the standard library.
coppice_core_dep = declare_dependency(
  include_directories: include_directories('include'),
  compile_args: standard,
)

# The whole library, header-only.
coppice_dep = declare_dependency(
  include_directories: include_directories('transports'),
  compile_args: fabric_args,
  dependencies: [coppice_core_dep, libraries],
)
meson.override_dependency('coppice', coppice_dep)

# The whole library, with its transports compiled once.
separately = ['-DCOPPICE_SEPARATE_COMPILATION']
coppice_compiled_dep = declare_dependency(
  dependencies: coppice_dep,
  compile_args: separately,
  link_with: static_library(
    'coppice',
    'transports/compiled.cpp',
    cpp_args: separately,
    dependencies: coppice_dep,
    build_by_default: false,
  ),
)

install_subdir('include/coppice', install_dir: get_option('includedir'))
install_subdir('transports/coppice', install_dir: get_option('includedir'))
import('pkgconfig').generate(
  name: 'coppice',
  description: 'Collective communication for non-uniform networks (header-only, C++20)',
  libraries: libraries,
  # The two include roots are one once installed.
  extra_cflags: ['-I${coredir}', '-I${transportsdir}'] + fabric_args,
  variables: {'coredir': '${includedir}', 'transportsdir': '${includedir}'},
  uninstalled_variables: {'coredir': '${srcdir}/include', 'transportsdir': '${srcdir}/transports'},
  install_dir: get_option('datadir') / 'pkgconfig',
)

wanted = {}
foreach part : ['commands', 'benchmarks', 'examples', 'tests']
  wanted += {part: get_option(part).disable_auto_if(meson.is_subproject())}
endforeach

# Programs that the tests with real processes start.
tested_programs = []

subdir('bench')
if wanted['examples'].allowed()
  subdir('examples')
endif
subdir('tests')
