#include "base/encoding.hpp"

#include <algorithm>
#include <array>

#include "base/json.hpp"

namespace kstamp {
namespace {

[[noreturn]] void fail_after(std::string_view before, const char* message) {
  throw json::LineError(ErrorKind::bad_file, 1 + std::count(before.begin(), before.end(), '\n'), message);
}

void append_utf8(std::string& out, char32_t code) {
  constexpr std::array<char32_t, 4> lead_bits = {0x00, 0xC0, 0xE0, 0xF0};
  const int trailing = (code >= 0x80 ? 1 : 0) + (code >= 0x800 ? 1 : 0) + (code >= 0x10000 ? 1 : 0);
  out += static_cast<char>(lead_bits[trailing] | code >> (6 * trailing));
  for (int i = trailing - 1; i >= 0; --i) out += static_cast<char>(0x80 | (code >> (6 * i) & 0x3F));
}

std::string from_utf16(std::string_view bytes, bool big_endian) {
  std::string out;
  std::size_t at = 0;
  const auto next_unit = [&] {
    if (bytes.size() - at < 2) fail_after(out, "the UTF-16 text ends in the middle of a character.");
    const char32_t first = static_cast<unsigned char>(bytes[at++]);
    const char32_t second = static_cast<unsigned char>(bytes[at++]);
    return big_endian ? first << 8 | second : second << 8 | first;
  };
  while (at < bytes.size()) {
    char32_t code = next_unit();
    if (code >= 0xD800 && code < 0xE000) {
      const char32_t low = next_unit();
      if (code >= 0xDC00 || low < 0xDC00 || low >= 0xE000) fail_after(out, "the UTF-16 text is damaged.");
      code = 0x10000 + ((code - 0xD800) << 10) + (low - 0xDC00);
    }
    append_utf8(out, code);
  }
  return out;
}

}  // namespace

std::string to_utf8(std::string bytes) {
  if (bytes.size() < 2) return bytes;
  // A zero byte in the first character tells UTF-16 that has no byte order mark.
  if (bytes.starts_with("\xFF\xFE") || (bytes[0] != 0 && bytes[1] == 0)) return from_utf16(bytes, false);
  if (bytes.starts_with("\xFE\xFF") || (bytes[0] == 0 && bytes[1] != 0)) return from_utf16(bytes, true);
  return bytes;
}

}  // namespace kstamp
