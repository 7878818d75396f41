library_sources += files('pack.cpp')
