// How kstamp reports failure. It never exits or aborts.
#pragma once

#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

namespace kstamp {

/// What went wrong. Later releases may add kinds.
enum class ErrorKind {
  invalid_problem,   ///< A descriptor, tensor or option is wrong in itself.
  unsupported,       ///< Valid, but this plan, strategy, tile or GPU cannot serve it.
  buffer_too_small,  ///< A tensor's buffer or the workspace is shorter than it must be.
  bad_file,          ///< A file that the caller named is missing, malformed or damaged.
  compile_failed,    ///< NVRTC refused the source; the message carries its log.
  no_compiler,       ///< A kernel must be compiled, and no NVRTC was found that suits driver and GPU.
  no_device,         ///< There is no driver, or no GPU.
  driver,            ///< A Driver API call failed, or the stream is another GPU's.
  cache,             ///< The disk cache could not do what was demanded of it.
  not_cached,        ///< Compiling is switched off, and no warmed kernel serves the problem.
};

std::string_view to_string(ErrorKind kind);

/// The one exception type that kstamp throws.
class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  ErrorKind kind() const noexcept { return kind_; }

 private:
  ErrorKind kind_;
};

/// The answer of `can_implement`: true when the call would run, else the error that it would throw.
struct Verdict {
  std::optional<ErrorKind> error{};
  std::string message{};

  explicit operator bool() const noexcept { return !error; }
};

}  // namespace kstamp
