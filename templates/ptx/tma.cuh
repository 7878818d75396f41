// The tensor memory accelerator (sm_90 and later). Coordinates go innermost first. A load always counts its
// whole box on the barrier, even where it lies out of bounds. Shared addresses are multiples of 128 bytes,
// and of 8 swizzled rows.
#pragma once

#include "ptx/mbarrier.cuh"

// The state space of a load's destination, which is always the block's own shared memory. For sm_120 and
// sm_121, `.shared::cluster` compiles to a call into the driver. `.shared::cta` needs PTX 8.6, which every
// compiler for sm_100 or later has, and older ones for sm_90 lack.
#if __CUDA_ARCH__ >= 1000
#define KSTAMP_OWN_SHARED ".shared::cta"
#else
#define KSTAMP_OWN_SHARED ".shared::cluster"
#endif

struct alignas(64) TensorMap {
  u64 opaque[16];
};

// True in one lane of the warp, the same each time. Unlike a test of the lane's number, it lets the compiler
// keep a TMA instruction's operands in uniform registers.
__device__ __forceinline__ bool elect_one() {
  u32 elected;
  asm volatile("{ .reg .pred one; elect.sync _|one, 0xffffffff; selp.u32 %0, 1, 0, one; }" : "=r"(elected));
  return elected != 0;
}

__device__ __forceinline__ void tma_prefetch_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

__device__ __forceinline__ void tma_load(void* to, const TensorMap& map, Mbarrier* done, int x, int y) {
  asm volatile("cp.async.bulk.tensor.2d" KSTAMP_OWN_SHARED
               ".global.mbarrier::complete_tx::bytes"
               " [%0], [%1, {%3, %4}], [%2];" ::"r"(shared_address(to)),
               "l"(&map), "r"(shared_address(done)), "r"(x), "r"(y)
               : "memory");
}

__device__ __forceinline__ void tma_load(void* to, const TensorMap& map, Mbarrier* done, int x, int y,
                                         int z) {
  asm volatile("cp.async.bulk.tensor.3d" KSTAMP_OWN_SHARED
               ".global.mbarrier::complete_tx::bytes"
               " [%0], [%1, {%3, %4, %5}], [%2];" ::"r"(shared_address(to)),
               "l"(&map), "r"(shared_address(done)), "r"(x), "r"(y), "r"(z)
               : "memory");
}

__device__ __forceinline__ void tma_load(void* to, const TensorMap& map, Mbarrier* done, int x, int y, int z,
                                         int w) {
  asm volatile("cp.async.bulk.tensor.4d" KSTAMP_OWN_SHARED
               ".global.mbarrier::complete_tx::bytes"
               " [%0], [%1, {%3, %4, %5, %6}], [%2];" ::"r"(shared_address(to)),
               "l"(&map), "r"(shared_address(done)), "r"(x), "r"(y), "r"(z), "r"(w)
               : "memory");
}

__device__ __forceinline__ void tma_load(void* to, const TensorMap& map, Mbarrier* done, int x, int y, int z,
                                         int w, int v) {
  asm volatile("cp.async.bulk.tensor.5d" KSTAMP_OWN_SHARED
               ".global.mbarrier::complete_tx::bytes"
               " [%0], [%1, {%3, %4, %5, %6, %7}], [%2];" ::"r"(shared_address(to)),
               "l"(&map), "r"(shared_address(done)), "r"(x), "r"(y), "r"(z), "r"(w), "r"(v)
               : "memory");
}

// `tma_load` into the same place, and onto the same barrier, of each block of the cluster whose rank is a bit
// of `blocks`.
__device__ __forceinline__ void tma_multicast(u16 blocks, void* to, const TensorMap& map, Mbarrier* done,
                                              int x, int y) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
      " [%0], [%1, {%3, %4}], [%2], %5;" ::"r"(shared_address(to)),
      "l"(&map), "r"(shared_address(done)), "r"(x), "r"(y), "h"(blocks)
      : "memory");
}

__device__ __forceinline__ void tma_multicast(u16 blocks, void* to, const TensorMap& map, Mbarrier* done,
                                              int x, int y, int z) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
      " [%0], [%1, {%3, %4, %5}], [%2], %6;" ::"r"(shared_address(to)),
      "l"(&map), "r"(shared_address(done)), "r"(x), "r"(y), "r"(z), "h"(blocks)
      : "memory");
}

// A position along the spatial axes; a map of lower rank leaves out d, then h.
struct Spatial {
  int d, h, w;
};

// Loads a run of pixels from a map with RANK spatial axes. The run starts at `pixel` of image `n`, steps
// through the map's bounding box over rows and images, and reads each pixel `offset` further on.
template <int RANK>
__device__ __forceinline__ void tma_load_im2col(void* to, const TensorMap& map, Mbarrier* done, int channel,
                                                int n, Spatial pixel, Spatial offset) {
  const u16 offset_d = offset.d, offset_h = offset.h, offset_w = offset.w;
  if constexpr (RANK == 1) {
    asm volatile("cp.async.bulk.tensor.3d" KSTAMP_OWN_SHARED
                 ".global.im2col.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%3, %4, %5}], [%2], {%6};" ::"r"(shared_address(to)),
                 "l"(&map), "r"(shared_address(done)), "r"(channel), "r"(pixel.w), "r"(n), "h"(offset_w)
                 : "memory");
  } else if constexpr (RANK == 2) {
    asm volatile("cp.async.bulk.tensor.4d" KSTAMP_OWN_SHARED
                 ".global.im2col.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};" ::"r"(shared_address(to)),
                 "l"(&map), "r"(shared_address(done)), "r"(channel), "r"(pixel.w), "r"(pixel.h), "r"(n),
                 "h"(offset_w), "h"(offset_h)
                 : "memory");
  } else {
    asm volatile("cp.async.bulk.tensor.5d" KSTAMP_OWN_SHARED
                 ".global.im2col.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%3, %4, %5, %6, %7}], [%2], {%8, %9, %10};" ::"r"(shared_address(to)),
                 "l"(&map), "r"(shared_address(done)), "r"(channel), "r"(pixel.w), "r"(pixel.h), "r"(pixel.d),
                 "r"(n), "h"(offset_w), "h"(offset_h), "h"(offset_d)
                 : "memory");
  }
}

__device__ __forceinline__ void tma_store(const TensorMap& map, const void* from, int x, int y) {
  asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%2, %3}], [%1];" ::"l"(&map),
               "r"(shared_address(from)), "r"(x), "r"(y)
               : "memory");
}

__device__ __forceinline__ void tma_store(const TensorMap& map, const void* from, int x, int y, int z) {
  asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%2, %3, %4}], [%1];" ::"l"(&map),
               "r"(shared_address(from)), "r"(x), "r"(y), "r"(z)
               : "memory");
}

__device__ __forceinline__ void tma_store(const TensorMap& map, const void* from, int x, int y, int z, int w,
                                          int v) {
  asm volatile(
      "cp.async.bulk.tensor.5d.global.shared::cta.bulk_group [%0, {%2, %3, %4, %5, %6}], [%1];" ::"l"(&map),
      "r"(shared_address(from)), "r"(x), "r"(y), "r"(z), "r"(w), "r"(v)
      : "memory");
}

// Closes a group of this thread's stores.
__device__ __forceinline__ void tma_store_commit() {
  asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

// Waits until all but the newest PENDING groups have read their shared memory.
template <int PENDING>
__device__ __forceinline__ void tma_store_wait_read() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(PENDING) : "memory");
}
