// Compiler options and macros. Each is a constant whose name begins with a dash, so that it is swept, keyed
// and recorded as any other.
#pragma once

#include <string>
#include <string_view>

#include "jit/stamp.hpp"
#include "kstamp/tune.hpp"

namespace kstamp::detail::custom {

inline constexpr std::string_view macro_prefix = "-D";

inline bool is_option(std::string_view name) { return name.starts_with('-'); }

/// Throws `invalid_problem` for a wrong value, and for an option that kstamp does not pass on.
void add_option(jit::KernelSpec& spec, const std::string& name, const TuneValue& value);

struct Option {
  std::string name;
  TuneValue value;
};

/// From a word of a command line, as `--maxrregcount=128` or `-Xptxas -O1`.
Option read_option(std::string_view word);

/// The value that leaves an option out.
TuneValue absent_option(std::string_view name);

}  // namespace kstamp::detail::custom
