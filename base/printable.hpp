// Users' text, made safe to show in a message, a table or a terminal. `json::excerpt` adds quotes.
#pragma once

#include <string>
#include <string_view>

namespace kstamp {

inline constexpr std::size_t longest_excerpt = 120;

/// With `...` in place of the middle of a text of more than `longest` bytes. No UTF-8 character is split.
std::string shortened(std::string_view content, std::size_t longest = longest_excerpt);

/// With JSON's escapes, as `\n` or `\u001b`, in place of control characters, line separators and
/// bidirectional overrides. The ASCII characters in `kept` stay.
std::string escape_controls(std::string_view content, std::string_view kept = {});

/// One short line: `shortened`, then `escape_controls`.
std::string printable(std::string_view content, std::size_t longest = longest_excerpt);

}  // namespace kstamp
