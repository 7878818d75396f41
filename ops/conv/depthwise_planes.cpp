// The host side of templates/conv/depthwise_planes.cu.
#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "ops/conv/strategies.hpp"
#include "ops/conv/strip.hpp"

namespace kstamp::detail::conv {
namespace {

// Together these keep a patch's overhang within the margin that coordinates have below 2^31.
constexpr i64 most_sums = 64;
constexpr i64 planes_most_leap = 2048;

constexpr i64 most_filter_width = 64;
constexpr i64 most_loads_in_row = 128;
constexpr i64 most_unrolled_products = 1600;  // Unrolled, which sets the time to compile.
constexpr i64 most_registers = 255;
constexpr i64 most_warps = 8;
constexpr i64 most_shared_bytes = 48 << 10;

// One SM of a data-centre GPU.
constexpr double planes_cycles_per_microsecond = 1700;
constexpr double planes_bytes_per_cycle = 17;
constexpr double planes_latency_cycles = 1200;

/// Cuts any call's planes into patches.
struct Patches {
  i64 rows, columns, phases;

  i64 across(i64 width) const { return ceil_div(width, columns); }
  i64 down(i64 height) const { return std::min(phases, height) * ceil_div(ceil_div(height, phases), rows); }
  i64 in_channel(i64 depth, i64 height, i64 width) const { return depth * down(height) * across(width); }
};

/// What follows from a tile.
struct Block {
  Patches patches;
  i64 warps;
  bool staged;
  i64 channels = 1;  ///< If staged.
  i64 input_vector = 1, operand_vector = 1, output_vector = 1;
  i64 shared_bytes = 0;
  i64 lines = 0;      ///< Input rows that a patch reads, for the filter rows in registers.
  i64 window = 0;     ///< Inputs that it reads of each,
  i64 loads = 0;      ///< in about so many accesses.
  i64 registers = 0;  ///< An estimate on the high side.
  i64 blocks_per_sm = 0;

  i64 in_image(i64 out_channels, i64 patches_in_channel) const {
    return staged ? ceil_div(out_channels, channels)
                  : ceil_div(out_channels * patches_in_channel, 32 * warps);
  }
};

/// Whether one image's channels are one run of memory.
bool is_dense(const Operand& operand) {
  i64 inside = 1;
  for (const OperandAxis axis : {width_axis, height_axis, depth_axis, channel_axis}) {
    if (operand.extent[axis] > 1 && operand.stride[axis] != inside) return false;
    inside *= operand.extent[axis];
  }
  return true;
}

class DepthwisePlanes final : public Strategy {
 public:
  DepthwisePlanes(const Geometry& geometry, const Target& target, Filter filter)
      : g_(geometry), target_(target), filter_(filter) {}

  std::string_view name() const override { return "depthwise_planes"; }
  bool recommended() const override { return g_.groups > 1; }

  std::string refusal() const override {
    if (g_.group_in() != 1) return text("needs one input channel a group, but a group has {}", g_.group_in());
    if (g_.in[2] > 1 && (g_.input.follows[width_axis] != 0 || g_.input.stride[width_axis] != 1)) {
      return text(
          "reads along rows, so it needs a channels-first input with a column stride of 1, but that is {}",
          g_.input.stride[width_axis]);
    }
    if (g_.out_channels == 0 || std::ranges::min(g_.in) == 0) return "needs tensors that are not empty";
    if (g_.kernel[2] * words() > most_filter_width) {
      return text("keeps a filter's row in registers, which {} taps of {} do not fit", g_.kernel[2],
                  to_string(g_.dtype));
    }
    for (const std::size_t axis : {1U, 2U}) {
      if (g_.stride[axis] * g_.dilation[axis] > planes_most_leap) {
        return text("needs stride times dilation to be at most {}, but they are {} and {}", planes_most_leap,
                    g_.stride[axis], g_.dilation[axis]);
      }
    }
    return {};
  }

