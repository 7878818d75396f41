// Convolution with 1 to 16 channels a group, f16 or bf16 and channels-last, on mma.sync.
//
// A block walks down one strip of the output: see conv/strip.cuh, which lists the other constants. A warp
// owns WARP_N channels of 16 columns, and keeps their filter and the sums of all open rows in registers.
// Finished sums pass through shared memory, so that the block stores whole pixels.
//
// A product has 8 output channels. Smaller groups share it, with zeros for the weights between them; there an
// infinity or NaN in one group makes NaN of the others, so a sum that is NaN is worked out again on its own.
// Pixels never share a product with a window that they are not in.
#include <conv/vocabulary.cuh>

#include "conv/epilogue.cuh"
#include "conv/strip.cuh"
#include "ptx/matrix.cuh"
#include "ptx/mma.cuh"

// A bundle is the channels that share their products' input. Along one line it reduces over UNITS of 8
// channels at one tap, two to a product.
constexpr int BUNDLE = larger(GROUP_IN, 8);
constexpr int OCTETS = BUNDLE / 8;
constexpr int UNITS = KW * OCTETS;
constexpr int TILES = WARP_N / 8;
constexpr int WARPS_N = BLOCK_N / WARP_N;
constexpr bool GROUPS_MIX = GROUP_IN < BUNDLE;

// Two buffers of finished sums take the filter's place. The pitch spreads a warp's stores over all banks.
constexpr int SUM_PITCH = BLOCK_N * 4 + 32;
constexpr int SUM_BYTES = PADDED_OW * SUM_PITCH;

static_assert(sizeof(T) == 2 && BUNDLE % GROUP_IN == 0 && WARP_N % BUNDLE == 0 && BLOCK_N % WARP_N == 0);
static_assert(THREADS == 32 * WARPS_N * (PADDED_OW / 16) && RING_BYTES + 2 * SUM_BYTES <= SHARED_BYTES);

// One warp's share of the strip.
class WarpProduct {
 public:
  __device__ __forceinline__ explicit WarpProduct(const T* filter) {
    const int lane = threadIdx.x % 32;
    const int channel = threadIdx.x / 32 % WARPS_N * WARP_N;
    const int column = threadIdx.x / 32 / WARPS_N * 16;
    // The upper half of the warp names a product's second unit: the next channels, or else the next tap.
    odd_input_ = (column + lane % 16) * Columns::FRESH * PIXEL_BYTES + channel * 2;
    input_ = odd_input_ + lane / 16 * unit_offset(1);
    output_ = (column + lane / 4) * SUM_PITCH + (channel + lane % 4 * 2) * 4;
#pragma unroll
    for (int tile = 0; tile < TILES; ++tile) {
#pragma unroll
      for (int unit = 0; unit < TAPS * OCTETS; ++unit) {
        filter_[tile][unit] =
            weight_pair(filter + (channel + tile * 8) * TAPS * GROUP_IN, lane / 4, unit, lane % 4 * 2);
      }
    }
  }

  // Adds a stage to the open rows, and finishes the first of them.
  __device__ __forceinline__ void step(const u8* stage) {
#pragma unroll
    for (int tile = 0; tile < TILES; ++tile) {
#pragma unroll
      for (int ahead = 0; ahead < OPEN_ROWS; ++ahead) {
#pragma unroll
        for (int i = 0; i < 4; ++i)
          acc_[tile][ahead][i] = ahead + 1 < OPEN_ROWS ? acc_[tile][ahead + 1][i] : 0;
      }
    }
#pragma unroll
    for (int line = 0; line < LINES; ++line) {
#pragma unroll
      for (int unit = 0; unit < UNITS; unit += 2) {
#pragma unroll
        for (int tile = 0; tile < TILES; tile += OCTETS) add_units(stage, line, unit, tile);
      }
    }
  }

  __device__ __forceinline__ void write_finished(u8* buffer) const {
#pragma unroll
    for (int tile = 0; tile < TILES; ++tile) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        *reinterpret_cast<Vector<f32, 2>*>(buffer + output_ + half * 8 * SUM_PITCH + tile * 32) = {
            {acc_[tile][0][2 * half], acc_[tile][0][2 * half + 1]}};
      }
    }
  }

 private:
  static __device__ constexpr int unit_offset(int unit) {
    return unit / OCTETS * PIXEL_BYTES + unit % OCTETS * 16;
  }

  // What joins a tile's channel `out` to the unit's channels `in` and the next.
  static __device__ __forceinline__ u32 weight_pair(const T* tile_filter, int out, int unit, int in) {
    const T* const weights = tile_filter + out * TAPS * GROUP_IN + unit * smaller(GROUP_IN, 8);
    if constexpr (GROUP_IN == 1) {
      return out / 2 == in / 2 ? u32{weights->bits} << out % 2 * 16 : 0;
    } else {
      return out / GROUP_IN == in / GROUP_IN ? *reinterpret_cast<const u32*>(weights + in % GROUP_IN) : 0;
    }
  }

  // A unit of one bundle, and the next if there is one, into every open row.
  __device__ __forceinline__ void add_units(const u8* stage, int line, int unit, int first_tile) {
    const bool is_pair = unit + 1 < UNITS;
    const Vector<u32, 4> pixels = load_matrices(stage + (is_pair ? input_ : odd_input_) + line * LINE_BYTES +
                                                unit_offset(unit) + first_tile * 16);
#pragma unroll
    for (int tile = first_tile; tile < first_tile + OCTETS; ++tile) {
#pragma unroll
      for (int ahead = 0; ahead < OPEN_ROWS; ++ahead) {
        const int row = filter_row(line, ahead);
        if (row < 0) continue;
        const u32* const weights = filter_[tile] + row * UNITS + unit;
        if (is_pair) {
          mma<T>(acc_[tile][ahead], pixels, weights[0], weights[1]);
        } else {
          mma_half<T>(acc_[tile][ahead], pixels.at[0], pixels.at[1], weights[0]);
        }
      }
    }
  }

  u32 filter_[TILES][TAPS * OCTETS];
  f32 acc_[TILES][OPEN_ROWS][4] = {};
  u32 input_, odd_input_, output_;  // This lane's byte offsets.
};

