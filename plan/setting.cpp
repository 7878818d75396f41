#include "plan/setting.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/text.hpp"

namespace kstamp {
namespace {

constexpr std::string_view outcome_names[] = {"timed",     "dropped",        "wrong",  "faulted",
                                              "timed_out", "compile_failed", "refused"};

}  // namespace

std::string_view to_string(Trial::Outcome outcome) { return outcome_names[static_cast<int>(outcome)]; }

namespace tuning {
namespace {

bool looks_like_float(std::string_view number) { return number.find_first_of(".eE") != std::string::npos; }

TuneValue read_value(const std::string& name, const json::Value& value) {
  if (value.is_boolean()) return value.get<bool>();
  if (value.is_string()) return value.get<std::string>();
  if (!value.is_number()) {
    fail(ErrorKind::bad_file, "{} is {}, but must be a number, a bool or a type's name", json::excerpt(name),
         json::describe(value));
  }
  if (value.is_number_integer() && json::whole(value)) return value.get<i64>();
  return value.get<double>();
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
  Setting setting{json::member(object, "strategy", "string").get<std::string>()};
  for (const auto& [name, value] : json::member(object, "tile", "object").items())
    setting.values[name] = read_value(name, value);
  return setting;
}

std::optional<Trial::Outcome> outcome_named(std::string_view name) {
  const auto* found = std::find(std::begin(outcome_names), std::end(outcome_names), name);
  if (found == std::end(outcome_names)) return std::nullopt;
  return static_cast<Trial::Outcome>(found - std::begin(outcome_names));
}

}  // namespace tuning
}  // namespace kstamp
