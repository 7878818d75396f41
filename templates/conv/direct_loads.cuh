// How direct_tiled fills a stage: BLOCK_K rows of BLOCK_OW inputs, then BLOCK_N rows of BLOCK_K weights.
//
// Constants:
//   ASYNC            whether cp.async fills the stages; otherwise loads pass through registers
//   TAPS_INNERMOST   whether the reduction counts taps and then channels, or channels and then taps
//   RUN              terms that a thread gathers from one address; no axis wraps unevenly within a run
//   PADDED           whether any tap can fall outside the input
//   PIXEL_VECTOR, CHANNEL_VECTOR   columns, or channels, in one access of the input; one of them is 1
//   FLAT_WEIGHTS     whether a filter's weights lie side by side in the reduction's order
//   WEIGHT_VECTOR    weights in one access
#pragma once

#include "common/numeric.cuh"
#include "conv/direct_tile.cuh"
#include "ptx/async_copy.cuh"
#include "ptx/opaque.cuh"

// A gap after each thread's rows of weights puts those of its neighbours in other banks.
constexpr int WEIGHTS_AT = ceil_div(BLOCK_K * BLOCK_OW, QUAD) * QUAD;
constexpr int WEIGHT_PITCH = ceil_div(BLOCK_K, QUAD) * QUAD;
constexpr int WEIGHT_SET_SIZE = THREAD_N * WEIGHT_PITCH + QUAD;
constexpr int STAGE_SIZE = WEIGHTS_AT + CHANNEL_SETS * WEIGHT_SET_SIZE;

static_assert(BLOCK_K % RUN == 0 && REDUCTION % RUN == 0 && RUN % CHANNEL_VECTOR == 0);
static_assert(BLOCK_K % WEIGHT_VECTOR == 0 && BLOCK_OW % PIXEL_VECTOR == 0);
static_assert(!ASYNC || (is_same<T, Acc> && CHANNEL_VECTOR == 1));

constexpr bool WHOLE_STEPS = REDUCTION % BLOCK_K == 0;

// One term of the reduction.
struct Term {
  Tap tap;
  int channel;
};

// The position on one axis of term `index * UNIT`, where the axes inside it hold INSIDE terms. An axis that
// lies within a unit comes out as a constant 0.
template <int UNIT, int INSIDE, int EXTENT>
__device__ __forceinline__ int digit_of(u32 index) {
  if constexpr (INSIDE * EXTENT <= UNIT || EXTENT == 1) {
    return 0;
  } else {
    const u32 count = INSIDE >= UNIT ? index / larger(INSIDE / UNIT, 1) : index * (UNIT / INSIDE);
    return INSIDE * EXTENT == REDUCTION ? count : count % EXTENT;
  }
}

template <int UNIT>
__device__ __forceinline__ Term term_at(u32 index) {
  constexpr int CHANNELS = larger(GROUP_IN, 1);
  constexpr int PER_TAP = TAPS_INNERMOST ? 1 : CHANNELS;
  return {{digit_of<UNIT, PER_TAP * KW * KH, KD>(index), digit_of<UNIT, PER_TAP * KW, KH>(index),
           digit_of<UNIT, PER_TAP, KW>(index)},
          digit_of < UNIT,
          TAPS_INNERMOST ? TAPS : 1,
          CHANNELS > (index)};
}

// One access of a thread. `to` counts elements from the thread's `corner()` of a stage.
struct Transfer {
  bool exists;
  bool reads;  // If not, it writes zeros.
  const T* from;
  int to;
};

// Gathers the inputs. A thread keeps its columns, and takes whole runs.
class InputSource {
  using Items = ThreadMap<BLOCK_K / RUN, BLOCK_OW / PIXEL_VECTOR>;
  static constexpr int PER_RUN = RUN / CHANNEL_VECTOR;

 public:
  static constexpr int TRANSFERS = Items::COLUMN_TURNS * Items::ROW_TURNS * PER_RUN;
  static constexpr int WIDTH = PIXEL_VECTOR * CHANNEL_VECTOR;
  static constexpr int SPACING =
      CHANNEL_VECTOR > 1 ? BLOCK_OW : 1;  // Between an access's elements in the stage.

