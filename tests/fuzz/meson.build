# scripts/fuzz builds these, with clang.
foreach reader : ['bundle', 'entry', 'onnx', 'workload']
  executable(
    reader + '_fuzz',
    reader + '_fuzz.cpp',
    link_args: '-fsanitize=fuzzer',
    dependencies: kstamp_internal_dep,
    build_by_default: false,
  )
endforeach
