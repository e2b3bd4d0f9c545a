unit_sources += []
