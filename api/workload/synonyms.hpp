// The words that users bring from PyTorch and other libraries: those that a row may use, and advice on the
// rest.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.hpp"

namespace kstamp::detail {

/// The fields that an op reads. They decide which synonyms and shorthand its rows may use.
struct OpFields {
  std::vector<std::string> names{};
  std::size_t fixed_rank = 0;  ///< The number of spatial axes; 0 where the row's `input` sets it.

  bool has(std::string_view name) const;
};

/// The number of spatial axes that a layout such as NCHW states.
struct LayoutRank {
  std::string layout;  ///< As the row has it.
  std::size_t rank;
};

/// Rewrites a built-in op's row with kstamp's own names for fields and values. Throws `FieldError`.
std::optional<LayoutRank> replace_synonyms(json::Document& row, const OpFields& fields);

/// What to write in place of an unknown field of a row; empty where there is no particular advice.
std::string_view advice_on_field(std::string_view op, std::string_view field);
/// The same for an unknown value of `field`.
std::string_view advice_on_value(std::string_view field, std::string_view value);

}  // namespace kstamp::detail
