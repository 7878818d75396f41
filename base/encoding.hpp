// From the bytes of a text file to UTF-8.
#pragma once

#include <string>
#include <string_view>

namespace kstamp {

inline constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";

/// For a file that starts with an ASCII character or a byte order mark: decodes UTF-16, and leaves anything
/// else as it is. Throws `json::LineError` for damaged UTF-16.
std::string to_utf8(std::string bytes);

}  // namespace kstamp
