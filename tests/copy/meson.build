unit_sources += files('chair_test.cpp', 'manifest_test.cpp', 'stream_test.cpp')
foreach name : ['chair', 'manifest', 'report', 'text']
  unit_sources += files('../../examples/cp' / name + '.cpp')
endforeach
