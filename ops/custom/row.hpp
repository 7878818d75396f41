// The workload row of a user's template, as a problem. It has no tensors, so its plan only compiles.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "kstamp/problem.hpp"

namespace kstamp {
class Constants;
}

namespace kstamp::detail::custom {

struct RowState;
struct TemplateState;

inline constexpr std::string_view op_name = "custom";

/// A row with no grid is a problem for each combination of its constants. One with a grid is a single
/// problem, whose candidates they are; `combination` is then the first that its constraints allow.
Problem problem_of(std::shared_ptr<const RowState> row, std::size_t combination);

/// Null for a built-in op.
std::shared_ptr<const RowState> row_state_of(const Problem& problem);
/// Of the combination that the problem was made with.
Constants constants_of(const Problem& problem);

/// One line, with absolute paths.
std::string row_of(const TemplateState& source, const std::vector<std::string>& entries,
                   const Constants& constants);

}  // namespace kstamp::detail::custom
