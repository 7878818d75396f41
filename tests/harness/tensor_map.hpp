// The emulator's tensor maps.
#pragma once

#include <array>
#include <cstdint>

#include "jit/launch.hpp"

namespace kstamp::emulator {

/// A `jit::TensorMapSpec` and its address, packed to fit a map's 128 bytes.
struct MapFields {
  static constexpr std::uint32_t encoded = 0x70616d74;

  std::uint8_t* address;
  std::array<std::int64_t, 5> extent;
  std::array<std::int64_t, 4> stride_bytes;
  std::uint32_t mark;
  jit::TensorMapSpec::Element element;
  std::array<std::int16_t, 5> box;
  std::array<std::int16_t, 3> lower_corner;
  std::array<std::int16_t, 3> upper_corner;
  std::int16_t im2col_pixels;
  std::array<std::uint8_t, 5> step;
  std::uint8_t rank;
  std::uint8_t swizzle_bytes;

  int element_bytes() const { return jit::TensorMapSpec::bytes_of(element); }
  int row_bytes() const { return box[0] * element_bytes(); }
  /// Of `row_bytes()` each, in one transfer.
  int rows() const;
};

/// Bits of an im2col map's corners and offsets along each spatial axis.
constexpr int im2col_bits(int rank) { return rank == 3 ? 16 : rank == 4 ? 8 : 5; }

/// Both throw `driver` for what the Driver API refuses.
void encode(jit::TensorMap& map, const jit::TensorMapSpec& spec, const void* address);
void readdress(jit::TensorMap& map, const void* address);

MapFields decode(const jit::TensorMap& map);

}  // namespace kstamp::emulator
