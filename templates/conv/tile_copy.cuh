// One block's share of a copy into a dense matrix, whose lines are whole vectors with zeros after the last
// channel. The host side is ops/conv/tile_copy.hpp. It reads no constant, so constants can name `CopyShape`.
#pragma once

#include "common/types.cuh"
#include "ptx/block.cuh"
#include "ptx/opaque.cuh"

constexpr int COPY_THREADS = 256;

// A tile is ACROSS vectors of WIDTH channels, by ALONG x TURNS pixels; a thread moves TURNS vectors. One load
// is RUN neighbouring pixels of a channel. With TRANSPOSES a warp loads along the pixels and stores across
// the channels, and the vectors change hands in shared memory between the two.
template <int WIDTH_, int ACROSS_, int ALONG_, int TURNS_, int RUN_, bool TRANSPOSES_>
struct CopyShape {
  static constexpr int WIDTH = WIDTH_;
  static constexpr int ACROSS = ACROSS_;
  static constexpr int ALONG = ALONG_;
  static constexpr int TURNS = TURNS_;
  static constexpr int RUN = RUN_;
  static constexpr bool TRANSPOSES = TRANSPOSES_;
  static_assert(ACROSS * ALONG <= COPY_THREADS && TURNS % RUN == 0 && (TRANSPOSES || RUN == 1));

  // The pixel of the tile that a thread loads.
  static __device__ u32 pixel(u32 along, u32 turn) { return (turn / RUN * ALONG + along) * RUN + turn % RUN; }
  // Where a vector waits in shared memory. The padding spreads both sides over the banks.
  static __device__ u32 slot(u32 along, u32 turn, u32 across) {
    return (turn * (ALONG + 2) + along) * (ACROSS | 1) + across;
  }
  static __device__ u32 slot_of_pixel(u32 pixel, u32 across) {
    return slot(pixel / RUN % ALONG, pixel / RUN / ALONG * RUN + pixel % RUN, across);
  }
};

// So many bytes, as the words that one access moves.
template <int BYTES>
using Words = Choose<BYTES == 2, Vector<u16, 1>, Vector<u32, larger(BYTES / 4, 1)>>;

// Puts element `from` of a load in place `to` of a vector that has zeros there.
template <int ELEMENT_BYTES, class Stored, class Loaded>
__device__ __forceinline__ void insert_element(Stored& vector, int to, const Loaded& loaded, int from) {
  if constexpr (ELEMENT_BYTES == 2) {
    vector.at[to / 2] |= (u32{loaded.at[from / 2]} >> from % 2 * 16 & 0xffff) << to % 2 * 16;
  } else {
    constexpr int WORDS = ELEMENT_BYTES / 4;
#pragma unroll
    for (int i = 0; i < WORDS; ++i) vector.at[to * WORDS + i] = loaded.at[from * WORDS + i];
  }
}

// Channels that lie `stride` apart.
template <class Element>
struct StridedChannels {
  const Element* start;
  i64 stride;
  bool exist = true;

  __device__ bool holds(int) const { return exist; }
  __device__ const Element* address(int i) const { return start + i * stride; }
};

