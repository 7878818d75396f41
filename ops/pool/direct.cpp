// The strategy of templates/pool/pool.cu.
#include <algorithm>

#include "ops/pool/strategies.hpp"
#include "plan/streaming.hpp"

namespace kstamp::detail::pool {
namespace {

class DirectPool final : public Strategy {
 public:
  DirectPool(const Pooling& pooling, const Target& target)
      : p_(pooling), g_(pooling.geometry), target_(target) {}

  std::string_view name() const override { return "direct"; }
  std::string refusal() const override { return {}; }

  std::vector<TileAxis> axes() const override {
    return {{"THREADS", {256, 128, 512}}, {"ROWS", {1, 2, 4, 8}}, {"SPLIT", {1, 4, 16, 64}}};
  }

  bool worth_trying(const TileValues& tile) const override {
    return tile[rows_at] <= g_.out[1] && (tile[split_at] == 1 || 2 * i64{tile[split_at]} <= g_.taps());
  }

  double cost(TileValues& tile, Rejection reject) const override {
    // They are unrolled, so this bounds the compile's time.
    constexpr double most_loads = 160;
    const i64 rows = tile[rows_at];
    const i64 split = tile[split_at];
    if (!is_block_size(tile[threads_at])) return reject("THREADS must be a multiple of 32, and at most 1024");
    if (!is_power_of_two(split) || tile[threads_at] % split != 0)
      return reject("SPLIT must be a power of two that divides THREADS");
    if (rows > 1 && (split > 1 || p_.is_adaptive))
      return reject("ROWS needs a SPLIT of 1, and equal windows");
    const double spanned = real((rows - 1) * g_.stride[1] + (g_.kernel[1] - 1) * g_.dilation[1] + 1);
    const double line = real(g_.kernel[0] * g_.kernel[2]);
    if (rows > 1 && spanned * line > most_loads)
      return reject("ROWS windows may span at most {} inputs", most_loads);

    const ThreadTile own = thread_tile(tile);
    const double loads =
        rows > 1 ? std::min(spanned, real(rows * g_.kernel[1])) * line : real(ceil_div(g_.taps(), split));
    const double words = real(ceil_div(own.channels * g_.element_bytes(), 4));
    const bool is_paired = p_.is_max && g_.element_bytes() == 2 && target_.compute_capability >= 80;
    const double partial = is_paired ? words : std::max(words, real(own.channels));
    // The L1 cache serves a word to each thread of a warp in the time of four instructions.
    const double per_load = (rows == 1 && g_.taps() > 9 ? 12 : 3) + 3 * words + (is_paired ? 1 : 2) * partial;
    const double per_output = 10 + partial * real(rows > 1 ? g_.kernel[1] + 1 : 1);
    const double joining = split > 1 ? 40 + 8 * partial : 0;
    // A sector that a warp reads only a part of.
    const i64 run =
        (own.channels_innermost ? tile[threads_at] / split * own.channels : 32) * g_.element_bytes();
    constexpr double loads_in_flight = 9;
    return streaming_microseconds(
        {.bytes = p_.least_bytes() * (run < 64 ? 1.5 : 1),
         .threads = real(own.count(g_)) * real(split),
         .registers = 20 + std::min(loads, loads_in_flight) * words + real(rows) * partial,
         .instructions = 50 + loads * per_load + real(rows) * per_output + joining,
         .round_trips = std::max(loads / loads_in_flight, 1.0)},
        target_);
  }

  Recipe recipe(const TileValues& tile) const override {
    const ThreadTile own = thread_tile(tile);
    const i64 partial_bytes = own.channels * static_cast<i64>(size_of(accumulator_of(g_.dtype)));
    Launch launch{
        {jit::Template::builtin("pool/pool.cu"), "pool", own.constants(g_)},
        {.block = {static_cast<std::uint32_t>(tile[threads_at])},
         .shared_bytes =
             static_cast<std::uint32_t>(tile[split_at] > 1 ? tile[threads_at] * partial_bytes : 0),
         .overlap_prior = true},
        [&g = g_, own, per_block = tile[threads_at] / tile[split_at]](const Call& call, Binding& binding) {
          const conv::ConvParams params = g.params(call);
          binding.pass(params);
          binding.set_grid(ceil_div(own.count(g, params), per_block));
        }};
    launch.can_go_backwards = true;
    launch.kernel.constants.insert(launch.kernel.constants.end(),
                                   {{"IS_MAX", p_.is_max},
                                    {"ADAPTIVE", p_.is_adaptive},
                                    {"COUNTS_PADDING", p_.counts_padding},
                                    int_constant("PAD_END_D", p_.padding_end[0]),
                                    int_constant("PAD_END_H", p_.padding_end[1]),
                                    int_constant("PAD_END_W", p_.padding_end[2]),
                                    {"THREADS", tile[threads_at]},
                                    {"SPLIT", tile[split_at]}});
    return {.launches = {std::move(launch)}, .precision = fixed_order(g_.dtype)};
  }

 private:
  enum { threads_at, rows_at, split_at };

  ThreadTile thread_tile(const TileValues& tile) const {
    return {.channels = useful_width(g_.input, conv::channel_axis),
            .rows = tile[rows_at],
            .channels_innermost = has_inner_channels(g_.input)};
  }

  const Pooling& p_;
  const Geometry& g_;
  const Target& target_;
};

}  // namespace

double Pooling::least_bytes() const {
  // A convolution's, less its weight.
  return geometry.least_bytes() - real(geometry.out_channels * geometry.taps() * geometry.element_bytes());
}

std::unique_ptr<Strategy> make_direct(const Pooling& pooling, const Target& target) {
  return std::make_unique<DirectPool>(pooling, target);
}

}  // namespace kstamp::detail::pool