  __device__ __forceinline__ InputSource(const Conv& conv, const Block& block) : conv_(conv) {
#pragma unroll
    for (int turn = 0; turn < Items::COLUMN_TURNS; ++turn) {
      // Columns past the end repeat the last, and are never stored.
      const u64 pixel = block.first_pixel + Items::column(turn) * PIXEL_VECTOR;
      origin_[turn] = source_of(conv.pixel(smaller<u64>(pixel, conv.pixels() - PIXEL_VECTOR)));
      start_[turn] = opaque_global(conv.input() + conv.input_offset(origin_[turn]) +
                                   block.group * GROUP_IN * conv.input_channel_stride());
    }
  }

  static __device__ int corner() { return Items::row(0) * RUN * BLOCK_OW + Items::column(0) * PIXEL_VECTOR; }

  __device__ __forceinline__ Transfer transfer(int index, u32 step) const {
    const int within = index % PER_RUN * CHANNEL_VECTOR;
    const int row_turn = index / PER_RUN % Items::ROW_TURNS;
    const int turn = index / PER_RUN / Items::ROW_TURNS;
    const u32 run = step * (BLOCK_K / RUN) + Items::row(row_turn);
    const Term first = term_at<RUN>(run);
    const Term rest = term_at<1>(within);
    const bool is_term = WHOLE_STEPS || run * RUN < REDUCTION;
    const bool reads =
        PADDED ? is_inside(moved(moved(origin_[turn], first.tap), rest.tap), is_term) : is_term;
    return {Items::has_row(row_turn) && Items::has_column(turn), reads,
            opaque_global(start_[turn] + offset_of(first)) + offset_of(rest),
            (row_turn * Items::DOWN * RUN + within) * BLOCK_OW + turn * Items::ACROSS * PIXEL_VECTOR};
  }

 private:
  // Unsigned, since a term past the last may overflow.
  static __device__ __forceinline__ Pixel moved(Pixel at, Tap tap) {
    return {at.n, static_cast<int>(at.d + tap.d * u32{DILATION_D}),
            static_cast<int>(at.h + tap.h * u32{DILATION_H}),
            static_cast<int>(at.w + tap.w * u32{DILATION_W})};
  }

  // A run past the end sees an image of no height, which leaves one comparison for each access.
  __device__ __forceinline__ bool is_inside(Pixel at, bool is_term) const {
    const u32 height = WHOLE_STEPS ? conv_.in_h() : opaque(is_term ? conv_.in_h() : 0);
    return (static_cast<u32>(at.h) < height) & (static_cast<u32>(at.w) < static_cast<u32>(conv_.in_w())) &
           (RANK < 3 || static_cast<u32>(at.d) < static_cast<u32>(conv_.in_d()));
  }

  __device__ __forceinline__ i64 offset_of(Term term) const {
    return conv_.input_offset(moved({0, 0, 0, 0}, term.tap)) + term.channel * conv_.input_channel_stride();
  }

  const Conv& conv_;
  Pixel origin_[Items::COLUMN_TURNS];
  const T* start_[Items::COLUMN_TURNS];
};

// Reads the weights. At least four lanes share a filter, so that they use whole sectors.
class WeightSource {
  using Items = ThreadMap<BLOCK_N, BLOCK_K / WEIGHT_VECTOR, larger(THREADS / BLOCK_N, 4)>;

 public:
  static constexpr int TRANSFERS = Items::ROW_TURNS * Items::COLUMN_TURNS;
  static constexpr int WIDTH = WEIGHT_VECTOR;
  static constexpr int SPACING = 1;

  __device__ __forceinline__ WeightSource(const Conv& conv, const Block& block)
      : block_(block),
        start_(opaque_global(conv.weight() + (block.first_channel() + Items::row(0)) * WEIGHT::OUTER)) {}

  static __device__ int corner() { return WEIGHTS_AT + row_at(Items::row(0)) + Items::column(0) * WIDTH; }

