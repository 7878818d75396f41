#include "base/json.hpp"

#include <cmath>
#include <iterator>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/printable.hpp"
#include "base/text.hpp"

namespace kstamp::json {
namespace {

using Type = Value::Type;

/// How far the parser has read. The library's callbacks do not say.
struct Progress {
  const char* next;
  i64 line;
  i64 token_line;  ///< Of the last character that was not white space.
};

class ProgressIterator {
 public:
  using iterator_category = std::input_iterator_tag;
  using value_type = char;
  using difference_type = std::ptrdiff_t;
  using pointer = const char*;
  using reference = const char&;

  ProgressIterator(const char* position, Progress& progress) : position_(position), progress_(&progress) {}

  reference operator*() const { return *position_; }
  bool operator==(const ProgressIterator& other) const { return position_ == other.position_; }

  ProgressIterator& operator++() {
    const char taken = *position_++;
    progress_->next = position_;
    if (taken == '\n') {
      ++progress_->line;
    } else if (taken != ' ' && taken != '\t' && taken != '\r') {
      progress_->token_line = progress_->line;
    }
    return *this;
  }

 private:
  const char* position_;
  Progress* progress_;
};

/// The library's complaint, less its error code and its position, which counts from the start of the value.
std::string reason_of(std::string_view complaint) {
  const std::size_t dash = complaint.find(" - ");
  const std::size_t code = complaint.find("] ");
  if (dash != std::string_view::npos) {
    complaint.remove_prefix(dash + 3);
  } else if (code != std::string_view::npos) {
    complaint.remove_prefix(code + 2);
  }
  if (complaint.starts_with("invalid string: ill-formed UTF-8")) {
    return "a string is not UTF-8. Save the file as UTF-8 or UTF-16";
  }
  return printable(complaint);
}

/// Builds a `Value` from the library's SAX events.
class Builder {
 public:
  explicit Builder(const Progress& progress) : progress_(progress) {}

  Value take() { return std::move(root_); }
  const std::string& complaint() const { return complaint_; }

  bool null() { return add({}); }
  bool boolean(bool value) { return add({.type = Type::flag, .flag = value}); }
  bool string(std::string& value) { return add({.type = Type::string, .string = std::move(value)}); }
  static bool binary(nlohmann::json::binary_t& /*value*/) { return false; }

  bool number_integer(i64 value) { return number(static_cast<double>(value), value, std::to_string(value)); }
  bool number_unsigned(std::uint64_t value) {
    if (std::in_range<i64>(value)) return number_integer(static_cast<i64>(value));
    return number(static_cast<double>(value), std::nullopt, std::to_string(value));
  }
  bool number_float(double value, const std::string& written) {
    // From 2^53 on, a double may not be the integer that was written.
    const bool whole = std::abs(value) < 0x1p53 && value == std::trunc(value);
    return number(value, whole ? std::optional(static_cast<i64>(value)) : std::nullopt, written);
  }

  bool key(std::string& name) {
    key_ = std::move(name);
    key_line_ = progress_.token_line;
    return true;
  }
  bool start_object(std::size_t /*size*/) { return open(Type::object); }
  bool start_array(std::size_t /*size*/) { return open(Type::list); }
  bool end_object() { return close(); }
  bool end_array() { return close(); }

  bool parse_error(std::size_t /*position*/, const std::string& /*token*/, const std::exception& error) {
    return refuse(text("not valid JSON: {}", reason_of(error.what())));
  }

 private:
  bool refuse(std::string complaint) {
    complaint_ = std::move(complaint);
    return false;
  }

  bool number(double value, std::optional<i64> whole, std::string written) {
    return add({.type = Type::number, .number = value, .whole = whole, .string = std::move(written)});
  }

  bool add(Value value) {
    value.line = progress_.token_line;
    if (open_.empty()) {
      root_ = std::move(value);
      return true;
    }
    Value& parent = *open_.back();
    if (parent.items.size() == max_items) {
      return refuse(text("a list or object has more than the limit of {} entries", max_items));
    }
    if (parent.type == Type::object) {
      value.key = std::move(key_);
      value.line = key_line_;
    }
    parent.items.push_back(std::move(value));
    return true;
  }

  bool open(Type type) {
    if (open_.size() == max_depth) {
      return refuse(text("lists and objects nest deeper than the limit of {}", max_depth));
    }
    if (!add({.type = type})) return false;
    open_.push_back(open_.empty() ? &root_ : &open_.back()->items.back());
    return true;
  }

  bool close() {
    open_.pop_back();
    return true;
  }

  const Progress& progress_;
  Value root_;
  std::vector<Value*> open_;  ///< Only the innermost grows, so none of them moves.
  std::string key_;
  i64 key_line_ = 0;
  std::string complaint_;
};

}  // namespace

const Value* Value::find(std::string_view name) const {
  if (type != Type::object) return nullptr;
  for (const Value& member : items) {
    if (member.key == name) return &member;
  }
  return nullptr;
}

Value parse(Cursor& cursor) {
  const std::string_view window = cursor.rest.substr(0, max_bytes);
  Progress progress{window.data(), cursor.line, cursor.line};
  Builder builder(progress);
  const bool parsed = nlohmann::json::sax_parse(
      ProgressIterator(window.data(), progress), ProgressIterator(window.data() + window.size(), progress),
      &builder, nlohmann::json::input_format_t::json, /*strict=*/false);
  const auto taken = static_cast<std::size_t>(progress.next - window.data());
  if (!parsed && taken == max_bytes) {
    throw LineError(ErrorKind::bad_file, cursor.line,
                    text("the row is longer than the limit of {} MiB.", max_bytes >> 20));
  }
  if (!parsed) {
    const std::string start =
        progress.token_line == cursor.line ? "" : text(", in the row that starts on line {}", cursor.line);
    throw LineError(ErrorKind::bad_file, progress.token_line, builder.complaint() + start + ".");
  }
  cursor = {cursor.rest.substr(taken), progress.line};
  return builder.take();
}

std::string describe(const Value& value) {
  switch (value.type) {
  case Type::null: return "null";
  case Type::flag: return value.flag ? "true" : "false";
  case Type::number: return shortened(value.string);
  case Type::string: return excerpt(value.string);
  case Type::list: return "a list";
  case Type::object: return "an object";
  }
  return "unknown";
}

std::string quoted(std::string_view content) {
  return nlohmann::json(content).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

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
