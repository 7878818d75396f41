// Reading one JSON value as a number, a word or a list, with errors that name it and its line.
#pragma once

#include <algorithm>
#include <cmath>

#include "api/workload/synonyms.hpp"
#include "base/json_document.hpp"
#include "plan/fields.hpp"

namespace kstamp::detail {

inline std::string advice_or_suggestion(std::string_view advice, std::string_view given,
                                        const std::vector<std::string>& valid) {
  return advice.empty() ? suggest(given, valid) : std::string(advice);
}

/// A value of a row, and where it stands there.
class Field {
 public:
  /// The row itself.
  explicit Field(const json::Document& row) : Field(row, row.root, {}, {}) {}

  const json::Value& value() const { return value_; }
  const std::string& key() const { return path_.back(); }
  const std::string& name() const { return name_; }
  Field member(const std::string& key) const {
    return child(value_.at(key), key, path_.empty() ? key : name_ + "." + key);
  }

  /// A null, as a script writes for "none", counts as absent.
  std::optional<Field> find(const std::string& key) const {
    return json::find(value_, key) != nullptr ? std::optional(member(key)) : std::nullopt;
  }

  Field require(const std::string& key) const {
    if (!find(key)) reject(text("{} is missing.", json::excerpt(path_.empty() ? key : name_ + "." + key)));
    return member(key);
  }

  /// `wanted` describes the object, for a value that is none.
  void allow_only(const std::vector<std::string>& keys, std::string_view wanted) const {
    for (const Field& field : members(wanted)) {
      if (std::ranges::count(keys, field.key()) == 0) field.reject_unknown(keys);
    }
  }

  [[noreturn]] void reject(const std::string& message, ErrorKind kind = ErrorKind::invalid_problem) const {
    throw json::LineError(kind, row_.line_of(path_), message);
  }

  [[noreturn]] void must_be(std::string_view wanted) const {
    reject(text("{} must be {}, not {}.", json::excerpt(name_), wanted, row_.describe(value_)));
  }

  i64 integer() const {
    if (const std::optional<i64> whole = json::whole(value_)) return *whole;
    must_be(value_.is_number() && std::abs(number()) >= 0x1p53 ? "an integer of at most 64 bits, in digits"
                                                               : "a whole number");
  }

  double number() const { return checked(value_.is_number(), "a number").get<double>(); }
  bool flag() const { return checked(value_.is_boolean(), "true or false").get<bool>(); }
  std::string string() const { return checked(value_.is_string(), "a string").get<std::string>(); }

  /// A list's items; any other value stands for a list of one.
  std::vector<Field> items() const {
    if (!value_.is_array()) return {*this};
    std::vector<Field> items;
    for (const json::Value& item : value_) items.push_back(child(item, std::to_string(items.size()), name_));
    return items;
  }

  /// A list's items, which messages name by their place, from 1.
  std::vector<Field> numbered_items() const {
    std::vector<Field> numbered = items();
    for (std::size_t i = 0; i < numbered.size(); ++i) numbered[i].name_ += text(".{}", i + 1);
    return numbered;
  }

  /// An object's members, less those that are null.
  std::vector<Field> members(std::string_view wanted) const {
    std::vector<Field> members;
    for (const auto& [key, item] : checked(value_.is_object(), wanted).items()) {
      if (!item.is_null()) members.push_back(member(key));
    }
    return members;
  }

  Dims dims() const {
    const std::vector<Field> values = items();
    if (values.size() > Dims::max_rank) {
      reject(text("{} has {} values, but no tensor has more than {} axes.", json::excerpt(name_),
                  values.size(), Dims::max_rank));
    }
    Dims dims;
    for (const Field& item : values) dims.push_back(item.integer());
    return dims;
  }

  /// The position of `word` among `valid`, in any letter case.
  std::size_t index_of(const std::string& word, const std::vector<std::string>& valid) const {
    const auto found = std::find(valid.begin(), valid.end(), lower_case(word));
    if (found != valid.end()) return static_cast<std::size_t>(found - valid.begin());
    reject(text("{} cannot be {}. {}", json::excerpt(name_), json::excerpt(word),
                advice_or_suggestion(advice_on_value(name_, word), word, valid)));
  }

  [[noreturn]] void reject_unknown(const std::vector<std::string>& valid,
                                   std::string_view advice = {}) const {
    reject(text("unknown field {}. {}", json::excerpt(name_), advice_or_suggestion(advice, key(), valid)));
  }

 private:
  Field(const json::Document& row, const json::Value& value, json::Path path, std::string name)
      : row_(row), value_(value), path_(std::move(path)), name_(std::move(name)) {}

  Field child(const json::Value& value, std::string key, std::string name) const {
    json::Path path = path_;
    path.push_back(std::move(key));
    return {row_, value, std::move(path), std::move(name)};
  }

  const json::Value& checked(bool has_right_type, std::string_view wanted) const {
    if (!has_right_type) must_be(wanted);
    return value_;
  }

  const json::Document& row_;
  const json::Value& value_;
  json::Path path_;
  std::string name_;  ///< For messages, with no list indices: `tensors.input.align`.
};

inline int read_choice(const Field& field, std::span<const Spelling> spellings) {
  std::vector<std::string> valid;
  for (const Spelling& spelling : spellings) valid.emplace_back(spelling.word);
  return spellings[field.index_of(field.string(), valid)].value;
}

inline TensorLayout read_tensor_layout(const Field& tensor) {
  TensorLayout layout;
  for (const Field& field : tensor.members(R"(an object such as {"strides": [64, 1], "align": 2})")) {
    if (field.key() == "strides") {
      layout.strides = field.dims();
    } else if (field.key() == "align") {
      layout.align = field.integer();
    } else {
      field.reject_unknown({"strides", "align"});
    }
  }
  return layout;
}

inline TensorLayouts read_tensor_layouts(const Field& field) {
  TensorLayouts layouts;
  for (const Field& tensor : field.members(R"(an object such as {"input": {"align": 2}})"))
    layouts[tensor.key()] = read_tensor_layout(tensor);
  return layouts;
}

}  // namespace kstamp::detail
