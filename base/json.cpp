#include "base/json.hpp"

#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/json_document.hpp"
#include "base/printable.hpp"
#include "base/text.hpp"

namespace kstamp::json {

Value parse_object(std::string_view text) {
  if (!text.starts_with('{')) fail(ErrorKind::bad_file, "it is no JSON object");
  Cursor cursor{text};
  Document document = Document::parse(cursor);
  if (cursor.rest.find_first_not_of(" \t\r\n") != std::string_view::npos)
    fail(ErrorKind::bad_file, "text follows its object");
  return std::move(document.root);
}

const Value* find(const Value& object, std::string_view name) {
  const auto found = object.find(std::string(name));
  return found == object.end() || found->is_null() ? nullptr : &*found;
}

const Value& member(const Value& object, std::string_view name, std::string_view type) {
  const auto found = object.find(std::string(name));
  if (found == object.end()) fail(ErrorKind::bad_file, "\"{}\" is missing", name);
  if (found->type_name() != type) fail(ErrorKind::bad_file, "\"{}\" cannot be {}", name, describe(*found));
  return *found;
}

std::optional<i64> whole(const Value& value) {
  if (!value.is_number()) return std::nullopt;
  if (value.is_number_unsigned() && !std::in_range<i64>(value.get<std::uint64_t>())) return std::nullopt;
  if (value.is_number_integer()) return value.get<i64>();
  // From 2^53 on, a double may not be the integer that was written.
  const auto number = value.get<double>();
  if (std::abs(number) < 0x1p53 && number == std::trunc(number)) return static_cast<i64>(number);
  return std::nullopt;
}

std::string describe(const Value& value) {
  if (value.is_array()) return "a list";
  if (value.is_object()) return "an object";
  return value.is_string() ? excerpt(value.get_ref<const std::string&>()) : value.dump();
}

std::string to_line(const Value& value) {
  if (value.is_array()) {
    std::vector<std::string> items;
    for (const Value& item : value) items.push_back(to_line(item));
    return list(items);
  }
  if (value.is_object()) {
    Object object;
    for (const auto& [key, item] : value.items()) object.raw(key, to_line(item));
    return object.text();
  }
  if (const std::optional<i64> integer = whole(value)) return std::to_string(*integer);
  if (value.is_number()) return number(value.get<double>());
  return value.dump(-1, ' ', false, Value::error_handler_t::replace);
}

std::string quoted(std::string_view content) { return to_line(Value(content)); }

std::string excerpt(std::string_view content) { return escape_controls(json::quoted(shortened(content))); }

std::string number(double value) {
  if (value == 0) return "0";
  return std::isfinite(value) ? text("{}", value) : "null";
}

std::string list(const std::vector<std::string>& items) { return text("[{}]", join(items)); }

Object& Object::raw(std::string_view key, std::string_view value) {
  members_ += kstamp::text("{}{}: {}", empty() ? "" : ", ", json::quoted(key), value);
  return *this;
}

}  // namespace kstamp::json
