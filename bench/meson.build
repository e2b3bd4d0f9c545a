cli11_dep = dependency('CLI11', required: wanted['commands'])
if cli11_dep.found()
  subdir('command')
endif

if wanted['benchmarks'].allowed()
  json_dep = dependency('nlohmann_json', required: wanted['benchmarks'], disabler: true)
  foreach folder : ['packing', 'papers', 'race', 'testbed']
    if fs.is_file(folder / 'meson.build')
      subdir(folder)
    endif
  endforeach
endif
