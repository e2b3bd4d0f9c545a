# A project of its own, since pip builds the folder that holds pyproject.toml.
project(
  'coppice',
  'cpp',
  version: run_command(
    ['sed', '-n', '''s/^  version: .\([0-9a-z.]*\).,$/\1/p''', '../../../meson.build'],
    check: true,
  ).stdout().strip(),
  meson_version: '>=1.0.0',
  default_options: ['cpp_std=c++20', 'warning_level=3'],
)

python = import('python').find_installation(pure: false)

if get_option('prebuilt')
  library = dependency('coppice-compiled', version: meson.project_version())
else
  # Meson 1.13 overlooks a Boost that has only headers, which is all that is needed.
  has_boost_headers = meson.get_compiler('cpp').compiles(
    '#include <boost/version.hpp>\nstatic_assert(BOOST_VERSION >= 107400);',
  )
  boost = dependency('boost', version: '>=1.74', required: not has_boost_headers)
  needed = [
    boost,
    dependency('dl'),
    dependency('openssl', version: '>=1.1.1'),
    dependency('pugixml'),
    dependency('threads'),
    dependency('tomlplusplus', version: '>=3.3'),
  ]
  # Only the headers of these are needed: each is loaded when it is chosen.
  flags = ['-DCOPPICE_SEPARATE_COMPILATION']
  loaded = {'OFI': ['libfabric', '>=1.11'], 'UCX': ['ucx', '>=1.12'], 'PMIX': ['pmix', '>=3']}
  foreach name, package : loaded + {'YAML': ['yaml-0.1', '>=0.1.7']}
    found = dependency(package[0], version: package[1], method: 'pkg-config', required: false)
    if not found.found()
      flags += '-DCOPPICE_WITHOUT_' + name
    elif found.get_variable('includedir') != '/usr/include'
      flags += '-isystem' + found.get_variable('includedir')
    endif
  endforeach
  library = declare_dependency(
    sources: files('../../../transports/compiled.cpp'),
    include_directories: include_directories('../../../include', '../../../transports'),
    compile_args: flags,
    dependencies: needed,
  )
endif

nanobind_dir = run_command(
  [python, '-c', 'import nanobind; print(nanobind.__path__[0])'],
  check: true,
).stdout().strip()
nanobind_flags = ['-isystem' + nanobind_dir / 'include', '-isystem' + nanobind_dir / 'ext/robin_map/include']
nanobind = static_library(
  'nanobind',
  nanobind_dir / 'src/nb_combined.cpp',
  cpp_args: [nanobind_flags, '-fno-strict-aliasing', '-w'],
  dependencies: python.dependency(),
  gnu_symbol_visibility: 'hidden',
)

python.extension_module(
  '_core',
  'native/module.cpp',
  cpp_args: [nanobind_flags, '-Wshadow'],
  dependencies: library,
  link_with: nanobind,
  link_args: '-Wl,--exclude-libs,ALL', # the process may hold another copy of the library
  subdir: 'coppice',
  install: true,
)
install_subdir(
  'src/coppice',
  install_dir: python.get_install_dir(),
  exclude_directories: ['__pycache__', 'torch/__pycache__'],
)
