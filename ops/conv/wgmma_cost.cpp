// The cost model of the wgmma pipeline. Its terms are the limits of one SM; its coefficients are a
// least-squares fit to sweeps on an H200 (docs/performance.md). It uses no figure in which an H100 differs,
// so that both get the same kernels.
#include <algorithm>
#include <cmath>

#include "ops/conv/tma.hpp"
#include "ops/conv/wgmma_pipeline.hpp"

namespace kstamp::detail::conv {
namespace {

// In cycles, or in bytes a cycle, of one SM. A share is what something adds to the time that it applies to.
// Of a step.
constexpr double port_bytes = 211;
constexpr double l2_bytes = 55.2;  // Of what the next block does not load too.
constexpr double l2_bytes_of_gradient = 44.2;
constexpr double l2_bytes_per_row = 9.37;
constexpr double shared_bytes = 247;
constexpr double gathered_row_weight = 2.3;
constexpr double gather_latency = 63.8;  // Of one product's operand, which its warpgroup waits for.
constexpr double per_drained_step = 83.3;
constexpr double stacked_row_weight = 1.92;
constexpr double stacked_wait_latency = 26.6;
constexpr double per_stacked_share = 0.0718;
constexpr double tma_per_byte = 0.00148;
constexpr double tma_per_row = 1.53;
constexpr double tma_per_transposed_row = 1.28;
constexpr double tma_per_empty_row = 6.67;
constexpr double tma_per_clipped_row = 1.16;
constexpr double tma_per_straddling_row = 1.3;
constexpr double tma_per_im2col_pixel = 0.241;
constexpr double load_latency = 1300;
constexpr double lone_load_bytes = 74.3;
constexpr double step_latency = 227;
constexpr double four_warpgroups_share = 0.0682;
// Of a tile.
constexpr double epilogue_latency = 785;
constexpr double tma_per_store = 263;
constexpr double tma_per_stored_row = 1.22;
constexpr double split_sector_share = 3.57;  // Of a stored row, where pixels do not end on 32 bytes.
constexpr double loads_beside_stores = 0.893;
constexpr double per_smooth_activation = 0.093;
constexpr double per_direct_residual = 0.106;
constexpr double per_scattered_store = 0.129;
constexpr double per_relayed_store = 0.165;
constexpr double per_lone_result = 0.0331;  // With one warpgroup at work.
constexpr double per_lone_swapped_result = 0.00517;
constexpr double per_lone_activation = 0.033;
constexpr double lone_store_weight = 2.35;
constexpr double residual_latency = 1230;
constexpr double split_latency = 663;
constexpr double per_gathered_result = 0.129;
// Of a block.
constexpr double first_load_bytes = 74.6;
constexpr double filling_bytes = 97.9;
constexpr double per_filling_row = 0.75;
constexpr double empty_filter_row_share = 0.756;
constexpr double per_last_result = 0.156;
constexpr double per_last_activation = 0.112;
constexpr double per_last_relayed = 0.00646;
constexpr double per_last_scattered = 0.257;
constexpr double no_room_for_next_kernel = 13.3;
constexpr double per_extra_team = 5.9;
constexpr double crowded_clusters_share = 0.158;
// Of the whole GPU.
constexpr double cycles_per_microsecond = 1700;
constexpr double memory_bytes_per_microsecond = 4.30e6;
constexpr double imbalance_exponent = 0.0812;
constexpr double bytes_in_flight_for_half_rate = 639;
constexpr double short_row_share = 0.335;      // Of rows under 128 bytes, in a tile of 64 pixels.
constexpr double narrow_store_share = 0.0457;  // For each doubling of the tiles across a pixel's channels.
constexpr double launch_microseconds = 1.14;

/// The largest, raised where others come close to it: limits that are near each other overlap imperfectly.
template <int power>
double soft_max(std::initializer_list<double> limits) {
  double sum = 0;
  for (const double limit : limits) {
    double raised = limit;
    for (int i = 1; i < power; ++i) raised *= limit;
    sum += raised;
  }
  return std::pow(sum, 1.0 / power);
}

double smooth_activations(const Geometry& g) { return g.epilogue.transcendental_cost(); }

class Model {
 public:
  Model(const Geometry& g, const Target& target, const WgmmaTile& t, const WgmmaFeed& feed)
      : g_(g),
        target_(target),
        t_(t),
        feed_(feed),
        blocks_(feed.tiles * t.split_k),
        busiest_(ceil_div(blocks_, usable_sms(target, t))),
        balance_(real(blocks_) / target.sm_count / real(busiest_)),
        together_(real(std::min(busiest_, t.blocks_per_sm))),
        loaded_(real(feed.loaded_bytes) - feed.unloaded_bytes),
        results_(real(t.block_m * t.block_n)) {}

