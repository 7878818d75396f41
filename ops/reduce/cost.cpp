// The constants here are worked out from an H100's rates and latencies, and are not fitted to timings.
#include "ops/reduce/cost.hpp"

#include <algorithm>
#include <cmath>

namespace kstamp::detail::reduce {
namespace {

// Times are in cycles, and rates are for one SM.
constexpr double cycles_per_microsecond = 1750;
constexpr double launch_cycles = 2600;
constexpr double load_latency = 1100;
constexpr double shuffle_latency = 35;
constexpr double barrier_latency = 200;  // With the writes before it and the reads after it.
constexpr double cluster_latency = 1000;
constexpr double block_start_cycles = 30;
constexpr double memory_bytes_per_cycle = 14;
constexpr double l2_bytes_per_cycle = 45;
constexpr double instructions_per_cycle = 3.2;
constexpr double lone_warp_cycles_per_instruction = 2.5;
constexpr double reusable_l2_bytes = 180e3;  // Of a pass's input, what the next pass still finds.

/// Of a tensor's vectors, those that a thread holds at a time.
i64 vectors_held(const Tiling& t, const Placement& tensor) {
  return (tensor.by_column() ? t.repeats : 1) * (tensor.by_row() ? t.items : 1);
}

i64 registers_held(const Tiling& t, const Placement& tensor) {
  return vectors_held(t, tensor) * tensor.accesses() * ceil_div(tensor.width * tensor.element_bytes(), 4);
}

/// What one block does.
struct Effort {
  double instructions = 0;  ///< Of one warp.
  double l1_cycles = 0;     ///< Of one warp.
  double latency = 0;
  double l2_bytes = 0;

  void add(const Effort& other, double times = 1) {
    instructions += times * other.instructions;
    l1_cycles += times * other.l1_cycles;
    latency += times * other.latency;
    l2_bytes += times * other.l2_bytes;
  }
};

class CostModel {
 public:
  CostModel(const Tiling& tiling, const Target& target) : t_(tiling), g_(tiling.g), target_(target) {}

  double cycles() const {
    const bool is_elementwise = g_.definition->is_elementwise();
    const double elements = real(g_.columns()) * real(g_.rows * g_.vector);
    const double read = elements * real(g_.input().element_bytes()) * scatter_penalty();
    const double written =
        is_elementwise ? elements * real(g_.output().element_bytes()) * scatter_penalty() : 0;
    const double running_share = std::min(real(t_.occupancy(target_) * target_.sm_count) / blocks(), 1.0);
    const double reread =
        !is_elementwise || t_.is_resident()
            ? 0
            : std::max(read - reusable_l2_bytes * target_.sm_count / (t_.is_split ? 1 : running_share), 0.0);
    Effort first = start();
    first.add(scan_step(), real(t_.steps()));
    first.add(combine());
    Effort second;
    if (is_elementwise) second.add(write_step(), real(t_.steps()));
    if (!t_.is_split) {
      first.add(second);
      return launch(first, blocks(), read + reread + written);
    }
    second.add(start());
    second.add(merge_parts());
    // Measured on an H200: the second pass is slower where many blocks of few rows take turns down a column.
    const double thinness = is_elementwise && !g_.along_rows ? 1 + 1 / real(t_.rows) - 1.0 / 12 : 1;
    return launch(first, blocks(), read) +
           thinness * launch(second, is_elementwise ? blocks() : blocks() / real(t_.parts), reread + written);
  }

 private:
  double blocks() const { return real(t_.column_blocks(g_.columns())) * real(t_.parts); }
  double statistics() const { return real(t_.repeats * g_.statistics()); }
  double words() const { return real(g_.statistic_bytes()) / 4; }
  double elements_held() const { return real(t_.repeats * t_.items * g_.vector); }

  /// The input's vectors that neighbouring threads take from one place.
  i64 run() const {
    return g_.along_rows ? std::min(t_.rows, g_.row_extents[0]) : std::min(t_.columns, g_.column_extents[0]);
  }
  bool runs_touch() const { return run() == (g_.along_rows ? g_.row_extents[0] : g_.column_extents[0]); }

