// `kstamp::tune` for a descriptor, where some scalars have no type yet.
#pragma once

#include <map>

#include "kstamp/custom.hpp"
#include "ops/custom/formula.hpp"

namespace kstamp::detail::custom {

/// Each of `numbers` is the value of the scalar at its place, and takes the size of each candidate's
/// parameter.
TuneResult tune_with_numbers(const Runtime& runtime, const CustomDescriptor& descriptor,
                             const std::vector<TuneArgument>& arguments,
                             const std::map<std::size_t, Number>& numbers, const TuneOptions& options);

}  // namespace kstamp::detail::custom
