// The strategy of templates/roi/gather.cu, after templates/roi/pack.cu where the channels lie apart.
#include <algorithm>
#include <cmath>

#include "ops/roi/roi.hpp"

namespace kstamp::detail::roi {
namespace {

constexpr i64 cache_line = 128;
constexpr i64 max_threads = 1024;
constexpr i64 max_unroll = 4;
constexpr i64 max_slabs = 65535;
constexpr i64 pack_threads = 256;
// Neighbouring adaptive bins share two pixels, and rounding can add one or two more.
constexpr i64 spare_taps = 4;

// As `dram_rate`.
constexpr double l2_rate = 23;
// Of the L2 cache, what one slab of features can count on.
constexpr double l2_bytes_per_sm = 160e3;

/// How one output leaves a block; see templates/roi/slab_writer.cuh.
struct Writing {
  bool staged = false;
  bool wide = false;
};

Writing writing_of(const View& view, i64 vector) {
  const bool whole_vectors = view.extents.c % vector == 0;
  if (view.has_dense_channels()) return {false, whole_vectors && view.is_aligned(vector, {.c = 1})};
  return {true,
          whole_vectors && view.has_dense_images() && view.is_aligned(vector, {.c = 1, .h = 1, .w = 1})};
}

/// The channels that a thread reads at once.
i64 vector_of(const View& input, bool packs) {
  i64 vector = widest_access / input.element_bytes;
  if (!packs) return input.channel_vector(vector);
  while (vector > 1 && vector >= 2 * input.extents.c) vector /= 2;
  return vector;
}

/// What follows from a tile.
struct Block {
  i64 channels;
  i64 unroll;
  i64 lanes;
  i64 slabs;
  i64 threads;
  i64 shared_bytes;

  /// Of the copy that templates/roi/pack.cu makes of features of these extents.
  i64 slab_elements(const Axes& extents) const { return extents.h * extents.w * channels; }
  Axes packed_strides(const Axes& extents) const {
    return {slabs * slab_elements(extents), 1, extents.w * channels, channels};
  }
};

Axes as_one_row(const Axes& extents) { return {extents.n, extents.c, 1, extents.h * extents.w}; }

class Gather final : public Strategy {
 public:
  Gather(const Shape& shape, const Target& target)
      : shape_(shape),
        input_(shape.input),
        target_(target),
        packs_(!input_.has_dense_channels() && input_.extents.h * input_.extents.w > 0),
        vector_(vector_of(input_, packs_)),
        output_(writing_of(shape.output, vector_)),
        argmax_(shape.has_argmax ? writing_of(shape.argmax, vector_) : Writing{}) {}

  std::string_view name() const override { return "gather"; }

  std::string refusal() const override {
    if (table_bytes() <= target_.shared_per_block) return {};
    return text("needs {} bytes of shared memory for a box's geometry, but a block has {}", table_bytes(),
                target_.shared_per_block);
  }

  /// A few small boxes do not repay a copy of all features.
  bool recommended() const override {
    return !packs_ || pack_microseconds() < 0.7 * direct_microseconds(shape_, target_);
  }

  std::vector<TileAxis> axes() const override {
    // From half a cache line a pixel, or less where the channels are few or the bins many.
    constexpr i64 many_bins = 256;
    const i64 all_lanes = ceil_div(input_.extents.c, vector_);
    const i64 most_lanes = output_.staged && vector_ * input_.element_bytes == widest_access ? 16 : warp_size;
    std::vector<int> channels;
    for (i64 lanes = 1; lanes <= most_lanes && lanes < 2 * all_lanes; lanes *= 2) {
      if (lanes >= 4 || lanes >= all_lanes || shape_.bins() > many_bins)
        channels.push_back(static_cast<int>(lanes * vector_));
    }
    const int least = static_cast<int>(std::min<i64>(ceil_div(shape_.bins(), many_bins), max_tile_value / 8));
    return {{"BLOCK_C", channels},
            {"BINS_PER_THREAD", {least, 2 * least, 4 * least, 7 * least}},
            {"UNROLL", {2, 3, 4}}};
  }

