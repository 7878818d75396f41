// The shorthand of per-axis fields, whose meaning depends on several fields.
#pragma once

#include "api/workload/synonyms.hpp"

namespace kstamp::detail {

/// Rewrites a bare number in `input`, and "same" or "valid" in `padding`, as lists. Throws `FieldError` where
/// they are ambiguous. A field that is missing or malformed is left for the reader to refuse.
void expand_axis_shorthand(json::Document& row, const OpFields& fields,
                           const std::optional<LayoutRank>& stated);

}  // namespace kstamp::detail
