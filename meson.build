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

# Planning alone, which needs only the standard library.
coppice_core_dep = declare_dependency(
  include_directories: include_directories('include'),
  compile_args: standard,
)
meson.override_dependency('coppice-core', coppice_core_dep)

# A parent project that wants only the core need not have any of these.
transports = get_option('transports')
required = transports.auto() and not meson.is_subproject() ? true : transports
# Meson 1.13 overlooks a Boost that has only headers, which is all that is needed.
has_boost_headers = meson.get_compiler('cpp').compiles(
  '#include <boost/version.hpp>\nstatic_assert(BOOST_VERSION >= 107400);',
)
boost = dependency('boost', version: '>=1.74', required: has_boost_headers ? false : required)
libraries = [
  has_boost_headers and not boost.found() ? declare_dependency() : boost,
  dependency('dl', required: required),
  dependency('openssl', version: '>=1.1.1', required: required, allow_fallback: true),
  dependency('pugixml', required: required, allow_fallback: true),
  dependency('threads', required: required),
  dependency('tomlplusplus', version: '>=3.3', required: required, allow_fallback: true),
]
has_transports = true
foreach library : libraries
  has_transports = has_transports and library.found()
endforeach

# Only the headers of these are needed: each is loaded when it is chosen.
loaded = {'ofi': ['libfabric', '>=1.11'], 'ucx': ['ucx', '>=1.12'], 'pmix': ['pmix', '>=3']}
loaded += {'yaml': ['yaml-0.1', '>=0.1.7']}
loaded_args = []
foreach name, package : has_transports ? loaded : {}
  found = dependency(package[0], version: package[1], method: 'pkg-config', required: get_option(name))
  if not found.found()
    loaded_args += '-DCOPPICE_WITHOUT_' + name.to_upper()
  elif found.get_variable('includedir') != '/usr/include'
    loaded_args += '-isystem' + found.get_variable('includedir')
  endif
endforeach

installs_compiled = has_transports and not meson.is_subproject()
if not has_transports
  subdir('.packaging')
  message('Only coppice-core is provided: coppice needs Boost, OpenSSL, pugixml and toml++.')
  subdir_done()
endif

# The whole library, header-only.
coppice_dep = declare_dependency(
  include_directories: include_directories('transports'),
  compile_args: loaded_args,
  dependencies: [coppice_core_dep, libraries],
)
meson.override_dependency('coppice', coppice_dep)

# The whole library, compiled once. A subproject builds it only for a parent that links to it.
separately = ['-DCOPPICE_SEPARATE_COMPILATION']
compiled = static_library(
  'coppice',
  'transports/compiled.cpp',
  cpp_args: separately,
  dependencies: coppice_dep,
  pic: true,
  build_by_default: installs_compiled,
  install: installs_compiled,
)
coppice_compiled_dep = declare_dependency(
  dependencies: coppice_dep,
  compile_args: separately,
  link_with: compiled,
)
meson.override_dependency('coppice-compiled', coppice_compiled_dep)
subdir('.packaging')

wanted = {}
foreach part : ['commands', 'benchmarks', 'examples', 'tests', 'c', 'mpi']
  wanted += {part: get_option(part).disable_auto_if(meson.is_subproject())}
endforeach

# Programs that the tests with real processes start.
tested_programs = []

cli11_dep = dependency('CLI11', required: wanted['commands'])
subdir('bench')
if cli11_dep.found()
  subdir('transports/gateway')
endif
if wanted['commands'].allowed()
  subdir('examples/cp')
endif
if wanted['examples'].allowed()
  subdir('examples')
endif
subdir('examples/bindings')
subdir('tests')
