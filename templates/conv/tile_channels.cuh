// Which of a tile's rows are output channels, where channels are the rows. A group that is no multiple of 64
// channels is cut into tiles of WEIGHT_ROWS, each at the top of its 64 rows.
#pragma once

#include "conv/geometry.cuh"

constexpr bool PARTIAL_TILES = GROUPS > 1 && GROUP_OUT % 64 != 0;
// The most channels that follow a tile's first without a gap in its rows.
constexpr int TILE_CHANNELS = PARTIAL_TILES ? WEIGHT_ROWS : OUT_CHANNELS;

// Those that follow `channel`, with which a slab of 64 rows starts.
__device__ constexpr int channels_from(int channel) {
  return PARTIAL_TILES ? WEIGHT_ROWS : OUT_CHANNELS - channel;
}
