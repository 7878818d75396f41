// The host side of templates/conv/few_rows.cu.
#include <algorithm>
#include <cmath>

#include "ops/conv/repack.hpp"
#include "ops/conv/strategies.hpp"
#include "ops/conv/wgmma_pipeline.hpp"

namespace kstamp::detail::conv {
namespace {

struct FewRowsTile {
  explicit FewRowsTile(const TileValues& v)
      : thread_m(v[0]), thread_n(v[1]), lanes(v[2]), warps(v[warps_axis]) {}

  static constexpr std::size_t warps_axis = 3;
  static constexpr i64 most_warps = 8;
  static constexpr i64 most_loads = 16;  ///< In flight, of one thread.
  i64 thread_m, thread_n, lanes, warps;

  i64 results() const { return thread_m * thread_n; }
  i64 tiles_per_block() const { return 32 * warps / lanes; }
  i64 blocks(i64 rows, i64 channels) const {
    return ceil_div(ceil_div(rows, thread_m) * ceil_div(channels, thread_n), tiles_per_block());
  }
  /// A thread's loads of one row or filter, and how many of them are in flight together.
  i64 steps(i64 vectors) const { return std::max<i64>(ceil_div(vectors, lanes), 1); }
  i64 unroll(i64 vectors) const {
    const i64 most = std::max<i64>(most_loads / (thread_m + thread_n), 1);
    return ceil_div(steps(vectors), ceil_div(steps(vectors), most));
  }
};

class FewRows final : public Strategy {
 public:
  FewRows(Geometry geometry, const Target& target, Filter filter)
      : g_(std::move(geometry)), target_(target), is_flipped_(filter == Filter::flipped) {
    if (is_flipped_) {
      g_ = with_weight_transposed(std::move(g_));
      run_ = lowest_bit(g_.weight.vector_width(outer_axis) | g_.out_channels);
    }
    repack_.weight =
        run_ == 1 && g_.in_channels > 32 && g_.weight.stride[channel_axis] > 1 && !is_small_gradient();
    const i64 of_weight = repack_.weight ? 16 / g_.element_bytes() : run_ > 1 ? 1 : g_.weight.vector_width();
    width_ = lowest_bit(g_.input.vector_width() | of_weight | g_.in_channels);
  }

  std::string_view name() const override { return "few_rows"; }

  std::string refusal() const override {
    if (!g_.maps_pixels_one_to_one()) return "takes only a 1x1 filter with no stride or padding";
    if (g_.groups != 1) return text("takes no groups, but \"groups\" is {}", g_.groups);
    if (const double results = real(g_.pixels()) * real(g_.out_channels); results > real(max_int32 / 2))
      return text("writes at most {} results, but the problem has {}", max_int32 / 2, results);
    return {};
  }

  /// Where the weights' bytes or one trip to memory outlast the arithmetic. The wgmma strategies take over
  /// sooner than the others, which cannot spread so few rows over all SMs.
  bool recommended() const override {
    if (volume(g_.out) > 1 && g_.pixels() > 8) return false;
    // They read a 16-bit data gradient's weights in place too, but copy an operand that is not aligned.
    const bool spares_a_copy = is_small_gradient() && (run_ < 8 || g_.input.vector_width() < 8);
    if (is_flipped_ && g_.element_bytes() == 2 && !spares_a_copy && wgmma_refusal(g_, target_).empty())
      return false;
    const i64 patience = wgmma_refusal(g_, target_).empty() ? 1 : 4;
    return g_.pixels() <= 4 * patience || g_.operations() <= real(patience << 23);
  }

  Rounding rounding() const override { return Rounding::power_of_two; }

  std::vector<TileAxis> axes() const override {
    std::vector<int> lanes{1};
    while (lanes.back() < std::min(vectors(), 32 * FewRowsTile::most_warps))
      lanes.push_back(2 * lanes.back());
    return {{"THREAD_M", {1, 2, 4, 8}},
            {"THREAD_N", run_ > 1 ? std::vector{static_cast<int>(run_)} : std::vector{1, 2, 4}},
            {"LANES", lanes},
            {"WARPS", {0}}};
  }

  bool worth_trying(const TileValues& values) const override {
    // Fewer than 8 lanes read less than a cache line at a time.
    const FewRowsTile t(values);
    return t.results() <= 16 && (t.lanes >= 8 || 4 * t.lanes >= vectors());
  }

  double cost(TileValues& values, Rejection reject) const override {
    if (values[FewRowsTile::warps_axis] == 0)
      values[FewRowsTile::warps_axis] = std::max(4, static_cast<int>(FewRowsTile(values).lanes / 32));
    const FewRowsTile t(values);
    if (t.warps > FewRowsTile::most_warps || !is_power_of_two(t.lanes) || 32 * t.warps % t.lanes != 0) {
      return reject(
          "LANES must be a power of two that divides the threads of the WARPS, which are at most {}",
          FewRowsTile::most_warps);
    }
    if (t.results() > std::min<i64>(t.lanes, 32) || t.thread_m + t.thread_n > FewRowsTile::most_loads) {
      return reject("THREAD_M x THREAD_N must be at most LANES and 32, and their sum at most {}",
                    FewRowsTile::most_loads);
    }
    if (t.thread_n % run_ != 0)
      return reject("THREAD_N must be a multiple of {}, the weights of one load", run_);
    return microseconds(t) + repack_microseconds(g_, repack_);
  }

