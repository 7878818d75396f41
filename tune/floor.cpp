#include "tune/floor.hpp"

#include <algorithm>

#include "jit/known_targets.hpp"

namespace kstamp::detail {

double floor_microseconds(const Op& op, const Target& target, Math math) {
  // The best kernels reach about this much of the memory's peak, on an H100 and on an H200.
  constexpr double attainable_share = 0.9;
  const jit::KnownTarget* known = jit::known_model(target);
  if (known == nullptr) return 0;
  const double teraflops = size_of(op.sku().dtype) == 2 ? known->teraflops.half
                           : math == Math::tf32         ? known->teraflops.tf32
                                                        : known->teraflops.f32;
  if (teraflops == 0) return 0;
  const Work work = op.work();
  return std::max(work.bytes / (attainable_share * known->memory_gb_per_second * 1e3),
                  work.operations / (teraflops * 1e6));
}

}  // namespace kstamp::detail
