examples = [
  'conv',
  'conv_backward',
  'conv_bn_silu_nchw',
  'custom_kernel',
  'embedding_bag',
  'network',
  'roi',
]

foreach name : examples
  executable(name, name + '.cpp', dependencies: kstamp_dep)
endforeach
executable('gemm', 'hopper_gemm/gemm.cpp', dependencies: kstamp_dep)

if add_languages('c', native: false, required: get_option('examples').enabled())
  executable('conv_c', 'conv_c.c', dependencies: kstamp_dep, override_options: ['c_std=c99'])
endif
