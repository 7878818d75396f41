// The cost model of the wgmma pipeline: a kernel takes as long as its busiest SM or as its memory traffic,
// whichever is slower. wgmma_constants.hpp has the fitted constants.
#include <algorithm>
#include <cmath>

#include "ops/conv/pixel_runs.hpp"
#include "ops/conv/tma.hpp"
#include "ops/conv/wgmma_constants.hpp"
#include "ops/conv/wgmma_pipeline.hpp"

namespace kstamp::detail::conv {
namespace {

constinit WgmmaConstants fitted;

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
  Model(const Geometry& g, const Target& target, const WgmmaTile& t, const WgmmaMainloop& mainloop)
      : g_(g),
        target_(target),
        t_(t),
        mainloop_(mainloop),
        blocks_(mainloop.tiles * t.split_k),
        busiest_(ceil_div(blocks_, t.usable_sms(target.sm_count, mainloop.cluster))),
        balance_(real(blocks_) / target.sm_count / real(busiest_)),
        together_(real(std::min(busiest_, t.blocks_per_sm))),
        loaded_(real(mainloop.loaded_bytes) - mainloop.unloaded_bytes),
        results_(real(t.block_m * t.block_n)) {}

  double microseconds() const {
    const double copies = mainloop_.other_microseconds * fitted.copy_factor *
                          (t_.warpgroups() > 2 ? 1 + fitted.late_copy_penalty : 1);
    return copies + fitted.launch_microseconds + tail_cycles() / fitted.cycles_per_microsecond +
           soft_max<2>({busiest_sm_cycles() / fitted.cycles_per_microsecond, memory_microseconds(),
                        filter_cycles() / fitted.cycles_per_microsecond});
  }

 private:
  /// The last tiles' results leave after every load has ended.
  double tail_cycles() const {
    if (mainloop_.is_weight_gradient) {
      return together_ * results_ * mainloop_.stored_share *
             (mainloop_.stores_parts ? fitted.tail_cycles_per_partial_sum
                                     : fitted.weight_gradient_tail_cycles_per_result);
    }
    return together_ * results_ *
           (fitted.tail_cycles_per_result + fitted.tail_cycles_per_activation * smooth_activations(g_) +
            (mainloop_.staged_output ? 0
             : mainloop_.is_swapped  ? fitted.tail_cycles_per_transposed_store
             : scatters()            ? fitted.tail_cycles_per_scattered_store
                                     : 0));
  }

  /// What the products read of their left operand, in rows as long as a step's reduction.
  double left_rows() const {
    if (const auto& own = mainloop_.stacked)
      return 64 * real(t_.consumers * own->patch_rows) / real(own->taps) * fitted.stacked_traffic_factor;
    return real(t_.block_m) * (mainloop_.operand_in_registers ? fitted.register_operand_traffic_factor : 1);
  }

  i64 tile_channels() const { return mainloop_.is_swapped ? t_.block_m : t_.block_n; }

  /// Of the bytes that a block receives.
  double issued_share() const {
    return (real(t_.block_m) / real(mainloop_.cluster.n) + real(t_.block_n) / real(mainloop_.cluster.m)) /
           real(t_.block_m + t_.block_n);
  }

  double tma_load_cycles() const {
    const bool loads_planes = mainloop_.operand_in_registers && !mainloop_.sliced;
    const double per_row = mainloop_.is_weight_gradient ? fitted.weight_gradient_tma_cycles_per_row
                           : loads_planes               ? fitted.tma_cycles_per_patch_row
                                                        : fitted.tma_cycles_per_row;
    return loaded_ * fitted.tma_cycles_per_byte + real(mainloop_.tma_rows) * per_row +
           mainloop_.empty_rows * fitted.tma_cycles_per_empty_row +
           mainloop_.clipped_rows * fitted.tma_cycles_per_clipped_row +
           mainloop_.straddling_rows * fitted.tma_cycles_per_straddling_row +
           real(mainloop_.im2col_pixels) * fitted.tma_cycles_per_im2col_pixel;
  }

