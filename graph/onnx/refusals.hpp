// The parts of a model that cannot be compiled, gathered for one error.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/integer.hpp"

namespace kstamp::graph::onnx {

class Refusals {
 public:
  /// `kind` is the node's operator, or "input" or "output".
  void add(std::string_view name, std::string_view kind, const std::string& reason);
  /// Offers a value that a refused node reads as an output to cut the model at.
  void add_cut(std::string_view value);

  bool empty() const { return count_ == 0; }
  /// A line for each operator and reason, then the remedy.
  std::string message() const;

 private:
  struct Group {
    std::string kind, reason;
    std::vector<std::string> names{};  ///< The first few.
    i64 count = 0;
  };

  std::vector<Group> groups_;
  std::map<std::string, i64> unlisted_;  ///< Counts by operator, past the last group.
  std::vector<std::string> cuts_;
  i64 count_ = 0;
};

}  // namespace kstamp::graph::onnx
