// Linear interpolation. Source coordinates are exact fractions, and only their weights are rounded.
//
// Constants: those of pool/outputs.cuh; THREADS; STEP_D/H/W, OFFSET_D/H/W and DIVISOR_D/H/W, the maps in
// their lowest terms; COLUMN_WIDTH, the columns in one store, or 1 where stores run along the channels.
#include <conv/vocabulary.cuh>

#include "common/direction.cuh"
#include "pool/outputs.cuh"
#include "ptx/block.cuh"
#include "ptx/opaque.cuh"

// The two inputs around a coordinate, and the weight of the second.
struct Neighbours {
  int first, second;
  Acc weight;
};

// One axis. A thread makes GROUP neighbouring outputs along it.
template <i64 STEP, i64 OFFSET, i64 DIVISOR, int IN, int OUT, int GROUP = 1>
struct Axis {
  static constexpr i64 REACH = larger(STEP, -STEP) * (i64{OUT} + GROUP) + larger(OFFSET, -OFFSET) + DIVISOR;
  using Index = Choose<(REACH < 1 << 30), int, i64>;
  static constexpr bool INTERPOLATES = DIVISOR > 1;
  // Every group then has the same weights, and its inputs lie the same way. They become constants, and the
  // compiler reads an input once for all of the group's outputs.
  static constexpr bool IS_PERIODIC = STEP * GROUP % DIVISOR == 0;

  // For output `first + i`.
  static __device__ __forceinline__ Neighbours around(int first, int i = 0) {
    const Index scaled = (IS_PERIODIC ? i : first + i) * Index{STEP} + Index{OFFSET};
    const Index whole = scaled / Index{DIVISOR} - (scaled % Index{DIVISOR} < 0 ? 1 : 0);
    const Index start = IS_PERIODIC ? first / GROUP * static_cast<Index>(STEP * GROUP / DIVISOR) : 0;
    const auto clamped = [](Index index) {
      return static_cast<int>(larger<Index>(smaller<Index>(index, IN - 1), 0));
    };
    return {clamped(start + whole), clamped(start + (whole + 1)),
            static_cast<Acc>(scaled - whole * Index{DIVISOR}) * static_cast<Acc>(1.0 / DIVISOR)};
  }
};

using Depth = Axis<STEP_D, OFFSET_D, DIVISOR_D, IN_D, OUT_D>;
using Height = Axis<STEP_H, OFFSET_H, DIVISOR_H, IN_H, OUT_H>;
using Width = Axis<STEP_W, OFFSET_W, DIVISOR_W, IN_W, OUT_W, COLUMNS>;

struct Values {
  Acc at[CHANNELS];
};

// `read(index)` gives the values at an index of the axis.
template <class Along, class Read>
__device__ __forceinline__ Values interpolate(const Neighbours& around, const Read& read) {
  Values values = read(around.first);
  if constexpr (Along::INTERPOLATES) {
    const Values second = read(around.second);
#pragma unroll
    for (int i = 0; i < CHANNELS; ++i)
      values.at[i] = values.at[i] * (1 - around.weight) + second.at[i] * around.weight;
  }
  return values;
}

template <int COUNT>
__device__ __forceinline__ void store(const Conv& conv, const Outputs& first,
                                      const Values (&results)[COLUMNS]) {
  constexpr int LAST_COLUMNS = OUT_W % COLUMNS;
  const int columns = LAST_COLUMNS != 0 && first.pixel.w + COLUMNS > OUT_W ? LAST_COLUMNS : COLUMNS;
  T* to = conv.output() + first.channel * OUTPUT::C + conv.offsets(first.pixel).output;
  if constexpr (COLUMN_WIDTH > 1) {
#pragma unroll
    for (int channel = 0; channel < COUNT; ++channel) {
      Acc row[COLUMNS];
#pragma unroll
      for (int i = 0; i < COLUMNS; ++i) row[i] = results[i].at[channel];
      Fragment<T, COLUMNS, COLUMN_WIDTH>::narrowed(row).store(opaque_global(to + channel * OUTPUT::C),
                                                              columns);
    }
  } else {
#pragma unroll
    for (int i = 0; i < COLUMNS; ++i) {
      if (i < columns)
        store_channels<COUNT>(conv, OutputChannels::narrowed(results[i].at), to + i * OUTPUT::W);
    }
  }
}

template <int COUNT>
__device__ __forceinline__ void resize_channels(const Conv& conv, const Outputs& first) {
  // An offset within one plane, in 32 bits where that holds it.
  using Offset = Choose<(IN_D * INPUT::D + IN_H * INPUT::H + IN_W * INPUT::W < 1LL << 31), u32, i64>;
  const T* plane = conv.input() + first.channel * INPUT::C + conv.input_offset({first.pixel.n, 0, 0, 0});
  const auto read = [&](int d, int h, int w) {
    InputChannels loaded{};
    loaded.load(plane + (d * Offset{INPUT::D} + h * Offset{INPUT::H} + w * Offset{INPUT::W}), COUNT,
                INPUT::C);
    Values values;
#pragma unroll
    for (int i = 0; i < CHANNELS; ++i) values.at[i] = widen(loaded.get(i));
    return values;
  };

  const Neighbours planes = Depth::around(first.pixel.d);
  const Neighbours rows = Height::around(first.pixel.h);
  const auto read_column = [&](int w) {
    return interpolate<Height>(
        rows, [&](int h) { return interpolate<Depth>(planes, [&](int d) { return read(d, h, w); }); });
  };
  Values results[COLUMNS];
#pragma unroll
  for (int i = 0; i < COLUMNS; ++i)
    results[i] = interpolate<Width>(Width::around(first.pixel.w, i), read_column);
  store<COUNT>(conv, first, results);
}

extern "C" __global__ void __launch_bounds__(THREADS) resize(const __grid_constant__ ConvParams params) {
  const Conv conv{params};
  const Outputs first = outputs_of(conv, u64{block_in_direction(params.backwards)} * THREADS + threadIdx.x);
  wait_for_prior_kernel();
  release_next_kernel();
  if (!first.exist) return;
  has_fewer_channels(first) ? resize_channels<LAST_CHANNELS>(conv, first)
                            : resize_channels<CHANNELS>(conv, first);
}
