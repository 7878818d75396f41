// The choices of a built-in op that the tuner times.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "plan/choice.hpp"

namespace kstamp::detail {

/// Values in place of some axes' own.
using SweptAxes = std::map<std::string, std::vector<i64>>;

/// What is worth timing: every tile of the first strategy and of those ranked with it, and the best few of
/// the other recommended ones. Where a strategy has one of the `swept` axes, the first such strategy is the
/// one that is taken whole.
std::vector<Choice> tuning_choices(const Op& op, const Target& target, const Preference& preference,
                                   const SweptAxes& swept);

}  // namespace kstamp::detail
