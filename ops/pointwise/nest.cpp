#include "ops/pointwise/nest.hpp"

#include <algorithm>
#include <numeric>

namespace kstamp::detail::pointwise {
namespace {

/// Turns a map into a stride and a start where it is one, as a crop's or a reversal's is.
void apply_map(IndexMap map, NestAxis& axis, NestTensor& input) {
  i64& stride = axis.strides[input_tensor];
  if (!leaves_input(map, axis.extent)) {
    const i64 first = map.offset / map.divisor;
    const bool is_broadcast = first == ((axis.extent - 1) * map.step + map.offset) / map.divisor;
    if (is_broadcast || map.step % map.divisor == 0) {
      input.start += first * stride;
      stride *= is_broadcast ? 0 : map.step / map.divisor;
      return;
    }
  }
  const i64 common = std::gcd(std::gcd(map.step, map.offset), map.divisor);
  axis.map = {map.step / common, map.offset / common, map.divisor / common, map.extent};
}

bool can_merge(const NestAxis& outer, const NestAxis& inner) {
  const auto is_tight = [&](i64 outer_stride, i64 stride) { return outer_stride == stride * inner.extent; };
  return !outer.map && !inner.map && std::ranges::equal(outer.strides, inner.strides, is_tight);
}

}  // namespace

i64 Nest::elements_per_image() const {
  i64 count = 1;
  for (const NestAxis& axis : axes) count *= axis.extent;
  return count;
}

DType Nest::accumulator() const {
  return tensors[input_tensor].dtype == DType::f64 ? DType::f64
                                                   : accumulator_of(tensors[output_tensor].dtype);
}

i64 Nest::vector_width(std::size_t tensor, std::size_t axis) const {
  if (axes[axis].strides[tensor] != 1 || (tensor == input_tensor && axes[axis].map)) return 1;
  i64 bits =
      std::min<i64>(tensors[tensor].align, 16) / tensors[tensor].element_bytes() | tensors[tensor].start;
  for (std::size_t other = 0; other < axes.size(); ++other) {
    if (other != axis) bits |= axes[other].strides[tensor];
  }
  return lowest_bit(bits);
}

double Nest::bytes(std::size_t tensor) const {
  double total = real(tensors[tensor].element_bytes());
  for (std::size_t axis = 0; axis < axes.size(); ++axis) {
    const std::optional<IndexMap>& map = axes[axis].map;
    if (axes[axis].strides[tensor] == 0) continue;
    total *= real(tensor == input_tensor && map ? std::min<i64>(map->extent, extent(axis)) : extent(axis));
  }
  return total;
}

double Nest::bytes() const {
  double total = 0;
  for (std::size_t tensor = 0; tensor < tensors.size(); ++tensor) total += bytes(tensor);
  return total;
}

std::vector<jit::Constant> Nest::element_constants() const {
  std::vector<jit::Constant> constants{{"ACCUMULATOR", type_of(accumulator())},
                                       {"IS_EMPTY_EPILOGUE", epilogue.node_count() == 0}};
  epilogue.stamp_code("EPILOGUE", constants);
  return constants;
}

Nest make_nest(const PointwiseDescriptor& d, const Signature& signature, std::size_t output_slot,
               const Expression& epilogue, const OperandViews& operands) {
  Nest nest{.batch = d.shape[0], .border = d.border, .fill = d.fill, .epilogue = epilogue};
  std::vector<NestAxis> axes;
  for (const i64 extent : d.shape) axes.push_back({axes.empty() ? 1 : extent, {}});
  const auto add = [&](const NestTensor& tensor, const Dims& strides) {
    nest.tensors.push_back(tensor);
    for (std::size_t axis = 0; axis < axes.size(); ++axis) axes[axis].strides.push_back(strides[axis]);
  };
  for (const std::size_t slot : {output_slot, std::size_t{0}}) {
    const Argument& argument = signature.slot(slot).argument;
    add({slot, argument.dtype, argument.align}, argument.strides);
  }
  for (const OperandViews::View& view : operands.views())
    add({view.slot, view.dtype, view.align}, view.strides);

  for (std::size_t axis = 1; axis < axes.size(); ++axis) {
    if (axes[axis].extent > 0) apply_map(index_map(d, axis), axes[axis], nest.tensors[input_tensor]);
  }
  std::stable_sort(axes.begin() + 1, axes.end(), [](const NestAxis& a, const NestAxis& b) {
    return std::pair(a.extent == 1, a.strides[output_tensor]) >
           std::pair(b.extent == 1, b.strides[output_tensor]);
  });
  for (NestAxis& axis : axes) {
    if (!nest.axes.empty() && axis.extent == 1 && !axis.map) continue;
    if (!nest.axes.empty() && can_merge(nest.axes.back(), axis)) {
      axis.extent *= nest.axes.back().extent;
      nest.axes.pop_back();
    }
    nest.axes.push_back(std::move(axis));
  }
  return nest;
}

}  // namespace kstamp::detail::pointwise
