// From the caller's tensors to a checked call.
#pragma once

#include <span>

#include "plan/op.hpp"

namespace kstamp::detail {

using SlotTensors = std::span<const Tensor* const>;

/// Throws unless the tensors fit the op's signature. It allocates only to throw. Returns false if every
/// output is empty, so that there is nothing to launch.
bool read_call(const Op& op, SlotTensors tensors, Call& call);

/// Throws unless one tensor fits its slot at these sizes.
void check_tensor(const Signature& signature, std::size_t slot, const Sizes& sizes, const Tensor& tensor);

/// The first aligned address in memory that the caller lends. Throws unless it has `needed` bytes.
std::byte* aligned_start(std::string_view name, Workspace memory, std::size_t needed);

/// The arguments that `Plan::prepare` takes.
std::vector<Argument> constants_of(std::vector<Argument> arguments);

/// The call of the prepare stage, at the largest sizes. Throws unless the op's constants fit its signature,
/// and ignores the other slots.
Call read_constants(const Op& op, SlotTensors tensors);

/// The `tensors` field that makes a descriptor serve tensors like these.
TensorLayouts read_layouts(const Op& op, SlotTensors tensors);

}  // namespace kstamp::detail
