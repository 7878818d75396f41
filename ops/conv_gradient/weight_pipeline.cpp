#include "ops/conv_gradient/weight_pipeline.hpp"

#include <algorithm>

#include "ops/conv_gradient/parts.hpp"

namespace kstamp::detail::conv {
namespace {

constexpr std::size_t parts_axis = 8;
constexpr i64 least_pixels_of_a_block = 256;
constexpr i64 least_stages_to_spare_one = 4;

TileCluster cluster_of(const TileValues& values) { return {values[parts_axis + 1], values[parts_axis + 2]}; }

i64 parts_of(i64 pixels, i64 most_parts, i64 split_k) {
  return parts_for(pixels, least_pixels_of_a_block * split_k, most_parts);
}

/// Whether blocks of the launch that adds the parts fit beside the tile's, and so are ready when those end.
/// The driver gives an SM the least shared memory, of a few sizes, that holds its blocks.
bool leaves_room_for_adding(const Target& target, const WgmmaTile& t, const WgmmaMainloop& mainloop) {
  constexpr i64 adding_bytes = 5 << 10;
  const i64 reserved = target.shared_per_sm - target.shared_per_block;
  const i64 used = t.blocks_per_sm * (wgmma_shared_bytes(t, mainloop, t.stages) + reserved);
  return std::ranges::none_of(std::array{164 << 10, 196 << 10, 228 << 10},
                              [&](i64 size) { return used <= size && used + adding_bytes > size; });
}

}  // namespace

std::vector<int> WeightPipeline::column_widths(i64 columns, i64 panel) {
  std::vector<int> widths;
  columns = round_up(columns, panel);
  for (const int width : {16, 32, 48, 64, 80, 96, 112, 128, 160, 192, 224, 256}) {
    const bool is_whole = width % panel == 0 || (width == 160 && columns > 1024);
    if (is_whole && width >= std::min<i64>(columns, 64) && round_up(columns, width) * 4 <= columns * 5)
      widths.push_back(width);
  }
  if (widths.empty()) widths = {static_cast<int>(std::min(columns, 8 * panel))};
  return widths;
}

std::vector<TileAxis> WeightPipeline::axes_with(std::vector<int> widths, std::vector<int> depths) const {
  std::vector<int> heights;
  for (const int height : {64, 128, 192, 256}) {
    if (height == 64 || round_up(g_.out_channels, height) * 4 <= round_up(g_.out_channels, 64) * 5)
      heights.push_back(height);
  }
  return {{"BLOCK_M", heights},
          {"BLOCK_N", std::move(widths)},
          {"BLOCK_K", std::move(depths)},
          {"CONSUMERS", {1, 2, 3}},
          {"TEAMS", {1}},
          {"SPLIT_K", {1, 2, 3, 4}},
          {"BLOCKS_PER_SM", {1, 2}},
          {"STAGES", {0}},
          {"PARTS", {0, 1}},
          {"CLUSTER_M", {1, 2}, true},
          {"CLUSTER_N", {1, 2}, true}};
}

bool WeightPipeline::worth_trying(const TileValues& values) const {
  const WgmmaTile t(values);
  const TileCluster cluster = cluster_of(values);
  if (cluster.blocks() > 1 && (t.split_k > 1 || t.blocks_per_sm > 1 || t.block_k > 64)) return false;
  if (t.block_k > 64 && t.block_m + t.block_n > 256 / t.blocks_per_sm) return false;
  if (t.consumers == 1 && t.block_m > 64 && t.block_n > 64) return false;
  // Clusters gain only in place of parts, or where a tile has very many of them.
  if (t.split_k > 1 &&
      (t.blocks_per_sm > 1 || t.spare_registers() < 64 || (filling_parts(t, cluster) > 1 && tiles_of(t) > 1)))
    return false;
  // One part is the same tile again where the tiles fill the GPU. Else it suits few pixels.
  return values[parts_axis] != 1 ||
         (t.split_k == 1 && filling_parts(t, cluster) > 1 && t.blocks_per_sm == 1 && t.block_k <= 64);
}

double WeightPipeline::fit(TileValues& values, Rejection reject) const {
  const WgmmaTile t(values);
  const TileCluster cluster = cluster_of(values);
  if (ceil_div(g_.out_channels, t.block_m) % cluster.m != 0 ||
      ceil_div(columns(t), t.block_n) % cluster.n != 0)
    return reject("CLUSTER_M and CLUSTER_N must divide the number of tiles along their sides");
  if (cluster.m > 1 && !reads_a_matrix())
    return reject("CLUSTER_M needs a 1x1 filter with no stride or padding");
  if (values[parts_axis] == 0) values[parts_axis] = static_cast<int>(filling_parts(t, cluster));
  const i64 most_parts = values[parts_axis];
  const WgmmaMainloop mainloop = mainloop_of(values);
  double products = fit_wgmma_tile(g_, target_, values, mainloop, reject);
  if (products == Rejection::impossible || !mainloop.stores_parts)
    return products + scattering_microseconds(g_);
  int& stages = values[WgmmaTile::stages_axis];
  if (t.stages == 0 && stages >= least_stages_to_spare_one &&
      !leaves_room_for_adding(target_, WgmmaTile(values), mainloop)) {
    --stages;
    products = wgmma_cost(g_, target_, WgmmaTile(values), mainloop);
  }
  const double part_bytes = real(parts_of(g_.pixels(), most_parts, t.split_k)) * real(weight_count(g_)) * 4;
  return products +
         adding_microseconds(t, part_bytes, leaves_room_for_adding(target_, WgmmaTile(values), mainloop));
}

void WeightPipeline::add_launches(Recipe& recipe, Geometry read, const TileValues& values,
                                  jit::KernelSpec kernel, Maps maps) const {
  const WgmmaTile t(values);
  const i64 most_parts = values[parts_axis];
  const bool to_parts = goes_to_parts(most_parts);
  const auto parts = [most_parts, split_k = t.split_k](const ConvParams& params) {
    return parts_of(pixels_of(params), most_parts, split_k);
  };
  if (to_parts)
    read.weight.workspace_offset = reserve_parts(recipe, g_, parts_of(g_.pixels(), most_parts, t.split_k));

  const std::vector<jit::Constant> shape = read.constants();
  kernel.constants.insert(kernel.constants.begin(), shape.begin(), shape.end());
  stamp_tile(values, kernel);
  kernel.constants.insert(kernel.constants.end(),
                          {{"TO_PARTS", to_parts}, int_constant("PANEL", panel_of(t))});
  recipe.launches.push_back(wgmma_launch(std::move(kernel), t, mainloop_of(values)));
  recipe.launches.back().bind = [read, t, parts, maps = std::move(maps), tiles = tiles_of(t),
                                 cluster = cluster_of(values),
                                 sm_count = target_.sm_count](const Call& call, Binding& binding) {
    ConvParams params = read.params(call);
    params.parts = static_cast<int>(parts(params));
    binding.set_grid(t.blocks(params.parts * tiles, sm_count, cluster));
    if (params.batch == 0) {
      // No map can describe an empty tensor, and the kernel loads nothing.
      binding.pass(jit::TensorMap{});
      binding.pass(jit::TensorMap{});
    } else {
      const auto [input, gradient] = maps(read, params);
      binding.pass_map(input, params.input);
      binding.pass_map(gradient, params.output);
    }
    binding.pass(params);
  };
  if (to_parts) add_sum_of_parts(recipe, g_, read.weight.workspace_offset.value(), most_parts, parts);
}

i64 WeightPipeline::tiles_of(const WgmmaTile& t) const {
  return ceil_div(g_.out_channels, t.block_m) * ceil_div(columns(t), t.block_n);
}

i64 WeightPipeline::filling_parts(const WgmmaTile& t, TileCluster cluster) const {
  return std::clamp<i64>(t.usable_sms(target_.sm_count, cluster) * t.blocks_per_sm / t.split_k / tiles_of(t),
                         1, max_tile_value);
}

WgmmaMainloop WeightPipeline::mainloop_of(const TileValues& values) const {
  const WgmmaTile t(values);
  const i64 parts = parts_of(g_.pixels(), values[parts_axis], t.split_k);
  WgmmaMainloop mainloop = loads_of(t);
  mainloop.tiles = parts * tiles_of(t);
  mainloop.cluster = cluster_of(values);
  mainloop.memory_bytes = g_.least_bytes();
  mainloop.steps = ceil_div(mainloop.steps, parts);
  mainloop.is_weight_gradient = true;
  mainloop.reduction_bytes = t.block_k * g_.element_bytes();
  mainloop.loaded_bytes = (t.block_m + t.block_n) * mainloop.reduction_bytes;
  const i64 common_rows = columns(t) > t.block_n ? t.block_m : g_.out_channels > t.block_m ? t.block_n : 0;
  mainloop.common_bytes = common_rows * mainloop.reduction_bytes;
  mainloop.stores_parts = goes_to_parts(values[parts_axis]);
  mainloop.stored_share = std::min(1.0, real(g_.out_channels) / real(t.block_m)) *
                          std::min(1.0, real(g_.taps() * g_.in_channels) / real(t.block_n));
  return mainloop;
}

}  // namespace kstamp::detail::conv
