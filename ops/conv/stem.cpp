// The host side of templates/conv/stem.cu.
#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "ops/conv/pixel_runs.hpp"
#include "ops/conv/strategies.hpp"
#include "ops/conv/wgmma_pipeline.hpp"

namespace kstamp::detail::conv {
namespace {

constexpr i64 stem_max_channels = 8;
constexpr i64 max_offsets = 64;       // A thread keeps in registers where each of its terms lies.
constexpr i64 stem_max_reach = 1024;  // Of a stride or a dilated filter.
constexpr i64 max_line = i64{1} << 30;
constexpr i64 stem_max_stages = 4;
constexpr i64 max_grid_y = 65535;
constexpr i64 segment = 16;  // The pixels of a warp's product.

i64 reach(const Geometry& g, std::size_t axis) { return (g.kernel[axis] - 1) * g.dilation[axis] + 1; }

/// How the input is read, whatever the tile: see templates/conv/stem_patch.cuh and stem_operands.cuh.
struct Reading {
  explicit Reading(const Geometry& g)
      : interleaved(g.input.follows[channel_axis] == 0 &&
                    (g.in[2] == 1 || g.input.stride[channel_axis] < g.input.stride[width_axis])),
        pixel_elements(interleaved ? g.in_channels : 1),
        planes(g.kernel[0] * (interleaved ? 1 : g.in_channels)),
        piece(widest_piece(g)),
        lead((piece - g.padding[2] * pixel_elements % piece) % piece),
        paired(g.element_bytes() == 2 && g.stride[2] * pixel_elements % 2 == 0 &&
               reach(g, 2) == g.kernel[2]) {
    const i64 lines = planes * g.kernel[1];
    const i64 span = g.kernel[2] * pixel_elements;
    steps = ceil_div(
        paired ? lines * ceil_div(lead % 2 + span, 2) : ceil_div(lines * span * g.element_bytes(), 4), 8);
    offsets = steps * (g.element_bytes() == 2 && !paired ? 4 : 2);
  }

  bool interleaved;
  i64 pixel_elements, planes, piece, lead;
  bool paired;
  i64 steps = 0, offsets = 0;

 private:
  i64 widest_piece(const Geometry& g) const {
    Operand lines = g.input;
    if (pixel_elements > 1) {
      if (lines.stride[channel_axis] != 1 || (g.in[2] > 1 && lines.stride[width_axis] != pixel_elements))
        return 1;
      lines.stride[width_axis] = lines.extent[channel_axis] = 1;
    }
    return std::gcd(lines.vector_width(width_axis), pixel_elements * (g.dynamic ? 1 : g.in[2]));
  }
};

struct StemTile {
  enum Axis : std::size_t { n_axis, ow_axis, oh_axis, warpgroups_axis, stages_axis, blocks_axis };

  explicit StemTile(const TileValues& values)
      : block_n(values[n_axis]),
        block_ow(values[ow_axis]),
        block_oh(values[oh_axis]),
        warpgroups(values[warpgroups_axis]),
        stages(values[stages_axis]),
        blocks_per_sm(values[blocks_axis]) {}

  i64 per_plane(i64 height, i64 width) const {
    return ceil_div(height, block_oh) * ceil_div(width, block_ow);
  }
  /// The products that each warpgroup finishes in a tile.
  i64 turns() const { return block_oh * block_ow / (4 * segment * warpgroups); }

  i64 block_n, block_ow, block_oh, warpgroups, stages, blocks_per_sm;
};

/// What a tile takes of shared memory.
struct Footprint {
  Footprint(const Geometry& g, const Reading& r, const StemTile& t)
      : lines(r.planes * ((t.block_oh - 1) * g.stride[1] + reach(g, 1))),
        line_pieces(
            ceil_div(r.lead + ((t.block_ow - 1) * g.stride[2] + reach(g, 2)) * r.pixel_elements, r.piece)),
        // Four neighbouring lines start 8 banks apart.
        line_bytes(round_up(line_pieces * r.piece * g.element_bytes() + 32, 64) - 32),
        bytes(ceil_div(r.steps, 4) * t.block_n * 128 + t.stages * lines * line_bytes) {}

