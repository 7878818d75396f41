library_sources += files('fold.cpp')