  /// Cycles of the TMA unit to store one tile.
  double tma_store_cycles() const {
    if (!mainloop_.staged_output) return 0;
    const double stored =
        real(mainloop_.passes) * results_ * (1 - empty_share(g_.out_channels, tile_channels()));
    const double rows = stored / real(mainloop_.is_swapped ? std::min<i64>(g_.out_channels, 64) : t_.panel());
    return real(mainloop_.passes) * fitted.tma_cycles_per_stored_tile +
           rows * fitted.tma_cycles_per_stored_row *
               (g_.out_channels % 16 == 0 ? 1 : 1 + fitted.unaligned_store_penalty);
  }

  /// Neighbouring blocks get what both load for the price of one. In a cluster they load different data.
  double l2_cycles() const {
    const double own_share = mainloop_.cluster.blocks() > 1 ? issued_share() * fitted.multicast_l2_factor
                             : t_.split_k > 1
                                 ? 1
                                 : 1 - real(mainloop_.common_bytes) / real(mainloop_.loaded_bytes);
    return (loaded_ + real(mainloop_.tma_rows) * fitted.l2_overhead_bytes_per_row) * own_share * balance_ /
           (mainloop_.is_weight_gradient && t_.split_k == 1 ? fitted.weight_gradient_l2_bytes_per_cycle
                                                            : fitted.l2_bytes_per_cycle);
  }

  double step_cycles() const {
    const bool gathers = mainloop_.operand_in_registers;
    const double row_bytes = real(mainloop_.reduction_bytes) * mainloop_.product_share;
    const double slabs = real(t_.block_m) / 64;
    const double products = slabs * row_bytes / 32 * real(t_.block_n) / 2 * fitted.product_factor;
    const double shared = ((left_rows() + slabs * real(t_.block_n)) * row_bytes + loaded_ +
                           fitted.transposing_traffic_factor * real(mainloop_.transposed_bytes)) /
                          fitted.shared_bytes_per_cycle;
    const double latency =
        (fitted.load_latency_cycles + loaded_ / fitted.stage_bytes_per_cycle) / real(t_.stages - 1);
    double issuing = gathers ? row_bytes / 32 * (real(t_.block_n) / 2 + fitted.register_operand_cycles) : 0;
    if (const auto& own = mainloop_.stacked) {
      issuing =
          (std::max(products, shared) + results_ * real(own->taps) * fitted.stacked_cycles_per_partial_sum) /
              real(t_.consumers) +
          real(own->waits) * fitted.stacked_wait_cycles;
    }

    const double least =
        mainloop_.is_weight_gradient ? fitted.weight_gradient_least_step_cycles : fitted.least_step_cycles;
    const double intake = mainloop_.is_weight_gradient ? fitted.weight_gradient_sm_load_bytes_per_cycle
                                                       : fitted.sm_load_bytes_per_cycle;
    double cycles = soft_max<5>({products, shared, tma_load_cycles() * issued_share(), loaded_ / intake,
                                 l2_cycles(), latency / together_, std::max(least, issuing) / together_});
    if (mainloop_.transposed_bytes > 0) cycles += fitted.transposing_step_cycles / together_;
    if (gathers) cycles += fitted.register_operand_drain_cycles / together_;
    if (t_.block_m > 64 * t_.consumers) cycles *= 1 + fitted.several_slabs_penalty;
    if (mainloop_.cluster.blocks() > 1 && !mainloop_.is_weight_gradient)
      cycles *= 1 + fitted.multicast_step_penalty;
    return t_.warpgroups() > 3 ? cycles * (1 + fitted.four_warpgroups_penalty) : cycles;
  }

