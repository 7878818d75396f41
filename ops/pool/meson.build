library_sources += files('direct.cpp', 'images.cpp', 'op.cpp', 'resize.cpp', 'resize_direct.cpp')
