// RoI pool or RoI align on tensors of any strides, with no workspace and no shared memory.
//
// Constants: those of roi/geometry.cuh and roi/input_strides.cuh; CHANNELS; ARGMAX; THREADS;
// CHANNELS_PER_THREAD; and the strides {OUTPUT,ARGMAX}_STRIDE_{N,C,H,W}.
//
// A thread works out one bin of one box, and reduces it for CHANNELS_PER_THREAD channels. Neighbouring
// threads have neighbouring bins.
#include <common/types.cuh>

#include "ptx/block.cuh"
#include "roi/input_strides.cuh"
#include "roi/maxima.cuh"

constexpr int GROUPS = ceil_div(CHANNELS, CHANNELS_PER_THREAD);

using Values = Vector<Real, CHANNELS_PER_THREAD>;

// Some channels of one image.
struct Planes {
  const T* first;
  int channels_left;
  InputStrides strides;

  __device__ __forceinline__ bool has(int channel) const {
    return CHANNELS % CHANNELS_PER_THREAD == 0 || channel < channels_left;
  }

  __device__ __forceinline__ Values read(int y, int x) const {
    const T* pixel = first + y * strides.h() + x * INPUT_STRIDE_W;
    Values values;
#pragma unroll
    for (int i = 0; i < CHANNELS_PER_THREAD; ++i) values.at[i] = has(i) ? widen(pixel[i * strides.c()]) : 0;
    return values;
  }
};

__device__ __forceinline__ Maxima<CHANNELS_PER_THREAD> pool_bin(const Planes& planes, Span rows, Span columns,
                                                                int width) {
  Maxima<CHANNELS_PER_THREAD> maxima(rows, columns);
#pragma unroll 1
  for (int y = rows.first; y < rows.first + rows.count; ++y) {
#pragma unroll 2
    for (int x = columns.first; x < columns.first + columns.count; ++x) {
      maxima.offer(planes.read(y, x), static_cast<u32>(y) * width + x);
    }
  }
  return maxima;
}

__device__ __forceinline__ Values align_bin(const Planes& planes, const Samples& rows,
                                            const Samples& columns) {
  Values sums{};
  const auto add = [&](Tap y, Tap x) {
    const Values pixel = planes.read(y.pixel, x.pixel);
#pragma unroll
    for (int i = 0; i < CHANNELS_PER_THREAD; ++i) sums.at[i] += y.weight * x.weight * pixel.at[i];
  };
  rows.for_each([&](Tap top, Tap bottom) {
    columns.for_each([&](Tap left, Tap right) {
      add(top, left);
      add(top, right);
      add(bottom, left);
      add(bottom, right);
    });
  });
  return sums;
}

extern "C" __global__ void __launch_bounds__(THREADS)
    roi_direct(const T* input, const Real* rois, T* output, i32* argmax, int batch, int num_rois,
               Extents extents, InputStrides strides) {
  wait_for_prior_kernel();
  release_next_kernel();

  const u64 item = static_cast<u64>(blockIdx.x) * THREADS + threadIdx.x;
  const i64 roi = item / BINS / GROUPS;
  if (roi >= num_rois) return;
  const int channel = static_cast<int>(item / BINS % GROUPS) * CHANNELS_PER_THREAD;
  const int row = static_cast<int>(item % BINS) / POOLED_W;
  const int column = static_cast<int>(item % BINS) % POOLED_W;

  const Box box = read_box(rois, roi, batch, extents);
  const Planes planes{input + box.image * strides.n() + channel * strides.c(), CHANNELS - channel, strides};
  Values values;
  if constexpr (POOL) {
    const auto maxima =
        pool_bin(planes, pooled_span(box.rows, row), pooled_span(box.columns, column), extents.width());
    values = maxima.values;
    const i64 at = roi * ARGMAX_STRIDE_N + row * ARGMAX_STRIDE_H + column * ARGMAX_STRIDE_W;
#pragma unroll
    for (int i = 0; i < CHANNELS_PER_THREAD; ++i) {
      if (ARGMAX && planes.has(i)) argmax[at + (channel + i) * ARGMAX_STRIDE_C] = maxima.winners.at[i];
    }
  } else {
    values = align_bin(planes, Samples(box.rows, row), Samples(box.columns, column));
  }
  const i64 at = roi * OUTPUT_STRIDE_N + row * OUTPUT_STRIDE_H + column * OUTPUT_STRIDE_W;
#pragma unroll
  for (int i = 0; i < CHANNELS_PER_THREAD; ++i) {
    if (planes.has(i)) output[at + (channel + i) * OUTPUT_STRIDE_C] = narrow<T>(values.at[i]);
  }
}
