// Tuning records as a source of candidates.
#pragma once

#include "plan/access.hpp"
#include "plan/tiles.hpp"

namespace kstamp::tuning {
struct Setting;
}  // namespace kstamp::tuning

namespace kstamp::detail {

/// `named_choice` for a record's or a trial's setting, whose values may have any type.
NamedChoice named_choice(const Op& op, const Target& target, const tuning::Setting& setting);

/// Offers the problem's own record, then those of near problems, as far as they are possible and meet the
/// demands. A record that should serve but cannot is a warning.
bool offer_recorded(const RuntimeState& runtime, const Op& op, const Demands& demands, const Take& take);

}  // namespace kstamp::detail
