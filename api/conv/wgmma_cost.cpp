// The cost model of the wgmma pipeline. Its terms are the limits of one SM; its coefficients are a
// least-squares fit to sweeps on an H200 (docs/performance.md). It uses no figure in which an H100 differs,
// so that both get the same kernels.
#include <algorithm>
#include <cmath>

#include "api/conv/wgmma_pipeline.hpp"

namespace kstamp::detail::conv {
namespace {

// In cycles, or in bytes a cycle, of one SM.
constexpr double port_bytes = 129;
constexpr double l2_bytes = 63.2;
constexpr double shared_bytes = 187;
constexpr double gathered_row_weight = 2;
constexpr double gather_latency = 52;  // Of one product's operand, which its warpgroup waits for.
constexpr double tma_per_step = 71.9;
constexpr double tma_per_row = 0.48;
constexpr double tma_per_im2col_pixel = 1.09;
constexpr double load_latency = 1400;
constexpr double step_latency = 189;
constexpr double epilogue_latency = 322;
constexpr double per_result = 0.011;
constexpr double per_smooth_activation = 0.0242;
constexpr double per_direct_store = 0.05;
constexpr double per_last_result = 0.0892;
constexpr double per_last_activation = 0.159;
constexpr double lone_warpgroup_share = 1.89;
constexpr double residual_latency = 928;
constexpr double split_latency = 1150;
constexpr double per_gathered_result = 0.168;
constexpr double no_room_for_next_kernel = 320;
constexpr double per_extra_team = 63.7;
constexpr double per_extra_block = 16.4;
// Of the whole GPU.
constexpr double cycles_per_microsecond = 1700;
constexpr double memory_bytes_per_microsecond = 3.85e6;
constexpr double imbalance_exponent = 0.11;
constexpr double bytes_in_flight_for_half_rate = 2140;
constexpr double short_row_share = 0.255;  // Of rows under 128 bytes, in a tile of 64.
constexpr double launch_microseconds = 1.34;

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

double smooth_activations(const Geometry& g) {
  using Kind = EpilogueStep::Kind;
  double count = 0;
  for (const EpilogueStep& step : g.epilogue) {
    if (step.kind == Kind::silu || step.kind == Kind::sigmoid || step.kind == Kind::expr) count += 1;
    if (step.kind == Kind::gelu || step.kind == Kind::gelu_tanh) count += 2;
  }
  return count;
}

}  // namespace

double wgmma_cost(const Geometry& g, const Target& target, const WgmmaTile& t, const WgmmaFeed& feed) {
  const i64 blocks = feed.tiles * t.split_k;
  const i64 busiest = ceil_div(blocks, usable_sms(target, t));
  const double balance = real(blocks) / target.sm_count / real(busiest);
  const double together = real(std::min(busiest, t.blocks_per_sm));

  const double row_bytes = real(feed.reduction_bytes);
  const double loaded = real(feed.loaded_bytes);
  const double slabs = real(t.block_m) / 64;
  const double products = slabs * row_bytes / 32 * real(t.block_n) / 2;
  const double left_rows = feed.operand_in_registers ? 64 * gathered_row_weight : 64;
  const double shared = (slabs * (left_rows + real(t.block_n)) * row_bytes + loaded) / shared_bytes;
  const double tma =
      tma_per_step + real(feed.tma_rows) * tma_per_row + real(feed.im2col_pixels) * tma_per_im2col_pixel;
  const double issuing =
      feed.operand_in_registers ? row_bytes / 32 * (real(t.block_n) / 2 + gather_latency) : 0;
  const double step = soft_max<8>({products, shared, tma, loaded / port_bytes, loaded * balance / l2_bytes,
                                   load_latency / (real(t.stages - 1) * together),
                                   std::max(step_latency, issuing) / together});
  const double reduction = real(ceil_div(feed.steps, t.split_k)) * step;

  const double results = real(t.block_m * t.block_n);
  const double epilogue = real(feed.passes) * results *
                          (per_result + per_smooth_activation * smooth_activations(g) +
                           (feed.staged_output ? 0 : per_direct_store));
  double first_tile = reduction + real(feed.passes) * epilogue_latency +
                      epilogue * (1 + lone_warpgroup_share / real(t.consumers));
  if (g.has(EpilogueStep::Kind::residual)) first_tile += residual_latency * std::exp(-reduction / 1000);
  const double later_tile =
      soft_max<4>({reduction, epilogue, first_tile / real(std::min(busiest, t.blocks_per_sm * t.teams))});

  double cycles = first_tile + real(busiest - 1) * later_tile + real(t.teams - 1) * per_extra_team +
                  (together - 1) * per_extra_block;
  if (busiest >= t.blocks_per_sm) cycles += no_room_for_next_kernel;
  if (t.split_k > 1) {
    cycles += real(ceil_div(busiest, t.blocks_per_sm)) *
              (split_latency + real(t.gathered_results()) * per_gathered_result);
  }
  const double memory =
      (1 + ((feed.swapped ? real(feed.swapped->input_row_bytes) : row_bytes) < 128 ? short_row_share / slabs
                                                                                   : 0)) *
      feed.memory_bytes / memory_bytes_per_microsecond / std::pow(balance, imbalance_exponent) *
      (1 + bytes_in_flight_for_half_rate / (real(t.stages) * together * loaded));
  // The last tiles' results leave after every load has ended.
  const double tail = together * results * (per_last_result + per_last_activation * smooth_activations(g));
  return launch_microseconds + tail / cycles_per_microsecond +
         soft_max<3>({cycles / cycles_per_microsecond, memory});
}

}  // namespace kstamp::detail::conv
