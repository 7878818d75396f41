subdir('onnx')
library_sources += files(
  'functions.cpp',
  'graph.cpp',
  'print.cpp',
)