  i64 lines, line_pieces, line_bytes, bytes;
};

class Stem final : public Strategy {
 public:
  Stem(const Geometry& geometry, const Target& target) : g_(geometry), target_(target) {}

  std::string_view name() const override { return "stem"; }

  std::string refusal() const override {
    if (std::string reason = wgmma_refusal(g_, target_); !reason.empty()) return reason;
    if (g_.groups != 1) return text("takes no groups, but \"groups\" is {}", g_.groups);
    if (g_.in_channels > stem_max_channels)
      return text("takes at most {} input channels, but there are {}", stem_max_channels, g_.in_channels);
    if (volume(g_.in) == 0) return "needs at least one input pixel";
    if (std::max({g_.stride[1], g_.stride[2], g_.dilation[1], g_.dilation[2], reach(g_, 1), reach(g_, 2)}) >
        stem_max_reach)
      return text("takes strides, dilations and dilated filters of at most {}", stem_max_reach);
    if (std::max(g_.in[2] + g_.padding[2], g_.out[2] * g_.stride[2]) * g_.in_channels > max_line)
      return text("takes padded rows of at most {} elements", max_line);
    if (Reading(g_).offsets > max_offsets) {
      return text("keeps a window's offsets in registers, which {} taps of {} channels do not fit", g_.taps(),
                  g_.in_channels);
    }
    return {};
  }

  /// Eight channels are whole pieces for the GEMMs, and narrow rows leave most of a segment empty.
  bool recommended() const override { return g_.in_channels < stem_max_channels && 2 * g_.out[2] >= segment; }

  std::vector<TileAxis> axes() const override {
    std::vector<int> widths;
    for (const int width : {16, 32, 48, 64, 80, 96, 112, 128, 160, 256, 512}) {
      const bool pads_little = 8 * round_up(g_.out[2], width) <= 9 * round_up(g_.out[2], segment);
      const bool is_for_one_row = g_.out[1] < 4 && width % 64 == 0 && width < g_.out[2] + 64;
      if (is_for_one_row || (pads_little && width <= 160)) widths.push_back(width);
    }
    std::vector<int> heights;
    for (const int height : {1, 2, 4, 8, 16}) {
      if (height < 2 * g_.out[1]) heights.push_back(height);
    }
    return {{"BLOCK_N", wgmma_widths(g_, 128)},
            {"BLOCK_OW", widths},
            {"BLOCK_OH", heights},
            {"WARPGROUPS", {1, 2}},
            {"STAGES", {2, 3}},
            {"BLOCKS_PER_SM", {0}}};
  }

  bool worth_trying(const TileValues& values) const override {
    const StemTile t(values);
    const bool has_little_halo = t.block_oh >= std::min<i64>(4, g_.out[1]) || g_.kernel[1] <= g_.stride[1];
    return has_little_halo && t.turns() <= 10 && (t.block_n > 16 || g_.out_channels <= 16);
  }