// One output's sum, straight from global memory.
__device__ __forceinline__ f32 sum_alone(const Conv& conv, Pixel out, int channel) {
  f32 sum = 0;
#pragma unroll 1
  for (u32 i = 0; i < TAPS * GROUP_IN; ++i) {
    const Tap tap = tap_at(i / GROUP_IN);
    const Pixel at = source_of(out, tap);
    if (!conv.in_input(at)) continue;
    sum += widen(conv.input()[conv.input_offset(at) + channel / GROUP_IN * GROUP_IN + i % GROUP_IN]) *
           widen(conv.weight()[weight_offset(channel, tap, i % GROUP_IN)]);
  }
  return sum;
}

// One thread's share of the stores: 4 channels of every SPREAD-th column.
class RowWriter {
 public:
  __device__ __forceinline__ RowWriter(const Conv& conv, const Strip& strip)
      : conv_(conv),
        strip_(strip),
        column_(threadIdx.x / LANES),
        channel_(strip.channel + threadIdx.x % LANES * 4),
        offset_(column_ * SUM_PITCH + threadIdx.x % LANES * 16),
        offsets_(conv.offsets(strip.pixel(0, column_))) {
    if constexpr (OUT_CHANNELS % BLOCK_N == 0) __builtin_assume(channel_ <= OUT_CHANNELS - 4);
#pragma unroll
    for (int c = 0; c < 4; ++c) per_channel_[c] = load_channel_values(conv, channel_ + c);
  }

  // Rows come in order.
  __device__ __forceinline__ void store(const u8* buffer, int row) {
    const int columns = strip_.columns(row) - column_;
    Vector<f32, 4> acc[TILES];
    f32 total = 0;
#pragma unroll
    for (int i = 0; i < TILES; ++i) {
      acc[i] = *reinterpret_cast<const Vector<f32, 4>*>(buffer + offset_ + i * SPREAD * SUM_PITCH);
      // The channels of one group are spoilt together.
#pragma unroll
      for (int c = 0; c < 4; c += GROUP_IN) {
        if (i * SPREAD < columns) total += acc[i].at[c];
      }
    }
    if (GROUPS_MIX && total != total) {
      store_repaired(buffer, row, columns);
    } else {
#pragma unroll
      for (int i = 0; i < TILES; ++i) {
        if (i * SPREAD >= columns) break;
        store_channels<4>(conv_, moved(conv_, offsets_, 0, i * SPREAD), channel_, acc[i].at, per_channel_);
      }
    }
    offsets_ = moved(conv_, offsets_, 1, 0);
  }

 private:
  static constexpr int LANES = BLOCK_N / 4;
  static constexpr int SPREAD = THREADS / LANES;
  static_assert(SPREAD * TILES == PADDED_OW);

  __device__ __forceinline__ void store_repaired(const u8* buffer, int row, int columns) const {
#pragma unroll 1
    for (u32 i = 0; static_cast<int>(i / 4 * SPREAD) < columns; ++i) {
      const int column = i / 4 * SPREAD;
      const int channel = channel_ + i % 4;
      if (channel >= OUT_CHANNELS) continue;
      f32 sum = reinterpret_cast<const f32*>(buffer + offset_ + column * SUM_PITCH)[i % 4];
      if (sum != sum) sum = sum_alone(conv_, strip_.pixel(row, column_ + column), channel);
      const ChannelValues per_channel = load_channel_values(conv_, channel);
      store_channels<1>(conv_, moved(conv_, offsets_, 0, column), channel, &sum, &per_channel);
    }
  }

  const Conv& conv_;
  const Strip& strip_;
  int column_, channel_;
  u32 offset_;
  ResultOffsets offsets_;
  ChannelValues per_channel_[4];
};

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    conv_grouped_mma(const __grid_constant__ ConvParams params, const StripGrid grid) {
  const Conv conv{params};
  const Strip strip(conv, grid);
  if (strip.empty()) return;
  StripLoader loader(conv, strip, grid);
  RowWriter writer(conv, strip);
  WarpProduct product(loader.filter());

  // A row is stored one step late, so the ring's barrier serves the sums too.
  const auto buffer = [](int row) { return StripLoader::scratch() + (row & 1) * SUM_BYTES; };
#pragma unroll 1
  for (int step = strip.first_step; step < strip.steps; ++step) {
    product.step(loader.next());
    if (step > 0) writer.store(buffer(step - 1), step - 1);
    product.write_finished(buffer(step));
  }
  release_next_kernel();
  __syncthreads();
  writer.store(buffer(strip.steps - 1), strip.steps - 1);
}
