#include "base/printable.hpp"

#include "base/text.hpp"

namespace kstamp {
namespace {

struct Control {
  unsigned code = 0;
  std::size_t bytes = 0;  ///< Of its UTF-8 encoding; 0 where there is no control character.
};

Control leading_control(std::string_view content) {
  const auto byte = [&](std::size_t at) -> unsigned {
    return at < content.size() ? static_cast<unsigned char>(content[at]) : 0;
  };
  if (byte(0) < 0x20 || byte(0) == 0x7f) return {byte(0), 1};
  if (byte(0) == 0xc2 && byte(1) >= 0x80 && byte(1) < 0xa0) return {byte(1), 2};
  if (byte(0) != 0xe2 || (byte(1) & 0xc0) != 0x80 || (byte(2) & 0xc0) != 0x80) return {};
  const unsigned code = 0x2000 | (byte(1) & 0x3f) << 6 | (byte(2) & 0x3f);
  const bool moves_text = (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
  return moves_text ? Control{code, 3} : Control{};
}

std::size_t start_of_character(std::string_view content, std::size_t at) {
  constexpr int most_trailing_bytes = 3;
  for (int i = 0; i < most_trailing_bytes && at > 0 && (content[at] & 0xc0) == 0x80; ++i) --at;
  return at;
}

}  // namespace

std::string shortened(std::string_view content, std::size_t longest) {
  if (content.size() <= longest) return std::string(content);
  const std::size_t tail = longest / 3;
  return text("{}...{}", content.substr(0, start_of_character(content, longest - tail)),
              content.substr(start_of_character(content, content.size() - tail)));
}

std::string escape_controls(std::string_view content, std::string_view kept) {
  std::string escaped;
  escaped.reserve(content.size());
  while (!content.empty()) {
    const Control control = leading_control(content);
    if (control.bytes == 0 || kept.find(content.front()) != std::string_view::npos) {
      escaped += content.front();
      content.remove_prefix(1);
      continue;
    }
    escaped += control.code == '\n' ? "\\n" : text("\\u{:04x}", control.code);
    content.remove_prefix(control.bytes);
  }
  return escaped;
}

std::string printable(std::string_view content, std::size_t longest) {
  return escape_controls(shortened(content, longest));
}

}  // namespace kstamp
