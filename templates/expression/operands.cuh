// The tensors of an expression (plan/expression.hpp): where they lie, their loads, and the call of the
// expression on what was loaded. Every kernel reads them through this file. `A` is the type of the
// arithmetic.
//
// A channel operand has one value for a channel, or one for all. A kernel loads it once, and keeps it in
// registers or shared memory. A pixel operand has a value for each element, or for each image and channel. A
// kernel loads it with each result.
#pragma once

#include "common/numeric.cuh"
#include "expression/words.cuh"

namespace expression {

// INDEX counts among the channel operands, or among the pixel operands. `Layout` is a `Strides`. PER_IMAGE is
// set for an operand of an image and channel. WORD is its first `OperandWord`.
template <int INDEX_, class Type_, class Layout_, bool PER_IMAGE_, int WORD>
struct Operand {
  using Type = Type_;
  using Layout = Layout_;
  static constexpr int INDEX = INDEX_;
  static constexpr bool PER_IMAGE = PER_IMAGE_;
  // From each of the result's pixels to the next; 0 where that is no one number.
  static constexpr i64 PIXEL_STRIDE = PER_IMAGE ? 0 : Layout::PIXEL;

  static __device__ __forceinline__ const Type* address(const OperandWord* words) {
    return static_cast<const Type*>(words[WORD].address);
  }
  // A channel operand's value.
  static __device__ __forceinline__ Type fetch(const OperandWord* words, int channel) {
    return address(words)[channel * Layout::C];
  }
  // A pixel operand's stride. AXIS is 0 for the image, and 4 for the channel.
  template <int AXIS, i64 STAMPED>
  static __device__ __forceinline__ i64 stride(const OperandWord* words) {
    return STAMPED < 0 ? words[WORD + 1 + AXIS].stride : STAMPED;
  }
};

// Takes the place of a channel operand: `Code` of the channel operands `Sources`, worked out as they are
// loaded.
template <int INDEX_, class A, class Code, class... Sources>
struct Derived {
  using Type = A;
  static constexpr int INDEX = INDEX_;

  static __device__ __forceinline__ A fetch(const OperandWord* words, int channel) {
    return Code::template apply<A, false>(0, widen(Sources::fetch(words, channel))...);
  }
};

// The channel operands' values for one channel. Lanes 1 and up are PAIRS of operands, which kernels move
// together, and lane 0 is the odd one out. There is always room for three, so that the common epilogues take
// the same shared memory and get the same tiles.
template <class A, class... Operands>
struct ChannelValues {
  static constexpr int COUNT = sizeof...(Operands);
  static constexpr int PAIRS = COUNT / 2;
  static constexpr bool HAS_ODD = COUNT % 2 == 1;
  static constexpr int LANES = COUNT < 3 ? 3 : COUNT | 1;
  // The lanes from FIRST up to END hold the operands, in order.
  static constexpr int FIRST = HAS_ODD ? 0 : 1;
  static constexpr int END = FIRST + COUNT;

  A lanes[LANES];

  __device__ __forceinline__ void load([[maybe_unused]] const OperandWord* words,
                                       [[maybe_unused]] int channel) {
    ((lanes[FIRST + Operands::INDEX] = widen(Operands::fetch(words, channel))), ...);
  }
};

// The pixel operands' values for N neighbouring results.
template <class A, int N, class... Operands>
struct PixelValues {
  Vector<A, N> of[larger<int>(sizeof...(Operands), 1)];
};

// One access of WIDTH elements, as it leaves them in registers. With a WIDTH of 1, all N results get that
// one.
template <class Operand, int N, int WIDTH>
struct Access {
  using Type = typename Operand::Type;
  static constexpr bool IN_PAIRS = sizeof(Type) == 2 && WIDTH % 2 == 0;
  using Bits = Choose<IN_PAIRS, Vector<u32, WIDTH / 2>, Vector<Type, WIDTH>>;

  Bits bits;

  template <class A>
  __device__ __forceinline__ Vector<A, N> widened() const {
    Vector<A, N> wide;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if constexpr (IN_PAIRS) {
        wide.at[i] = widen_pair<Type>(bits.at[i / 2]).at[i % 2];
      } else {
        wide.at[i] = widen(bits.at[i % WIDTH]);
      }
    }
    return wide;
  }
};

// `ChannelValues::load` in two halves: nothing waits for the loads before `widened`.
template <class Values>
struct LoadedChannel;
template <class A, class... Operands>
struct LoadedChannel<ChannelValues<A, Operands...>> : Access<Operands, 1, 1>... {
  using Values = ChannelValues<A, Operands...>;

  __device__ __forceinline__ LoadedChannel([[maybe_unused]] const OperandWord* words,
                                           [[maybe_unused]] int channel)
      : Access<Operands, 1, 1>{{{Operands::fetch(words, channel)}}}... {}

  __device__ __forceinline__ Values widened() const {
    Values values{};
    ((values.lanes[Values::FIRST + Operands::INDEX] =
          widen(static_cast<const Access<Operands, 1, 1>&>(*this).bits.at[0])),
     ...);
    return values;
  }
};

// Whether the N results of one access are neighbouring channels of a pixel, or pixels of one image's channel.
enum Along { CHANNELS, PIXELS };

template <class A, class... Operands>
struct PixelOperands {
  static constexpr int COUNT = sizeof...(Operands);
  static constexpr int IMAGE_COUNT = (0 + ... + Operands::PER_IMAGE);
  static constexpr int BYTES = (0 + ... + sizeof(typename Operands::Type));  // Loaded for one result.
  // So many neighbouring channels are one aligned access of each operand: the least of their powers of two.
  static constexpr int VECTOR =
      (16 | ... | Operands::Layout::VECTOR) & -(16 | ... | Operands::Layout::VECTOR);

