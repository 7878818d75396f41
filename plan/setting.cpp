#include "plan/setting.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace kstamp {
namespace {

constexpr std::string_view outcome_names[] = {"timed",     "dropped",        "wrong",  "faulted",
                                              "timed_out", "compile_failed", "refused"};

}  // namespace

std::string_view to_string(Trial::Outcome outcome) { return outcome_names[static_cast<int>(outcome)]; }

namespace tuning {
namespace {

using Type = json::Value::Type;

bool looks_like_float(std::string_view number) { return number.find_first_of(".eE") != std::string::npos; }

TuneValue read_value(const json::Value& value) {
  if (value.type == Type::flag) return value.flag;
  if (value.type == Type::string) return value.string;
  if (value.type != Type::number) {
    fail(ErrorKind::bad_file, "{} is {}, but must be a number, a bool or a type's name",
         json::excerpt(value.key), json::describe(value));
  }
  if (value.whole && !looks_like_float(value.string)) return *value.whole;
  return value.number;
}

}  // namespace

std::string to_json(const TuneValue& value) {
  if (const auto* whole = std::get_if<i64>(&value)) return std::to_string(*whole);
  if (const auto* flag = std::get_if<bool>(&value)) return *flag ? "true" : "false";
  if (const auto* name = std::get_if<std::string>(&value)) return json::quoted(*name);
  const std::string number = json::number(std::get<double>(value));
  return looks_like_float(number) ? number : number + ".0";
}

std::string to_json(const TuneValues& values) {
  json::Object object;
  for (const auto& [name, value] : values) object.raw(name, to_json(value));
  return object.text();
}

std::string to_words(const TuneValues& values) {
  std::vector<std::string> words;
  for (const auto& [name, value] : values) {
    const auto* type = std::get_if<std::string>(&value);
    words.push_back(text("{}={}", name, type != nullptr ? *type : to_json(value)));
  }
  return join(words, " ");
}

json::Object& write_setting(json::Object& object, const Setting& setting) {
  return object.string("strategy", setting.strategy).raw("tile", to_json(setting.values));
}

Setting read_setting(const json::Value& object) {
  Setting setting{member(object, "strategy", Type::string).string};
  for (const json::Value& value : member(object, "tile", Type::object).items)
    setting.values[value.key] = read_value(value);
  return setting;
}

std::optional<Trial::Outcome> outcome_named(std::string_view name) {
  const auto* found = std::find(std::begin(outcome_names), std::end(outcome_names), name);
  if (found == std::end(outcome_names)) return std::nullopt;
  return static_cast<Trial::Outcome>(found - std::begin(outcome_names));
}

std::string text_of(const json::Value& value) {
  if (value.type == Type::null) return "null";
  if (value.type == Type::flag) return value.flag ? "true" : "false";
  if (value.type == Type::string) return json::quoted(value.string);
  if (value.type == Type::number)
    return value.whole ? std::to_string(*value.whole) : json::number(value.number);
  if (value.type == Type::list) {
    std::vector<std::string> items;
    for (const json::Value& item : value.items) items.push_back(text_of(item));
    return json::list(items);
  }
  json::Object object;
  for (const json::Value& item : value.items) object.raw(item.key, text_of(item));
  return object.text();
}

json::Value parse_object(std::string_view text) {
  if (!text.starts_with('{')) fail(ErrorKind::bad_file, "it is no JSON object");
  json::Cursor cursor{text};
  json::Value object = json::parse(cursor);
  if (cursor.rest.find_first_not_of(" \t\r\n") != std::string_view::npos)
    fail(ErrorKind::bad_file, "text follows its object");
  return object;
}

const json::Value& member(const json::Value& object, std::string_view name, Type type) {
  const json::Value* value = object.find(name);
  if (value == nullptr) fail(ErrorKind::bad_file, "\"{}\" is missing", name);
  if (value->type != type) fail(ErrorKind::bad_file, "\"{}\" cannot be {}", name, json::describe(*value));
  return *value;
}

}  // namespace tuning
}  // namespace kstamp