  std::vector<TileAxis> axes() const override {
    // Powers of two, and sevens where they leave no remainder.
    const auto lengths = [&](i64 extent, i64 longest) {
      std::vector<int> values;
      for (const int length : {1, 2, 4, 7, 8, 14}) {
        const bool fits = length % 7 == 0 ? !g_.dynamic && extent % length == 0 && extent <= longest
                                          : g_.dynamic || length < 2 * extent;
        if (fits || length == 1) values.push_back(length);
      }
      return values;
    };
    return {{"THREAD_OH", g_.rank == 1 ? std::vector{1} : lengths(ceil_div(g_.out[1], phases()), max_int32)},
            {"THREAD_OW", lengths(g_.out[2], 28)},
            {"WARPS", {4, 8}},
            {"STAGES", can_stage() ? std::vector{1, 2} : std::vector{1}}};
  }

  bool worth_trying(const TileValues& tile) const override {
    return tile[stages_axis] == 2 || tile[warps_axis] <= 4;
  }

  double cost(TileValues& tile, Rejection reject) const override {
    const i64 sums = i64{tile[thread_oh_axis]} * tile[thread_ow_axis];
    if (sums > most_sums) return reject("THREAD_OH x THREAD_OW must be at most {}", most_sums);
    if (tile[warps_axis] > most_warps) return reject("WARPS must be at most {}", most_warps);
    if (tile[stages_axis] > 2) return reject("STAGES must be 1 or 2");
    if (tile[stages_axis] == 2 && !can_stage()) {
      return reject("2 STAGES need small dense planes of fixed extents, and one output channel a group");
    }
    const Block b = block_of(tile);
    if (b.registers > most_registers || b.loads > most_loads_in_row ||
        sums * filter_rows() * g_.kernel[2] > most_unrolled_products) {
      return reject("THREAD_OH x THREAD_OW is too large a patch for a thread's registers, with this filter");
    }
    if (b.channels == 0) {
      return reject("2 STAGES need a thread for each of a channel's {} patches, but {} WARPS have fewer",
                    patches_in_channel(b), b.warps);
    }
    if (real(g_.out_channels) * real(patches_in_channel(b)) > real(max_int32) ||
        real(g_.batch) * real(b.in_image(g_.out_channels, patches_in_channel(b))) > real(max_int32)) {
      return reject("the problem has too many patches");
    }
    return microseconds(b);
  }

  Recipe recipe(const TileValues& tile) const override {
    const Block b = block_of(tile);
    jit::KernelSpec spec{jit::Template::builtin("conv/depthwise_planes.cu"), "conv_depthwise_planes",
                         g_.constants()};
    stamp_tile(tile, spec);
    spec.constants.insert(
        spec.constants.end(),
        {int_constant("BLOCK_N", b.channels), int_constant("BLOCKS_PER_SM", b.blocks_per_sm),
         int_constant("FILTER_ROWS", filter_rows()), int_constant("INPUT_VECTOR", b.input_vector),
         int_constant("OPERAND_VECTOR", b.operand_vector), int_constant("OUTPUT_VECTOR", b.output_vector),
         int_constant("INPUT_COPY", copy_width(g_.input, b)),
         int_constant("OUTPUT_COPY", copy_width(g_.output, b))});
    spec.constants.push_back({"FLIPPED_FILTER", filter_ == Filter::flipped});
    const jit::LaunchShape shape{.block = {static_cast<std::uint32_t>(32 * b.warps)},
                                 .shared_bytes = static_cast<std::uint32_t>(b.shared_bytes),
                                 .overlap_prior = true};
    const auto bind = [&g = g_, b](const Call& call, Binding& binding) {
      const ConvParams params = g.params(call);
      const i64 patches = b.patches.in_channel(params.out[0], params.out[1], params.out[2]);
      binding.set_grid(params.batch * b.in_image(g.out_channels, patches));
      binding.pass(params);
    };
    return {.launches = {{std::move(spec), shape, bind}}, .precision = fixed_order(g_.dtype)};
  }

 private:
  enum Axis : std::size_t { thread_oh_axis, thread_ow_axis, warps_axis, stages_axis };

  i64 words() const { return g_.dtype == DType::f64 ? 2 : 1; }
  i64 phases() const { return Lattice(g_, 1).phases; }
  i64 filter_rows() const { return g_.kernel[1] * g_.kernel[2] * words() <= 81 ? g_.kernel[1] : 1; }
  i64 patches_in_channel(const Block& b) const {
    return b.patches.in_channel(g_.out[0], g_.out[1], g_.out[2]);
  }

