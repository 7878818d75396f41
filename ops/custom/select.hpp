// Choosing among the combinations of a user's constants.
#pragma once

#include <string>
#include <vector>

#include "kstamp/custom.hpp"
#include "plan/access.hpp"

namespace kstamp::detail::custom {

struct RowState;

struct Variant {
  Constants constants;
  LaunchGeometry geometry;
};

/// The combinations that a target can launch.
struct Variants {
  /// Throws if there is none. `launch` is as for `record_key`.
  Variants(const RuntimeState& runtime, const CustomDescriptor& descriptor, const std::string& launch = {});

  /// The recorded winner, else the first.
  const Variant& chosen() const { return all[winner.value_or(0)]; }

  std::vector<Variant> all;
  std::optional<std::size_t> winner;
};

/// A winner was checked for one source, one set of fixed constants and one size, so it serves no other.
/// `launch` is a row's `launch_digest`, or empty.
std::string record_key(const CustomDescriptor& descriptor, const std::string& launch);

/// A kernel for each entry of a custom row. Where it has a grid, they have the chosen constants.
std::vector<CustomKernel> select_all(const Runtime& runtime, const Problem& row);

/// For a custom row with a grid, the row of its chosen combination alone, and what chose it.
std::pair<Problem, ChosenBy> chosen_row(const RuntimeState& runtime, const RowState& row);

}  // namespace kstamp::detail::custom