// A `Source` has:
//   SEGMENTS, CHANNELS  a pixel is so many segments of so many channels, each filled up to whole vectors
//   DEPTH               the neighbouring channels that one load can take
//   pixels()            their number; they are counted in the order in which they lie in memory
//   line(pixel)         the line of the matrix that a pixel goes to
//   at(first, pixel, channel)  for a pixel of the tile that starts at `first`: something that `holds(i)` the
//                       channel i further on at `address(i)`
// Every thread of the block calls this.
template <class Shape, class Source, class Element>
__device__ __forceinline__ void copy_tile(u32 block, const Source& source, Element* matrix) {
  constexpr int WIDTH = Shape::WIDTH, ACROSS = Shape::ACROSS, ALONG = Shape::ALONG, TURNS = Shape::TURNS;
  constexpr int RUN = Shape::RUN;
  constexpr int DEPTH = RUN > 1 ? 1 : smaller(Source::DEPTH, WIDTH);
  constexpr u32 SEGMENT_VECTORS = ceil_div(Source::CHANNELS, WIDTH);
  constexpr u32 VECTORS = Source::SEGMENTS * SEGMENT_VECTORS;
  constexpr u32 COLUMNS = ceil_div(VECTORS, ACROSS);
  using Loaded = Words<RUN * DEPTH * sizeof(Element)>;
  using Stored = Words<WIDTH * sizeof(Element)>;

  const u32 first_vector = block % COLUMNS * ACROSS;
  const u64 first_pixel = u64{block / COLUMNS} * (ALONG * TURNS);
  const u32 pixels = smaller<u64>(source.pixels() - first_pixel, ALONG * TURNS);
  const auto has_vector = [&](u32 across) {
    return (ACROSS * ALONG == COPY_THREADS || threadIdx.x < ACROSS * ALONG) &&
           (VECTORS % ACROSS == 0 || first_vector + across < VECTORS);
  };
  const auto store = [&](u32 pixel, u32 across, const Stored& vector) {
    if (pixel < pixels) {
      *opaque_global(reinterpret_cast<Stored*>(matrix) + source.line(first_pixel + pixel) * VECTORS +
                     (first_vector + across)) = vector;
    }
  };

  const u32 across = Shape::TRANSPOSES ? threadIdx.x / ALONG : threadIdx.x % ACROSS;
  const u32 along = Shape::TRANSPOSES ? threadIdx.x % ALONG : threadIdx.x / ACROSS;
  // The loads have a branch to themselves, or ptxas would wait for the first before it starts the last.
  Loaded loads[TURNS / RUN][WIDTH / DEPTH] = {};
  if (has_vector(across) && Shape::pixel(along, 0) < pixels) {
    const u32 segment = Source::SEGMENTS > 1 ? (first_vector + across) / SEGMENT_VECTORS : 0;
    const u32 vector = first_vector + across - segment * SEGMENT_VECTORS;
#pragma unroll
    for (int i = 0; i < TURNS; i += RUN) {
      // Past the end a thread reads its first pixel again.
      const u32 pixel = Shape::pixel(along, i) < pixels ? Shape::pixel(along, i) : Shape::pixel(along, 0);
      const auto place = source.at(first_pixel, pixel, segment * Source::CHANNELS + vector * WIDTH);
#pragma unroll
      for (int j = 0; j < WIDTH; j += DEPTH) {
        const bool is_channel = j <= (Source::CHANNELS - 1) % WIDTH || vector < SEGMENT_VECTORS - 1;
        if (is_channel && place.holds(j))
          loads[i / RUN][j / DEPTH] = *reinterpret_cast<const Loaded*>(place.address(j));
      }
    }
  }
#pragma unroll
  for (int i = 0; i < TURNS && has_vector(across); ++i) {
    Stored words{};
#pragma unroll
    for (int j = 0; j < WIDTH; ++j)
      insert_element<sizeof(Element)>(words, j, loads[i / RUN][j / DEPTH], i % RUN + j % DEPTH);
    if constexpr (Shape::TRANSPOSES) {
      reinterpret_cast<Stored*>(dynamic_shared())[Shape::slot(along, i, across)] = words;
    } else {
      store(Shape::pixel(along, i), across, words);
    }
  }
  if constexpr (Shape::TRANSPOSES) {
    __syncthreads();
    if (!has_vector(threadIdx.x % ACROSS)) return;
    Stored vectors[TURNS];
#pragma unroll
    for (int i = 0; i < TURNS; ++i) {
      vectors[i] = reinterpret_cast<const Stored*>(
          dynamic_shared())[Shape::slot_of_pixel(i * ALONG + threadIdx.x / ACROSS, threadIdx.x % ACROSS)];
    }
#pragma unroll
    for (int i = 0; i < TURNS; ++i) store(i * ALONG + threadIdx.x / ACROSS, threadIdx.x % ACROSS, vectors[i]);
  }
}
