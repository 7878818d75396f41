// The two strategies of templates/roi/planes.cu, after templates/roi/list_boxes.cu.
#include <algorithm>
#include <cmath>

#include "ops/roi/roi.hpp"

namespace kstamp::detail::roi {
namespace {

constexpr i64 max_channels = 32;
constexpr i64 max_warps = 32;
constexpr i64 planes_max_unroll = 4;
constexpr i64 max_elements = i64{1} << 30;
constexpr int whole_match = 32;
constexpr i64 list_threads = 512;
constexpr i64 span_bytes = 8;
constexpr i64 widest_piece = 4;

/// The last is MATCH_BITS where the order is fixed, else ADDS.
enum AxisIndex : std::size_t { channels_axis, warps_axis, spread_axis, unroll_axis, adding_axis };

/// What follows from a tile.
struct PlanesBlock {
  i64 channels;
  i64 warps;
  i64 copies;
  i64 vector;
  i64 band;
  i64 shared_bytes;

  i64 per_image(const Axes& extents) const {
    return ceil_div(extents.c, channels) * ceil_div(extents.h * extents.w, band);
  }
};

class Planes final : public Strategy {
 public:
  Planes(const Shape& shape, const Target& target, bool ordered)
      : shape_(shape),
        target_(target),
        ordered_(ordered),
        flat_(shape.output.has_dense_images() && shape.argmax.has_dense_images()),
        channels_inner_(!flat_ && shape.output.has_dense_channels()),
        pixels_(shape.input.extents.h * shape.input.extents.w),
        bins_(std::max<i64>(shape.bins(), 1)),
        sum_bytes_(static_cast<i64>(size_of(accumulator_of(shape.dtype)))) {}

  std::string_view name() const override { return ordered_ ? "planes_ordered" : "planes_atomic"; }
  std::string refusal() const override { return {}; }

  std::vector<TileAxis> axes() const override {
    std::vector<int> channels;
    const int most_channels = channels_inner_ ? 8 : ordered_ ? 2 : 4;
    for (int count = 1; count <= most_channels && count < 2 * shape_.input.extents.c; count *= 2)
      channels.push_back(count);
    const std::vector<int> spreads = channels_inner_ ? std::vector{8, 32} : std::vector{4, 8, 2};
    if (!ordered_)
      return {{"BLOCK_C", channels},
              {"WARPS", {4, 8, 16, 32}},
              {"SPREAD", spreads},
              {"UNROLL", {1, 2}},
              {"ADDS", {1, 4}}};
    return {{"BLOCK_C", channels},
            {"WARPS", {1, 2, 3, 4, 6}},
            {"SPREAD", {spreads[0], spreads[1]}},
            {"UNROLL", {1, 2, 4}},
            {"MATCH_BITS", {8, 5, whole_match}}};
  }

  double cost(TileValues& tile, Rejection reject) const override {
    if (tile[channels_axis] > max_channels) return reject("BLOCK_C must be at most {}", max_channels);
    if (tile[channels_axis] * bins_ > max_elements) return reject("BLOCK_C channels have over 2^30 bins");
    if (tile[warps_axis] > max_warps) return reject("WARPS must be at most {}", max_warps);
    if (warp_size % tile[spread_axis] != 0) return reject("SPREAD must be a power of two up to 32");
    if (tile[unroll_axis] > planes_max_unroll) return reject("UNROLL must be at most {}", planes_max_unroll);
    if (!ordered_ && widest_piece % tile[adding_axis] != 0) return reject("ADDS must be 1, 2 or 4");
    if (tile[adding_axis] > whole_match) return reject("MATCH_BITS must be at most {}", whole_match);
    const PlanesBlock block = block_of(tile);
    if (block.band == 0) return reject("BLOCK_C x WARPS planes leave no shared memory for a pixel");
    return 2 * launch_microseconds + cycles(tile, block) / cycles_per_microsecond;
  }

  Recipe recipe(const TileValues& tile) const override {
    const i64 lists_bytes = shape_.input.extents.n * span_bytes;
    Recipe recipe{.launches = {list_launch(lists_bytes), planes_launch(tile, lists_bytes)},
                  .workspace_bytes = static_cast<std::size_t>(lists_bytes) +
                                     static_cast<std::size_t>(shape_.output.extents.n) * sizeof(int),
                  .precision = fixed_order(shape_.dtype)};
    recipe.precision.deterministic = recipe.precision.bit_stable = ordered_;
    return recipe;
  }

 private:
  /// The elements that a thread reads at once, of the gradient and of the argmax alike.
  i64 vector_of(i64 channels) const {
    const auto fits = [&](const View& view, i64 vector) {
      if (flat_) return view.extents.c * bins_ % vector == 0 && view.is_aligned(vector, {0, 1, 1, 1});
      return channels_inner_ && channels % vector == 0 && view.channel_vector(vector) == vector;
    };
    i64 vector = widest_piece;
    while (vector > 1 && !(fits(shape_.output, vector) && fits(shape_.argmax, vector))) vector /= 2;
    return vector;
  }

  PlanesBlock block_of(const TileValues& tile) const {
    const i64 channels = tile[channels_axis];
    const i64 copies = ordered_ ? tile[warps_axis] : 1;
    const i64 pixel_bytes = channels * copies * sum_bytes_;
    const i64 room = target_.shared_per_block / pixel_bytes / widest_piece * widest_piece;
    if (room == 0) return {};
    const i64 band = round_up(ceil_div(pixels_, ceil_div(pixels_, room)), widest_piece);
    return {.channels = channels,
            .warps = tile[warps_axis],
            .copies = copies,
            .vector = vector_of(channels),
            .band = band,
            .shared_bytes = band * pixel_bytes};
  }

