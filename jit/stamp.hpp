// Stamping: a template and typed constants become one kernel's source.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "jit/template.hpp"

namespace kstamp::jit {

/// Stamped as `using NAME = text;`.
struct TypeName {
  std::string text;
};

/// CUDA code in `x` and `parameters`, stamped as a type `NAME` whose static
/// `apply<class X, bool FAST = false>(x, parameters...)` runs `statements` and returns `text`. Every value is
/// an `X`.
struct Expression {
  std::string text;
  std::vector<std::string> parameters{};
  std::string statements{};
};

struct Constant {
  std::string name;
  std::variant<bool, int, std::int64_t, float, double, TypeName, Expression> value;
};

/// Everything that decides a kernel's code, but for the architecture and the compiler.
struct KernelSpec {
  std::shared_ptr<const Template> source;
  std::string entry;  ///< An `extern "C"` kernel; in a user's template, any C++ name of one.
  std::vector<Constant> constants;

  // For a user's template alone.
  std::string macros{};  ///< `#define` lines.
  std::vector<std::string> options{};
  /// Where one cubin holds several entries, all of them. The cubin's key is then the same for each `entry`.
  std::vector<std::string> entries{};

  std::span<const std::string> compiled_entries() const {
    return entries.empty() ? std::span(&entry, 1) : std::span(entries);
  }
};

/// The template's text with the constants defined after its leading `#include <...>` lines. So a constant can
/// name a type from those headers, and every `#include "..."` sees the constants. Line numbers stay the
/// template's. jit/user_stamp.hpp has the rules for a user's template.
std::string stamp(const KernelSpec& spec);

/// All that the compiler gets.
struct Stamped {
  std::string main;
  std::vector<SourceFile> headers{};
};

Stamped stamp_with_headers(const KernelSpec& spec);

/// The C++ declaration of one constant.
std::string definition(const Constant& constant);

/// The kernel in words: template, entries, constants and options. With the template's digest it identifies
/// the source.
std::string describe(const KernelSpec& spec);

}  // namespace kstamp::jit