  double microseconds() const {
    // The last tiles' results leave after every load has ended.
    const double tail = together_ * results_ *
                        (per_last_result + per_last_activation * smooth_activations(g_) +
                         (feed_.staged_output ? 0
                          : feed_.is_swapped  ? per_last_relayed
                          : scatters()        ? per_last_scattered
                                              : 0));
    return feed_.other_microseconds + launch_microseconds + tail / cycles_per_microsecond +
           soft_max<3>({busiest_sm_cycles() / cycles_per_microsecond, memory_microseconds()});
  }

 private:
  /// What the products read of their left operand, in rows as long as a step's reduction.
  double left_rows() const {
    if (const auto& own = feed_.stacked)
      return 64 * real(t_.consumers * own->patch_rows) / real(own->taps) * stacked_row_weight;
    return real(t_.block_m) * (feed_.operand_in_registers ? gathered_row_weight : 1);
  }

  i64 tile_channels() const { return feed_.is_swapped ? t_.block_m : t_.block_n; }

  double tma_load_cycles() const {
    return loaded_ * tma_per_byte +
           real(feed_.tma_rows) * (feed_.is_weight_gradient ? tma_per_transposed_row : tma_per_row) +
           feed_.empty_rows * tma_per_empty_row + feed_.clipped_rows * tma_per_clipped_row +
           feed_.straddling_rows * tma_per_straddling_row + real(feed_.im2col_pixels) * tma_per_im2col_pixel;
  }

  /// Of a whole tile.
  double tma_store_cycles() const {
    if (!feed_.staged_output) return 0;
    const double stored = real(feed_.passes) * results_ * (1 - empty_share(g_.out_channels, tile_channels()));
    const double rows = stored / real(feed_.is_swapped ? std::min<i64>(g_.out_channels, 64) : t_.panel());
    return real(feed_.passes) * tma_per_store +
           rows * tma_per_stored_row * (g_.out_channels % 16 == 0 ? 1 : 1 + split_sector_share);
  }

  /// Neighbouring blocks get what both load for the price of one. In a cluster they load different data.
  double l2_cycles() const {
    const double own_share = t_.split_k > 1 ? 1 : 1 - real(feed_.common_bytes) / real(feed_.loaded_bytes);
    return (loaded_ + real(feed_.tma_rows) * l2_bytes_per_row) * own_share * balance_ /
           (feed_.is_weight_gradient && t_.split_k == 1 ? l2_bytes_of_gradient : l2_bytes);
  }

  double step_cycles() const {
    const bool gathers = feed_.operand_in_registers;
    const double row_bytes = real(feed_.reduction_bytes) * feed_.product_share;
    const double slabs = real(t_.block_m) / 64;
    const double products = slabs * row_bytes / 32 * real(t_.block_n) / 2;
    const double shared = ((left_rows() + slabs * real(t_.block_n)) * row_bytes + loaded_) / shared_bytes;
    const double latency = (load_latency + loaded_ / lone_load_bytes) / real(t_.stages - 1);
    double issuing = gathers ? row_bytes / 32 * (real(t_.block_n) / 2 + gather_latency) : 0;
    if (const auto& own = feed_.stacked) {
      issuing =
          (std::max(products, shared) + results_ * real(own->taps) * per_stacked_share) / real(t_.consumers) +
          real(own->waits) * stacked_wait_latency;
    }

    double cycles = soft_max<8>({products, shared, tma_load_cycles(), loaded_ / port_bytes, l2_cycles(),
                                 latency / together_, std::max(step_latency, issuing) / together_});
    if (gathers) cycles += per_drained_step / together_;
    return t_.warpgroups() > 3 ? cycles * (1 + four_warpgroups_share) : cycles;
  }

