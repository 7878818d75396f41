library_sources += files(
  'digest.cpp',
  'encoding.cpp',
  'json.cpp',
  'json_document.cpp',
  'printable.cpp',
  'suggest.cpp',
  'text.cpp',
  'vocabulary.cpp',
)
source_groups += {'format': files('format.cpp')}
