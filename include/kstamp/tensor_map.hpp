// TMA descriptors, for the kernels of one's own templates. See docs/custom.md.
#pragma once

#include <array>
#include <cstdint>

#include "kstamp/tensor.hpp"

namespace kstamp {

class Runtime;

/// A `CUtensorMap`. It is the argument for a parameter `const __grid_constant__ CUtensorMap`.
struct alignas(64) TensorMap {
  std::array<std::uint64_t, 16> opaque;
};

/// What one TMA instruction copies.
struct TensorMapBox {
  Dims shape{};           ///< In elements, and in the order of the tensor's axes.
  int swizzle_bytes = 0;  ///< 0, 32, 64 or 128.
};

/// A tiled map of the tensor, on sm_90 or later. Elements out of bounds read as zero and are not written.
/// Throws `invalid_problem` for a tensor or box that TMA cannot take.
TensorMap make_tensor_map(const Runtime& runtime, const Tensor& tensor, const TensorMapBox& box);

}  // namespace kstamp
