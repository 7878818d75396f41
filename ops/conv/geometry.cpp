#include "ops/conv/geometry.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace kstamp::detail::conv {
namespace {

/// `Strides<...>` of templates/common/strides.cuh. An image stride is never stamped: the bound on the batch
/// can change it, and must not change the kernel.
jit::TypeName strides_type(const Operand& operand, bool is_weight, bool dynamic) {
  std::array<i64, 5> stamped = operand.stride;
  for (std::size_t axis = 0; axis < stamped.size(); ++axis) {
    if (operand.follows[axis] != 0) stamped[axis] = -1;
  }
  if (!is_weight) stamped[outer_axis] = -1;
  return {text("Strides<{}, {}, {}, {}, {}, {}, {}>", stamped[0], stamped[1], stamped[2], stamped[3],
               stamped[4], operand.vector_width(), operand.pixel_stride(!is_weight, dynamic && !is_weight))};
}

/// An operand's stride in a call with those spatial extents.
i64 stride_at(const Operand& operand, std::size_t axis, const int (&extents)[3]) {
  i64 stride = operand.stride_multiple[axis];
  for (unsigned spatial = 0; spatial < 3 && operand.follows[axis] != 0; ++spatial) {
    if ((operand.follows[axis] >> spatial & 1U) != 0) stride *= extents[spatial];
  }
  return stride;
}

/// How many positions along one axis some tap reads; a stride wider than the filter skips the rest.
i64 positions_read(const Geometry& g, std::size_t axis) {
  return std::min(g.in[axis], g.out[axis] * g.kernel[axis]);
}

}  // namespace

i64 Operand::vector_width(std::size_t axis) const {
  if (element_bytes == 0 || follows[axis] != 0 || (stride[axis] != 1 && extent[axis] > 1)) return 1;
  i64 bits = std::min<i64>(align, 16) / element_bytes;
  for (std::size_t other = 0; other < stride.size(); ++other) {
    if (other != axis && (other == outer_axis || extent[other] > 1)) bits |= stride_multiple[other];
  }
  return lowest_bit(bits);
}

i64 Operand::pixel_stride(bool over_outer, bool dynamic) const {
  i64 step = 0;
  i64 tight = 0;
  unsigned inner_extents = 0;
  for (std::size_t axis = width_axis + 1; axis-- > (over_outer ? outer_axis : depth_axis);) {
    if (axis != outer_axis && extent[axis] == 1) continue;
    if (tight == 0) {
      if (stride[axis] == 0) return 0;
      step = stride[axis];
    } else if (stride[axis] != tight || (dynamic && (follows[axis] & inner_extents) != inner_extents)) {
      return 0;
    }
    tight = stride[axis] * extent[axis];
    if (axis != outer_axis) inner_extents |= 1U << (axis - depth_axis);
  }
  return step;
}

std::span<const Operand> Geometry::element_operands() const {
  const auto count =
      std::ranges::count(epilogue.operands(), Broadcast::element, &ExpressionOperand::broadcast);
  return std::span(operands).last(static_cast<std::size_t>(count));
}

bool Geometry::types_allow_tma_store() const {
  constexpr i64 least_image_pixels = 32;
  const std::size_t elements = element_operands().size();
  const std::size_t most_of_images = !dynamic && volume(out) >= least_image_pixels ? 1 : 0;
  return element_bytes() == 2 && elements <= 1 && pixel_operands().size() - elements <= most_of_images &&
         output_and_elements([](const Operand& operand) { return operand.element_bytes == 2; });
}

double Geometry::operations() const {
  return 2.0 * static_cast<double>(pixels() * out_channels) * static_cast<double>(taps() * group_in());
}

double Geometry::least_bytes() const {
  const i64 read =
      batch * in_channels * positions_read(*this, 0) * positions_read(*this, 1) * positions_read(*this, 2);
  auto result_bytes = static_cast<i64>(size_of(output_dtype));
  for (const Operand& operand : element_operands()) result_bytes += operand.element_bytes;
  return static_cast<double>((read + out_channels * taps() * group_in()) * element_bytes() +
                             pixels() * out_channels * result_bytes);
}