  /// Before the first product, and while the first tile waits for a filter that it keeps.
  double start_cycles(double reduction) const {
    const WgmmaFeed::Sliced own = feed_.sliced.value_or(WgmmaFeed::Sliced{});
    const double kept = own.keeps_filter ? real(own.filter_bytes) : 0;
    const double first_step = std::max(loaded_, real(own.slot_bytes)) + kept / real(feed_.steps);
    const double waiting = first_step * together_ / first_load_bytes;
    if (!own.keeps_filter) return waiting;
    const double rows =
        kept / real(own.input_row_bytes) * (1 + own.empty_filter_share * empty_filter_row_share) +
        real(feed_.tma_rows * feed_.steps);
    const double filling =
        ((kept + loaded_ * real(feed_.steps)) / filling_bytes + rows * per_filling_row) * together_;
    return waiting + std::max(0.0, filling - reduction);
  }

  /// Of results that go straight from their registers.
  bool scatters() const {
    return !feed_.is_weight_gradient && !feed_.operand_in_registers && !fragments_fill_sectors(g_);
  }

  double per_store() const {
    if (feed_.staged_output) return 0;
    if (feed_.is_swapped) return per_relayed_store * std::min(1.0, real(g_.out_channels) / real(t_.block_m));
    return (scatters() ? per_scattered_store : 0) +
           real(std::ssize(g_.pixel_operands())) * per_direct_residual;
  }

  double busiest_sm_cycles() const {
    const double reduction = real(ceil_div(feed_.steps, t_.split_k)) * step_cycles();
    const double results = real(feed_.passes) * results_;
    const double epilogue = results * (per_smooth_activation * smooth_activations(g_) + per_store());
    const double alone =
        results * ((feed_.is_swapped ? per_lone_swapped_result : per_lone_result) +
                   per_lone_activation * smooth_activations(g_) + lone_store_weight * per_store());
    double first_tile = reduction + real(feed_.passes) * epilogue_latency + alone / real(t_.consumers);
    if (!g_.pixel_operands().empty()) first_tile += residual_latency * std::exp(-reduction / 1000);
    const double later_tile =
        soft_max<4>({reduction, epilogue,
                     tma_store_cycles() + loads_beside_stores * real(feed_.steps) * tma_load_cycles(),
                     first_tile / real(std::min(busiest_, t_.blocks_per_sm * t_.teams))});

    double cycles = start_cycles(reduction) + first_tile + real(busiest_ - 1) * later_tile +
                    real(t_.teams - 1) * per_extra_team;
    const i64 block_bytes =
        wgmma_shared_bytes(t_, feed_, t_.stages) + target_.shared_per_sm - target_.shared_per_block;
    if ((together_ + 1) * real(block_bytes) > target_.shared_per_sm) cycles += no_room_for_next_kernel;
    if (t_.split_k > 1) {
      cycles += real(ceil_div(busiest_, t_.blocks_per_sm)) *
                (split_latency + real(t_.gathered_results()) * per_gathered_result);
    }
    // Whether so many large clusters fit at once differs from chip to chip.
    if (t_.split_k > 2 && blocks_ * 6 > target_.sm_count * 5) cycles *= 1 + crowded_clusters_share;
    return cycles;
  }

  double memory_microseconds() const {
    double time = feed_.memory_bytes / memory_bytes_per_microsecond / std::pow(balance_, imbalance_exponent) *
                  (1 + bytes_in_flight_for_half_rate / (real(t_.stages) * together_ * loaded_));
    if ((feed_.sliced ? feed_.sliced->input_row_bytes : feed_.reduction_bytes) < 128)
      time *= 1 + short_row_share * 64 / real(feed_.is_swapped ? t_.block_n : t_.block_m);
    if (feed_.is_weight_gradient) return time;
    const double across = real(g_.out_channels) / real(tile_channels());
    return time * (1 + narrow_store_share * std::log2(std::max(1.0, across)));
  }

  const Geometry& g_;
  const Target& target_;
  const WgmmaTile& t_;
  const WgmmaFeed& feed_;
  i64 blocks_;
  i64 busiest_;  ///< The most blocks' tiles that one SM takes.
  double balance_;
  double together_;  ///< Blocks at once on that SM.
  double loaded_;
  double results_;
};

}  // namespace

double wgmma_cost(const Geometry& g, const Target& target, const WgmmaTile& t, const WgmmaFeed& feed) {
  // A weight gradient of no pixels only writes zeros.
  return feed.steps == 0 ? launch_microseconds : Model(g, target, t, feed).microseconds();
}

}  // namespace kstamp::detail::conv