  /// Memory is slower where blocks share lines, and slower still where they share 32-byte sectors.
  double scatter_penalty() const {
    if (g_.along_rows || runs_touch()) return 1;
    const double bytes = real(run() * g_.vector * g_.input().element_bytes());
    return (1 + 10 / bytes) * (bytes < 32 ? 1.3 : 1);
  }

  /// One chunk's loads or stores of a tensor. The L1 cache takes a cycle for each line that a warp touches.
  Effort accesses(const Placement& tensor) const {
    const double count = real(vectors_held(t_, tensor) * tensor.accesses());
    const double vector_bytes = real((tensor.step == 0 ? 1 : tensor.lanes) * tensor.element_bytes());
    const bool is_operand = &tensor > &g_.output();
    const double run_bytes = vector_bytes * real(runs_touch() || is_operand ? 32 : run());
    const double lines = std::max(32 * vector_bytes / std::min(run_bytes, 128.0), 1.0);
    const bool is_shared = !tensor.by_row() || !tensor.by_column();
    return {.instructions = count + real(vectors_held(t_, tensor)) * (g_.row_extents.size() > 1 ? 8 : 2),
            .l1_cycles = count * lines,
            .l2_bytes = is_shared && is_operand ? 0
                                                : real(t_.threads() * vectors_held(t_, tensor)) *
                                                      vector_bytes * std::max(32 / run_bytes, 1.0)};
  }

  Effort start() const {
    Effort effort{.instructions = real(20 + t_.repeats * (20 + 10 * std::ssize(g_.column_extents)))};
    for (const Placement& operand : g_.operands()) effort.add(accesses(operand), operand.by_row() ? 0 : 1);
    return effort;
  }

  Effort scan_step() const {
    Effort effort = accesses(g_.input());
    effort.instructions +=
        elements_held() * (words() > 1 ? 5 : 2) + statistics() * words() * (t_.is_resident() ? 1 : 5);
    effort.latency += load_latency;
    return effort;
  }

  Effort write_step() const {
    Effort effort = accesses(g_.output());
    for (const Placement& operand : g_.operands()) effort.add(accesses(operand), operand.by_row() ? 1 : 0);
    effort.instructions += elements_held() * real(3 + static_cast<i64>(g_.epilogue->node_count()) +
                                                  i64{4} * g_.epilogue->transcendental_cost());
    if (t_.is_resident()) return effort;
    effort.add(accesses(g_.input()));
    effort.latency += load_latency * 0.7;
    return effort;
  }

  Effort shuffles(double lanes, double count) const {
    const double levels = std::log2(lanes);
    return {.instructions = count * words() * 2 * levels,
            .l1_cycles = count * words() * levels,
            .latency = shuffle_latency * levels * std::min(words(), 2.0)};
  }

  /// `merge_entries` of templates/reduce/combine.cuh, with the barrier that goes with it.
  Effort merge(i64 entries, double latency_of_load) const {
    const double team =
        std::clamp(real(t_.threads()) / real(t_.groups()), 1.0, std::min(real(entries), 32.0));
    const double turns = real(ceil_div(t_.groups(), t_.threads()));
    const double busy_share = std::min(real(t_.groups()) * team / real(t_.threads()), 1.0);
    const double serial = turns * std::ceil(real(entries) / team);
    Effort effort = shuffles(team, busy_share);
    effort.instructions += 15 + 2 * statistics() + busy_share * serial * 5 * words();
    effort.l1_cycles += (statistics() * 2 + busy_share * serial) * words();
    effort.latency += barrier_latency + std::ceil(serial / 4) * latency_of_load + serial * 12 * words();
    return effort;
  }

