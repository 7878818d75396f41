// Selection: one walk over the sources of candidates. They are, in order, the tuning records
// (plan/recorded.hpp), the cost model (plan/cost_model.hpp), and the kernels in the caches
// (plan/warmed_tiles.hpp).
#pragma once

#include "plan/access.hpp"
#include "plan/cost_model.hpp"

namespace kstamp::detail {

/// The first candidate, whether or not its kernels are cached. Throws, with the reason, if there is none.
Choice best_choice(const RuntimeState& runtime, const Op& op, const Demands& demands);
Choice best_choice(const RuntimeState& runtime, const Problem& problem, const Preference& preference);

/// As `best_choice`. Where nothing can be compiled it is the first candidate whose kernels are all cached, if
/// there is one.
Choice available_choice(const RuntimeState& runtime, const Problem& problem, const Preference& preference);

}  // namespace kstamp::detail
