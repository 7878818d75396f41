// A parsed JSON value, with what an error message needs from its text: lines, spellings and repeated keys.
#pragma once

#include <map>
#include <nlohmann/json.hpp>

#include "base/json.hpp"

namespace kstamp::json {

/// The text that is still to be read, and the line on which it starts.
struct Cursor {
  std::string_view rest;
  i64 line = 1;
};

/// The keys that lead from the root to a value. A list's item has its index for a key.
using Path = std::vector<std::string>;

class Document {
 public:
  /// The second member of one name in an object. `root` holds only the first.
  struct Repeat {
    std::string name;  ///< As `tensors.input`.
    i64 line = 0;
    std::string first;  ///< The two values, described.
    std::string second;
  };

  /// For a value that has no text. Its lines are 0.
  explicit Document(Value value = {}) : root(std::move(value)) {}

  /// Reads the object or list at the cursor, and moves just past it. Throws a `LineError` of kind `bad_file`.
  static Document parse(Cursor& cursor);

  /// The line of the key at the end of `path`, or of as much of the path as the text has.
  i64 line_of(const Path& path = {}) const;
  /// Sets a member of the root, whose faults are then reported at the lines of the member `origin`.
  void set(const std::string& key, Value value, const std::string& origin);

  /// As `json::describe`, with a number spelled as in the text.
  std::string describe(const Value& value) const;
  /// Whether a number has a point or an exponent. An integer beyond 64 bits is parsed as a float too.
  bool is_written_as_float(const Value& number) const;

  Value root;
  std::optional<Repeat> first_repeat;

 private:
  class Parser;

  struct Place {
    std::size_t id = 0;  ///< The root has 0.
    i64 line = 0;
  };

  i64 line_ = 0;
  std::map<std::pair<std::size_t, std::string>, Place> places_;  ///< By the parent's id, and the key.
  std::map<double, std::string> float_spellings_;
};

}  // namespace kstamp::json
