// The reduction of conv/stem.cu: the order of its terms, and both operands in that order.
//
// A window covers SPAN elements in each of WINDOW_LINES lines of a patch. They are packed into 4-byte words,
// eight to a product. Whatever a word holds beside its window is cleared, so that an infinity there does not
// meet a zero weight.
//
// Constants:
//   PAIRED   whether 16-bit terms are read two at a time: every window is one run, of the same parity
//   STEPS    the products of a reduction
#pragma once

#include "common/numeric.cuh"
#include "common/swizzle.cuh"
#include "conv/stem_patch.cuh"

constexpr int WINDOW_LINES = PLANES * KH;
constexpr int SPAN = KW * PIXEL_ELEMENTS;
constexpr int WORD_TERMS = 4 / sizeof(T);

// A paired line may start and end in the middle of a word. Such words come after all the whole ones.
constexpr int HEADS = PAIRED ? LEAD % 2 : 0;
constexpr int TAILS = PAIRED ? (SPAN - HEADS) % 2 : 0;
constexpr int LINE_WORDS = (SPAN - HEADS) / 2;
constexpr int WHOLE_WORDS = PAIRED ? WINDOW_LINES * LINE_WORDS : WINDOW_LINES * SPAN / WORD_TERMS;

static_assert(STEPS == ceil_div(PAIRED ? WHOLE_WORDS + WINDOW_LINES * (HEADS + TAILS)
                                       : ceil_div(WINDOW_LINES * SPAN, WORD_TERMS),
                                8));

// One that does not exist still names a place within the patch.
struct Term {
  u32 line;
  int along;
  bool exists;
};

__device__ __forceinline__ Term term_at(int word, int half) {
  if constexpr (PAIRED) {
    constexpr u32 DIVISOR = larger(LINE_WORDS, 1);
    const int head = word - WHOLE_WORDS;
    const int tail = head - WINDOW_LINES * HEADS;
    const bool is_spare = tail >= WINDOW_LINES * TAILS;
    const u32 line = head < 0 ? word / DIVISOR : tail < 0 ? head : is_spare ? 0 : tail;
    const int first = head < 0 ? HEADS + word % DIVISOR * 2 : tail < 0 || is_spare ? -HEADS : SPAN - 1;
    return {line, first + half, !is_spare && static_cast<u32>(first + half) < SPAN};
  } else {
    const u32 index = word * WORD_TERMS + half;
    const bool exists = index < WINDOW_LINES * SPAN;
    return {exists ? index / SPAN : 0, static_cast<int>(index % SPAN), exists};
  }
}

// A lane's share of the left operand, which it gathers from a patch. A slot is four words, one for each lane
// of a pixel.
class Windows {
 public:
  // The whole warp calls it. Each lane works out one word in 32.
  __device__ __forceinline__ Windows() {
#pragma unroll
    for (int first = 0; first < SLOTS; first += 8) {
      int offsets[WORD_TERMS];
      u32 mask = 0;
#pragma unroll
      for (int half = 0; half < WORD_TERMS; ++half) {
        const Term term = term_at(4 * first + threadIdx.x % 32, half);
        offsets[half] = offset_of(term);
        mask |= !term.exists ? 0 : WORD_TERMS == 1 ? ~0u : 0xffffu << 16 * half;
      }
#pragma unroll
      for (int slot = first; slot < smaller(first + 8, SLOTS); ++slot) {
        const int owner = slot % 8 * 4 + threadIdx.x % 4;
#pragma unroll
        for (int half = 0; half < READS; ++half)
          offsets_[slot][half] = __shfl_sync(0xffffffff, offsets[half], owner);
        masks_[slot] = 4 * slot + 4 <= WHOLE_WORDS ? ~0u : __shfl_sync(0xffffffff, mask, owner);
      }
    }
  }

