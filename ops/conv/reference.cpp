#include "ops/conv/reference.hpp"

#include <algorithm>

#include "plan/epilogue_op.hpp"
#include "templates/conv/reference_params.cuh"

namespace kstamp::detail::conv {
namespace {

ConvReference reference_params(const Geometry& g, Layout layout, Math math) {
  ConvReference r{};
  std::copy(g.weight.stride.begin(), g.weight.stride.end(), r.weight_strides);
  r.in_channels = static_cast<int>(g.in_channels);
  r.out_channels = static_cast<int>(g.out_channels);
  r.groups = static_cast<int>(g.groups);
  for (std::size_t axis = 0; axis < 3; ++axis) {
    r.kernel[axis] = static_cast<int>(g.kernel[axis]);
    r.stride[axis] = static_cast<int>(g.stride[axis]);
    r.padding[axis] = static_cast<int>(g.padding[axis]);
    r.dilation[axis] = static_cast<int>(g.dilation[axis]);
  }
  r.dtype = static_cast<int>(g.dtype);
  r.output_dtype = static_cast<int>(g.output_dtype);
  r.channels_first = layout == Layout::channels_first ? 1 : 0;
  r.tf32 = math == Math::tf32 ? 1 : 0;
  return r;
}

void set_channel_strides(ReferenceEpilogue& steps, const Geometry& g) {
  for (std::size_t i = 0; i < g.epilogue.channel_operands(); ++i)
    steps.operands[i].channel_stride = g.operands[i].stride[channel_axis];
}

}  // namespace

Launch reference_launch(jit::KernelSpec kernel, const Geometry& geometry, Layout layout, Math math,
                        std::function<i64(const ConvParams&)> work_items) {
  static constexpr i64 threads = 128;
  static constexpr i64 most_blocks = 1 << 16;
  return {std::move(kernel),
          {.block = {threads}},
          [&geometry, rest = reference_params(geometry, layout, math), items = std::move(work_items)](
              const Call& call, Binding& binding) {
            const ConvParams params = geometry.params(call);
            binding.set_grid(std::min(ceil_div(items(params), threads), most_blocks));
            binding.pass(params);
            binding.pass(rest);
          }};
}

Launch forward_reference(const ConvDescriptor& descriptor, const Geometry& geometry,
                         const PrecisionGuarantee& precision, bool transposed) {
  jit::KernelSpec kernel{
      jit::Template::builtin("conv/reference.cu"),
      "conv_reference",
      {{"HAS_PROLOGUE", geometry.has_prologue()}, {"HAS_MEAN", geometry.mean_dtype.has_value()}}};
  ReferenceEpilogue epilogue =
      reference_epilogue(descriptor.epilogue, {descriptor.epilogue, descriptor.operands, descriptor.dtype},
                         descriptor.dtype, kernel.constants);
  set_channel_strides(epilogue, geometry);
  ReferenceEpilogue prologue = reference_epilogue(
      descriptor.prologue, {descriptor.prologue, descriptor.prologue_operands, descriptor.dtype},
      descriptor.dtype, kernel.constants, "PROLOGUE_");
  const Geometry copy = prologue_as_copy(geometry);
  set_channel_strides(prologue, copy);
  Launch launch = reference_launch(
      std::move(kernel), geometry, descriptor.layout, precision.math,
      [channels = geometry.out_channels](const ConvParams& params) { return pixels_of(params) * channels; });
  launch.bind = [bind = std::move(launch.bind), epilogue, transposed, prologue, copy,
                 mean_dtype = geometry.mean_dtype.value_or(DType::f32)](const Call& call, Binding& binding) {
    bind(call, binding);
    binding.pass(epilogue);
    binding.pass(transposed ? 1 : 0);
    binding.pass(prologue);
    binding.pass(copy.params(call));
    binding.pass(call.data[mean_slot]);
    binding.pass(static_cast<int>(mean_dtype));
  };
  return launch;
}

}  // namespace kstamp::detail::conv