  double cost(TileValues& tile, Rejection reject) const override {
    if (!is_power_of_two(tile[0]) || tile[0] < vector_ || tile[0] > warp_size * vector_) {
      return reject("BLOCK_C must be a power of two from {} to {}", vector_, warp_size * vector_);
    }
    if (tile[2] > max_unroll) return reject("UNROLL must be at most {}", max_unroll);
    const Block block = block_of(tile);
    if (block.threads > max_threads) {
      return reject("a block needs more than {} threads; raise BINS_PER_THREAD", max_threads);
    }
    if (block.shared_bytes > target_.shared_per_block) {
      return reject("a block needs {} bytes of shared memory, but has {}", block.shared_bytes,
                    target_.shared_per_block);
    }
    if (block.slabs > max_slabs) return reject("the channels make more than {} slabs of BLOCK_C", max_slabs);
    return (packs_ ? pack_microseconds() : 0) + launch_microseconds +
           gather_cycles(block) / cycles_per_microsecond;
  }

  Recipe recipe(const TileValues& tile) const override {
    const Block block = block_of(tile);
    Recipe recipe{.precision = fixed_order(shape_.dtype)};
    if (packs_) {
      recipe.launches.push_back(pack_launch(block));
      recipe.workspace_bytes = static_cast<std::size_t>(
          input_.extents.n * block.slabs * block.slab_elements(input_.extents) * input_.element_bytes);
    }
    recipe.launches.push_back(gather_launch(block));
    return recipe;
  }

 private:
  i64 taps(i64 Axes::*axis) const {
    if (shape_.is_pool) return 0;
    const i64 bins = shape_.output.extents.*axis;
    return shape_.sampling_ratio > 0 ? bins * 2 * shape_.sampling_ratio
                                     : input_.extents.*axis + bins * spare_taps;
  }

  i64 table_bytes() const {
    constexpr i64 span_bytes = 8;
    const auto tap_bytes = 2 * static_cast<i64>(size_of(accumulator_of(shape_.dtype)));
    const i64 spans = shape_.output.extents.h + shape_.output.extents.w;
    return round_up(std::max<i64>(taps(&Axes::h) + taps(&Axes::w), 1) * tap_bytes + (spans + 1) * span_bytes,
                    widest_access);
  }

  Block block_of(const TileValues& tile) const {
    const i64 channels = tile[0];
    const i64 lanes = channels / vector_;
    const auto stage_bytes = [&](Writing writing, const View& view) {
      return writing.staged ? round_up(channels * (shape_.bins() | 1) * view.element_bytes, widest_access)
                            : 0;
    };
    return {.channels = channels,
            .unroll = tile[2],
            .lanes = lanes,
            .slabs = ceil_div(input_.extents.c, channels),
            .threads = round_up(ceil_div(shape_.bins(), tile[1]) * lanes, warp_size),
            .shared_bytes =
                stage_bytes(output_, shape_.output) + stage_bytes(argmax_, shape_.argmax) + table_bytes()};
  }

  double pack_microseconds() const {
    return launch_microseconds +
           2 * shape_.input_bytes() / dram_rate / target_.sm_count / cycles_per_microsecond;
  }