  /// A channel's output takes the place of its input in shared memory.
  i64 staged_bytes() const {
    return std::max(volume(g_.in) * g_.element_bytes(), volume(g_.out) * g_.output.element_bytes);
  }
  i64 most_staged() const { return most_shared_bytes / staged_bytes(); }

  bool can_stage() const {
    return !g_.dynamic && g_.group_out() == 1 && is_dense(g_.input) && is_dense(g_.output) &&
           most_staged() > 0;
  }

  /// Elements in an access to the run of a block's channels.
  i64 copy_width(const Operand& operand, const Block& b) const {
    if (!b.staged) return 1;
    const i64 channel = operand.extent[depth_axis] * operand.extent[height_axis] * operand.extent[width_axis];
    return lowest_bit(std::min<i64>(operand.align, 16) / operand.element_bytes |
                      operand.stride_multiple[outer_axis] | b.channels * channel | g_.out_channels * channel);
  }

  Block block_of(const TileValues& tile) const {
    const i64 rows = tile[thread_oh_axis];
    const i64 columns = tile[thread_ow_axis];
    Block b{{rows, columns, phases()}, tile[warps_axis], tile[stages_axis] == 2};
    const auto vector = [&](const Operand& operand, i64 step) {
      return g_.dynamic ? 1
                        : lowest_bit(operand.vector_width(width_axis) | operand.extent[width_axis] | step);
    };
    b.input_vector = vector(g_.input, columns * g_.stride[2]);
    b.output_vector = vector(g_.output, columns);
    if (!g_.pixel_operands().empty()) b.operand_vector = lowest_bit(columns | 8);
    for (const Operand& operand : g_.element_operands())
      b.operand_vector = std::min(b.operand_vector, vector(operand, columns));

    if (b.staged) {
      b.channels = std::min({32 * b.warps / patches_in_channel(b), most_staged(), g_.out_channels});
      // So many channels are a whole number of 16-byte accesses.
      const i64 widest = 16 / g_.element_bytes();
      const i64 unit = widest / lowest_bit(widest | volume(g_.in) | volume(g_.out));
      if (b.channels > unit) b.channels -= b.channels % unit;
      b.shared_bytes = b.channels * staged_bytes();
    }

    b.lines = filter_rows() == 1 ? rows : Lattice(g_, 1).inputs(rows);
    const i64 span = (columns - 1) * g_.stride[2] + (g_.kernel[2] - 1) * g_.dilation[2] + 1;
    b.window = std::min(span, columns * g_.kernel[2]);
    const i64 lead = (b.input_vector - g_.padding[2] % b.input_vector) % b.input_vector;
    b.loads = std::min(b.window, ceil_div(lead + span, b.input_vector));

    // From global memory, several rows should be under way at once.
    const i64 row_words = std::max(b.loads, b.window * g_.element_bytes() / 4);
    const i64 in_flight = std::min<i64>(b.lines, b.staged ? 1 : 3) * row_words;
    b.registers = 24 + (g_.dynamic ? 16 + 2 * b.lines : 0) + in_flight + (words() - 1) * 32 +
                  (filter_rows() > 7 ? 24 : 0) +
                  words() * (filter_rows() * g_.kernel[2] + rows * columns + b.window) +
                  8 * std::ssize(g_.pixel_operands()) + words() * std::max<i64>(g_.channel_values() - 3, 0);
    const i64 warps = std::min<i64>(4 * (512 / round_up(b.registers, 8)), 32);
    const i64 reserved = target_.shared_per_sm - target_.shared_per_block;
    b.blocks_per_sm = std::clamp<i64>(
        std::min(warps / b.warps, target_.shared_per_sm / std::max<i64>(b.shared_bytes + reserved, 1)), 1,
        16);
    return b;
  }

