#include "tune/floor.hpp"

#include <algorithm>

namespace kstamp::detail {
namespace {

/// In 10^12 a second. Operations are dense, with f32 sums.
struct Rates {
  std::string_view model;
  double bytes;
  double half;
  double tf32;
  double f32;
};

// For the H100 and the H200, about what the best kernels reach. For the others, nominal peaks.
constexpr Rates known_rates[] = {
    {"t4", 0.32, 65, 8.1, 8.1},     {"a100", 2.04, 312, 156, 19.5}, {"a10", 0.6, 125, 63, 31},
    {"rtx3090", 0.94, 71, 36, 36},  {"l4", 0.3, 121, 60, 30},       {"l40s", 0.86, 362, 183, 92},
    {"rtx4090", 1.01, 165, 83, 83}, {"h100", 3.0, 800, 400, 60},    {"h100-pcie", 2.0, 756, 378, 51},
    {"h200", 4.3, 800, 400, 60},    {"b200", 8.0, 2250, 1100, 75},  {"rtx5090", 1.79, 210, 105, 105},
};

}  // namespace

double floor_microseconds(const Op& op, const Target& target, Math math) {
  const std::string model = target.model();
  for (const Rates& rates : known_rates) {
    if (rates.model != model) continue;
    const double operations = size_of(op.sku().dtype) == 2 ? rates.half
                              : math == Math::tf32         ? rates.tf32
                                                           : rates.f32;
    const Work work = op.work();
    return std::max(work.bytes / rates.bytes, work.operations / operations) / 1e6;
  }
  return 0;
}

}  // namespace kstamp::detail
