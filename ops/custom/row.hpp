// The workload row of a user's template. It has no tensors, so its plan only compiles.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace kstamp {
class Constants;
}

namespace kstamp::detail::custom {

struct TemplateState;

inline constexpr std::string_view op_name = "custom";

inline constexpr std::string_view why_it_cannot_run =
    "a custom row serves `warm` and `show`. Running or tuning it needs arguments and a reference, so that "
    "goes through the API: see docs/custom.md.";

/// One line, with absolute paths.
std::string row_of(const TemplateState& source, const std::vector<std::string>& entries,
                   const Constants& constants);

}  // namespace kstamp::detail::custom
