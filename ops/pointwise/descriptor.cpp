#include "ops/pointwise/descriptor.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "plan/epilogue_op.hpp"

namespace kstamp::detail::pointwise {
namespace {

/// Kernels work an index map out in 64 bits, and go a little past the last index.
constexpr double max_scaled_index = 0x1p60;
constexpr i64 lookahead = 8192;

std::span<const Spelling> input_spellings() {
  static const std::vector<Spelling> all = [] {
    std::vector<Spelling> both(float_spellings().begin(), float_spellings().end());
    both.insert(both.end(), integer_spellings().begin(), integer_spellings().end());
    return both;
  }();
  return all;
}

void check_types(const PointwiseDescriptor& d) {
  check_enum("dtype", d.dtype, dtype_table.back().dtype);
  if (d.output_dtype) {
    check_float_dtype(*d.output_dtype, "output_dtype");
  } else if (is_integer(d.dtype)) {
    reject_field("output_dtype", R"(is missing: "dtype" is {}, and the output must be f16, bf16, f32 or f64)",
                 to_string(d.dtype));
  }
}

void check_shapes(const PointwiseDescriptor& d) {
  if (d.shape.empty()) reject_field("shape", "is missing: give the output's extents, one to six of them");
  const std::pair<std::string_view, const Dims&> lists[] = {
      {"shape", d.shape}, {"input", d.input}, {"step", d.step}, {"offset", d.offset}, {"divisor", d.divisor}};
  for (const auto& [field, values] : lists) {
    if (values.empty()) continue;
    if (values.size() != d.shape.size()) {
      reject_field(field, R"(is {}, but "shape" is {}. Give one value for each of its axes.)",
                   to_string(values), to_string(d.shape));
    }
    const i64 least = field == "divisor" ? 1 : 0;
    if (field != "step" && field != "offset" && std::ranges::min(values) < least)
      reject_field(field, "is {}, but each value must be at least {}", to_string(values), least);
  }
  if (!d.input.empty() && d.input[0] != d.shape[0]) {
    reject_field("input",
                 R"(is {}, but must start as "shape" does, with {}. To resize that axis, put an axis of 1 )"
                 "before it.",
                 to_string(d.input), d.shape[0]);
  }
}

bool has_map_fields(const PointwiseDescriptor& d) {
  return !d.step.empty() || !d.offset.empty() || !d.divisor.empty();
}

void check_maps(const PointwiseDescriptor& d) {
  const IndexMap first = index_map(d, 0);
  if (first.step != first.divisor || first.offset < 0 || first.offset >= first.divisor) {
    reject_field(first.step == first.divisor ? "offset"
                 : d.step.empty()            ? "divisor"
                                             : "step",
                 "moves the first axis, whose extent may change from call to call. Put an axis of 1 before "
                 "it.");
  }
  const bool has_output = std::ranges::min(d.shape) > 0;
  for (std::size_t axis = 0; axis < d.shape.size(); ++axis) {
    const IndexMap map = index_map(d, axis);
    const double reach = std::abs(real(map.step)) * (real(d.shape[axis]) + lookahead);
    for (const auto& [field, size] :
         {std::pair(has_map_fields(d) ? "step" : "shape", reach),
          std::pair("offset", std::abs(real(map.offset))), std::pair("divisor", real(map.divisor))}) {
      if (size > max_scaled_index)
        reject_field(field, "is too large: along axis {}, the index arithmetic would pass 2^60", axis);
    }
    if (has_output && map.extent == 0 && (d.border != Border::constant || !has_map_fields(d))) {
      reject_field("input", R"(is {}, so there is nothing to read. Only a constant "border" can pad it.)",
                   to_string(d.input));
    }
  }
}

void check_fill(const PointwiseDescriptor& d) {
  const double limit = d.dtype == DType::i32 ? 0x1p31 : 0x1p63;
  if (is_integer(d.dtype) && !(d.fill == std::floor(d.fill) && d.fill >= -limit && d.fill < limit))
    reject_field("fill", "is {}, which is no {} value", d.fill, to_string(d.dtype));
}

}  // namespace

void list_fields(Fields& fields, PointwiseDescriptor& d) {
  static constexpr Spelling borders[] = {{"constant", Border::constant}, {"edge", Border::edge},
                                         {"replicate", Border::edge},    {"reflect", Border::reflect},
                                         {"wrap", Border::wrap},         {"circular", Border::wrap}};
  fields.one_of("dtype", d.dtype, input_spellings(), Fields::required);
  fields.per_axis("shape", d.shape, Fields::required, 1);
  fields.per_axis("input", d.input, Fields::optional, 1);
  fields.per_axis("step", d.step, Fields::optional, 1);
  fields.per_axis("offset", d.offset, Fields::optional, 1);
  fields.per_axis("divisor", d.divisor, Fields::optional, 1);
  fields.one_of("border", d.border, borders, Fields::optional);
  fields.number("fill", d.fill, Fields::optional);
  list_epilogue_fields(fields, d);
}

PointwiseDescriptor normalised(PointwiseDescriptor d) {
  check_types(d);
  check_enum("border", d.border, Border::wrap);
  check_shapes(d);
  check_maps(d);
  check_fill(d);
  if (d.output_dtype == d.dtype) d.output_dtype.reset();
  if (d.input == d.shape) d.input = {};
  return d;
}

IndexMap index_map(const PointwiseDescriptor& d, std::size_t axis) {
  const i64 extent = (d.input.empty() ? d.shape : d.input)[axis];
  if (has_map_fields(d)) {
    const auto value = [&](const Dims& list, i64 usual) { return list.empty() ? usual : list[axis]; };
    return {value(d.step, 1), value(d.offset, 0), value(d.divisor, 1), extent};
  }
  if (extent == d.shape[axis] || d.shape[axis] == 0) return {1, 0, 1, extent};
  const i64 common = std::gcd(extent, d.shape[axis]);
  return {extent / common, 0, d.shape[axis] / common, extent};
}

bool leaves_input(const IndexMap& map, i64 extent) {
  const auto is_outside = [&](i64 scaled) { return scaled < 0 || scaled / map.divisor >= map.extent; };
  return is_outside(map.offset) || is_outside((extent - 1) * map.step + map.offset);
}

}  // namespace kstamp::detail::pointwise