  template <int N>
  using Values = PixelValues<A, N, Operands...>;

  // A distance in each operand, in its elements.
  struct Offsets {
    i64 of[larger(COUNT, 1)];

    __device__ __forceinline__ Offsets operator+([[maybe_unused]] const Offsets& other) const {
      return {{of[Operands::INDEX] + other.of[Operands::INDEX]...}};
    }
  };

  static __device__ __forceinline__ Offsets of_pixel([[maybe_unused]] const OperandWord* words,
                                                     [[maybe_unused]] int n, [[maybe_unused]] int d,
                                                     [[maybe_unused]] int h, [[maybe_unused]] int w) {
    return {{n * Operands::template stride<0, Operands::Layout::OUTER>(words) +
             d * Operands::template stride<1, Operands::Layout::D>(words) +
             h * Operands::template stride<2, Operands::Layout::H>(words) +
             w * Operands::template stride<3, Operands::Layout::W>(words)...}};
  }
  static __device__ __forceinline__ Offsets of_channels([[maybe_unused]] const OperandWord* words,
                                                        [[maybe_unused]] i64 channels) {
    return {{channels * Operands::template stride<4, Operands::Layout::C>(words)...}};
  }
  // The offsets of the pixel at `index`, whose `of_pixel` is `general`. An operand with evenly spaced pixels
  // needs only the index, which spares the divisions that lead to `general`.
  static __device__ __forceinline__ Offsets of_index([[maybe_unused]] i64 index,
                                                     [[maybe_unused]] const Offsets& general) {
    return {{(Operands::PIXEL_STRIDE > 0 ? index * Operands::PIXEL_STRIDE : general.of[Operands::INDEX])...}};
  }

  template <class Operand, int N, Along ALONG>
  using AccessOf = Access<Operand, N, ALONG == PIXELS && Operand::PER_IMAGE ? 1 : N>;

  // Loads that may still be in flight: nothing waits for them before `widened`.
  template <int N, Along ALONG>
  struct Loaded : AccessOf<Operands, N, ALONG>... {
    __device__ __forceinline__ Values<N> widened() const {
      return {{static_cast<const AccessOf<Operands, N, ALONG>&>(*this).template widened<A>()...}};
    }
  };

  // A position in each operand.
  struct Pointers {
    const void* of[larger(COUNT, 1)];

    __device__ __forceinline__ Pointers operator+([[maybe_unused]] const Offsets& offsets) const {
      return {{static_cast<const typename Operands::Type*>(of[Operands::INDEX]) +
               offsets.of[Operands::INDEX]...}};
    }

    // N neighbours from here on, which are one aligned access of each operand; zeros unless `valid`. Only the
    // loads are conditional, so that they become predicated and not a branch.
    template <int N, Along ALONG>
    __device__ __forceinline__ Loaded<N, ALONG> start_load(bool valid = true) const {
      Loaded<N, ALONG> loaded{};
      if (valid) {
        ((static_cast<AccessOf<Operands, N, ALONG>&>(loaded).bits =
              *static_cast<const typename AccessOf<Operands, N, ALONG>::Bits*>(of[Operands::INDEX])),
         ...);
      }
      return loaded;
    }
    template <int N, Along ALONG>
    __device__ __forceinline__ Values<N> load(bool valid = true) const {
      return start_load<N, ALONG>(valid).widened();
    }
  };

  static __device__ __forceinline__ Pointers start([[maybe_unused]] const OperandWord* words) {
    return {{Operands::address(words)...}};
  }

  // For a kernel whose element operand, of 16 bits, TMA brings into shared memory, and which has at most one
  // operand of an image and channel beside it. That one is the first.

  // The value of that operand, which lies `offsets` from its start.
  static __device__ __forceinline__ A load_of_image([[maybe_unused]] const OperandWord* words,
                                                    [[maybe_unused]] const Offsets& offsets) {
    A value = 0;
    ((value = Operands::PER_IMAGE ? widen(Operands::address(words)[offsets.of[0]]) : value), ...);
    return value;
  }
  // Two neighbours: `pair` has the element operand's, and `of_image` the other's.
  static __device__ __forceinline__ Values<2> from_pair([[maybe_unused]] u32 pair,
                                                        [[maybe_unused]] Vector<A, 2> of_image) {
    return {{own_pair<Operands>(pair, of_image)...}};
  }

 private:
  template <class Operand>
  static __device__ __forceinline__ Vector<A, 2> own_pair([[maybe_unused]] u32 pair,
                                                          [[maybe_unused]] Vector<A, 2> of_image) {
    if constexpr (Operand::PER_IMAGE) {
      return of_image;
    } else {
      return widen_pair<typename Operand::Type>(pair);
    }
  }
};

// The stamped expression `Code` of `x`, for the i-th of N neighbouring results.
template <class Code, bool FAST, class A, int N, class... OfChannel, class... OfPixel>
__device__ __forceinline__ A evaluate(A x, [[maybe_unused]] const ChannelValues<A, OfChannel...>& channel,
                                      [[maybe_unused]] const PixelValues<A, N, OfPixel...>& pixels,
                                      [[maybe_unused]] int i) {
  return Code::template apply<A, FAST>(
      x, channel.lanes[ChannelValues<A, OfChannel...>::FIRST + OfChannel::INDEX]...,
      pixels.of[OfPixel::INDEX].at[i]...);
}

}  // namespace expression