  /// Cycles before the first product, and while the first tile waits for a filter that it keeps.
  double start_cycles(double reduction) const {
    const WgmmaMainloop::Sliced own = mainloop_.sliced.value_or(WgmmaMainloop::Sliced{});
    const double kept = own.keeps_filter ? real(own.filter_bytes) : 0;
    const double first_step = std::max(loaded_, real(own.slot_bytes)) + kept / real(mainloop_.steps);
    const double waiting = first_step * together_ / fitted.first_load_bytes_per_cycle;
    if (!own.keeps_filter) return waiting;
    const double rows =
        kept / real(own.input_row_bytes) * (1 + own.empty_filter_share * fitted.empty_filter_row_penalty) +
        real(mainloop_.tma_rows * mainloop_.steps);
    const double filling = ((kept + loaded_ * real(mainloop_.steps)) / fitted.filter_fill_bytes_per_cycle +
                            rows * fitted.filter_fill_cycles_per_row) *
                           together_;
    return waiting + kept * fitted.exposed_cycles_per_filter_byte + std::max(0.0, filling - reduction);
  }

  /// Whether results that are stored straight from registers fill only parts of 32-byte sectors.
  bool scatters() const {
    return !mainloop_.is_weight_gradient && !mainloop_.operand_in_registers && !fragments_fill_sectors(g_);
  }

  double per_store() const {
    if (mainloop_.staged_output) return 0;
    if (mainloop_.is_swapped) {
      const bool is_odd =
          has_pixels_innermost(g_.output) && volume(g_.out) * g_.output.element_bytes % 8 != 0;
      return (fitted.cycles_per_transposed_store * std::min(1.0, real(g_.out_channels) / real(t_.block_m)) +
              fitted.cycles_per_relayed_piece * real(ceil_div(t_.block_n, 64)) / real(64 * t_.block_n)) *
             (is_odd ? 1 + fitted.odd_plane_penalty : 1);
    }
    return (scatters() ? fitted.cycles_per_scattered_store : 0) +
           (mainloop_.passes > 1 && has_pixels_innermost(g_.output) ? fitted.cycles_per_phase_store : 0) +
           real(std::ssize(g_.pixel_operands())) * fitted.cycles_per_direct_residual;
  }

  double busiest_sm_cycles() const {
    const double reduction = real(ceil_div(mainloop_.steps, t_.split_k)) * step_cycles();
    const double results = real(mainloop_.passes) * results_;
    const double epilogue = results * (fitted.cycles_per_activation * smooth_activations(g_) + per_store());
    const double exposed = mainloop_.is_weight_gradient
                               ? fitted.exposed_cycles_per_weight * mainloop_.stored_share
                           : mainloop_.is_swapped ? fitted.exposed_cycles_per_swapped_result
                                                  : fitted.exposed_cycles_per_result;
    const double latency = mainloop_.is_weight_gradient ? fitted.weight_gradient_epilogue_latency_cycles
                                                        : fitted.epilogue_latency_cycles;
    const double alone = results * (exposed + fitted.exposed_cycles_per_activation * smooth_activations(g_) +
                                    fitted.exposed_store_factor * per_store());
    double first_tile = reduction + real(mainloop_.passes) * latency + alone / real(t_.consumers);
    if (!g_.pixel_operands().empty())
      first_tile += fitted.residual_latency_cycles * std::exp(-reduction / 1000);
    const double later_tile = soft_max<4>(
        {reduction, epilogue,
         tma_store_cycles() + fitted.load_share_beside_stores * real(mainloop_.steps) * tma_load_cycles(),
         first_tile / real(std::min(busiest_, t_.blocks_per_sm * t_.teams))});

    double cycles = start_cycles(reduction) + first_tile + real(busiest_ - 1) * later_tile +
                    real(t_.teams - 1) * fitted.ping_pong_cycles;
    const i64 block_bytes =
        wgmma_shared_bytes(t_, mainloop_, t_.stages) + target_.shared_per_sm - target_.shared_per_block;
    if ((together_ + 1) * real(block_bytes) > target_.shared_per_sm) cycles += fitted.no_overlap_cycles;
    if (t_.split_k > 1) {
      cycles += real(ceil_div(busiest_, t_.blocks_per_sm)) *
                ((mainloop_.is_weight_gradient ? fitted.weight_gradient_split_k_cycles
                                               : fitted.split_k_latency_cycles) +
                 real(t_.gathered_results()) * fitted.split_k_cycles_per_partial_sum);
    }
    if (mainloop_.cluster.blocks() > 1) cycles += fitted.multicast_start_cycles;
    // Whether so many large clusters fit at once differs from chip to chip.
    if (t_.split_k > 2 && blocks_ * 6 > target_.sm_count * 5) cycles *= 1 + fitted.crowded_clusters_penalty;
    // Blocks that start as a copy's blocks end may share an SM while others stay idle.
    if (t_.blocks_per_sm > busiest_ && mainloop_.other_microseconds > 0)
      cycles *= 1 + fitted.uneven_start_penalty;
    return cycles;
  }

