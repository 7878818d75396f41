#include "base/json_document.hpp"

#include <iterator>
#include <list>

#include "base/printable.hpp"
#include "base/text.hpp"

namespace kstamp::json {
namespace {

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

bool has_point_or_exponent(std::string_view number) {
  return number.find_first_of(".eE") != std::string::npos;
}

}  // namespace

/// Fills a document in from the library's SAX events, within the limits.
class Document::Parser {
 public:
  Parser(const Progress& progress, Document& document) : progress_(progress), document_(document) {}

  const std::string& complaint() const { return complaint_; }

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool string(std::string& value) { return add(std::move(value)); }
  static bool binary(Value::binary_t& /*value*/) { return false; }
  bool number_integer(i64 value) { return add(value); }
  bool number_unsigned(std::uint64_t value) { return add(value); }
  bool number_float(double value, const std::string& written) {
    // Of two spellings, that of a long integer is the one for which a reader may refuse the row.
    std::string& spelling = document_.float_spellings_[value];
    if (spelling.empty() || !has_point_or_exponent(written)) spelling = written;
    return add(value);
  }

  bool key(std::string& name) {
    open_.back().key = std::move(name);
    key_line_ = progress_.token_line;
    return true;
  }
  bool start_object(std::size_t /*size*/) { return add(Value::object()); }
  bool start_array(std::size_t /*size*/) { return add(Value::array()); }
  bool end_object() { return close(); }
  bool end_array() { return close(); }

  bool parse_error(std::size_t /*position*/, const std::string& /*token*/, const std::exception& error) {
    return refuse(text("not valid JSON: {}", reason_of(error.what())));
  }

 private:
  /// A list or object whose end is still to come. Only the innermost grows, so none of them moves.
  struct Container {
    Value* value = nullptr;
    std::size_t id = 0;
    std::size_t entries = 0;
    std::string key{};  ///< Of the entry that is being read.
  };

  bool refuse(std::string complaint) {
    complaint_ = std::move(complaint);
    return false;
  }

  bool add(Value value) {
    const bool opens = value.is_structured();
    if (opens && open_.size() == max_depth)
      return refuse(text("lists and objects nest deeper than the limit of {}", max_depth));
    if (!open_.empty() && open_.back().entries == max_items)
      return refuse(text("a list or object has more than the limit of {} entries", max_items));
    Value& added = place_for(value);
    added = std::move(value);
    if (opens) open_.push_back({&added, last_id_});
    return true;
  }

  /// Makes room for the next value, and notes its line.
  Value& place_for(const Value& value) {
    if (open_.empty()) {
      document_.line_ = progress_.token_line;
      return document_.root;
    }
    Container& parent = open_.back();
    const bool is_item = parent.value->is_array();
    if (is_item) parent.key = std::to_string(parent.entries);
    ++parent.entries;
    const Place place{++last_id_, is_item ? progress_.token_line : key_line_};
    if (document_.places_.emplace(std::pair(parent.id, parent.key), place).second)
      return is_item ? parent.value->emplace_back() : (*parent.value)[parent.key];
    if (!document_.first_repeat) note_repeat(parent.value->at(parent.key), value);
    return repeats_.emplace_back();
  }

  void note_repeat(const Value& first, const Value& second) {
    std::vector<std::string> keys;
    for (const Container& container : open_) {
      if (container.value->is_object()) keys.push_back(container.key);
    }
    document_.first_repeat = {join(keys, "."), key_line_, document_.describe(first),
                              document_.describe(second)};
  }

  bool close() {
    open_.pop_back();
    return true;
  }

  const Progress& progress_;
  Document& document_;
  std::vector<Container> open_;
  std::list<Value> repeats_;  ///< The values of repeated keys, which are parsed and dropped.
  std::size_t last_id_ = 0;
  i64 key_line_ = 0;
  std::string complaint_;
};

Document Document::parse(Cursor& cursor) {
  const std::string_view window = cursor.rest.substr(0, max_bytes);
  Progress progress{window.data(), cursor.line, cursor.line};
  Document document;
  Parser parser(progress, document);
  const bool parsed = Value::sax_parse(ProgressIterator(window.data(), progress),
                                       ProgressIterator(window.data() + window.size(), progress), &parser,
                                       Value::input_format_t::json, /*strict=*/false);
  const auto taken = static_cast<std::size_t>(progress.next - window.data());
  if (!parsed && taken == max_bytes) {
    throw LineError(ErrorKind::bad_file, cursor.line,
                    text("the row is longer than the limit of {} MiB.", max_bytes >> 20));
  }
  if (!parsed) {
    const std::string start =
        progress.token_line == cursor.line ? "" : text(", in the row that starts on line {}", cursor.line);
    throw LineError(ErrorKind::bad_file, progress.token_line, parser.complaint() + start + ".");
  }
  cursor = {cursor.rest.substr(taken), progress.line};
  return document;
}

i64 Document::line_of(const Path& path) const {
  Place place{0, line_};
  for (const std::string& key : path) {
    const auto found = places_.find({place.id, key});
    if (found == places_.end()) break;
    place = found->second;
  }
  return place.line;
}

void Document::set(const std::string& key, Value value, const std::string& origin) {
  root[key] = std::move(value);
  if (const auto found = places_.find({0, origin}); found != places_.end()) places_[{0, key}] = found->second;
}

std::string Document::describe(const Value& value) const {
  if (!value.is_number_float()) return json::describe(value);
  const auto spelling = float_spellings_.find(value.get<double>());
  return spelling == float_spellings_.end() ? json::describe(value) : shortened(spelling->second);
}

bool Document::is_written_as_float(const Value& number) const {
  if (!number.is_number_float()) return false;
  const auto spelling = float_spellings_.find(number.get<double>());
  return spelling == float_spellings_.end() || has_point_or_exponent(spelling->second);
}

}  // namespace kstamp::json
