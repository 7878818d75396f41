// The host's version of templates/ptx/tma.cuh.
#pragma once

#include "ptx/mbarrier.cuh"

struct alignas(64) TensorMap {
  u64 opaque[16];
};

inline bool elect_one() {
  __syncwarp();
  return threadIdx.x % 32 == 0;
}

inline void tma_prefetch_map(const TensorMap&) {}

inline void tma_load(void* to, const TensorMap& map, Mbarrier* done, int x, int y) {
  const int coordinates[] = {x, y};
  kstamp::emulator::tma_load(to, &map, done, 2, coordinates, nullptr);
}

inline void tma_load(void* to, const TensorMap& map, Mbarrier* done, int x, int y, int z) {
  const int coordinates[] = {x, y, z};
  kstamp::emulator::tma_load(to, &map, done, 3, coordinates, nullptr);
}

inline void tma_load(void* to, const TensorMap& map, Mbarrier* done, int x, int y, int z, int w) {
  const int coordinates[] = {x, y, z, w};
  kstamp::emulator::tma_load(to, &map, done, 4, coordinates, nullptr);
}

inline void tma_load(void* to, const TensorMap& map, Mbarrier* done, int x, int y, int z, int w, int v) {
  const int coordinates[] = {x, y, z, w, v};
  kstamp::emulator::tma_load(to, &map, done, 5, coordinates, nullptr);
}

template <class... Coordinates>
void tma_multicast(u16 blocks, void* to, const TensorMap& map, Mbarrier* done, Coordinates... at) {
  const int coordinates[] = {static_cast<int>(at)...};
  kstamp::emulator::tma_multicast(blocks, to, &map, done, sizeof...(at), coordinates);
}

struct Spatial {
  int d, h, w;
};

template <int RANK>
void tma_load_im2col(void* to, const TensorMap& map, Mbarrier* done, int channel, int n, Spatial pixel,
                     Spatial offset) {
  int coordinates[5] = {channel, pixel.w, pixel.h, pixel.d};
  coordinates[RANK + 1] = n;
  const int offsets[] = {offset.w, offset.h, offset.d};
  kstamp::emulator::tma_load(to, &map, done, RANK + 2, coordinates, offsets);
}

inline void tma_store(const TensorMap& map, const void* from, int x, int y) {
  const int coordinates[] = {x, y};
  kstamp::emulator::tma_store(&map, from, 2, coordinates);
}

inline void tma_store(const TensorMap& map, const void* from, int x, int y, int z) {
  const int coordinates[] = {x, y, z};
  kstamp::emulator::tma_store(&map, from, 3, coordinates);
}

inline void tma_store(const TensorMap& map, const void* from, int x, int y, int z, int w, int v) {
  const int coordinates[] = {x, y, z, w, v};
  kstamp::emulator::tma_store(&map, from, 5, coordinates);
}

inline void tma_store_commit() { kstamp::emulator::tma_store_commit(); }

template <int PENDING>
void tma_store_wait_read() {
  kstamp::emulator::tma_store_wait(PENDING);
}
