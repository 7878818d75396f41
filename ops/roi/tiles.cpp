// The strategy of templates/roi/tiles.cu.
#include <algorithm>
#include <cmath>

#include "ops/roi/roi.hpp"

namespace kstamp::detail::roi {
namespace {

constexpr int max_side = 16;
constexpr int tiles_max_threads = 512;
constexpr i64 max_sum_registers = 128;
constexpr i64 registers_per_sm = 65536;
// A part's bins along an axis are the bits of a word.
constexpr i64 max_part = 32;
// More tables would crowd the gradients out of the L1 cache.
constexpr i64 table_bytes_per_thread = 96;

/// What follows from a tile.
struct TilesBlock {
  i64 height;
  i64 width;
  i64 thread_channels;
  i64 threads;
  i64 resident;  ///< On an SM, as far as the registers go.

  i64 per_image(const Axes& extents) const {
    return ceil_div(extents.c, threads / width * thread_channels) * ceil_div(extents.h, height) *
           ceil_div(extents.w, width);
  }
};

class Tiles final : public Strategy {
 public:
  Tiles(const Shape& shape, const Target& target)
      : shape_(shape), target_(target), sum_bytes_(static_cast<i64>(size_of(accumulator_of(shape.dtype)))) {}

  std::string_view name() const override { return "tiles"; }
  std::string refusal() const override { return {}; }

  std::vector<TileAxis> axes() const override {
    return {{"BLOCK_H", {4, 8}},
            {"BLOCK_W", {8, 16, 32}},
            {"CHANNELS_PER_THREAD", {2, 4, 8}},
            {"THREADS", {64, 128, 256}}};
  }

  double cost(TileValues& tile, Rejection reject) const override {
    if (!is_power_of_two(tile[0]) || tile[0] > max_side)
      return reject("BLOCK_H must be a power of two up to {}", max_side);
    if (warp_size % tile[1] != 0) return reject("BLOCK_W must be a power of two up to {}", warp_size);
    if (!is_power_of_two(tile[2]) || tile[2] > max_side)
      return reject("CHANNELS_PER_THREAD must be a power of two up to {}", max_side);
    if (tile[3] % warp_size != 0 || tile[3] > tiles_max_threads)
      return reject("THREADS must be a multiple of {} up to {}", warp_size, tiles_max_threads);
    if (i64{tile[0]} * tile[2] * sum_bytes_ / 4 > max_sum_registers)
      return reject("BLOCK_H x CHANNELS_PER_THREAD sums need more than {} registers", max_sum_registers);
    return launch_microseconds + cycles(block_of(tile)) / cycles_per_microsecond;
  }

  Recipe recipe(const TileValues& tile) const override {
    const TilesBlock block = block_of(tile);
    const i64 part_h = std::clamp<i64>(shape_.output.extents.h, 1, max_part);
    const i64 part_w = std::clamp<i64>(shape_.output.extents.w, 1, max_part);
    constexpr i64 word = 4;
    const i64 table_bytes =
        round_up((part_h * block.height + part_w * block.width) * sum_bytes_ + (block.width + 1) * word,
                 widest_access);
    const i64 tables = std::max<i64>(
        std::min(block.threads / (part_h + part_w), block.threads * table_bytes_per_thread / table_bytes), 1);
    const i64 shared_bytes =
        round_up(tables * table_bytes + (block.threads + block.threads / warp_size) * word, widest_access);

    jit::KernelSpec kernel{jit::Template::builtin("roi/tiles.cu"), "roi_tiles", shared_constants(shape_)};
    stamp_tile(tile, kernel);
    add_strides(kernel.constants, "INPUT", shape_.input.stamped_strides());
    kernel.constants.insert(
        kernel.constants.end(),
        {int_constant("PART_H", part_h), int_constant("PART_W", part_w), int_constant("TABLES", tables),
         int_constant("SHARED_BYTES", shared_bytes), int_constant("LEAST_BLOCKS", block.resident),
         int_constant("INPUT_VECTOR", vector_of(shape_.input, block)),
         int_constant("OUTPUT_VECTOR", vector_of(shape_.output, block))});
    const auto bind = [block, &input = shape_.input, has_bins = shape_.bins() > 0](const Call& call,
                                                                                   Binding& binding) {
      binding.pass(call.data[grad_output_slot]);
      binding.pass(call.data[rois_slot]);
      binding.pass(call.data[grad_input_slot(false)]);
      binding.pass(static_cast<int>(call.sizes[batch_size]));
      binding.pass(static_cast<int>(has_bins ? call.sizes[num_rois_size] : 0));
      const Axes extents = input.extents_at(call.sizes);
      pass_extents(binding, extents);
      pass_strides(binding, input.strides_at(call.sizes));
      binding.set_grid(call.sizes[batch_size] * block.per_image(extents));
    };
    Launch launch{std::move(kernel),
                  {.block = {static_cast<std::uint32_t>(block.threads)},
                   .shared_bytes = static_cast<std::uint32_t>(shared_bytes),
                   .overlap_prior = true},
                  bind};
    return {.launches = {std::move(launch)}, .precision = fixed_order(shape_.dtype)};
  }

