// A tile of rows in shared memory, swizzled as TMA writes it and as ldmatrix and wgmma read it without bank
// conflicts. The tile starts at a multiple of 8 rows' bytes.
#pragma once

#include "ptx/block.cuh"

template <int ROW_BYTES>
struct Swizzled {
  static_assert(ROW_BYTES == 32 || ROW_BYTES == 64 || ROW_BYTES == 128);

  // The byte offset of a row's 16-byte piece.
  static __device__ __forceinline__ u32 offset(u32 row, u32 piece) {
    return row * ROW_BYTES + (piece ^ row / (128 / ROW_BYTES) % (ROW_BYTES / 16)) * 16;
  }

  // wgmma's matrix descriptor. The swizzle follows the address, so adding b / 16 to it moves it b bytes on,
  // along a row or by whole rows. It takes 8 rows of every `group_rows`. An operand that wgmma transposes may
  // be several such tiles, `panel_bytes` apart.
  static __device__ __forceinline__ u64 descriptor(const void* tile, u64 panel_bytes = 16,
                                                   u64 group_rows = 8) {
    constexpr u64 LAYOUT = ROW_BYTES == 128 ? 1 : ROW_BYTES == 64 ? 2 : 3;
    return (shared_address(tile) & 0x3ffff) >> 4 | panel_bytes / 16 << 16 |
           group_rows * ROW_BYTES / 16 << 32 | LAYOUT << 62;
  }
};
