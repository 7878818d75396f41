#include "ops/conv_gradient/weight_gemm_tile.hpp"

#include <algorithm>
#include <numeric>

namespace kstamp::detail::conv {
namespace {

constexpr i64 line_bytes = 128;
constexpr i64 sector_bytes = 32;

/// How many pixels, from a multiple of that many in the count over all images, are one aligned access.
i64 pixel_width(const Geometry& g, const Operand& operand) {
  if (g.dynamic) return 1;
  if (operand.pixel_stride(false, false) != 1)
    return std::gcd(operand.vector_width(width_axis), operand.extent[width_axis]);
  return lowest_bit(std::min<i64>(operand.align, 16) / operand.element_bytes | volume(g.out) |
                    operand.stride_multiple[outer_axis] |
                    (operand.extent[channel_axis] > 1 ? operand.stride_multiple[channel_axis] : 0));
}

WeightPanel make_panel(const WeightGemmTile& t, const Target& target, bool is_input) {
  const Geometry& g = t.g;
  const Operand& operand = is_input ? g.input : g.output;
  const i64 rows = is_input ? t.block_n : t.block_m;
  const i64 unbroken = is_input ? t.chunk : t.block_groups * g.group_out();
  const i64 threads = 32 * t.warps;
  WeightPanel panel{.along = has_pixels_inside(operand)};
  if (panel.along) {
    panel.width = !is_input || g.maps_pixels_one_to_one() ? pixel_width(g, operand) : 1;
    panel.lanes = std::min<i64>(t.block_k / panel.width, 32);
    panel.passes = t.block_k / (panel.lanes * panel.width);
    panel.accesses = ceil_div(rows, threads / panel.lanes);
    panel.runs = panel.accesses / std::gcd(std::gcd(panel.accesses, rows), unbroken);
    panel.bytes = rows * (t.block_k * g.element_bytes() + 16);
  } else {
    panel.width = std::gcd(operand.vector_width(), unbroken);
    const i64 line = std::min<i64>(line_bytes / (panel.width * g.element_bytes()), 32);
    panel.lanes = std::max(threads / t.block_k, std::gcd(line, rows / panel.width));
    panel.passes = t.block_k * panel.lanes / threads;
    panel.runs = panel.accesses = ceil_div(rows, panel.lanes * panel.width);
    panel.bytes = t.block_k * (rows * g.element_bytes() + (t.mma && g.math == Math::tf32 ? 32 : 16));
  }
  panel.async = target.compute_capability >= 80 && panel.width * g.element_bytes() >= 4;
  return panel;
}

/// Of one SM, in a cycle.
double product_rate(const WeightGemmTile& t, const Target& target) {
  const int capability = target.compute_capability;
  const bool is_large = capability >= 80 && capability % 10 == 0 && capability < 110;
  if (t.mma) return (is_large ? 2300 : 1024) / real(t.g.element_bytes());
  if (t.g.dtype == DType::f64) return is_large ? (capability == 80 ? 32 : 64) : 2;
  return capability <= 80 ? 64 : 128;
}

}  // namespace

bool has_pixels_inside(const Operand& operand) {
  if (operand.extent[channel_axis] == 1) return true;
  for (const std::size_t axis : {width_axis, height_axis, depth_axis}) {
    if (operand.extent[axis] > 1) return operand.stride[axis] < operand.stride[channel_axis];
  }
  return false;
}

WeightGemmTile::WeightGemmTile(const Geometry& geometry, const Target& target, bool on_tensor_cores,
                               i64 groups, i64 rows, i64 columns, i64 pixels, i64 warp_count)
    : g(geometry),
      mma(on_tensor_cores),
      block_groups(groups),
      block_m(rows),
      block_n(columns),
      block_k(pixels),
      warps(warp_count),
      chunk(groups * geometry.group_in()) {
  i64 least_reads = max_int32;
  for (i64 across = 1; across <= warps; across *= 2) {
    const i64 down = warps / across;
    if (block_n % (16 * across) != 0 || block_m % (16 * down) != 0) continue;
    // On CUDA cores a warp has twice as many lanes across as down.
    if (const i64 reads = block_m / down * (mma ? 1 : 2) + block_n / across; reads < least_reads) {
      least_reads = reads;
      warps_n = across;
    }
  }
  // Single pixels pass through L1, where the taps of a few channels find each other's lines.
  if (has_pixels_inside(g.input) && g.taps() > 1 && chunk % 8 == 0) chunk = std::gcd<i64>(chunk, 16);
  output = make_panel(*this, target, false);
  input = make_panel(*this, target, true);
}

i64 WeightGemmTile::registers() const {
  const i64 words = g.dtype == DType::f64 ? 2 : 1;
  const auto rank = static_cast<i64>(g.rank);
  i64 count = warp_m() * warp_n() / 32 * words + (g.dynamic ? 56 : 36) + 2 * rank;
  count +=
      mma ? (warp_m() + warp_n()) / 2 : std::min(warp_m() + warp_n() / 2, warp_m() / 2 + warp_n()) * 3 / 4;
  if (g.taps() > 1) count += input.runs * (2 + rank);
  for (const WeightPanel* panel : {&output, &input}) {
    count += 2 * panel->passes + (g.dynamic && panel->along ? panel->accesses : 0);
    if (!panel->async)
      count += panel->passes * panel->accesses * ceil_div(panel->width * g.element_bytes(), 4);
  }
  return count;
}

double WeightGemmTile::step_cycles(const Target& target) const {
  constexpr double cache_bytes_per_cycle = 28;
  const i64 size = g.element_bytes();
  const double products = real(block_m * block_n * block_k);

  // A warp's instructions, and the cycles of the pipe to L1 and shared memory.
  double instructions = 20;
  double pipe = 0;
  if (mma) {
    const double words = real((warp_m() + warp_n()) * block_k * size) / 128;
    instructions += products * real(size) / real(4096 * warps) + words * (size == 2 ? 0.25 : 2.25);
    if (size == 4 && !input.along) instructions += 0.75 * words;
    pipe += words;
  } else {
    const double values = real((warp_m() / 4 + warp_n() / 8) * block_k);
    instructions += products / real(32 * warps) + values * (size == 2 ? 1.25 : 0.25);
    pipe += values * real(size) / 8;
  }
  double fetched = 0;
  for (const WeightPanel* panel : {&output, &input}) {
    const bool is_input = panel == &input;
    const i64 access_bytes = panel->width * size;
    const i64 per_run = is_input && g.taps() > 1 ? 7 : 1;
    instructions +=
        real(panel->passes * (16 + panel->runs * per_run + panel->accesses * (panel->async ? 1 : 3)));
    pipe += real(panel->passes * panel->accesses) *
            (1 + real(std::max<i64>(access_bytes / 4, 32 / panel->lanes)));

    const i64 channels = block_groups * (is_input ? g.group_in() : g.group_out());
    const i64 rows = std::min(is_input ? block_n : block_m, channels * (is_input ? g.taps() : 1));
    const i64 piece = size * (panel->along ? block_k : std::min(rows, channels));
    double bytes = real(rows * block_k * size) * real(piece + sector_bytes / 2) / real(piece);
    if (is_input && access_bytes < 16) bytes /= std::clamp(real(rows / chunk) / 2, 1.0, real(g.taps()));
    fetched += bytes;
  }

  const double math = std::max(products / product_rate(*this, target), instructions * real(warps) / 4);
  const double moves = std::max(pipe * real(warps), fetched / cache_bytes_per_cycle);
  return std::max(math, moves) + 0.25 * std::min(math, moves);
}

}  // namespace kstamp::detail::conv