  double cost(TileValues& values, Rejection reject) const override {
    StemTile t(values);
    if (t.block_n % 16 != 0 || t.block_n > 128) return reject("BLOCK_N must be a multiple of 16 up to 128");
    if (t.warpgroups != 1 && t.warpgroups != 2 && t.warpgroups != 4)
      return reject("WARPGROUPS must be 1, 2 or 4");
    if (t.block_ow % segment != 0) return reject("BLOCK_OW must be a multiple of {}", segment);
    if (t.block_oh * t.block_ow % (4 * segment * t.warpgroups) != 0)
      return reject("BLOCK_OH x BLOCK_OW must be a multiple of {} times WARPGROUPS", 4 * segment);
    if (t.stages < 2 || t.stages > stem_max_stages) return reject("STAGES must be 2 to {}", stem_max_stages);
    if (tiles(t, g_.batch) > max_int32 || ceil_div(g_.out_channels, t.block_n) > max_grid_y)
      return reject("the problem has too many tiles");

    const Reading reading(g_);
    const Footprint footprint(g_, reading, t);
    if (footprint.bytes > target_.shared_per_block) {
      return reject(
          "the filter and {} STAGES of this tile need {} bytes of shared memory, but a block has {}",
          t.stages, footprint.bytes, target_.shared_per_block);
    }
    const i64 needed = round_up(registers(reading, t), 8);
    const i64 reserved = target_.shared_per_sm - target_.shared_per_block;
    const i64 fitting = std::min({needed > 255 ? 0 : 512 / needed / t.warpgroups, 8 / t.warpgroups,
                                  target_.shared_per_sm / (round_up(footprint.bytes, 128) + reserved)});
    if (fitting < std::max<i64>(t.blocks_per_sm, 1)) {
      return reject(
          "an SM has room for {} blocks of {} bytes of shared memory and about {} registers a thread",
          fitting, footprint.bytes, needed);
    }
    if (t.blocks_per_sm == 0) t.blocks_per_sm = values[StemTile::blocks_axis] = static_cast<int>(fitting);
    return microseconds(reading, t, footprint);
  }

  Recipe recipe(const TileValues& values) const override {
    const StemTile t(values);
    const Reading reading(g_);
    const Footprint footprint(g_, reading, t);
    jit::KernelSpec kernel{jit::Template::builtin("conv/stem.cu"), "conv_stem", g_.constants()};
    stamp_tile(values, kernel);
    kernel.constants.insert(kernel.constants.end(), {{"INTERLEAVED", reading.interleaved},
                                                     {"PAIRED", reading.paired},
                                                     {"PIXEL_PAIRS", has_pixel_pairs()},
                                                     int_constant("PIECE", reading.piece),
                                                     int_constant("LEAD", reading.lead),
                                                     int_constant("STEPS", reading.steps),
                                                     int_constant("BURST", burst(reading)),
                                                     int_constant("LINE_PIECES", footprint.line_pieces),
                                                     int_constant("LINE_BYTES", footprint.line_bytes)});
    const jit::LaunchShape shape{.block = {static_cast<std::uint32_t>(128 * t.warpgroups)},
                                 .shared_bytes = static_cast<std::uint32_t>(footprint.bytes),
                                 .overlap_prior = true};
    const auto bind = [&g = g_, t, resident = resident_blocks(t)](const Call& call, Binding& binding) {
      const ConvParams params = g.params(call);
      const i64 count = params.batch * params.out[0] * t.per_plane(params.out[1], params.out[2]);
      binding.set_grid(std::min(count, resident), ceil_div(g.out_channels, t.block_n));
      binding.pass(params);
      binding.pass(static_cast<std::uint32_t>(count));
    };
    return {.launches = {{std::move(kernel), shape, bind}}, .precision = fixed_order(g_.dtype, g_.math)};
  }

 private:
  i64 tiles(const StemTile& t, i64 batch) const {
    return batch * g_.out[0] * t.per_plane(g_.out[1], g_.out[2]);
  }

  /// For each BLOCK_N channels.
  i64 resident_blocks(const StemTile& t) const {
    return std::max<i64>(t.blocks_per_sm * target_.sm_count / ceil_div(g_.out_channels, t.block_n), 1);
  }

  bool has_pixel_pairs() const {
    return !g_.dynamic && g_.out[2] % 2 == 0 && g_.output_and_elements([](const Operand& operand) {
      return operand.vector_width(width_axis) >= 2;
    });
  }

  static i64 burst(const Reading& reading) { return ceil_div(reading.steps, ceil_div(reading.steps, 11)); }

