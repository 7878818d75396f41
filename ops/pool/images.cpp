#include "ops/pool/images.hpp"

#include <algorithm>

namespace kstamp::detail::pool {

Dims output_extents(std::string_view field, Dims extents, const Dims& input) {
  conv::spell_out(field, extents, {}, input.size(), 1);
  if (std::ranges::min(input) < 1)
    reject_field("input", "is {}, so there is nothing to read", to_string(input));
  return extents;
}

void check_not_in_place(const Geometry& geometry, const Call& call, std::string_view op) {
  if (call.data[geometry.input.slot] == call.data[geometry.output.slot])
    fail(ErrorKind::invalid_problem, "output is the same memory as input, but {} cannot work in place", op);
}

i64 ThreadTile::count(const Geometry& g, const conv::ConvParams& p) const {
  return p.batch * p.out[0] * ceil_div(p.out[1], rows) * ceil_div(p.out[2], columns) *
         ceil_div(g.out_channels, channels);
}

i64 ThreadTile::count(const Geometry& g) const {
  return g.batch * g.out[0] * ceil_div(g.out[1], rows) * ceil_div(g.out[2], columns) *
         ceil_div(g.out_channels, channels);
}

std::vector<jit::Constant> ThreadTile::constants(const Geometry& g) const {
  std::vector<jit::Constant> all = g.constants();
  all.insert(all.end(), {int_constant("CHANNELS", channels),
                         int_constant("ROWS", rows),
                         int_constant("COLUMNS", columns),
                         {"CHANNELS_INNERMOST", channels_innermost},
                         int_constant("INPUT_WIDTH", std::min(g.input.vector_width(), channels)),
                         int_constant("OUTPUT_WIDTH", std::min(g.output.vector_width(), channels))});
  return all;
}

bool has_inner_channels(const conv::Operand& tensor) {
  const i64 widest = std::max({tensor.stride[conv::depth_axis], tensor.stride[conv::height_axis],
                               tensor.stride[conv::width_axis], i64{1}});
  return tensor.extent[conv::channel_axis] > 1 && tensor.follows[conv::channel_axis] == 0 &&
         tensor.stride[conv::channel_axis] <= widest;
}

i64 useful_width(const conv::Operand& tensor, std::size_t axis) {
  i64 width = tensor.vector_width(axis);
  while (width > 1 && width >= 2 * tensor.extent[axis]) width /= 2;
  return width;
}

}  // namespace kstamp::detail::pool
