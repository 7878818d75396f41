#include "api/conv/swapped.hpp"

#include "api/conv/pixel_runs.hpp"

namespace kstamp::detail::conv {
namespace {

/// A kept filter must leave so many stages, and so many bytes in them.
constexpr i64 least_stages = 4;
constexpr i64 least_bytes_in_flight = 64 << 10;

i64 channel_tiles(const Geometry& g, const WgmmaTile& t) { return ceil_div(g.out_channels, t.block_m); }

i64 panel_of(const Geometry& g) { return g.out_channels <= 16 ? 16 : g.out_channels <= 32 ? 32 : 64; }

/// `RelayedOutput::Buffer` of each consumer: a piece's padded lines, its sites, and the channels' terms.
i64 relay_bytes(const Geometry& g, const WgmmaTile& t) {
  const i64 channels = g.out_channels <= 8 ? 8 : panel_of(g);
  const i64 sums = has_pixels_innermost(g.output) ? channels * (64 + 8) : 64 * (channels + 4);
  return t.consumers * (4 * sums + 16 * 64) + 16 * t.block_m;
}

/// PIXEL_RUN of templates/conv/relayed_output.cuh.
i64 output_run(const Geometry& g, const SwappedSource& source) {
  if (!has_pixels_innermost(g.output)) return 0;
  const auto run_of = [&](const Operand& operand) {
    return source.row_run ? std::min(*source.row_run, pixel_run(g, operand))
                          : pixel_run(g, with_rows_joined(operand));
  };
  return std::min(run_of(g.output), run_of(g.has(EpilogueStep::Kind::residual) ? g.residual : g.output));
}

}  // namespace

i64 SwappedStrategy::weight_rows(const WgmmaTile& t) const {
  // Zeros draw less power than leftovers do, and cost little to load into a filter that is kept.
  const i64 whole_bytes = t.block_m * g_.taps() * round_up(g_.group_in(), t.block_k) * g_.element_bytes();
  if (filter_ == Filter::flipped ||
      (g_.out_channels > 16 && 2 * whole_bytes <= wgmma_room(target_, t) && can_keep_filter(t)))
    return t.block_m;
  return std::min(t.block_m, round_up(g_.out_channels, 8));
}

std::string SwappedStrategy::shared_refusal() const {
  if (std::string reason = wgmma_refusal(g_, target_); !reason.empty() || g_.groups == 1) return reason;
  if (filter_ == Filter::flipped) return text("takes no groups, but \"groups\" is {}", g_.groups);
  if (g_.group_out() % 64 == 0 && g_.group_in() * g_.element_bytes() % 32 == 0) return {};
  return text("needs groups of whole 32 bytes in and 64 channels out, but \"groups\" is {}", g_.groups);
}

std::vector<TileAxis> SwappedStrategy::axes_with(std::vector<int> widths) const {
  std::vector<TileAxis> axes = wgmma_axes(g_);
  std::erase_if(axes[0].values, [&](int height) { return round_up(g_.out_channels, 64) % height != 0; });
  axes[1].values = std::move(widths);
  axes[WgmmaTile::blocks_per_sm_axis].values = {1, 2};
  return axes;
}

bool SwappedStrategy::is_sound(const WgmmaTile& t) const {
  if (t.block_m % (64 * t.consumers) != 0 || t.block_m > 128 * t.consumers) return false;
  if (t.spare_registers() < (staged_output_ ? 40 : 64)) return false;
  if (t.split_k > 1)
    return t.teams == 1 && t.block_m == 64 * t.consumers && t.consumers <= 2 &&
           (t.block_m * t.block_n <= 64 * 64 || t.blocks_per_sm == 1);
  // Two slabs for one warpgroup are for teams, and for the tallest tiles.
  if (t.block_m > 64 * t.consumers) return t.blocks_per_sm == 1 && (t.teams == 2 || t.block_m == 256);
  return t.blocks_per_sm == 1 || t.warpgroups() <= 2;
}

i64 SwappedStrategy::filter_bytes(const WgmmaTile& t) const {
  return weight_rows(t) * g_.taps() * round_up(g_.group_in(), t.block_k) * g_.element_bytes();
}

bool SwappedStrategy::can_keep_filter(const WgmmaTile& t) const {
  const i64 blocks = target_.sm_count * t.blocks_per_sm;
  return t.split_k == 1 && blocks % channel_tiles(g_, t) * 25 <= blocks;
}

SwappedSource SwappedStrategy::keeping_filter_if_room(const WgmmaTile& t, SwappedSource source) const {
  source.keeps_filter = can_keep_filter(t);
  if (source.keeps_filter) {
    const i64 stage_bytes = t.block_n * t.block_k * g_.element_bytes();
    const i64 stages = std::max(least_stages, ceil_div(least_bytes_in_flight / t.blocks_per_sm, stage_bytes));
    source.keeps_filter = wgmma_shared_bytes(t, feed_of(t, source), stages) <= wgmma_room(target_, t);
  }
  return source;
}

WgmmaFeed SwappedStrategy::feed_of(const WgmmaTile& t, const SwappedSource& source) const {
  const i64 row_bytes = t.block_k * g_.element_bytes();
  const i64 slice_steps = source.taps / source.step_taps;
  const i64 slice_bytes = round_up(source.room_rows * row_bytes, 1024);
  const i64 step_rows = source.keeps_filter ? 0 : source.step_taps * weight_rows(t);
  const i64 buffer_rows = source.pixels + (source.pixels == t.block_n ? 0 : 1);
  return {
      .tiles = source.tiles * channel_tiles(g_, t),
      .memory_bytes = g_.least_bytes(),
      .other_microseconds = source.reads_planes ? 0 : repack_microseconds_,
      .steps = source.slices * ceil_div(g_.group_in(), t.block_k) * slice_steps,
      .reduction_bytes = source.step_taps * row_bytes,
      .loaded_bytes = step_rows * row_bytes + source.loaded_rows * row_bytes / slice_steps,
      .tma_rows = step_rows + source.loaded_rows / slice_steps,
      .im2col_pixels = source.is_im2col ? source.loaded_rows : 0,
      .empty_rows = real(step_rows) * empty_share(g_.out_channels, weight_rows(t)),
      .staged_output = staged_output_,
      .swapped = WgmmaFeed::Swapped{
          .stage_bytes = source.keeps_filter ? slice_bytes : round_up(step_rows * row_bytes, 1024),
          .filter_bytes = round_up(
              (source.keeps_filter ? filter_bytes(t) : 0) + (t.block_m - weight_rows(t)) * row_bytes, 1024),
          .keeps_filter = source.keeps_filter,
          .slot_bytes = source.keeps_filter ? 0 : slice_bytes,
          .slot_steps = slice_steps,
          .buffer_bytes = staged_output_ ? t.block_m / 64 * round_up(buffer_rows * panel_of(g_) * 2, 1024)
                                         : relay_bytes(g_, t),
          .input_row_bytes = row_bytes}};
}

double SwappedStrategy::fit(TileValues& values, const SwappedSource& source, Objection object) const {
  const WgmmaTile t(values);
  const i64 row_bytes = t.block_k * g_.element_bytes();
  if (row_bytes != 32 && row_bytes != 64 && row_bytes != 128)
    return object("BLOCK_K must make rows of 32, 64 or 128 bytes, but makes {}", row_bytes);
  if (t.block_m > 64 && g_.out_channels <= 32) return object("BLOCK_M must be 64 for so few channels");
  if (g_.groups > 1 && (g_.group_out() % t.block_m != 0 || g_.group_in() % t.block_k != 0))
    return object("BLOCK_M and BLOCK_K must divide a group's channels");
  const i64 slices = source.slices * ceil_div(g_.group_in(), t.block_k);
  if (source.taps > source.step_taps && slices % t.split_k != 0)
    return object("SPLIT_K must divide the {} patches of a tile", slices);
  return fit_wgmma_tile(g_, target_, values, feed_of(t, source), object);
}

Recipe SwappedStrategy::recipe_of(
    const TileValues& values, const SwappedSource& source, Maps maps,
    const std::function<std::vector<jit::Constant>(const Geometry&)>& constants) const {
  const WgmmaTile t(values);
  const bool is_flipped = filter_ == Filter::flipped;
  Recipe recipe{.precision = fixed_order(g_.dtype, g_.math)};
  Repack repack = tma_repack(g_);
  if (source.reads_planes) repack.input = false;
  Geometry g =
      is_flipped
          ? reversed(add_repack(recipe, reversed(g_), {.weight = repack.weight, .output = repack.input}))
          : add_repack(recipe, g_, repack);

  jit::KernelSpec kernel{jit::Template::builtin(text("conv/{}.cu", name())), text("conv_{}", name()),
                         g.constants()};
  stamp_tile(values, kernel);
  for (jit::Constant& constant : constants(g)) kernel.constants.push_back(std::move(constant));
  kernel.constants.push_back(int_constant("WEIGHT_ROWS", weight_rows(t)));
  kernel.constants.push_back({"KEEPS_FILTER", source.keeps_filter});
  kernel.constants.push_back({"FLIPPED_FILTER", is_flipped});
  kernel.constants.push_back(int_constant("PIXEL_RUN", output_run(g, source)));
  recipe.launches.push_back(wgmma_launch(std::move(kernel), t, feed_of(t, source)));

  const i64 row_bytes = t.block_k * g.element_bytes();
  const Box input_box{t.block_n, t.block_k, row_bytes};
  const Box output_box{t.block_n, panel_of(g), 2 * panel_of(g)};
  const jit::TensorMapSpec weight = is_flipped ? weight_map(reversed(g), {t.block_k, 64, 128})
                                               : weight_map(g, {weight_rows(t), t.block_k, row_bytes});
  const bool stores = staged_output_;
  const bool loads_residual = stores && g.has(EpilogueStep::Kind::residual);
  const i64 across = channel_tiles(g, t);
  const i64 multiple = source.keeps_filter ? across : 1;
  recipe.launches.back().bind = [=, g = std::move(g), maps = std::move(maps), sm_count = target_.sm_count](
                                    const Call& call, Binding& binding) {
    const ConvParams params = g.params(call);
    const auto pass_if = [&](bool is_used, const Operand& operand, const void* address) {
      is_used ? binding.pass_map(maps.output(g, operand, params, output_box), address)
              : binding.pass(jit::TensorMap{});
    };
    binding.set_grid(t.blocks(maps.tiles(params) * across, sm_count) / multiple * multiple);
    binding.pass_map(maps.input(g, params, input_box), params.input);
    binding.pass_map(weight, params.weight);
    pass_if(loads_residual, g.residual, params.residual);
    pass_if(stores, g.output, params.output);
    binding.pass(params);
  };
  return recipe;
}

}  // namespace kstamp::detail::conv
