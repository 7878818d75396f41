// A kernel's cache key. The compiler's build is filed beside the key, not in it.
#pragma once

#include <span>

#include "cache/bytes.hpp"
#include "jit/stamp.hpp"

namespace kstamp::jit {

/// Raise this with any change to what `stamp` makes of a spec, or to what is done to a cubin: keys hold the
/// spec and neither of those.
inline constexpr int stamp_version = 3;

/// The part of a key that all kernels share.
inline Digest settings_digest(std::span<const std::string_view> compiler_options) {
  std::string settings = std::to_string(stamp_version);
  for (const std::string_view option : compiler_options) settings.append("\n").append(option);
  return digest(settings);
}

/// `words` is the architecture and `describe(spec)`.
inline Digest key_of(const KernelSpec& spec, std::string_view words, const Digest& settings) {
  const Digest parts[] = {settings, spec.source->digest, digest(words)};
  return digest(cache::bytes_of(parts));
}

}  // namespace kstamp::jit
