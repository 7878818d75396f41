#include "plan/call.hpp"

#include <algorithm>
#include <cmath>

namespace kstamp::detail {
namespace {

bool is_given(const Tensor* tensor) {
  return tensor != nullptr && (tensor->data != nullptr || !tensor->shape.empty());
}

i64 alignment_of(const void* address) {
  constexpr std::uintptr_t widest_access = 16;
  const std::uintptr_t bits = reinterpret_cast<std::uintptr_t>(address) | widest_access;
  return static_cast<i64>(bits & (~bits + 1));
}

[[noreturn]] void reject_shape(const Slot& slot, const Dims& wanted, const Tensor& tensor) {
  fail(ErrorKind::invalid_problem, "{} must have shape {}, but has {}", slot.name, to_string(wanted),
       to_string(tensor.shape));
}

[[noreturn]] void reject_kind(const Slot& slot, const Tensor* tensor) {
  if (!slot.used)
    fail(ErrorKind::invalid_problem, "{} was given, but the descriptor does not call for it", slot.name);
  const Argument& argument = slot.argument;
  if (!is_given(tensor)) {
    fail(ErrorKind::invalid_problem, "{} is missing: the plan takes {} of shape {}", slot.name,
         to_string(argument.dtype), to_string(argument.shape));
  }
  if (tensor->dtype != argument.dtype) {
    fail(ErrorKind::invalid_problem, "{} must be {}, but is {}", slot.name, to_string(argument.dtype),
         to_string(tensor->dtype));
  }
  if (tensor->shape.size() != argument.shape.size()) reject_shape(slot, argument.shape, *tensor);
  fail(ErrorKind::invalid_problem, "{} has shape {} but strides {}: give one stride an axis, or none",
       slot.name, to_string(tensor->shape), to_string(tensor->strides));
}

/// What can be checked before the call's sizes are known: whether the tensor is there, its type and its rank.
/// The errors are worded apart, so that this is small enough to be inlined into every call's check.
inline void check_kind(const Slot& slot, const Tensor* tensor) {
  const bool fits = !is_given(tensor)
                        ? !slot.used
                        : slot.used && tensor->dtype == slot.argument.dtype &&
                              tensor->shape.size() == slot.argument.shape.size() &&
                              (tensor->strides.empty() || tensor->strides.size() == tensor->shape.size());
  if (!fits) reject_kind(slot, tensor);
}

/// `sizes` start as zeros.
void read_sizes(const Op& op, SlotTensors tensors, Sizes& sizes) {
  const Signature& signature = op.signature();
  const std::span<const Slot> slots = signature.slots();
  std::size_t next = 0;
  for (std::size_t used_left = signature.arguments().size(); used_left > 0; ++next) {
    check_kind(slots[next], tensors[next]);
    if (slots[next].used) --used_left;
  }
  // An op may end with many unused slots.
  for (; next < slots.size(); ++next) {
    if (is_given(tensors[next])) reject_kind(slots[next], tensors[next]);
  }

  const std::span<const SizeSpec> specs = signature.sizes();
  for (std::size_t i = 0; i < specs.size(); ++i) {
    const SizeSpec& size = specs[i];
    sizes[i] = size.bound;
    if (size.slot < 0) continue;
    const Slot& slot = signature.slot(static_cast<std::size_t>(size.slot));
    const Tensor& tensor = *tensors[static_cast<std::size_t>(size.slot)];
    const i64 extent = tensor.shape[size.axis];
    if (extent < 0 || extent < -size.offset) reject_shape(slot, slot.argument.shape, tensor);
    if (extent > size.bound - size.offset) {
      fail(ErrorKind::invalid_problem,
           "{} has shape {}, but the plan takes at most {}. Raise \"{}\" in the descriptor.", slot.name,
           to_string(tensor.shape), to_string(slot.argument.shape), size.name);
    }
    sizes[i] = extent + size.offset;
  }
  op.derive(sizes);
}

/// Returns whether the tensor has any element.
bool check_shape(const Signature& signature, std::size_t index, const Sizes& sizes, const Tensor& tensor) {
  const Slot& slot = signature.slot(index);
  bool has_elements = true;
  for (std::size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    const int size = slot.size_of_axis[axis];
    const i64 extent = tensor.shape[axis];
    if (extent != (size < 0 ? slot.argument.shape[axis] : sizes[static_cast<std::size_t>(size)]))
      reject_shape(slot, signature.shape(index, sizes), tensor);
    if (extent == 0) has_elements = false;
  }
  return has_elements;
}

/// For a tensor of the right shape that is not empty.
void check_memory(const Signature& signature, std::size_t index, const Sizes& sizes, const Tensor& tensor) {
  const Slot& slot = signature.slot(index);
  const Argument& argument = slot.argument;
  const auto element_bytes = [&] { return static_cast<i64>(size_of(argument.dtype)); };
  if (tensor.data == nullptr) {
    fail(ErrorKind::invalid_problem, "{} has shape {}, but a null address", slot.name,
         to_string(tensor.shape));
  }

  i64 dense = 1;
  i64 tight = 1;
  i64 span = 1;
  for (std::size_t axis = tensor.shape.size(); axis-- > 0;) {
    const i64 extent = tensor.shape[axis];
    const i64 wanted = slot.packed[axis] ? tight : argument.strides[axis];
    if (extent > 1 && wanted != (tensor.strides.empty() ? dense : tensor.strides[axis])) {
      fail(
          ErrorKind::unsupported,
          "{0} has strides {1}, but the plan was made for {2}. Set tensors.{0}.strides in the descriptor, or "
          "select with these tensors.",
          slot.name, to_string(tensor.strides.empty() ? dense_strides(tensor.shape) : tensor.strides),
          to_string(signature.strides(index, sizes)));
    }
    span += (extent - 1) * wanted;
    dense *= extent;
    tight = wanted * extent;
  }

  if ((reinterpret_cast<std::uintptr_t>(tensor.data) & static_cast<std::uintptr_t>(argument.align - 1)) !=
      0) {
    const i64 align = alignment_of(tensor.data);
    if (align < element_bytes()) {
      fail(ErrorKind::invalid_problem, "{} is at {}, which is no multiple of its {}-byte elements", slot.name,
           tensor.data, element_bytes());
    }
    fail(ErrorKind::unsupported,
         "{0} is at {1}, but the plan was made for a multiple of {2} bytes. Set tensors.{0}.align to {3} in "
         "the "
         "descriptor, or select with these tensors.",
         slot.name, tensor.data, argument.align, align);
  }
  if (tensor.bytes && *tensor.bytes < static_cast<std::size_t>(span * element_bytes())) {
    fail(ErrorKind::buffer_too_small, "{} needs {} bytes, but its buffer has {}", slot.name,
         span * element_bytes(), *tensor.bytes);
  }
}

/// The common case in one pass: a tensor that is not empty, and passes `check_shape` and `check_memory`.
/// Those two judge every other tensor, and word the errors.
inline bool plainly_fits(const Slot& slot, const Sizes& sizes, const Tensor& tensor) {
  const Argument& argument = slot.argument;
  const bool is_dense = tensor.strides.empty();
  i64 dense = 1;
  i64 tight = 1;
  i64 span = 1;
  for (std::size_t axis = tensor.shape.size(); axis-- > 0;) {
    const int size = slot.size_of_axis[axis];
    const i64 extent = size < 0 ? argument.shape[axis] : sizes[static_cast<std::size_t>(size)];
    const i64 stride = slot.packed[axis] ? tight : argument.strides[axis];
    if (tensor.shape[axis] != extent) return false;
    if (extent != 1 && (extent == 0 || stride != (is_dense ? dense : tensor.strides[axis]))) return false;
    tight = stride * extent;
    span += tight - stride;
    dense *= extent;
  }
  const auto address = reinterpret_cast<std::uintptr_t>(tensor.data);
  return address != 0 && (address & static_cast<std::uintptr_t>(argument.align - 1)) == 0 &&
         (!tensor.bytes || *tensor.bytes >= static_cast<std::size_t>(span) * size_of(argument.dtype));
}

/// The tensor may be smaller than the descriptor's bounds: where it lies tight, so does the largest one.
Dims strides_at_bounds(const Slot& slot, const Tensor& tensor) {
  const Dims& bounds = slot.argument.shape;
  Dims strides = tensor.strides;
  i64 tight = 1;
  i64 tight_at_bounds = 1;
  i64 reach = 1;  // Past all inner axes, in whatever order they lie.
  for (std::size_t axis = strides.size(); axis-- > 0;) {
    const i64 given = tensor.strides[axis];
    if (bounds[axis] == 1 || (tensor.shape[axis] == 1 && axis > 0)) {
      strides[axis] = tight_at_bounds;
    } else if (tensor.shape[axis] == 1) {
      // The stride of one image may be anything, but one that could be real is kept for larger calls.
      if (given != 0 || slot.argument.is_output) strides[axis] = std::max(given, reach);
    } else if (given == tight) {
      strides[axis] = tight_at_bounds;
    } else if (given == tight_at_bounds) {
      fail(ErrorKind::unsupported,
           "{} of shape {} and strides {} is a corner of a tensor of the largest shape, {}, but a plan for "
           "that takes smaller tensors packed tight. Pack it, or make its pitch larger than the bound.",
           slot.name, to_string(tensor.shape), to_string(tensor.strides), to_string(bounds));
    }
    // Nothing can have such strides, and the descriptor's check says so.
    if (std::abs(static_cast<double>(strides[axis]) * static_cast<double>(bounds[axis])) > 0x1p60) break;
    const bool is_packed = strides[axis] == tight_at_bounds;
    tight = (is_packed ? tight : strides[axis]) * tensor.shape[axis];
    tight_at_bounds = strides[axis] * bounds[axis];
    reach = std::max(reach, tight_at_bounds);
  }
  return strides;
}

}  // namespace

bool read_call(const Op& op, SlotTensors tensors, Call& call) {
  const Signature& signature = op.signature();
  read_sizes(op, tensors, call.sizes);
  bool has_output = false;
  const std::span<const Slot> slots = signature.slots();
  for (std::size_t i = 0, used_left = signature.arguments().size(); used_left > 0; ++i) {
    if (!slots[i].used) continue;
    --used_left;
    const Tensor& tensor = *tensors[i];
    call.data[i] = const_cast<void*>(tensor.data);
    if (!plainly_fits(slots[i], call.sizes, tensor)) {
      if (!check_shape(signature, i, call.sizes, tensor)) continue;
      check_memory(signature, i, call.sizes, tensor);
    }
    has_output = has_output || slots[i].argument.is_output;
  }
  if (has_output) op.check_call(call);
  return has_output;
}

void check_tensor(const Signature& signature, std::size_t slot, const Sizes& sizes, const Tensor& tensor) {
  check_kind(signature.slot(slot), &tensor);
  if (check_shape(signature, slot, sizes, tensor)) check_memory(signature, slot, sizes, tensor);
}

std::byte* aligned_start(std::string_view name, Workspace memory, std::size_t needed) {
  const std::size_t lent = memory.data == nullptr ? 0 : memory.bytes;
  if (lent < needed) fail(ErrorKind::buffer_too_small, "{} needs {} bytes, but has {}", name, needed, lent);
  const std::size_t skipped = (0 - reinterpret_cast<std::uintptr_t>(memory.data)) % workspace_alignment;
  return static_cast<std::byte*>(memory.data) + skipped;
}

std::vector<Argument> constants_of(std::vector<Argument> arguments) {
  std::erase_if(arguments, [](const Argument& argument) { return !argument.is_constant; });
  return arguments;
}

Call read_constants(const Op& op, SlotTensors tensors) {
  const Signature& signature = op.signature();
  Call call{.sizes = signature.bounds(), .stage = Stage::prepare};
  for (std::size_t i = 0; i < signature.slots().size(); ++i) {
    if (!signature.slot(i).argument.is_constant) continue;
    check_tensor(signature, i, call.sizes, *tensors[i]);
    call.data[i] = const_cast<void*>(tensors[i]->data);
  }
  return call;
}

TensorLayouts read_layouts(const Op& op, SlotTensors tensors) {
  const Signature& signature = op.signature();
  Sizes sizes{};
  read_sizes(op, tensors, sizes);
  TensorLayouts layouts;
  for (std::size_t i = 0; i < signature.slots().size(); ++i) {
    const Slot& slot = signature.slot(i);
    if (!slot.used) continue;
    const Tensor& tensor = *tensors[i];
    check_shape(signature, i, sizes, tensor);
    TensorLayout layout{.align = alignment_of(tensor.data)};
    if (!tensor.strides.empty() && element_count(tensor.shape) > 0)
      layout.strides = strides_at_bounds(slot, tensor);
    if (layout.strides == dense_strides(slot.argument.shape)) layout.strides = {};
    if (layout != TensorLayout{}) layouts[slot.argument.name] = layout;
  }
  return layouts;
}

}  // namespace kstamp::detail