  __device__ __forceinline__ Transfer transfer(int index, u32 step) const {
    const int turn = index % Items::COLUMN_TURNS;
    const int row_turn = index / Items::COLUMN_TURNS;
    const u32 row = Items::row(row_turn);
    const u32 first = step * BLOCK_K + Items::column(0) * WIDTH;
    const int rest = turn * Items::ACROSS * WIDTH;
    const Term term = term_at<1>(first + rest);
    const T* from = FLAT_WEIGHTS ? opaque_global(start_ + first) + rest
                                 : opaque_global(start_ + weight_offset(0, term.tap, term.channel));
    const int down = row_turn * Items::DOWN;
    const int to = Items::DOWN % THREAD_N == 0 ? row_at(down) : row_at(row) - row_at(Items::row(0));
    const bool is_term = WHOLE_STEPS || first + rest < REDUCTION;
    return {Items::has_row(row_turn) && Items::has_column(turn), is_term && block_.has_channel(row),
            from + down * WEIGHT::OUTER, to + rest};
  }

 private:
  static __device__ int row_at(u32 row) { return row * WEIGHT_PITCH + row / THREAD_N * QUAD; }

  const Block& block_;
  const T* start_;
};

// This block's steps of the reduction, counted from 0. Terms past the last load as zeros.
class Loads {
  // Pairs of 16-bit values stay packed until they are deposited, so that nothing waits for a load early.
  template <class Source>
  using Raw = Choose<sizeof(T) == 2 && Source::WIDTH % 2 == 0, Vector<u32, larger(Source::WIDTH / 2, 1)>,
                     Vector<T, Source::WIDTH>>;

 public:
  struct Held {
    Raw<InputSource> inputs[InputSource::TRANSFERS];
    Raw<WeightSource> weights[WeightSource::TRANSFERS];
  };

  __device__ __forceinline__ Loads(const Conv& conv, const Block& block)
      : inputs_(conv, block),
        weights_(conv, block),
        first_step_(block.rank * (STEPS / SPLIT_K) + smaller(block.rank, STEPS % SPLIT_K)),
        steps_(STEPS / SPLIT_K + (block.rank < STEPS % SPLIT_K)) {}

  __device__ int steps() const { return steps_; }

  __device__ __forceinline__ void copy(int stage, int step) const {
    copy_from(weights_, stage, step);
    copy_from(inputs_, stage, step);
  }

  __device__ __forceinline__ void fetch(Held& held, int step) const {
    fetch_from(weights_, held.weights, step);
    fetch_from(inputs_, held.inputs, step);
  }

  __device__ __forceinline__ void deposit(const Held& held, int stage) const {
    deposit_from(weights_, held.weights, stage);
    deposit_from(inputs_, held.inputs, stage);
  }

 private:
  template <class Source>
  static __device__ __forceinline__ Acc* corner_of(int stage) {
    return shared_sums() + opaque(stage * STAGE_SIZE + Source::corner());
  }

  template <class Source>
  __device__ __forceinline__ void copy_from(const Source& source, int stage, int step) const {
    if constexpr (ASYNC) {
      Acc* const to = corner_of<Source>(stage);
#pragma unroll
      for (int i = 0; i < Source::TRANSFERS; ++i) {
        const Transfer t = source.transfer(i, first_step_ + step);
        if (t.exists) copy_async<Source::WIDTH * sizeof(Acc)>(to + t.to, t.from, t.reads);
      }
    }
  }

  template <class Source>
  __device__ __forceinline__ void fetch_from(const Source& source, Raw<Source>* held, int step) const {
#pragma unroll
    for (int i = 0; i < Source::TRANSFERS; ++i) {
      const Transfer t = source.transfer(i, first_step_ + step);
      held[i] = {};
      if (t.exists && t.reads) held[i] = *reinterpret_cast<const Raw<Source>*>(t.from);
    }
  }

  template <class Source>
  __device__ __forceinline__ void deposit_from(const Source& source, const Raw<Source>* held,
                                               int stage) const {
    Acc* const to = corner_of<Source>(stage);
#pragma unroll
    for (int i = 0; i < Source::TRANSFERS; ++i) {
      const Transfer t = source.transfer(i, 0);
      if (!t.exists) continue;
      const auto wide = load_widened<Source::WIDTH>(reinterpret_cast<const T*>(held + i));
      if constexpr (Source::SPACING == 1) {
        vector_at<Source::WIDTH>(to + t.to) = wide;
      } else {
#pragma unroll
        for (int j = 0; j < Source::WIDTH; ++j) to[t.to + j * Source::SPACING] = wide.at[j];
      }
    }
  }

  InputSource inputs_;
  WeightSource weights_;
  u32 first_step_;
  int steps_;
};
