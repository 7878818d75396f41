// Reads the fields of a custom row that say how its kernel is launched and checked.
#pragma once

#include <string>

#include "api/workload/field.hpp"
#include "ops/custom/row_state.hpp"

namespace kstamp::detail::custom {

/// Each of these needs the first two.
inline constexpr const char* launch_fields[] = {"grid",        "block",     "shared_bytes", "cluster",
                                                "cooperative", "dependent", "arguments",    "variables",
                                                "reference",   "seed"};

/// A number, an expression in quotes, or a list of those.
Formulas read_formulas(const Field& field, std::size_t most);

/// A path in a row, which is relative to `folder`.
std::string read_path(const Field& field, const std::string& folder);

/// What `object` leaves out is as in `defaults`.
RowGeometry read_geometry(const Field& object, RowGeometry defaults = {});

/// The row's `arguments`, then its `variables`.
std::vector<RowArgument> read_arguments(const Field& row, const std::string& folder);

/// The row on one line, with absolute paths and no label.
std::string portable_text(json::Value row, const std::string& folder);

}  // namespace kstamp::detail::custom