  /// The slowest of memory, instruction issue and load latency, which overlap only in part.
  double gather_cycles(const Block& block) const {
    const Footprint rows = typical_footprint(shape_, input_.extents.h, shape_.output.extents.h);
    const Footprint columns = typical_footprint(shape_, input_.extents.w, shape_.output.extents.w);
    const double blocks_per_sm = real(shape_.output.extents.n * block.slabs) / target_.sm_count;

    // A thread takes UNROLL pixels of a row in each step, and waits for them once.
    const double unroll = real(block.unroll);
    const bool is_full = shape_.sampling_ratio > 0 && columns.bin_pixels == real(2 * shape_.sampling_ratio);
    const double row_steps = is_full ? std::ceil(columns.bin_pixels / unroll)
                                     : std::max(1.0, (columns.bin_pixels + 0.5 * unroll) / unroll);
    const double steps = rows.bin_pixels * row_steps;
    const double pixel_instructions = real(vector_) * (shape_.is_pool ? 3 : 1) + 4;
    const double bin_instructions = 45 + steps * (10 + unroll * pixel_instructions);
    const double issue = (real(ceil_div(shape_.bins() * block.lanes, warp_size)) * bin_instructions +
                          real(block.threads / warp_size) * 60 + 200) /
                         4 * blocks_per_sm;

    constexpr i64 registers_per_sm = 65536;
    const i64 registers =
        round_up(shape_.is_pool ? 16 + 2 * vector_ + 4 * block.unroll : 22 + vector_ + 7 * block.unroll, 8);
    const i64 block_bytes = block.shared_bytes + target_.shared_per_sm - target_.shared_per_block;
    const i64 resident = std::clamp<i64>(
        std::min(registers_per_sm / registers / block.threads, target_.shared_per_sm / block_bytes), 1, 24);
    const double passes = real(ceil_div(shape_.bins() * block.lanes, block.threads));
    const double lifetime = 1500 + passes * (150 + steps * 400);
    const double latency = blocks_per_sm / real(resident) * lifetime;

    // Shared memory comes out of the L1 cache, which serves the pixels that neighbouring bins share.
    const double pixel_bytes = real(block.channels * input_.element_bytes);
    const double shared_share = real(resident * block_bytes) / target_.shared_per_sm;
    const double rereading = 1 + std::max(0.0, shared_share - 0.6);
    const double part_lines = pixel_bytes < cache_line && block.slabs > 1 ? 1.6 : 1;
    const double read = blocks_per_sm * rows.pixels * columns.pixels * pixel_bytes;
    const double slab_bytes =
        real(input_.extents.n * block.slab_elements(input_.extents) * input_.element_bytes);
    const double missed = std::max(0.0, 1 - l2_bytes_per_sm * target_.sm_count / std::max(slab_bytes, 1.0));
    // A small slab stays in the L1 cache in part, from one box to the next.
    const double kept =
        std::clamp((1 - shared_share) * target_.shared_per_sm / std::max(slab_bytes, 1.0), 0.0, 0.6);
    const double memory = read * ((1 - kept) * rereading * part_lines / l2_rate + missed / dram_rate) +
                          shape_.output_bytes() / target_.sm_count / dram_rate;
    // Only other blocks can fill a block's waits at its barriers. The largest boxes outlast all others.
    return std::hypot(issue, latency, memory) * (1 + 0.4 / real(resident)) + 2 * lifetime;
  }

  Launch pack_launch(const Block& block) const {
    // A plane in one piece is one long row.
    View input = input_;
    const bool is_one_row = input.has_dense_planes() && input.extents.h * input.extents.w <= max_int32;
    if (is_one_row) {
      input.extents = as_one_row(input.extents);
      input.strides.w = 1;
    }
    // Longer runs would hold too many registers. A call's own width may be odd.
    i64 run =
        input.strides.w == 1 && !input.is_dynamic ? std::min<i64>(widest_access / input.element_bytes, 4) : 1;
    while (run > 1 && (input.extents.w % run != 0 || !input.is_aligned(run, {.w = 1}))) run /= 2;

    std::vector<jit::Constant> constants{
        int_constant("BYTES", input.element_bytes),
        int_constant("CHANNELS", input.extents.c),
        int_constant("HEIGHT", is_one_row ? 1 : input.stamped_extents().h),
        int_constant("WIDTH", input.stamped_extents().w),
        int_constant("THREADS", pack_threads),
        int_constant("BLOCK_C", block.channels),
        int_constant("VECTOR", vector_),
        int_constant("RUN", run),
    };
    add_strides(constants, "INPUT", input.stamped_strides());
    const i64 block_pixels = pack_threads / block.lanes * run;
    const auto bind = [&features = input_, is_one_row, block_pixels, slabs = block.slabs](const Call& call,
                                                                                          Binding& binding) {
      const Axes extents = features.extents_at(call.sizes);
      binding.pass(call.data[input_slot]);
      binding.pass(call.workspace);
      pass_extents(binding, is_one_row ? as_one_row(extents) : extents);
      pass_strides(binding, features.strides_at(call.sizes));
      binding.set_grid(call.sizes[batch_size] * slabs * ceil_div(extents.h * extents.w, block_pixels));
    };
    return {{jit::Template::builtin("roi/pack.cu"), "roi_pack", std::move(constants)},
            {.block = {pack_threads}, .overlap_prior = true},
            bind};
  }

