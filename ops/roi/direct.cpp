// The strategy of templates/roi/direct.cu.
#include <algorithm>

#include "ops/roi/roi.hpp"

namespace kstamp::detail::roi {
namespace {

constexpr int threads = 128;
constexpr int max_channels_per_thread = 8;

class Direct final : public Strategy {
 public:
  Direct(const Shape& shape, const Target& target) : shape_(shape), target_(target) {}

  std::string_view name() const override { return "direct"; }
  std::string refusal() const override { return {}; }
  std::vector<TileAxis> axes() const override { return {{"CHANNELS_PER_THREAD", {2, 4, 8}}}; }

  double cost(TileValues& tile, Rejection reject) const override {
    const int channels = tile[0];
    if (channels > max_channels_per_thread || !is_power_of_two(channels)) {
      return reject("CHANNELS_PER_THREAD must be 1, 2, 4 or 8");
    }
    // More channels share a bin's geometry, until there are too few threads to fill the GPU.
    constexpr double threads_per_sm = 1024;
    const auto all_channels = static_cast<double>(shape_.input.extents.c);
    const double padding = static_cast<double>(round_up(shape_.input.extents.c, channels)) / all_channels;
    const double idleness = std::max(1.0, threads_per_sm * target_.sm_count * channels / shape_.outputs());
    return direct_microseconds(shape_, target_) * (padding + 0.5 / channels) * idleness;
  }

  Recipe recipe(const TileValues& tile) const override {
    std::vector<jit::Constant> constants = shared_constants(shape_);
    add_strides(constants, "INPUT", shape_.input.stamped_strides());
    constants.push_back({"THREADS", threads});
    constants.push_back({"CHANNELS_PER_THREAD", tile[0]});
    const i64 threads_per_box = ceil_div(shape_.input.extents.c, tile[0]) * shape_.bins();
    const auto bind = [threads_per_box, &input = shape_.input](const Call& call, Binding& binding) {
      for (const SlotIndex slot : {input_slot, rois_slot, output_slot, argmax_slot})
        binding.pass(call.data[slot]);
      binding.pass(static_cast<int>(call.sizes[batch_size]));
      binding.pass(static_cast<int>(call.sizes[num_rois_size]));
      pass_extents(binding, input.extents_at(call.sizes));
      pass_strides(binding, input.strides_at(call.sizes));
      binding.set_grid(ceil_div(call.sizes[num_rois_size] * threads_per_box, threads));
    };
    Launch launch{{jit::Template::builtin("roi/direct.cu"), "roi_direct", std::move(constants)},
                  {.block = {threads}, .overlap_prior = true},
                  bind};
    return {.launches = {std::move(launch)}, .precision = fixed_order(shape_.dtype)};
  }

 private:
  const Shape& shape_;
  const Target& target_;
};

}  // namespace

double direct_microseconds(const Shape& shape, const Target& target) {
  // A warp's load touches more cache lines as its bins lie further apart, and an SM serves one a cycle.
  const Footprint rows = typical_footprint(shape, shape.input.extents.h, shape.output.extents.h);
  const Footprint columns = typical_footprint(shape, shape.input.extents.w, shape.output.extents.w);
  const double loads =
      shape.is_pool ? rows.bin_pixels * columns.bin_pixels : 4 * rows.bin_samples * columns.bin_samples;
  const double lines =
      std::min(32.0, 4 + 1.5 * columns.bin_size * static_cast<double>(shape.input.strides.w));
  return launch_microseconds +
         shape.outputs() / 32 * (loads * lines + 4) / target.sm_count / cycles_per_microsecond;
}

std::unique_ptr<Strategy> make_direct(const Shape& shape, const Target& target) {
  return std::make_unique<Direct>(shape, target);
}

}  // namespace kstamp::detail::roi
