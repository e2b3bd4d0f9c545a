if cli11_dep.found()
  subdir('command')
endif

if wanted['benchmarks'].allowed()
  json_dep = dependency('nlohmann_json', required: wanted['benchmarks'], disabler: true)
  can_time = get_option('b_sanitize') == 'none'
  subdir('overlap')
  subdir('packing')
  subdir('papers')
  subdir('race')
  subdir('replication')
  subdir('scale')
  subdir('testbed')
  subdir('wire')
endif
