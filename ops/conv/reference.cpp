#include "ops/conv/reference.hpp"

#include <algorithm>

#include "plan/epilogue.hpp"
#include "templates/conv/reference_params.cuh"

namespace kstamp::detail::conv {
namespace {

static_assert(ConvReference::max_steps == max_epilogue_steps);

ConvReference reference_params(const Geometry& g, Layout layout, Math math) {
  ConvReference r{};
  std::copy(g.weight.stride.begin(), g.weight.stride.end(), r.weight_strides);
  r.bias_stride = g.bias_stride;
  r.scale_stride = g.scale_stride;
  r.shift_stride = g.shift_stride;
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
  r.channels_first = layout == Layout::channels_first ? 1 : 0;
  r.tf32 = math == Math::tf32 ? 1 : 0;
  for (const EpilogueStep& step : g.epilogue) {
    r.step_kind[r.steps] = static_cast<int>(step.kind);
    r.step_slope[r.steps++] = step.slope;
  }
  return r;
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

}  // namespace kstamp::detail::conv
