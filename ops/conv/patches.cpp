#include "ops/conv/patches.hpp"

namespace kstamp::detail::conv {

std::string patches_refusal(const Geometry& g, i64 max_stride) {
  if (g.dynamic) return "takes no dynamic extents";
  if (std::max(g.stride[1], g.stride[2]) > max_stride)
    return text("takes a stride of at most {} along the last two axes", max_stride);
  if (volume(g.in) == 0 || volume(g.out) == 0) return "cannot load an empty input";
  return {};
}

bool tma_can_store_patches(const Geometry& g) {
  return g.types_allow_tma_store() && g.out_channels % 8 == 0 &&
         g.output_and_elements([](const Operand& operand) { return tma_can_address(operand); });
}

SlicedStrategy::Maps PatchTiling::maps(i64 store_width) const {
  return {[*this](const Geometry& g, const ConvParams& params, const Box& box) {
            jit::TensorMapSpec map =
                patches_map(g, g.input, params.batch, height * g.stride[1], width * g.stride[2], box);
            map.step[1] = static_cast<std::uint32_t>(g.stride[2]);
            map.step[2] = static_cast<std::uint32_t>(g.stride[1]);
            return map;
          },
          [*this, store_width](const Geometry& g, const Operand& operand, const ConvParams& params,
                               const Box& box) {
            return patches_map(g, operand, params.batch, block_oh, store_width, box);
          },
          [*this](const ConvParams& params) {
            return params.batch * params.out[0] * ceil_div(i64{params.out[1]}, block_oh) *
                   ceil_div(i64{params.out[2]}, block_ow);
          }};
}

std::vector<jit::Constant> PatchTiling::constants() const {
  return {int_constant("PATCH_H", height), int_constant("PATCH_W", width), int_constant("PATCH_ROOM", room)};
}

}  // namespace kstamp::detail::conv
