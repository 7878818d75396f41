// How a user's kernel is called. It is read from the PTX and kept with the cubin, so a launch needs no NVRTC.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kstamp/tensor.hpp"

namespace kstamp::jit {

struct Parameter {
  /// A pointer, a bool and an enum are integers to PTX. The values are the letters in a cache entry.
  enum class Kind : char { integer = 'i', floating = 'f', bytes = 'b' };

  Kind kind = Kind::bytes;
  std::size_t bytes = 0;
  // These are known only from a mangled name, so never for an `extern "C"` kernel.
  bool is_unsigned = false;
  std::optional<DType> points_at{};
};

/// As C++ spells it; the symbol itself where that is not mangled.
std::string demangled(const std::string& symbol);

struct Interface {
  std::string symbol{};  ///< The mangled name. Empty for a built-in kernel, which has no interface.
  std::vector<Parameter> parameters{};
  int max_threads = 0;  ///< From `__launch_bounds__`; 0 where there are none.

  /// Throws `compile_failed` where the PTX has no such kernel.
  static Interface from_ptx(std::string_view ptx, const std::string& symbol);

  /// As ` symbol=_Z1kPff bound=128 parameters=i8,f4`, for the notes of a cache entry.
  std::string to_notes() const;
  static Interface from_notes(std::string_view notes);
};

}  // namespace kstamp::jit
