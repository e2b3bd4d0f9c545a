unit_sources += files('manifest_test.cpp', 'stream_test.cpp', '../../examples/cp/manifest.cpp')
