// A pointwise problem as its strategies see it: a loop nest with as few axes as the strides allow.
#pragma once

#include <optional>
#include <vector>

#include "ops/pointwise/descriptor.hpp"
#include "plan/epilogue_op.hpp"
#include "plan/recipe.hpp"

namespace kstamp::detail::pointwise {

/// Indices of `Nest::tensors`. The epilogue's operands follow, in the order of `Expression::operands`.
enum TensorIndex : std::size_t { output_tensor, input_tensor };

struct NestTensor {
  std::size_t slot;
  DType dtype;
  i64 align;
  i64 start = 0;  ///< The element that index 0 of every unmapped axis reads.

  i64 element_bytes() const { return static_cast<i64>(size_of(dtype)); }
  void* address(const Call& call) const {
    return static_cast<std::byte*>(call.data[slot]) + start * element_bytes();
  }
};

struct NestAxis {
  i64 extent;
  std::vector<i64> strides;  ///< Of each tensor. The input's may be negative.
  /// Set where the input's index is not simply a multiple of the output's.
  std::optional<IndexMap> map{};
};

struct Nest {
  std::vector<NestTensor> tensors{};
  /// Axis 0 holds the batch, and its `extent` is that for one image. The others are in the output's order in
  /// memory, the innermost last.
  std::vector<NestAxis> axes{};
  i64 batch = 0;  ///< Its bound.
  Border border = Border::constant;
  double fill = 0;
  Expression epilogue{};

  std::size_t inner() const { return axes.size() - 1; }
  /// In the largest call.
  i64 extent(std::size_t axis) const { return axes[axis].extent * (axis == 0 ? batch : 1); }
  i64 elements_per_image() const;
  DType accumulator() const;
  PrecisionGuarantee precision() const {
    return {tensors[input_tensor].dtype, Math::exact, accumulator(), true, true};
  }

  /// How many of a tensor's elements along `axis`, from a multiple of that many, are one aligned access of up
  /// to 16 bytes.
  i64 vector_width(std::size_t tensor, std::size_t axis) const;
  /// The bytes of a tensor that the largest call must move.
  double bytes(std::size_t tensor) const;
  double bytes() const;

  /// The constants of templates/pointwise/element.cuh.
  std::vector<jit::Constant> element_constants() const;
};

/// For a normalised descriptor, and its finished signature.
Nest make_nest(const PointwiseDescriptor& descriptor, const Signature& signature, std::size_t output_slot,
               const Expression& epilogue, const OperandViews& operands);

}  // namespace kstamp::detail::pointwise
