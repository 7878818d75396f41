// The choices that tuning records make for a problem.
#pragma once

#include "kstamp/tune.hpp"
#include "plan/access.hpp"
#include "plan/select.hpp"

namespace kstamp::detail {

/// The problem's row with its pins and the forced strategy, since a winner among few says nothing of the
/// rest.
std::string record_key(const Problem& problem, const Preference& preference);

/// `named_choice` for values of any type.
NamedChoice recall(const Op& op, const Target& target, const std::string& strategy, const TuneValues& values);

/// Offers `take` the exact record, then the near ones, as far as they are possible and allowed. True once it
/// returns true. A record that should serve but cannot is a warning.
bool for_each_recorded(const RuntimeState& runtime, const Problem& problem, const Preference& preference,
                       const std::function<bool(Choice&)>& take);

/// The first of those, else the cost model's.
Choice best_choice(const RuntimeState& runtime, const Problem& problem, const Preference& preference);

}  // namespace kstamp::detail
