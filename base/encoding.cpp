#include "base/encoding.hpp"

#include <iconv.h>

#include <algorithm>
#include <cerrno>

#include "base/json.hpp"

namespace kstamp {
namespace {

[[noreturn]] void fail_after(std::string_view before, const char* message) {
  throw json::LineError(ErrorKind::bad_file, 1 + std::count(before.begin(), before.end(), '\n'), message);
}

std::string from_utf16(std::string& bytes, const char* encoding) {
  // Two bytes become at most three.
  std::string out(bytes.size() / 2 * 3, '\0');
  iconv_t converter = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<std::intptr_t>(converter) == -1)
    fail_after({}, "this system's iconv cannot read UTF-16.");
  char* from = bytes.data();
  char* to = out.data();
  std::size_t unread = bytes.size();
  std::size_t room = out.size();
  iconv(converter, &from, &unread, &to, &room);
  const bool is_cut_short = errno == EINVAL;
  iconv_close(converter);
  out.resize(out.size() - room);
  if (unread == 0) return out;
  fail_after(out, is_cut_short ? "the UTF-16 text ends in the middle of a character."
                               : "the UTF-16 text is damaged.");
}

}  // namespace

std::string to_utf8(std::string bytes) {
  if (bytes.size() < 2) return bytes;
  // A zero byte in the first character tells UTF-16 that has no byte order mark.
  if (bytes.starts_with("\xFF\xFE") || (bytes[0] != 0 && bytes[1] == 0)) return from_utf16(bytes, "UTF-16LE");
  if (bytes.starts_with("\xFE\xFF") || (bytes[0] == 0 && bytes[1] != 0)) return from_utf16(bytes, "UTF-16BE");
  return bytes;
}

}  // namespace kstamp