  Recipe recipe(const TileValues& values) const override {
    const FewRowsTile t(values);
    Recipe recipe{.precision = fixed_order(g_.dtype)};
    Geometry g = add_repack(recipe, g_, repack_);
    // The sums are exact, and reported so: the epilogue must not take TF32's short cuts either.
    g.math = Math::exact;
    jit::KernelSpec kernel{jit::Template::builtin("conv/few_rows.cu"), "conv_few_rows", g.constants()};
    stamp_tile(values, kernel);
    kernel.constants.push_back(int_constant("WIDTH", width_));
    kernel.constants.push_back(int_constant("RUN", run_));
    kernel.constants.push_back(int_constant("UNROLL", t.unroll(vectors())));
    const auto threads = static_cast<std::uint32_t>(32 * t.warps);
    const auto sum_bytes = static_cast<std::uint32_t>(size_of(accumulator_of(g.dtype)));
    recipe.launches.push_back(
        {std::move(kernel),
         {.block = {threads}, .shared_bytes = t.lanes > 32 ? threads * sum_bytes : 0, .overlap_prior = true},
         [g = std::move(g), t](const Call& call, Binding& binding) {
           const ConvParams params = g.params(call);
           binding.set_grid(t.blocks(pixels_of(params), g.out_channels));
           binding.pass(params);
         }});
    return recipe;
  }

 private:
  /// Its weight changes between calls, and is read in place sooner than it is copied.
  bool is_small_gradient() const { return is_flipped_ && g_.in_channels * g_.out_channels <= 1 << 17; }
  i64 vectors() const { return g_.in_channels / width_; }

  /// The busiest SM's trips to memory, then one thread's chain of additions, then the SM's throughput.
  double microseconds(const FewRowsTile& t) const {
    constexpr double launch_microseconds = 1.1;
    constexpr double cycles_per_microsecond = 1700;
    constexpr double memory_latency = 900;  // Each of these in cycles.
    constexpr double shuffle_latency = 25;
    constexpr double addition_latency = 4;
    constexpr double warp_start = 200;
    constexpr double l2_bytes_per_cycle = 50;
    constexpr double l1_bytes_per_cycle = 128;

    const double blocks = std::ceil(real(t.blocks(g_.pixels(), g_.out_channels)) / target_.sm_count);
    const double steps = real(t.steps(vectors()));
    const i64 loads = t.thread_m + t.thread_n;
    const i64 load_bytes = width_ * g_.element_bytes();
    const i64 registers =
        t.unroll(vectors()) * loads * ceil_div(load_bytes, 4) + 2 * loads + t.results() + 24;
    const i64 resident = std::clamp<i64>(2048 / (registers * t.warps), 1, 64 / t.warps);
    const double trips =
        std::max(blocks / real(resident), 1.0) * std::ceil(steps / real(t.unroll(vectors())));

    const double shuffles = std::log2(real(std::min<i64>(t.lanes, 32)));
    // As measured, a thread's time grows faster than its results.
    const double for_results = real(t.results() * (6 * t.results() + (t.lanes > 32 ? 40 : 0)));
    const double chain = for_results + steps * real(width_) * addition_latency +
                         (shuffles + (t.lanes > 32 ? 3 : 0)) * shuffle_latency;

    const i64 per_step = loads * (2 + (g_.element_bytes() == 2 ? width_ : 0)) + t.results() * width_;
    const double instructions = steps * real(per_step) + real(t.results()) * (2 * shuffles + 2) + 60;
    const i64 lines = std::min(t.tiles_per_block() * t.thread_n, g_.out_channels) +
                      t.thread_m * ceil_div(t.tiles_per_block() * t.thread_n, g_.out_channels);
    const double per_block =
        std::max({real(t.warps) / 4 * instructions,
                  real(32 * t.warps * loads * load_bytes) * steps / l1_bytes_per_cycle,
                  real(lines * g_.in_channels * g_.element_bytes()) / l2_bytes_per_cycle});
    return launch_microseconds +
           (trips * memory_latency + chain + blocks * (per_block + real(t.warps) / 4 * warp_start)) /
               cycles_per_microsecond;
  }

  Geometry g_;
  const Target& target_;
  bool is_flipped_;
  Repack repack_;  ///< A weight whose channels lie apart would cost a sector for each element.
  i64 width_ = 1;
  i64 run_ = 1;
};

}  // namespace

void add_few_rows(Strategies& strategies, const Geometry& geometry, const Target& target, Filter filter) {
  strategies.push_back(std::make_unique<FewRows>(geometry, target, filter));
}

}  // namespace kstamp::detail::conv
