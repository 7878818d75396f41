// Reads the custom rows of workload files, each of which may stand for many kernels.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/json.hpp"
#include "kstamp/problem.hpp"

namespace kstamp {
class Constants;
class CustomTemplate;
}  // namespace kstamp

namespace kstamp::detail {
class Field;
}

namespace kstamp::detail::custom {

struct RowReference;
struct RowState;

inline constexpr std::size_t max_combinations_in_row = 16384;
/// These two limit all rows with lists that one `RowReader` reads.
inline constexpr std::size_t max_total_combinations = 65536;
inline constexpr std::size_t max_expanded_bytes = std::size_t{256} << 20;

/// Its rows share their templates, and the limits on their total.
class RowReader {
 public:
  /// With a `source`, that is the text of each row's template.
  explicit RowReader(std::optional<std::string> source = {}) : source_(std::move(source)) {}

  /// One problem for each combination of the row's lists, or one in all where it has a grid. Its paths are
  /// relative to `folder`, which is empty or ends in a slash. The row is known to have "template" and
  /// "entry". Throws `FieldError`.
  std::vector<Problem> read(const json::Document& row, const std::string& folder);

 private:
  void count(const json::Document& row, std::size_t combinations);
  CustomTemplate template_of(const Field& name, const Field& row, const std::string& folder);
  /// `first` is the first combination that the constraints allow.
  void read_launch(const json::Document& row, const std::string& folder, RowState& state,
                   const Constants& first);
  RowReference read_reference(const json::Document& row, const std::string& folder, const RowState& state,
                              const Constants& first);

  std::optional<std::string> source_;
  /// By the template's path, followed by its include folders.
  std::map<std::vector<std::string>, std::shared_ptr<const CustomTemplate>> templates_;
  std::size_t combinations_ = 0;
  std::size_t expanded_bytes_ = 0;
};

}  // namespace kstamp::detail::custom
