// fmt's formatter, compiled once. No other header of fmt may come first, so this file joins no other.
#define FMT_HEADER_ONLY
#include <fmt/format.h>

#include "base/text.hpp"

namespace kstamp {

std::string format_arguments(fmt::string_view format, fmt::format_args arguments) {
  return fmt::vformat(format, arguments);
}

}  // namespace kstamp
