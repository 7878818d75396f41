#include "plan/signature.hpp"

#include <algorithm>
#include <numeric>

#include "base/json.hpp"
#include "plan/fields.hpp"

namespace kstamp::detail {
namespace {

// Far past any GPU's memory, and small enough that sums and byte counts of such numbers fit 64 bits.
constexpr double max_span = 0x1p48;

void check_strides(const Argument& argument, const Dims& strides) {
  if (strides.size() != argument.shape.size()) {
    reject_field("tensors", "gives {} the strides {}, but its shape {} has {} axes", argument.name,
                 to_string(strides), to_string(argument.shape), argument.shape.size());
  }
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    if (strides[axis] < 0 && argument.shape[axis] > 1) {
      reject_field("tensors", "gives {} the strides {}, but a stride cannot be negative", argument.name,
                   to_string(strides));
    }
  }
}

void check_size(const Argument& argument, const Dims& strides) {
  double count = 1;
  double span = 1;
  for (std::size_t axis = 0; axis < argument.shape.size(); ++axis) {
    const auto extent = static_cast<double>(std::max<i64>(argument.shape[axis], 1));
    count *= extent;
    if (!strides.empty()) span += (extent - 1) * static_cast<double>(strides[axis]);
  }
  if (count > max_span || span > max_span) {
    fail(ErrorKind::invalid_problem, "{} of shape {} is too large: a tensor spans at most 2^48 elements",
         argument.name, to_string(argument.shape));
  }
}

void check_no_overlap(const Argument& argument) {
  std::vector<std::pair<i64, i64>> axes;
  for (std::size_t axis = 0; axis < argument.shape.size(); ++axis) {
    if (argument.shape[axis] == 0) return;
    if (argument.shape[axis] > 1) axes.emplace_back(argument.strides[axis], argument.shape[axis]);
  }
  std::sort(axes.begin(), axes.end());
  i64 span = 1;
  for (const auto& [stride, extent] : axes) {
    if (stride < span) {
      reject_field("tensors", "gives {} of shape {} the strides {}, so its elements overlap", argument.name,
                   to_string(argument.shape), to_string(argument.strides));
    }
    span += (extent - 1) * stride;
  }
}

void lay_out(Slot& slot, const TensorLayout& layout) {
  Argument& argument = slot.argument;
  const auto element_bytes = static_cast<i64>(size_of(argument.dtype));
  if (!is_power_of_two(layout.align) || layout.align < element_bytes) {
    reject_field("tensors",
                 "gives {} the align {}, but it must be a power of two, and at least the {} bytes of {}",
                 argument.name, layout.align, element_bytes, to_string(argument.dtype));
  }
  if (!layout.strides.empty()) check_strides(argument, layout.strides);
  check_size(argument, layout.strides);

  argument.align = layout.align;
  argument.preferred_strides = dense_strides(argument.shape);
  argument.strides = layout.strides.empty() ? argument.preferred_strides : layout.strides;
  i64 tight = 1;
  for (std::size_t axis = argument.shape.size(); axis-- > 0;) {
    // No address depends on the stride of an axis of one element, so any that was given is as good as tight.
    if (argument.shape[axis] <= 1) argument.strides[axis] = tight;
    slot.packed[axis] = argument.strides[axis] == tight;
    tight = argument.strides[axis] * std::max<i64>(argument.shape[axis], 1);
  }
  // One image lies past all its axes, whatever their order, so that it gets the kernel that several get.
  for (std::size_t axis = 1; axis < argument.shape.size() && argument.shape[0] == 1; ++axis) {
    const i64 past = argument.strides[axis] * argument.shape[axis];
    if (past <= argument.strides[0]) continue;
    argument.strides[0] = past;
    slot.packed[0] = false;
  }
  argument.bytes = static_cast<std::size_t>(element_span(argument.shape, argument.strides) * element_bytes);
  if (argument.is_output) check_no_overlap(argument);
}

}  // namespace