  Launch gather_launch(const Block& block) const {
    std::vector<jit::Constant> constants = shared_constants(shape_);
    const Axes largest = packs_ ? block.packed_strides(input_.extents) : input_.strides;
    const bool is_small = input_.extents.h * largest.h + input_.extents.w * largest.w < i64{1} << 32;
    const Axes packed = input_.is_dynamic ? Axes{passed, 1, passed, block.channels} : largest;
    const i64 packed_slab = input_.is_dynamic ? passed : block.slab_elements(input_.extents);
    add_strides(constants, "INPUT", packs_ ? packed : input_.stamped_strides());
    constants.insert(constants.end(), {
                                          {"SLAB_STRIDE", packs_ ? packed_slab : block.channels},
                                          {"SMALL_IMAGE", is_small},
                                          int_constant("BLOCK_C", block.channels),
                                          int_constant("VECTOR", vector_),
                                          int_constant("THREADS", block.threads),
                                          int_constant("UNROLL", block.unroll),
                                          {"OUTPUT_STAGED", output_.staged},
                                          {"OUTPUT_WIDE", output_.wide},
                                          {"ARGMAX_STAGED", argmax_.staged},
                                          {"ARGMAX_WIDE", argmax_.wide},
                                          int_constant("ROW_TAPS", taps(&Axes::h)),
                                          int_constant("COLUMN_TAPS", taps(&Axes::w)),
                                          int_constant("SPARE_TAPS", spare_taps),
                                          int_constant("SHARED_BYTES", block.shared_bytes),
                                      });
    const auto bind = [packs = packs_, block, &input = input_](const Call& call, Binding& binding) {
      const Axes extents = input.extents_at(call.sizes);
      binding.pass<const void*>(packs ? call.workspace : call.data[input_slot]);
      for (const SlotIndex slot : {rois_slot, output_slot, argmax_slot}) binding.pass(call.data[slot]);
      binding.pass(static_cast<int>(call.sizes[batch_size]));
      pass_extents(binding, extents);
      pass_strides(binding, packs ? block.packed_strides(extents) : input.strides_at(call.sizes));
      binding.pass(block.slab_elements(extents));
      binding.set_grid(call.sizes[num_rois_size], block.slabs);
    };
    return {{jit::Template::builtin("roi/gather.cu"), "roi_gather", std::move(constants)},
            {.block = {static_cast<std::uint32_t>(block.threads)},
             .shared_bytes = static_cast<std::uint32_t>(block.shared_bytes),
             .overlap_prior = true},
            bind};
  }

  const Shape& shape_;
  const View& input_;
  const Target& target_;
  bool packs_;
  i64 vector_;
  Writing output_;
  Writing argmax_;
};

}  // namespace

std::unique_ptr<Strategy> make_gather(const Shape& shape, const Target& target) {
  return std::make_unique<Gather>(shape, target);
}

}  // namespace kstamp::detail::roi
