// The plain data of one launch: its shape, and the tensor maps among its parameters.
#pragma once

#include <array>
#include <cstdint>

#include "kstamp/tensor_map.hpp"

namespace kstamp::jit {

struct Dim3 {
  std::uint32_t x = 1;
  std::uint32_t y = 1;
  std::uint32_t z = 1;

  std::uint64_t count() const { return std::uint64_t{x} * y * z; }
};

struct LaunchShape {
  Dim3 block{};
  std::uint32_t shared_bytes = 0;  ///< Dynamic shared memory.
  Dim3 cluster{};
  /// Programmatic dependent launch, where the GPU has it. The kernel may then start before the one ahead of
  /// it ends, so it must call `wait_for_prior_kernel()` before it touches global memory.
  bool overlap_prior = false;
  bool cooperative = false;
};

using kstamp::TensorMap;

/// What a tensor map describes, but for its address. Axes go innermost first. Elements out of bounds read as
/// zero and are not written.
struct TensorMapSpec {
  /// `tf32` is four bytes that a load rounds to the nearest TF32 value.
  enum class Element : std::uint32_t { b16, b32, tf32, f16, bf16, f32, f64, i32, i64 };

  static constexpr int bytes_of(Element element) {
    if (element == Element::b16 || element == Element::f16 || element == Element::bf16) return 2;
    return element == Element::f64 || element == Element::i64 ? 8 : 4;
  }

  Element element = Element::b16;
  std::uint32_t rank = 0;
  std::uint32_t swizzle_bytes = 0;  ///< 0, 32, 64 or 128.
  /// 0 for a tiled map. An im2col map, over (C, W, [H, [D,]] N), loads this many pixels of `box[0]` channels.
  std::uint32_t im2col_pixels = 0;
  std::array<std::uint64_t, 5> extent{};
  std::array<std::uint64_t, 4> stride_bytes{};  ///< Of axes 1 and up.
  std::array<std::uint32_t, 5> box{};
  std::array<std::uint32_t, 5> step{1, 1, 1, 1, 1};  ///< The driver's element strides.
  std::array<std::int32_t, 3> lower_corner{};        ///< Of an im2col map, W first.
  std::array<std::int32_t, 3> upper_corner{};

  friend bool operator==(const TensorMapSpec&, const TensorMapSpec&) = default;
};

}  // namespace kstamp::jit
