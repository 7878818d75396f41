// Holding an output to the values that the user expects, on the host.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "kstamp/custom.hpp"

namespace kstamp::detail::custom {

/// Bytes of which no element passes for the expected one, even where that is NaN or -1. There are none if
/// `nan_poison` throughout will do.
std::vector<std::byte> poison_for(const TuneArgument& argument);

/// Why values that a reference kernel made could let a wrong kernel pass; empty if they could not.
std::string doubt_about_expected(const TuneArgument& argument);

/// The first wrong element and how many there are; empty if all are right.
std::string find_fault(const TuneArgument& argument, std::span<const std::byte> given);

}  // namespace kstamp::detail::custom