  /// A small filter lies in few slices of the L2 cache, at which all tiles that load it then queue.
  double filter_cycles() const {
    if (mainloop_.is_weight_gradient || (mainloop_.sliced && mainloop_.sliced->keeps_filter)) return 0;
    constexpr double slices = 96;
    const double bytes = real(g_.out_channels * g_.group_in()) * real(g_.taps() * g_.element_bytes());
    const double loads =
        real(mainloop_.tiles) / real(ceil_div(g_.out_channels, tile_channels()) * mainloop_.cluster.n);
    return loads * bytes / fitted.l2_slice_bytes_per_cycle /
           std::min(slices, 1 + bytes / fitted.l2_slice_run_bytes);
  }

  double memory_microseconds() const {
    double time = mainloop_.memory_bytes / memory_bytes_per_microsecond(target_) /
                  std::pow(balance_, fitted.imbalance_exponent) *
                  (1 + fitted.bytes_in_flight_for_half_bandwidth / (real(t_.stages) * together_ * loaded_));
    if ((mainloop_.sliced ? mainloop_.sliced->input_row_bytes : mainloop_.reduction_bytes) < 128)
      time *= 1 + fitted.short_row_penalty * 64 / real(mainloop_.is_swapped ? t_.block_n : t_.block_m);
    if (mainloop_.is_weight_gradient) return time;
    if (!mainloop_.staged_output && !mainloop_.is_swapped) time *= 1 + fitted.direct_store_penalty;
    if (has_pixels_innermost(g_.output) && volume(g_.out) * g_.output.element_bytes % 32 != 0) {
      time *= 1 + fitted.ragged_run_bytes /
                      real((mainloop_.is_swapped ? t_.block_n : t_.block_m) * g_.output.element_bytes);
    }
    if (mainloop_.columns_are_phases && has_pixels_innermost(g_.output))
      time *= 1 + fitted.phase_columns_penalty;
    const double across = real(g_.out_channels) / real(tile_channels());
    return time * (1 + fitted.narrow_store_penalty * std::log2(std::max(1.0, across)));
  }

  const Geometry& g_;
  const Target& target_;
  const WgmmaTile& t_;
  const WgmmaMainloop& mainloop_;
  i64 blocks_;
  i64 busiest_;      ///< The most blocks' tiles that one SM takes.
  double balance_;   ///< The average SM's tiles over the busiest's.
  double together_;  ///< Blocks at once on the busiest SM.
  double loaded_;    ///< Bytes that one step loads.
  double results_;   ///< Output elements of one tile.
};

}  // namespace

double adding_microseconds(const WgmmaTile& t, double part_bytes, bool starts_early) {
  return fitted.adding_microseconds + part_bytes / fitted.part_bytes_per_microsecond +
         (t.consumers > 1 ? fitted.several_consumers_microseconds : 0) +
         (starts_early ? 0 : fitted.late_adding_microseconds);
}

const WgmmaConstants& wgmma_constants() { return fitted; }

double memory_bytes_per_microsecond(const Target& target) {
  const int peak = target.memory_gb_per_second;
  return fitted.memory_bytes_per_microsecond * (peak > 0 ? peak / reference_gb_per_second : 1);
}

void set_wgmma_constants(const WgmmaConstants& replacement) { fitted = replacement; }

double wgmma_cost(const Geometry& g, const Target& target, const WgmmaTile& t,
                  const WgmmaMainloop& mainloop) {
  // A weight gradient of no pixels only writes zeros.
  return mainloop.steps == 0 ? fitted.launch_microseconds : Model(g, target, t, mainloop).microseconds();
}

}  // namespace kstamp::detail::conv
