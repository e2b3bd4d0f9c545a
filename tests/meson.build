# Debian's doctest has no pkg-config file.
# Meson remembers a check by its arguments. One that insists must not get the answer of one that did
# not, from before doctest was installed.
has_doctest = meson.get_compiler('cpp').has_header(
  'doctest/doctest.h',
  args: wanted['tests'].enabled() ? '-DCOPPICE_TESTS_REQUIRED' : [],
  required: wanted['tests'],
)
json_dep = dependency('nlohmann_json', required: wanted['tests'])
xxhash_dep = dependency('libxxhash', version: '>=0.8', required: wanted['tests'])
if not (has_doctest and json_dep.found() and xxhash_dep.found())
  subdir_done()
endif

# Each folder adds its files to `unit_sources`, and runs as one Meson test.
unit_folders = ['network', 'algorithms', 'packing', 'schedule', 'steering', 'runtime']
unit_folders += ['shm', 'transports', 'import', 'survey']
unit_folders += ['secure', 'gateway', 'start', 'copy']
unit_sources = files('main.cpp')
foreach folder : unit_folders
  subdir(folder)
endforeach
subdir('embed')
subdir('programs')

unit = executable(
  'unit',
  unit_sources,
  cpp_args: '-DCOPPICE_SOURCE_DIR="@0@"'.format(meson.project_source_root()),
  dependencies: [coppice_compiled_dep, json_dep, xxhash_dep],
  # Compiling takes longer than running, and the files share most of their templates.
  override_options: ['optimization=1', 'unity=on', 'unity_size=14'],
)
foreach folder : unit_folders
  test(folder, unit, args: '--source-file=*tests/@0@/*'.format(folder), timeout: 1200)
endforeach

pytest = find_program('pytest-3', 'pytest', required: wanted['tests'])
if pytest.found() and cli11_dep.found()
  test(
    'processes',
    pytest,
    args: ['-ra', '-p', 'no:cacheprovider', '--junitxml', meson.current_build_dir() / 'pytest.xml'],
    workdir: meson.current_source_dir(),
    env: {'COPPICE_BUILD_DIR': meson.project_build_root()},
    depends: tested_programs,
    is_parallel: false,
    timeout: 2400,
  )
endif