  /// Cycles of the load and store unit for one access by each thread of the first warp: the cache lines that
  /// it touches, or in shared memory the most words in one bank.
  double access_cycles(const Block& b, const Operand& operand, const Triple& step, bool is_shared) const {
    const i64 across = b.patches.across(g_.out[2]);
    const i64 down = b.patches.down(g_.out[1]);
    std::array<i64, 32> in_bank{};
    i64 lines = 0;
    i64 last = -1;
    for (i64 lane = 0; lane < 32; ++lane) {
      const i64 byte = operand.element_bytes *
                       (lane % across * b.patches.columns * step[2] * operand.stride[width_axis] +
                        lane / across % down * b.patches.rows * step[1] * operand.stride[height_axis] +
                        lane / across / down % g_.out[0] * step[0] * operand.stride[depth_axis] +
                        lane / across / down / g_.out[0] * operand.stride[channel_axis]);
      const i64 unit = byte / (is_shared ? 4 : 128);
      if (unit == last) continue;
      last = unit;
      ++lines;
      ++in_bank[static_cast<std::size_t>(unit & 31)];
    }
    return is_shared ? real(std::ranges::max(in_bank)) : 1 + real(lines);
  }

  /// The slowest of an SM's instructions, its accesses, its bytes, and its waves' latency.
  double microseconds(const Block& b) const {
    const double sums = real(b.patches.rows * b.patches.columns);
    const double passes = real(g_.kernel[0] * g_.kernel[1] / filter_rows());
    const double loads = passes * real(b.lines * b.loads);
    const double stores = sums / real(b.output_vector);
    const double loads_of_operand = sums / real(b.operand_vector);
    const double taps = real(g_.taps());
    const double conversions =
        g_.element_bytes() == 2 ? passes * real(b.lines * b.window) + taps + sums / 2 : 0;
    const double copies = b.staged ? real(b.channels * volume(g_.in) / copy_width(g_.input, b) +
                                          b.channels * volume(g_.out) / copy_width(g_.output, b)) /
                                         real(32 * b.warps)
                                   : 0;
    const double instructions = (g_.dynamic ? 250 + 12 * real(b.lines) : 80) + taps + 3 * loads +
                                conversions + 2 * stores +
                                3 * loads_of_operand * real(std::ssize(g_.element_operands())) + 4 * copies +
                                sums * (taps + real(g_.epilogue_nodes())) * real(words());
    // A store that fills part of a sector costs L2 as much as a whole one.
    const Triple ones{1, 1, 1};
    double operand_accesses = 0;
    for (const Operand& operand : g_.element_operands())
      operand_accesses += loads_of_operand * access_cycles(b, operand, ones, false);
    const double accesses =
        loads * access_cycles(b, g_.input, g_.stride, b.staged) +
        stores * access_cycles(b, g_.output, ones, b.staged) * (b.staged ? 1 : 3) + operand_accesses +
        8 * copies + taps * (1 + real(g_.taps() * g_.element_bytes()) / real(4 * patches_in_channel(b)));

    // Batches within a factor of two share a tile, so that a server compiles few kernels.
    const double batch = real(static_cast<i64>(std::bit_ceil(static_cast<std::uint64_t>(g_.batch))));
    const double blocks =
        std::ceil(batch * real(b.in_image(g_.out_channels, patches_in_channel(b))) / target_.sm_count);
    const double warps = blocks * real(b.warps);
    const std::array bounds{
        warps * instructions / 4, warps * accesses,
        g_.least_bytes() * batch / real(std::max<i64>(g_.batch, 1)) / target_.sm_count /
            planes_bytes_per_cycle,
        std::ceil(blocks / real(b.blocks_per_sm)) * (planes_latency_cycles + 2 * instructions)};
    const double slowest = std::ranges::max(bounds);
    const double others = std::accumulate(bounds.begin(), bounds.end(), -slowest);
    // Nothing overlaps the sums of the last blocks.
    return 2 + (slowest + 0.3 * others + 2 * instructions) / planes_cycles_per_microsecond;
  }

  const Geometry& g_;
  const Target& target_;
  Filter filter_;
};

}  // namespace

void add_depthwise_planes(Strategies& strategies, const Geometry& geometry, const Target& target,
                          Filter filter) {
  strategies.push_back(std::make_unique<DepthwisePlanes>(geometry, target, filter));
}

}  // namespace kstamp::detail::conv
