library_sources += files('max_pool.cpp')
