unit_sources += files('engine_test.cpp', 'interface_test.cpp', 'life_cycle_test.cpp', 'growth_test.cpp')
unit_sources += files('mismatch_test.cpp', 'pacing_test.cpp', 'recovery_test.cpp', 'simulation_test.cpp')
unit_sources += files('messages_test.cpp', 'picker_test.cpp', 'replication_test.cpp', 'short_request_test.cpp')
unit_sources += files('half_test.cpp', 'floats_test.cpp', 'layouts_test.cpp', 'trace_test.cpp')
unit_sources += files('early_bytes_test.cpp')

test(
  'float order',
  executable(
    'float_order',
    'float_order.cpp',
    cpp_args: '-ffast-math',
    dependencies: coppice_core_dep,
  ),
)
