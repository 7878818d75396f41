// The names of the public enums and small types.
#include "base/text.hpp"
#include "kstamp/error.hpp"
#include "kstamp/tensor.hpp"

namespace kstamp {

std::string_view to_string(ErrorKind kind) {
  switch (kind) {
  case ErrorKind::invalid_problem: return "invalid_problem";
  case ErrorKind::unsupported: return "unsupported";
  case ErrorKind::buffer_too_small: return "buffer_too_small";
  case ErrorKind::bad_file: return "bad_file";
  case ErrorKind::compile_failed: return "compile_failed";
  case ErrorKind::no_compiler: return "no_compiler";
  case ErrorKind::no_device: return "no_device";
  case ErrorKind::driver: return "driver";
  case ErrorKind::cache: return "cache";
  case ErrorKind::not_cached: return "not_cached";
  }
  return "unknown";
}

std::string_view to_string(DType dtype) {
  for (const DTypeInfo& info : dtype_table) {
    if (info.dtype == dtype) return info.names[0];
  }
  return "unknown";
}

std::string_view to_string(Layout layout) {
  return layout == Layout::channels_last ? "channels_last" : "channels_first";
}

std::string_view to_string(Math math) { return math == Math::tf32 ? "tf32" : "exact"; }

std::string to_string(const Dims& dims) {
  std::vector<std::string> values;
  for (const std::int64_t value : dims) values.push_back(std::to_string(value));
  return text("[{}]", join(values));
}

void Dims::overflow() { fail(ErrorKind::invalid_problem, "a shape has at most {} axes", max_rank); }

}  // namespace kstamp
