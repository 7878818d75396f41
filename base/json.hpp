// Reading and writing JSON with nlohmann/json. A file that looks into a `Value` includes <nlohmann/json.hpp>.
#pragma once

#include <concepts>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/integer.hpp"
#include "kstamp/error.hpp"

namespace kstamp::json {

/// An object's members keep the order of the text.
using Value = nlohmann::ordered_json;

class Document;

/// Limits of one parsed value: its text, its nesting, and the entries of each list or object in it.
inline constexpr std::size_t max_bytes = std::size_t{1} << 20;
inline constexpr std::size_t max_depth = 16;
inline constexpr std::size_t max_items = 256;

/// A fault at one line of a text.
class LineError : public Error {
 public:
  LineError(ErrorKind kind, i64 line, const std::string& message) : Error(kind, message), line_(line) {}
  i64 line() const noexcept { return line_; }

 private:
  i64 line_;
};

/// Reads text that is one JSON object and nothing else. Throws `bad_file`.
Value parse_object(std::string_view text);

/// An object's member, or null where it is absent or JSON's `null`.
const Value* find(const Value& object, std::string_view name);
/// A member of the type "string", "number" or "object". Throws `bad_file` where the object has none.
const Value& member(const Value& object, std::string_view name, std::string_view type);
/// A number that is exactly a 64-bit integer, however it was written: 3, 3.0 or 3e0.
std::optional<i64> whole(const Value& value);

/// A value as a message names it: `"abc"`, `2.5`, `a list`.
std::string describe(const Value& value);

/// One line, spelled as `Object` spells it. A whole number has no point.
std::string to_line(const Value& value);
/// A JSON string. Bytes that are not UTF-8 become U+FFFD.
std::string quoted(std::string_view content);
/// As `quoted`, cut to a length that suits a message.
std::string excerpt(std::string_view content);
/// The shortest text that reads back as the same number; `null` if it is not finite.
std::string number(double value);
/// `items` are JSON already.
std::string list(const std::vector<std::string>& items);

/// Writes one line as rows and records spell it, which `Value::dump` cannot: `{"a": 1, "b": [2, 3]}`.
class Object {
 public:
  /// `value` is JSON already.
  Object& raw(std::string_view key, std::string_view value);
  Object& string(std::string_view key, std::string_view value) { return raw(key, quoted(value)); }
  Object& number(std::string_view key, double value) { return raw(key, json::number(value)); }
  Object& flag(std::string_view key, bool value) { return raw(key, value ? "true" : "false"); }
  Object& integer(std::string_view key, std::integral auto value) { return raw(key, std::to_string(value)); }

  bool empty() const { return members_.empty(); }
  std::string text() const { return "{" + members_ + "}"; }

 private:
  std::string members_;
};

}  // namespace kstamp::json
