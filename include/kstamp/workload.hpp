// The workload file: one descriptor a row, as JSON. docs/workloads.md has the format.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "kstamp/problem.hpp"

namespace kstamp {

struct WorkloadRow {
  Problem problem;
  std::string name{};      ///< A label; it is no part of the SKU.
  std::int64_t count = 1;  ///< How often the network runs this problem.
  std::string file{};
  std::int64_t line = 0;
};

/// Throws `Error` with the file, the line and the field for anything wrong. A path that ends in `.onnx` gives
/// the `workload_of` that network, with default options.
std::vector<WorkloadRow> read_workload(const std::string& path);

}  // namespace kstamp
