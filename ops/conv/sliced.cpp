#include "ops/conv/sliced.hpp"

namespace kstamp::detail::conv {

i64 partial_tile(const Geometry& g) {
  if (g.groups == 1 || g.group_out() % 64 == 0 || g.group_out() % 8 != 0) return 0;
  i64 channels = 56;
  while (g.group_out() % channels != 0) channels -= 8;
  return channels;
}

std::string SlicedStrategy::sliced_refusal() const {
  if (std::string reason = wgmma_refusal(g_, target_); !reason.empty() || filter_ == Filter::plain)
    return reason;
  if (g_.stride != Triple{1, 1, 1}) return "takes a data gradient only at a stride of 1";
  return {};
}

i64 SlicedStrategy::filter_bytes(const WgmmaTile& t) const {
  return weight_rows(t) * g_.taps() * round_up(g_.group_in(), t.block_k) * g_.element_bytes();
}

bool SlicedStrategy::can_keep_filter(const WgmmaTile& t) const {
  const i64 blocks = target_.sm_count * t.blocks_per_sm;
  return t.split_k == 1 && blocks % channel_tiles(t) * 25 <= blocks;
}

WgmmaMainloop SlicedStrategy::loads_of(const WgmmaTile& t, const SlicedSource& source,
                                       i64 buffer_bytes) const {
  const i64 row_bytes = t.block_k * g_.element_bytes();
  const i64 slice_steps = source.taps / source.step_taps;
  const i64 slice_bytes = round_up(source.room_rows * row_bytes, 1024);
  const i64 step_rows = source.keeps_filter ? 0 : source.step_taps * weight_rows(t);
  const i64 channel_bytes = g_.group_in() * g_.element_bytes();
  WgmmaMainloop mainloop{
      .tiles = round_up(source.tiles, source.cluster.n) * channel_tiles(t),
      .cluster = source.cluster,
      .memory_bytes = g_.least_bytes(),
      .other_microseconds = source.reads_planes ? 0 : repack_microseconds_,
      .steps = source.slices * ceil_div(g_.group_in(), t.block_k) * slice_steps,
      .reduction_bytes = source.step_taps * row_bytes,
      .loaded_bytes = step_rows * row_bytes + source.loaded_rows * row_bytes / slice_steps,
      .tma_rows = step_rows + source.loaded_rows / slice_steps,
      .im2col_pixels = source.is_im2col ? source.loaded_rows : 0,
      .empty_rows = real(step_rows) * empty_share(g_.out_channels, weight_rows(t)),
      .common_bytes = (channel_tiles(t) > 1 ? source.loaded_rows / slice_steps : step_rows) * row_bytes,
      .operand_in_registers = gathers_filter(),
      .staged_output = staged_output_,
      .channel_lanes = g_.channel_lanes(),
      .product_share = real(round_up(channel_bytes, 32)) / real(round_up(channel_bytes, row_bytes)),
      .sliced = WgmmaMainloop::Sliced{
          .stage_bytes = source.keeps_filter ? slice_bytes : round_up(step_rows * row_bytes, 1024),
          .filter_bytes = round_up(
              (source.keeps_filter ? filter_bytes(t) : 0) + (channels(t) - weight_rows(t)) * row_bytes, 1024),
          .keeps_filter = source.keeps_filter,
          .empty_filter_share =
              real(round_up(g_.out_channels, weight_rows(t)) - g_.out_channels) / real(weight_rows(t)),
          .slot_bytes = source.keeps_filter ? 0 : slice_bytes,
          .slot_steps = slice_steps,
          .buffer_bytes = buffer_bytes,
          .input_row_bytes = row_bytes}};
  if (source.taps == 1 && !source.reads_planes)
    mainloop.empty_rows += real(source.loaded_rows) * empty_share(g_.pixels(), source.pixels);
  mainloop.count_slow_rows(source.reads_planes ? step_rows : mainloop.tma_rows, row_bytes, channel_bytes);
  if (source.reads_planes) {
    const i64 plane_bytes = volume(g_.out) * g_.element_bytes();
    mainloop.straddling_rows += real(source.loaded_rows * row_bytes) / 128 *
                                (1 - real(std::min<i64>(lowest_bit(plane_bytes), 128)) / 128);
  }
  return mainloop;
}

Recipe SlicedStrategy::sliced_recipe(const TileValues& values, const SlicedSource& source, Maps maps,
                                     const Constants& constants) const {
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
  recipe.launches.push_back(wgmma_launch(std::move(kernel), t, mainloop_of(t, source)));

  const Box input_box = channel_rows(g, t.block_n, t.block_k);
  const Box output_box{t.block_n, partial_ > 0 ? partial_ : output_panel(t), 2 * output_panel(t)};
  const i64 flipped_panel = std::min<i64>(lowest_bit(channels(t)), 128 / g.element_bytes());
  const jit::TensorMapSpec weight =
      is_flipped ? weight_map(reversed(g), panel_box(g, t.block_k, flipped_panel, g.out_channels))
                 : weight_map(g, channel_rows(g, weight_rows(t), t.block_k));
  const bool stores = staged_output_;
  const TileCluster cluster = source.cluster;
  const i64 across = channel_tiles(t);
  const i64 multiple = source.keeps_filter ? across : 1;
  recipe.launches.back().bind = [=, g = std::move(g), maps = std::move(maps), sm_count = target_.sm_count](
                                    const Call& call, Binding& binding) {
    const ConvParams params = g.params(call);
    const auto pass_staged = [&](const Operand* operand) {
      stores&& operand != nullptr
          ? binding.pass_map(maps.output(g, *operand, params, output_box), operand->address(call))
          : binding.pass(jit::TensorMap{});
    };
    binding.set_grid(t.blocks(round_up(maps.tiles(params), cluster.n) * across, sm_count, cluster) /
                     multiple * multiple);
    binding.pass_map(maps.input(g, params, input_box), params.input);
    binding.pass_map(weight, params.weight);
    pass_staged(g.staged_operand());
    pass_staged(&g.output);
    binding.pass(params);
  };
  return recipe;
}

}  // namespace kstamp::detail::conv