bool Slot::stride_varies(std::size_t axis) const {
  if (!packed[axis] || axis + 1 == argument.shape.size()) return false;
  return size_of_axis[axis + 1] >= 0 || stride_varies(axis + 1);
}

i64 Slot::stride_multiple(std::size_t axis) const {
  if (!stride_varies(axis)) return argument.strides[axis];
  return stride_multiple(axis + 1) *
         (size_of_axis[axis + 1] >= 0 ? 1 : std::max<i64>(argument.shape[axis + 1], 1));
}

void Signature::add(std::string_view name, Role role, DType dtype, const std::vector<Axis>& shape) {
  Slot slot{.name = std::string(name), .used = true};
  slot.argument = {.name = std::string(name),
                   .dtype = dtype,
                   .is_output = role == output,
                   .is_constant = role == constant};
  for (const Axis& axis : shape) {
    slot.size_of_axis[slot.argument.shape.size()] = axis.size;
    slot.argument.shape.push_back(axis.size < 0 ? axis.extent
                                                : sizes_[static_cast<std::size_t>(axis.size)].bound);
  }
  slots_.push_back(std::move(slot));
}

void Signature::add_unused(std::string_view name) { slots_.push_back({.name = std::string(name)}); }

void Signature::finish(const TensorLayouts& layouts) {
  std::vector<std::string> names;
  for (Slot& slot : slots_) {
    if (!slot.used) continue;
    const auto given = layouts.find(slot.argument.name);
    lay_out(slot, given == layouts.end() ? TensorLayout{} : given->second);
    arguments_.push_back(slot.argument);
    names.push_back(slot.argument.name);
  }
  for (const auto& [name, layout] : layouts) {
    if (std::find(names.begin(), names.end(), name) == names.end()) {
      reject_field("tensors", "names {}, which is no argument of this problem. {}", json::excerpt(name),
                   suggest(name, names));
    }
  }
}

void Signature::prefer_pitch(std::size_t slot, std::size_t axis, i64 bytes) {
  Argument& argument = slots_[slot].argument;
  Dims padded = argument.shape;
  padded[axis] = round_up(padded[axis], bytes / static_cast<i64>(size_of(argument.dtype)));
  argument.preferred_strides = dense_strides(padded);
  for (Argument& listed : arguments_) {
    if (listed.name == argument.name) listed = argument;
  }
}

Sizes Signature::bounds() const {
  Sizes sizes{};
  for (std::size_t i = 0; i < sizes_.size(); ++i) sizes[i] = sizes_[i].bound;
  return sizes;
}

Dims Signature::shape(std::size_t slot, const Sizes& sizes) const {
  Dims extents = slots_[slot].argument.shape;
  for (std::size_t axis = 0; axis < extents.size(); ++axis) {
    const int size = slots_[slot].size_of_axis[axis];
    if (size >= 0) extents[axis] = sizes[static_cast<std::size_t>(size)];
  }
  return extents;
}

Dims Signature::strides(std::size_t slot, const Sizes& sizes) const {
  const Dims extents = shape(slot, sizes);
  Dims steps = slots_[slot].argument.strides;
  for (std::size_t inner = steps.size(); inner-- > 1;) {
    if (slots_[slot].packed[inner - 1]) steps[inner - 1] = steps[inner] * std::max<i64>(extents[inner], 1);
  }
  return steps;
}

Dims dense_strides(const Dims& shape) {
  Dims strides = shape;
  i64 stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= std::max<i64>(shape[axis], 1);
  }
  return strides;
}

i64 element_count(const Dims& shape) {
  return std::accumulate(shape.begin(), shape.end(), i64{1}, std::multiplies<>());
}

i64 element_span(const Dims& shape, const Dims& strides) {
  i64 span = 1;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 0) return 0;
    span += (shape[axis] - 1) * strides[axis];
  }
  return span;
}

}  // namespace kstamp::detail
