// The cost model as a source of candidates: a pure function of the problem and the target.
#pragma once

#include "plan/choice.hpp"

namespace kstamp::detail {

/// Offers every choice that meets the demands. The winners at round sizes lead. The rest follow the op's
/// order of strategies, and their cost among strategies that `are_ranked_together`. Throws, with each
/// strategy's reason, if there is no choice.
bool offer_estimated(const Op& op, const Target& target, const Demands& demands, const Take& take);

/// `offer_estimated` for a preference.
void for_each_choice(const Op& op, const Target& target, const Preference& preference, const Take& take);
/// The first of those: the plan of a problem that was never tuned.
Choice first_choice(const Op& op, const Target& target, const Preference& preference = {});

}  // namespace kstamp::detail
