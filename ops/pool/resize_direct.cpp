// The strategy of templates/pool/resize.cu.
#include <algorithm>
#include <cmath>

#include "ops/pool/strategies.hpp"
#include "plan/streaming.hpp"

namespace kstamp::detail::pool {
namespace {

class DirectResize final : public Strategy {
 public:
  DirectResize(const Resizing& resizing, const Target& target)
      : r_(resizing),
        g_(resizing.geometry),
        target_(target),
        stores_channels_(has_inner_channels(g_.output)),
        store_width_(useful_width(g_.output, stores_channels_ ? conv::channel_axis : conv::width_axis)) {}

  std::string_view name() const override { return "direct"; }
  std::string refusal() const override { return {}; }

  /// A thread has one whole store along the output's innermost axis, and a few along the other.
  std::vector<TileAxis> axes() const override {
    const std::vector<int> stored{static_cast<int>(store_width_)};
    std::vector<int> other{1, 2, 4, 8};
    const i64 extent = stores_channels_ ? g_.out[2] : g_.out_channels;
    std::erase_if(other,
                  [&](i64 count) { return count > 1 && (count >= 2 * extent || count * store_width_ > 32); });
    return {{"THREADS", {256, 128}},
            {"CHANNELS", stores_channels_ ? stored : other},
            {"COLUMNS", stores_channels_ ? other : stored}};
  }

  double cost(TileValues& tile, Rejection reject) const override {
    const ThreadTile own = thread_tile(tile);
    if (!is_block_size(tile[threads_at])) return reject("THREADS must be a multiple of 32, and at most 1024");
    if (!is_power_of_two(own.channels) || !is_power_of_two(own.columns) || own.channels * own.columns > 64)
      return reject("CHANNELS and COLUMNS must be powers of two, with a product of at most 64");

    const bool is_periodic = r_.maps.step[2] * own.columns % r_.maps.divisor[2] == 0;
    const double each_alone = real(own.columns * r_.taps(2));
    const double spanned = std::abs(real(r_.maps.step[2])) * real(own.columns) / real(r_.maps.divisor[2]) + 2;
    const double pixels =
        (is_periodic ? std::min(spanned, each_alone) : each_alone) * real(r_.taps(0) * r_.taps(1));
    const i64 width = std::min(g_.input.vector_width(), own.channels);
    const double loads = pixels * real(own.channels) / real(width);
    const double words = real(ceil_div(width * g_.element_bytes(), 4));
    // Threads that lie along a row of a channels-last input each read a cache line of their own.
    const double per_load = !stores_channels_ && has_inner_channels(g_.input) ? 32 : 2 + 3 * words;
    const double results = real(own.channels * own.columns);
    return streaming_microseconds(
        {.bytes = r_.least_bytes(),
         .threads = real(own.count(g_)),
         .registers = 20 + std::min(loads * words, 48.0) + results,
         .instructions = 70 + real(own.columns) * (is_periodic ? 2 : 14) +
                         pixels * (3 + 2 * real(own.channels)) + loads * per_load + 3 * results,
         .round_trips = std::max(loads * words / 48, 1.0)},
        target_);
  }

  Recipe recipe(const TileValues& tile) const override {
    const ThreadTile own = thread_tile(tile);
    Launch launch{{jit::Template::builtin("pool/resize.cu"), "resize", own.constants(g_)},
                  {.block = {static_cast<std::uint32_t>(tile[threads_at])}, .overlap_prior = true},
                  [&g = g_, own, threads = tile[threads_at]](const Call& call, Binding& binding) {
                    const conv::ConvParams params = g.params(call);
                    binding.pass(params);
                    binding.set_grid(ceil_div(own.count(g, params), threads));
                  }};
    launch.can_go_backwards = true;
    std::vector<jit::Constant>& constants = launch.kernel.constants;
    for (std::size_t axis = 0; axis < 3; ++axis) {
      constants.push_back({text("STEP_{}", "DHW"[axis]), i64{r_.maps.step[axis]}});
      constants.push_back({text("OFFSET_{}", "DHW"[axis]), i64{r_.maps.offset[axis]}});
      constants.push_back({text("DIVISOR_{}", "DHW"[axis]), i64{r_.maps.divisor[axis]}});
    }
    constants.push_back(
        int_constant("COLUMN_WIDTH", stores_channels_ ? 1 : std::min(store_width_, own.columns)));
    constants.push_back({"THREADS", tile[threads_at]});
    return {.launches = {std::move(launch)}, .precision = fixed_order(g_.dtype)};
  }

 private:
  enum { threads_at, channels_at, columns_at };

  ThreadTile thread_tile(const TileValues& tile) const {
    return {
        .channels = tile[channels_at], .columns = tile[columns_at], .channels_innermost = stores_channels_};
  }

  const Resizing& r_;
  const Geometry& g_;
  const Target& target_;
  bool stores_channels_;  ///< Otherwise a store has neighbouring columns.
  i64 store_width_;
};

}  // namespace

double Resizing::least_bytes() const {
  double read = 1;
  for (std::size_t axis = 0; axis < 3; ++axis)
    read *= real(std::min(geometry.in[axis], geometry.out[axis] * taps(axis)));
  return real(geometry.batch * geometry.out_channels * geometry.element_bytes()) *
         (read + real(conv::volume(geometry.out)));
}

std::unique_ptr<Strategy> make_direct(const Resizing& resizing, const Target& target) {
  return std::make_unique<DirectResize>(resizing, target);
}

}  // namespace kstamp::detail::pool