 private:
  static i64 vector_of(const View& view, const TilesBlock& block) {
    return view.channel_vector(std::min(block.thread_channels, widest_access / view.element_bytes));
  }

  TilesBlock block_of(const TileValues& tile) const {
    const i64 registers = round_up(32 + (i64{tile[0] + 3} * tile[2] + 8) * sum_bytes_ / 4, 8);
    constexpr i64 threads_per_sm = 1024;
    return {.height = tile[0],
            .width = tile[1],
            .thread_channels = tile[2],
            .threads = tile[3],
            .resident = std::max<i64>(std::min(registers_per_sm / registers, threads_per_sm) / tile[3], 1)};
  }

  /// Instruction issue, the L1 cache and load latency, which overlap only in part.
  double cycles(const TilesBlock& block) const {
    const Axes& extents = shape_.input.extents;
    const i64 pooled_h = std::max<i64>(shape_.output.extents.h, 1);
    const i64 pooled_w = std::max<i64>(shape_.output.extents.w, 1);
    const Footprint rows = typical_footprint(shape_, extents.h, pooled_h);
    const Footprint columns = typical_footprint(shape_, extents.w, pooled_w);
    const auto reach = [](const Footprint& footprint, i64 bins, i64 side) {
      return footprint.bin_size * real(bins) + real(side);
    };
    const double boxes = real(shape_.output.extents.n);
    const double height = reach(rows, pooled_h, block.height);
    const double found = boxes / real(extents.n) * height / real(round_up(extents.h, block.height)) *
                         reach(columns, pooled_w, block.width) / real(round_up(extents.w, block.width));
    // Of each box found, the rows of bins, and the pairs of columns of each.
    const double bin_rows = real(pooled_h) * (real(block.height) + rows.bin_size + 1) / height;
    const double pairs = bin_rows * (1 + 1 / columns.bin_size);
    const double channels = real(block.thread_channels);
    const double loads = 2 * channels / real(vector_of(shape_.output, block));
    const double warps = real(block.threads / warp_size);
    const double scans = boxes / real(block.threads);
    const double weighings =
        found * real(pooled_h + pooled_w) / real(block.threads) + std::min(scans, found) / 2;

    const double instructions = scans * 80 + weighings * 250 +
                                found * (20 + pairs * (22 + loads + 3 * channels) +
                                         bin_rows * (12 + real(block.height) * (1 + channels)));
    const double lines = shape_.output.has_dense_channels() ? 4 : real(warp_size / block.width);
    const double lifetime = 2000 + scans * 600 + weighings * 1500 + found * (bin_rows * 500 + pairs * 100);
    const double blocks_per_sm = real(extents.n * block.per_image(extents)) / target_.sm_count;
    const double busy = blocks_per_sm * warps * std::hypot(instructions / 4, found * pairs * loads * lines);
    const double memory = (shape_.input_bytes() + shape_.output_bytes()) / target_.sm_count / dram_rate;
    // The blocks in the middle of an image meet the most boxes, and outlast the others.
    return std::hypot(busy, memory, blocks_per_sm / real(block.resident) * lifetime) + lifetime;
  }

  const Shape& shape_;
  const Target& target_;
  i64 sum_bytes_;
};

}  // namespace

std::unique_ptr<Strategy> make_tiles(const Shape& shape, const Target& target) {
  return std::make_unique<Tiles>(shape, target);
}

}  // namespace kstamp::detail::roi
