#include "ops/conv/swapped.hpp"

#include "ops/conv/pixel_runs.hpp"

namespace kstamp::detail::conv {
namespace {

/// A kept filter must leave so many stages, and so many bytes in them.
constexpr i64 least_stages = 4;
constexpr i64 least_bytes_in_flight = 64 << 10;

/// TILE_CHANNELS of templates/conv/tile_channels.cuh.
i64 tile_channels(const Geometry& g) { return partial_tile(g) > 0 ? partial_tile(g) : g.out_channels; }

i64 panel_of(const Geometry& g) { return tile_channels(g) <= 16 ? 16 : tile_channels(g) <= 32 ? 32 : 64; }

/// `RelayedOutput::Buffer` of each consumer: a piece's padded lines, its pixels' offsets, and the channel
/// operands.
i64 relay_bytes(const Geometry& g, const WgmmaTile& t) {
  const i64 channels = tile_channels(g) <= 8 ? 8 : panel_of(g);
  const i64 sums = has_pixels_innermost(g.output) ? channels * (64 + 8) : 64 * (channels + 4);
  const i64 offsets = 1 + std::max<i64>(std::ssize(g.pixel_operands()), 1);
  return t.consumers * (4 * sums + 8 * offsets * 64) + 4 * round_up(g.channel_lanes(), 4) * t.block_m;
}

/// PIXEL_RUN of templates/conv/relayed_output.cuh.
i64 output_run(const Geometry& g, const SlicedSource& source) {
  if (!has_pixels_innermost(g.output)) return 0;
  const auto run_of = [&](const Operand& operand) {
    return source.row_run ? std::min(*source.row_run, pixel_run(g, operand))
                          : pixel_run(g, with_rows_joined(operand));
  };
  i64 run = run_of(g.output);
  for (const Operand& operand : g.element_operands()) run = std::min(run, run_of(operand));
  return run;
}

}  // namespace

i64 SwappedStrategy::weight_rows(const WgmmaTile& t) const {
  if (partial_ > 0) return partial_;
  // Zeros draw less power than leftovers do, and cost little to load into a filter that is kept.
  const i64 whole_bytes = t.block_m * g_.taps() * round_up(g_.group_in(), t.block_k) * g_.element_bytes();
  if (filter_ == Filter::flipped ||
      (g_.out_channels > 16 && 2 * whole_bytes <= wgmma_room(target_, t) && can_keep_filter(t)))
    return t.block_m;
  return std::min(t.block_m, round_up(g_.out_channels, 8));
}

std::string SwappedStrategy::shared_refusal() const {
  if (std::string reason = sliced_refusal(); !reason.empty() || g_.groups == 1) return reason;
  const i64 in_bytes = g_.group_in() * g_.element_bytes();
  const bool fills_tiles = g_.group_out() % 64 == 0 || partial_ >= std::min<i64>(g_.group_out(), 24);
  if (fills_tiles && in_bytes % (in_bytes <= 128 ? 16 : 32) == 0) return {};
  return text(
      "needs groups of whole 16 bytes in, or 32 past 128, and of a multiple of 8 channels out, which past 56 "
      "must be a multiple of 24 to 64; but \"groups\" is {}",
      g_.groups);
}

std::vector<TileAxis> SwappedStrategy::axes_with(std::vector<int> widths) const {
  std::vector<TileAxis> axes = wgmma_axes(g_);
  std::erase_if(axes[0].values, [&](int height) { return round_up(g_.out_channels, 64) % height != 0; });
  if (partial_ > 0) axes[0].values = {64};
  axes[1].values = std::move(widths);
  axes[WgmmaTile::blocks_per_sm_axis].values = {1, 2};
  return axes;
}

bool SwappedStrategy::is_sound(const WgmmaTile& t) const {
  if (t.block_m % (64 * t.consumers) != 0 || t.block_m > 128 * t.consumers) return false;
  // A thread that stages the output keeps the channel operands of two channels of each 64.
  const i64 needed = staged_output_
                         ? 40 + t.block_m / t.consumers / 32 * std::max<i64>(g_.channel_values() - 3, 0)
                         : 64 + 4 * std::clamp<i64>(g_.channel_values() - 3, 0, 8) +
                               16 * std::max<i64>(g_.live_pixel_operands() - 1, 0);
  if (t.spare_registers() < std::max(needed, gathers_filter() ? 48 + t.block_m / t.consumers / 4 : 0))
    return false;
  if (t.split_k > 1)
    return t.teams == 1 && t.block_m == 64 * t.consumers && t.consumers <= 2 &&
           (t.block_m * t.block_n <= 64 * 64 || t.blocks_per_sm == 1);
  // Two slabs for one warpgroup are for teams, and for the tallest tiles.
  if (t.block_m > 64 * t.consumers) return t.blocks_per_sm == 1 && (t.teams == 2 || t.block_m == 256);
  return t.blocks_per_sm == 1 || t.warpgroups() <= 2;
}

SlicedSource SwappedStrategy::keeping_filter_if_room(const WgmmaTile& t, SlicedSource source) const {
  source.keeps_filter = source.cluster.blocks() == 1 && can_keep_filter(t);
  if (source.keeps_filter) {
    const i64 stage_bytes = t.block_n * t.block_k * g_.element_bytes();
    const i64 stages = std::max(least_stages, ceil_div(least_bytes_in_flight / t.blocks_per_sm, stage_bytes));
    source.keeps_filter = wgmma_shared_bytes(t, mainloop_of(t, source), stages) <= wgmma_room(target_, t);
  }
  return source;
}

i64 SwappedStrategy::output_panel(const WgmmaTile& /*tile*/) const { return panel_of(g_); }

WgmmaMainloop SwappedStrategy::mainloop_of(const WgmmaTile& t, const SlicedSource& source) const {
  const i64 buffer_rows = source.pixels + (source.pixels == t.block_n ? 0 : 1);
  WgmmaMainloop mainloop = loads_of(
      t, source,
      staged_output_ ? t.block_m / 64 * round_up(buffer_rows * panel_of(g_) * 2, 1024) : relay_bytes(g_, t));
  mainloop.is_swapped = true;
  return mainloop;
}

double SwappedStrategy::fit(TileValues& values, const SlicedSource& source, Rejection reject) const {
  const WgmmaTile t(values);
  if (!fits_a_swizzle(g_, t, reject)) return Rejection::impossible;
  if (t.block_m > 64 && (g_.out_channels <= 32 || partial_ > 0))
    return reject("BLOCK_M must be 64 for so few channels");
  if (g_.groups > 1 && partial_ == 0 && g_.group_out() % t.block_m != 0)
    return reject("BLOCK_M must divide a group's channels");
  if (g_.groups > 1 && g_.group_in() > t.block_k && g_.group_in() * g_.element_bytes() % 32 != 0)
    return reject("BLOCK_K must cover a group's channels");
  const i64 slices = source.slices * ceil_div(g_.group_in(), t.block_k);
  if (source.taps > source.step_taps && slices % t.split_k != 0)
    return reject("SPLIT_K must divide the {} patches of a tile", slices);
  return fit_wgmma_tile(g_, target_, values, mainloop_of(t, source), reject);
}

Recipe SwappedStrategy::recipe_of(const TileValues& values, const SlicedSource& source, Maps maps,
                                  const Constants& constants) const {
  return sliced_recipe(values, source, std::move(maps), [&](const Geometry& g) {
    std::vector<jit::Constant> all = constants(g);
    all.push_back(int_constant("PIXEL_RUN", output_run(g, source)));
    return all;
  });
}

}  // namespace kstamp::detail::conv
