// A CUDA template together with every header that it reaches.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/digest.hpp"
#include "jit/toolkit.hpp"

namespace kstamp::jit {

struct SourceFile {
  std::string name;
  std::string text;
};

/// What sets a user's template apart from a built-in one. Its texts decide the two flags.
struct UserTraits {
  bool uses_toolkit = false;
  bool uses_runtime_api = false;  ///< It may name something that `--minimal` takes away.
  Toolkit toolkit{};
  /// Of the names and texts of the user's own files. Tuning records hold it, so no release may change it.
  Digest own_digest{};
  std::set<std::string> included_macros{};  ///< Each `NAME` of an `#include NAME`.
};

struct Template {
  /// The text of a header by the name that includes it; nothing where the name is unknown.
  using Finder = std::function<std::optional<std::string>(const std::string& name)>;

  /// A file of templates/, as `conv/direct_tiled.cu`.
  static std::shared_ptr<const Template> builtin(const std::string& name);
  static std::shared_ptr<const Template> from_source(SourceFile main, const Finder& find);

  SourceFile main;
  std::vector<SourceFile> headers;
  Digest digest;  ///< Of all names and texts.
  std::optional<UserTraits> user;
};

/// The names in a file's `#include` lines, whatever `#if` or comment they stand in.
std::vector<std::string> included_names(std::string_view source);

/// A `Template::Finder` over the files that the build embeds.
std::optional<std::string> find_builtin(const std::string& name);

}  // namespace kstamp::jit
