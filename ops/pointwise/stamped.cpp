#include "ops/pointwise/stamped.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

namespace kstamp::detail::pointwise {
namespace {

/// Whether an offset or an index may pass 31 bits, even in the threads that lie past the output's end.
bool needs_wide_indices(const Nest& nest) {
  constexpr double limit = 0x1p30;
  constexpr double overshoot = 8192;
  if (real(nest.batch) * real(nest.elements_per_image()) > limit) return true;
  std::vector<double> spans(nest.tensors.size());
  for (std::size_t axis = 0; axis < nest.axes.size(); ++axis) {
    const std::optional<IndexMap>& map = nest.axes[axis].map;
    const double extent = real(nest.extent(axis));
    if (map && std::max({std::abs(real(map->step)) * (extent + overshoot) + std::abs(real(map->offset)),
                         real(map->divisor), 2 * real(map->extent)}) > limit)
      return true;
    for (std::size_t tensor = 0; tensor < spans.size(); ++tensor) {
      spans[tensor] += std::abs(real(nest.axes[axis].strides[tensor])) *
                       (tensor == input_tensor && map ? real(map->extent) : extent);
    }
  }
  return std::ranges::max(spans) > limit;
}

template <class Value>
jit::TypeName of_each_axis(const Nest& nest, const Value& value) {
  std::vector<i64> values;
  values.reserve(nest.axes.size());
  for (const NestAxis& axis : nest.axes) values.push_back(value(axis));
  return per_axis_type(values);
}

void add_map_constants(const Nest& nest, std::vector<jit::Constant>& constants) {
  int mapped = 0;
  int leaving = 0;
  for (std::size_t axis = 0; axis < nest.axes.size(); ++axis) {
    const std::optional<IndexMap>& map = nest.axes[axis].map;
    if (map) mapped |= 1 << axis;
    if (map && leaves_input(*map, nest.axes[axis].extent)) leaving |= 1 << axis;
  }
  constants.push_back({"MAPPED", mapped});
  constants.push_back({"LEAVING", leaving});
  constants.push_back({"BORDER", leaving == 0 ? 0 : static_cast<int>(nest.border)});
  constants.push_back({"FILL_BITS", leaving == 0 ? i64{0} : std::bit_cast<i64>(nest.fill)});
  for (const auto& list :
       {std::pair("STEPS", &IndexMap::step), std::pair("OFFSETS", &IndexMap::offset),
        std::pair("DIVISORS", &IndexMap::divisor), std::pair("SOURCE_EXTENTS", &IndexMap::extent)}) {
    const auto value = [&](const NestAxis& axis) {
      return axis.map.value_or(IndexMap{1, 0, 1, 1}).*list.second;
    };
    constants.push_back({list.first, of_each_axis(nest, value)});
  }
}

}  // namespace

int natural_vector(const Nest& nest) {
  // Narrow loads of a wide vector meet in the L1 cache, but narrow stores would each go to the L2 cache.
  const std::size_t inner = nest.inner();
  i64 vector = nest.vector_width(output_tensor, inner);
  if (nest.vector_width(input_tensor, inner) > 1)
    vector = std::min(vector, 16 / nest.tensors[input_tensor].element_bytes());
  while (inner > 0 && vector >= 2 * nest.extent(inner) && vector > 1) vector /= 2;
  return static_cast<int>(vector);
}

jit::TypeName per_axis_type(std::span<const i64> values) {
  std::vector<std::string> words;
  for (const i64 value : values) words.push_back(std::to_string(value));
  return {text("PerAxis<{}>", join(words))};
}

std::vector<jit::Constant> nest_constants(const Nest& nest, std::span<const std::size_t> load_axes) {
  std::vector<std::string> views;
  for (std::size_t i = 0; i < nest.tensors.size(); ++i) {
    views.push_back(text("View<{}, {}, {}, {}, {}>", static_cast<int>(i) - 1,
                         to_string(nest.tensors[i].dtype), load_axes[i], nest.vector_width(i, load_axes[i]),
                         of_each_axis(nest, [&](const NestAxis& axis) { return axis.strides[i]; }).text));
  }
  std::vector<jit::Constant> constants = nest.element_constants();
  constants.push_back(int_constant("RANK", std::ssize(nest.axes)));
  constants.push_back({"EXTENTS", of_each_axis(nest, [&](const NestAxis& axis) {
                         // Of axis 0 a kernel asks only whether vectors divide it.
                         return &axis == nest.axes.data() ? lowest_bit(axis.extent | 16) : axis.extent;
                       })});
  constants.push_back({"WIDE", needs_wide_indices(nest)});
  constants.push_back({"OUTPUT", jit::TypeName{views[output_tensor]}});
  views.erase(views.begin());
  constants.push_back({"INPUTS", jit::TypeName{text("Inputs<{}>", join(views))}});
  add_map_constants(nest, constants);
  return constants;
}

PointwiseParams nest_params(const Nest& nest, const Call& call) {
  PointwiseParams params{
      call.sizes[0] * nest.axes[0].extent, nest.tensors[output_tensor].address(call), {}, call.backwards};
  for (std::size_t i = input_tensor; i < nest.tensors.size(); ++i)
    params.inputs[i - input_tensor] = nest.tensors[i].address(call);
  return params;
}

}  // namespace kstamp::detail::pointwise
