// Numbers that have no C++ type, those of Python and of a row, as arguments of a kernel.
#pragma once

#include "jit/interface.hpp"
#include "kstamp/custom.hpp"
#include "ops/custom/formula.hpp"

namespace kstamp::detail::custom {

/// In the size of the parameter at `place`. Throws `invalid_problem` where that is a struct, or cannot hold
/// the number. An integer given for a float, or the reverse, is left for the launch to refuse.
TuneArgument number_for(const Number& number, const jit::Interface& kernel, std::size_t place);

}  // namespace kstamp::detail::custom
