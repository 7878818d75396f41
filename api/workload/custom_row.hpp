// Reads the custom rows of workload files, each of which may stand for many kernels.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/json.hpp"
#include "kstamp/problem.hpp"

namespace kstamp {
class CustomTemplate;
}

namespace kstamp::detail::custom {

inline constexpr std::size_t max_combinations_in_row = 16384;
/// These two limit all rows with lists that one `RowReader` reads.
inline constexpr std::size_t max_total_combinations = 65536;
inline constexpr std::size_t max_expanded_bytes = std::size_t{256} << 20;

/// Its rows share their templates, and the limits on their total.
class RowReader {
 public:
  /// One problem for each combination of the row's lists. Its paths are relative to `folder`, which is empty
  /// or ends in a slash. The row is known to have "template" and "entry". Throws `FieldError`.
  std::vector<Problem> read(const json::Document& row, const std::string& folder);

 private:
  void count(const json::Document& row, std::size_t combinations);

  /// By the template's path, followed by its include folders.
  std::map<std::vector<std::string>, std::shared_ptr<const CustomTemplate>> templates_;
  std::size_t combinations_ = 0;
  std::size_t expanded_bytes_ = 0;
};

}  // namespace kstamp::detail::custom
