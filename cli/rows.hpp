// What the commands share: reading workload files, planning their rows, and naming a row.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/models.hpp"
#include "cli/report.hpp"
#include "kstamp/plan.hpp"
#include "kstamp/workload.hpp"

namespace kstamp::cli {

/// The rows of all files, in order; an ONNX file gives its network's. Whatever is wrong with a file, the
/// error is of kind `bad_file`.
std::vector<WorkloadRow> read_rows(const std::vector<std::string>& files, const ModelFlags& flags = {});

/// Keeps one of the combinations of each custom row with no grid, so that it is refused only once.
void merge_unlaunched_rows(std::vector<WorkloadRow>& rows);

/// A row's plan, or why it has none.
struct Planned {
  std::optional<Plan> plan{};
  std::optional<Error> error{};
};

/// Selects on `jobs` threads (0: one a core), and goes on past a row that fails.
std::vector<Planned> plan_rows(const Runtime& runtime, const std::vector<WorkloadRow>& rows,
                               const Preference& preference, unsigned jobs);

/// The row's name, else its shape.
std::string name_of(const WorkloadRow& row);
/// `name_of` as one short line, for tables and pages.
std::string label_of(const WorkloadRow& row);

/// As `model.jsonl:7: conv "stem"`.
std::string place_of(const WorkloadRow& row);

/// Tells the error with the row's place, and returns the exit code that it calls for.
Exit tell_failure(const WorkloadRow& row, const Error& error);

/// As `BLOCK_M=128 BLOCK_N=64`.
std::string tile_text(const Tile& tile);
/// As `{"BLOCK_M": 128, "BLOCK_N": 64}`.
std::string tile_json(const Tile& tile);

}  // namespace kstamp::cli