  /// The slower of an SM's throughput and its warps' latency. A step is one element in each lane.
  double cycles(const TileValues& tile, const PlanesBlock& block) const {
    const i64 images = shape_.input.extents.n;
    const double steps = real(shape_.output.extents.n) / real(images) *
                         real(block.channels * bins_ + block.vector - 1) / warp_size;
    const i64 element_bytes = shape_.output.element_bytes + shape_.argmax.element_bytes;
    const double spread = tile[spread_axis];
    const double in_flight = real(tile[unroll_axis] * block.vector);

    // Lanes of one box meet in a pixel more often, but more boxes are more cache lines for each load.
    const double bits = tile[adding_axis];
    const double turns = 2 + 2 / spread + (!ordered_ ? 1 : 24 / std::exp2(bits));
    const double matching = !ordered_ ? 0 : bits == whole_match ? 24 : bits;
    const double pipes = 3 * turns + matching + (2 * spread + 8) / real(block.vector);
    constexpr double sector_bytes = 32;
    const double run_bytes =
        real(block.channels * shape_.output.element_bytes * (channels_inner_ ? 1 : bins_));
    const double memory =
        real(warp_size * element_bytes) / dram_rate * std::max(1 + 16 / run_bytes, sector_bytes / run_bytes);
    const double rows_of_sums = real(block.channels * block.band) / warp_size;
    const double writing =
        rows_of_sums * (real(warp_size * shape_.input.element_bytes) / dram_rate + real(block.copies));

    constexpr i64 registers_per_sm = 65536;
    const double registers = 28 + in_flight * real(element_bytes) / 2;
    const i64 by_registers = static_cast<i64>(registers_per_sm / registers) / (block.warps * warp_size);
    const i64 by_shared =
        target_.shared_per_sm / (block.shared_bytes + target_.shared_per_sm - target_.shared_per_block);
    const double resident = real(std::clamp<i64>(std::min(by_registers, by_shared), 1, 32));
    // Only other blocks keep the memory busy while one clears and writes its sums. One that has too few
    // registers spills.
    const double crowding = (1 + 0.3 / resident) * (by_registers == 0 ? 2 : 1);

    const double step_latency = std::hypot(60 * turns + 4 * matching, 900 / in_flight);
    const double lifetime =
        3000 + (steps * step_latency + rows_of_sums * real(10 + 4 * block.copies)) / real(block.warps);
    const double blocks_per_sm =
        real(ceil_div(images * block.per_image(shape_.input.extents), target_.sm_count));
    return crowding * std::hypot(blocks_per_sm * (steps * std::hypot(memory, pipes) + writing),
                                 std::ceil(blocks_per_sm / resident) * lifetime);
  }

  Launch list_launch(i64 lists_bytes) const {
    std::vector<jit::Constant> constants = geometry_constants(shape_);
    constants.push_back(int_constant("THREADS", list_threads));
    const auto bind = [lists_bytes, &input = shape_.input, has_bins = shape_.bins() > 0](const Call& call,
                                                                                         Binding& binding) {
      binding.pass(call.data[rois_slot]);
      binding.pass(call.workspace);
      binding.pass(call.workspace + lists_bytes);
      binding.pass(static_cast<int>(call.sizes[batch_size]));
      binding.pass(static_cast<int>(has_bins ? call.sizes[num_rois_size] : 0));
      pass_extents(binding, input.extents_at(call.sizes));
      binding.set_grid(call.sizes[batch_size]);
    };
    return {{jit::Template::builtin("roi/list_boxes.cu"), "roi_list_boxes", std::move(constants)},
            {.block = {list_threads},
             .shared_bytes = list_threads / warp_size * sizeof(int),
             .overlap_prior = true},
            bind};
  }

  Launch planes_launch(const TileValues& tile, i64 lists_bytes) const {
    const PlanesBlock block = block_of(tile);
    jit::KernelSpec kernel{jit::Template::builtin("roi/planes.cu"), "roi_planes", shared_constants(shape_)};
    stamp_tile(tile, kernel);
    add_strides(kernel.constants, "INPUT", shape_.input.stamped_strides());
    kernel.constants.push_back({ordered_ ? "ADDS" : "MATCH_BITS", 1});
    kernel.constants.insert(kernel.constants.end(),
                            {{"ORDERED", ordered_},
                             {"FLAT", flat_},
                             {"ACROSS", shape_.input.strides.c < shape_.input.strides.w},
                             {"CHANNELS_INNER", channels_inner_},
                             int_constant("VECTOR", block.vector),
                             int_constant("BAND", block.band)});
    const auto bind = [lists_bytes, block, &input = shape_.input](const Call& call, Binding& binding) {
      binding.pass(call.data[grad_output_slot]);
      binding.pass(call.data[given_argmax_slot]);
      binding.pass(call.workspace);
      binding.pass(call.workspace + lists_bytes);
      binding.pass(call.data[grad_input_slot(true)]);
      const Axes extents = input.extents_at(call.sizes);
      pass_extents(binding, extents);
      pass_strides(binding, input.strides_at(call.sizes));
      binding.set_grid(call.sizes[batch_size] * block.per_image(extents));
    };
    return {std::move(kernel),
            {.block = {static_cast<std::uint32_t>(block.warps * warp_size)},
             .shared_bytes = static_cast<std::uint32_t>(block.shared_bytes),
             .overlap_prior = true},
            bind};
  }

  const Shape& shape_;
  const Target& target_;
  bool ordered_;
  bool flat_;
  bool channels_inner_;
  i64 pixels_;
  i64 bins_;
  i64 sum_bytes_;
};

}  // namespace

std::unique_ptr<Strategy> make_planes(const Shape& shape, const Target& target, bool ordered) {
  return std::make_unique<Planes>(shape, target, ordered);
}

}  // namespace kstamp::detail::roi