  /// A high estimate of a thread's registers.
  i64 registers(const Reading& reading, const StemTile& t) const {
    const i64 operands = g_.live_pixel_operands();
    const bool is_widened = !g_.output_and_elements(
        [&](const Operand& operand) { return operand.element_bytes <= g_.element_bytes(); });
    const i64 for_results =
        (operands > 0 ? (1 + operands) * (t.block_n / 4 + 4) : 16) + (is_widened ? t.block_n / 2 : 0);
    const i64 for_strides = g_.dynamic || (g_.output.vector_width() == 1 && !has_pixel_pairs()) ? 16 : 0;
    return t.block_n / 2 + g_.channel_values() * t.block_n / 4 + reading.offsets +
           std::max(4 * burst(reading), for_results) + for_strides + 28;
  }

  /// Planes that end inside sectors are written in parts of sectors. Those merge in the L2 cache the less,
  /// the more channels an SM writes at once and the shorter their runs are.
  double ragged_factor(const StemTile& t) const {
    if (!has_pixels_innermost(g_.output) || volume(g_.out) * g_.output.element_bytes % 32 == 0) return 1;
    const double doublings = std::log2(std::max(1.0, real(t.block_n) / 32));
    return 1.5 + 0.45 * doublings + 0.25 * std::log2(real(t.blocks_per_sm)) + 16 / real(t.block_ow);
  }

  /// After the filter and the first patch, the slowest of memory, an SM's busiest unit, and one block's
  /// chain.
  double microseconds(const Reading& reading, const StemTile& t, const Footprint& footprint) const {
    constexpr double cycles_per_microsecond = 1750;
    constexpr double memory_bytes_per_cycle = 17;  // Of one SM.
    constexpr double latency = 900;

    // Batches within a factor of two share a tile, so that a server compiles few kernels.
    const auto batch = static_cast<i64>(std::bit_ceil(static_cast<std::uint64_t>(g_.batch)));
    const i64 count = std::max<i64>(tiles(t, batch), 1);
    const i64 channel_tiles = ceil_div(g_.out_channels, t.block_n);
    const i64 blocks = std::min(count, resident_blocks(t));
    const double tiles_per_sm = real(ceil_div(count * channel_tiles, target_.sm_count));

    // Cycles on 64 pixels, and a scheduler's instructions for a patch and for the filter.
    const double tensor = real(reading.steps * t.block_n) / 2;
    const double shared = 10 * real(reading.offsets) + tensor / 2;
    const double issue = 30 + real(4 * reading.offsets) + real(t.block_n) * (1 + real(g_.epilogue_nodes()));
    const double patch = 60 * real(t.warpgroups) +
                         real(footprint.lines) * (5 + 1.5 * real(ceil_div(footprint.line_pieces, 32)));
    const double filter = real(ceil_div(reading.steps, 4) * t.block_n) * 2.5;

    const double busy =
        tiles_per_sm * (real(t.turns() * t.warpgroups) * std::max({tensor, shared, issue}) + patch);
    const double tile_chain = real(t.turns()) * (150 + tensor + 2 * issue) + 3 * patch / real(t.warpgroups);
    const double chain = real(ceil_div(count, blocks)) * std::max(tile_chain, latency / real(t.stages - 1));
    const double memory = g_.least_bytes() * ragged_factor(t) * real(batch) /
                          real(std::max<i64>(g_.batch, 1)) / target_.sm_count / memory_bytes_per_cycle;
    const double start =
        latency +
        filter * (real(ceil_div(blocks * channel_tiles, target_.sm_count)) + 2 / real(t.warpgroups)) +
        real(t.blocks_per_sm * (t.stages - 1) * footprint.lines * footprint.line_bytes) / 64;
    const double slowest = std::max({busy, chain, memory});
    return 1 + (start + slowest + 0.2 * (busy + chain + memory - slowest)) / cycles_per_microsecond;
  }

  const Geometry& g_;
  const Target& target_;
};

}  // namespace

void add_stem(Strategies& strategies, const Geometry& geometry, const Target& target) {
  strategies.push_back(std::make_unique<Stem>(geometry, target));
}

}  // namespace kstamp::detail::conv