std::vector<jit::Constant> Geometry::constants() const {
  std::vector<jit::Constant> all{{"T", type_of(dtype)},
                                 {"OUTPUT_T", type_of(output_dtype)},
                                 {"TF32", math == Math::tf32},
                                 int_constant("RANK", static_cast<i64>(rank)),
                                 int_constant("IN_CHANNELS", in_channels),
                                 int_constant("OUT_CHANNELS", out_channels),
                                 int_constant("GROUPS", groups)};
  for (std::size_t axis = 0; axis < 3; ++axis) {
    const std::string letter(1, "DHW"[axis]);
    const bool passed = dynamic && axis >= 3 - rank;
    all.push_back(int_constant("IN_" + letter, passed ? -1 : in[axis]));
    all.push_back(int_constant("OUT_" + letter, passed ? -1 : out[axis]));
    all.push_back(int_constant("K" + letter, kernel[axis]));
    all.push_back(int_constant("STRIDE_" + letter, stride[axis]));
    all.push_back(int_constant("PAD_" + letter, padding[axis]));
    all.push_back(int_constant("DILATION_" + letter, dilation[axis]));
  }
  all.push_back({"INPUT", strides_type(input, false, dynamic)});
  all.push_back({"WEIGHT", strides_type(weight, true, dynamic)});
  all.push_back({"OUTPUT", strides_type(output, false, dynamic)});
  const auto stamp = [&](std::string_view prefix, const Expression& expression,
                         std::span<const Operand> own) {
    std::vector<std::string> strides;
    for (const Operand& operand : own) strides.push_back(strides_type(operand, false, dynamic).text);
    expression.stamp(prefix, accumulator_of(dtype), strides, all);
  };
  stamp("EPILOGUE", epilogue, operands);
  if (has_prologue()) stamp("PROLOGUE", prologue, prologue_operands);
  return all;
}

ConvParams Geometry::params(const Call& call) const {
  ConvParams p;
  p.input = input.address(call);
  p.weight = weight.address(call);
  p.output = output.address(call);
  p.parts = 1;
  p.backwards = call.backwards;
  p.batch = call.sizes[batch_size];
  for (std::size_t axis = 0; axis < 3; ++axis) {
    p.in[axis] = static_cast<int>(dynamic ? call.sizes[in_sizes + axis] : in[axis]);
    p.out[axis] = static_cast<int>(dynamic ? call.sizes[out_sizes + axis] : out[axis]);
  }
  for (std::size_t axis = 0; axis <= channel_axis; ++axis) {
    p.input_strides[axis] = stride_at(input, axis, p.in);
    p.output_strides[axis] = stride_at(output, axis, p.out);
  }
  for (std::size_t i = 0; i < operands.size(); ++i) {
    OperandWord* words = p.operands + epilogue.first_word(i);
    words[0].address = operands[i].address(call);
    for (std::size_t axis = 0; axis <= channel_axis && i >= epilogue.channel_operands(); ++axis)
      words[1 + axis].stride = stride_at(operands[i], axis, p.out);
  }
  return p;
}

Geometry prologue_as_copy(const Geometry& g) {
  constexpr Triple ones{1, 1, 1};
  return {.dtype = g.dtype,
          .output_dtype = g.dtype,
          .math = g.math,
          .rank = g.rank,
          .dynamic = g.dynamic,
          .batch = g.batch,
          .in_channels = g.in_channels,
          .out_channels = g.in_channels,
          .in = g.in,
          .out = g.in,
          .kernel = ones,
          .stride = ones,
          .dilation = ones,
          .input = g.input,
          .weight = {.extent = {1, 1, 1, 1, 1}},
          .output = g.input,
          .epilogue = g.prologue,
          .operands = g.prologue_operands,
          .in_sizes = g.in_sizes,
          .out_sizes = g.in_sizes};
}

Geometry with_weight_transposed(Geometry g) {
  for (auto* values : {&g.weight.extent, &g.weight.stride, &g.weight.stride_multiple})
    std::swap((*values)[outer_axis], (*values)[channel_axis]);
  return g;
}

Geometry reversed(Geometry g) {
  std::swap(g.input, g.output);
  std::swap(g.in_channels, g.out_channels);
  std::swap(g.in, g.out);
  std::swap(g.in_sizes, g.out_sizes);
  return g;
}

}  // namespace kstamp::detail::conv