  Effort combine() const {
    Effort effort = shuffles(real(t_.warp_rows()), statistics());
    effort.instructions += statistics() * 3 * words();
    if (t_.uses_table()) effort.add(merge(t_.rows / t_.warp_rows() * g_.span, shuffle_latency));
    if (!t_.is_split && t_.parts > 1) effort.add(merge(t_.parts, cluster_latency));
    return effort;
  }

  Effort merge_parts() const {
    Effort effort = merge(t_.parts, load_latency * 0.5);
    effort.l2_bytes += real(t_.groups() * t_.parts * g_.statistic_bytes());
    return effort;
  }

  /// The limits overlap, but not fully, so a tile gains by staying clear of each.
  double launch(const Effort& block, double blocks, double memory_bytes) const {
    // A cluster lies within one GPC, so large ones leave some SMs out.
    const double sms = target_.sm_count * (!t_.is_split && t_.parts > 2 ? 0.88 : 1);
    const double on_one_sm = std::ceil(blocks / sms);
    const double waves = std::ceil(on_one_sm / real(t_.occupancy(target_)));
    const double warps = on_one_sm * real(t_.threads()) / 32;
    // The warps of a block that holds its input go through loads, sums and stores in step.
    const double in_step = t_.is_resident() ? real(t_.threads()) / 32 / instructions_per_cycle : 0;
    const double cycles_per_instruction = std::max(in_step, lone_warp_cycles_per_instruction);
    const double limits[] = {
        memory_bytes / (memory_bytes_per_cycle * target_.sm_count),
        std::max(on_one_sm * block.l2_bytes / l2_bytes_per_cycle, warps * block.l1_cycles),
        warps * block.instructions / instructions_per_cycle + on_one_sm * block_start_cycles,
        waves * (block.latency + block.instructions * cycles_per_instruction +
                 block.l2_bytes / l2_bytes_per_cycle / 2)};
    double cubes = 0;
    for (const double limit : limits) cubes += limit * limit * limit;
    return launch_cycles + std::cbrt(cubes);
  }

  const Tiling& t_;
  const Geometry& g_;
  const Target& target_;
};

}  // namespace

i64 Tiling::warp_rows() const {
  if (g.along_rows) return std::min<i64>(rows, 32);
  return columns < 32 && is_power_of_two(columns) ? 32 / columns : 1;
}

i64 Tiling::shared_bytes() const {
  if (!uses_table()) return 0;
  const i64 table = rows / warp_rows() * ((groups() * g.span) | 1);
  return (groups() + table + (is_split || parts == 1 ? 0 : parts * groups())) * g.statistic_bytes();
}

i64 Tiling::registers() const {
  // A statistic of two passes over a chunk keeps the chunk's values as f32, and so may the results.
  const i64 widened = g.statistic_bytes() == 4 && !g.definition->is_elementwise() ? 0
                      : is_resident()                                             ? repeats * items * g.vector
                                                                                  : items * g.sharing;
  i64 held = std::max(registers_held(*this, g.input()), is_resident() ? widened : 0);
  for (const Placement& operand : g.operands()) held += registers_held(*this, operand);
  held = std::max(held, widened + 8);
  return 24 + held + repeats * (2 + g.statistics() * g.statistic_bytes() / 4);
}

i64 Tiling::occupancy(const Target& target) const {
  constexpr i64 sm_registers = 65536;
  constexpr i64 reserved_shared_bytes = 1024;
  const bool is_datacenter = target.compute_capability % 10 == 0 && target.compute_capability < 110;
  const i64 sm_threads = is_datacenter ? 2048 : target.compute_capability == 75 ? 1024 : 1536;
  return std::max<i64>(
      std::min({sm_registers / (round_up(registers(), 8) * threads()), sm_threads / threads(),
                target.shared_per_sm / (shared_bytes() + reserved_shared_bytes), i64{16}}),
      1);
}

double estimate_microseconds(const Tiling& tiling, const Target& target) {
  return CostModel(tiling, target).cycles() / cycles_per_microsecond;
}

}  // namespace kstamp::detail::reduce