  // For the two pixels whose windows start at `window` and APART bytes later.
  template <int APART>
  __device__ __forceinline__ Vector<u32, 4> fragment(const u8* window, int step) const {
    Vector<u32, 4> words;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int slot = 2 * step + i / 2;
      const u8* const from = window + offsets_[slot][0] + i % 2 * APART;
      u32 word;
      if constexpr (is_same<T, f32>) {
        word = round_to_tf32(*reinterpret_cast<const f32*>(from));
      } else if constexpr (PAIRED) {
        word = *reinterpret_cast<const u32*>(from);
      } else {
        const u8* const high = window + offsets_[slot][1] + i % 2 * APART;
        word = __byte_perm(*reinterpret_cast<const u16*>(from), *reinterpret_cast<const u16*>(high), 0x5410);
      }
      words.at[i] = word & masks_[slot];
    }
    return words;
  }

 private:
  static constexpr int SLOTS = 2 * STEPS;
  static constexpr int READS = PAIRED ? 1 : WORD_TERMS;

  static __device__ __forceinline__ int offset_of(Term term) {
    const int line =
        PLANES == 1 ? term.line * DILATION_H : term.line / KH * PATCH_H + term.line % KH * DILATION_H;
    const int gaps = PAIRED ? 0 : term.along / PIXEL_ELEMENTS * PIXEL_ELEMENTS * (DILATION_W - 1);
    return line * LINE_BYTES + (LEAD + term.along + gaps) * static_cast<int>(sizeof(T));
  }

  int offsets_[SLOTS][READS];
  u32 masks_[SLOTS];
};

// The right operand is panels of 32 words for each channel. The channels are so ordered that a lane's sums
// are runs of CHANNEL_RUN neighbours, and the four lanes of a pixel hold neighbouring runs.
constexpr int CHANNEL_RUN = smaller<int>(16 / sizeof(OUTPUT_T), BLOCK_N / 4 & -(BLOCK_N / 4));
constexpr int PANELS = ceil_div(STEPS, 4);
constexpr int PANEL_BYTES = BLOCK_N * 128;
constexpr int FILTER_BYTES = PANELS * PANEL_BYTES;

__device__ __forceinline__ u32 column_of(u32 channel) {
  const u32 within = channel % (4 * CHANNEL_RUN);
  return channel - within + within % CHANNEL_RUN / 2 * 8 + within / CHANNEL_RUN * 2 + within % 2;
}

__device__ __forceinline__ u32 word_of(const f32 (&terms)[1]) { return round_to_tf32(terms[0]); }
template <class Half>
__device__ __forceinline__ u32 word_of(const Half (&terms)[2]) {
  return __byte_perm(terms[0].bits, terms[1].bits, 0x5410);
}

// The whole block calls it. A warp takes some of the channels, and a lane one word of each panel.
__device__ __forceinline__ void load_filter(const Conv& conv, int first_channel, u8* filter) {
  constexpr int SHARE = BLOCK_N / WARPS;
  // The panels whose loads wait together.
  constexpr int BATCH = smaller(PANELS, larger(96 / (SHARE * WORD_TERMS), 1));
  const u32 lane = threadIdx.x % 32;
  const int own = threadIdx.x / 32 * SHARE;
#pragma unroll 1
  for (int first = 0; first < PANELS; first += BATCH) {
    T weights[BATCH][SHARE][WORD_TERMS];
#pragma unroll
    for (int i = 0; i < BATCH * WORD_TERMS; ++i) {
      const Term term = term_at(32 * (first + i / WORD_TERMS) + lane, i % WORD_TERMS);
      const int plane = term.line / KH;
      const Tap tap{plane / CHANNEL_PLANES, static_cast<int>(term.line % KH), term.along / PIXEL_ELEMENTS};
      const T* const from =
          conv.weight() +
          weight_offset(first_channel + own, tap, plane % CHANNEL_PLANES + term.along % PIXEL_ELEMENTS);
#pragma unroll
      for (int c = 0; c < SHARE; ++c) {
        const bool exists =
            term.exists && (OUT_CHANNELS % BLOCK_N == 0 || first_channel + own + c < OUT_CHANNELS);
        weights[i / WORD_TERMS][c][i % WORD_TERMS] = exists ? from[c * WEIGHT::OUTER] : T{};
      }
    }
#pragma unroll
    for (int i = 0; i < BATCH; ++i) {
      if (PANELS % BATCH != 0 && first + i >= PANELS) break;
#pragma unroll
      for (int c = 0; c < SHARE; ++c) {
        u8* const to =
            filter + (first + i) * PANEL_BYTES + Swizzled<128>::offset(column_of(own + c), lane / 4);
        reinterpret_cast<u32*>(to)[lane % 4] = word_of(weights[i][c]);
      }
    }
  }
}
