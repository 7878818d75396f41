// A sweep's results as a table, as JSON, as CSV and as a web page.
#pragma once

#include <string>
#include <vector>

#include "kstamp/tune.hpp"
#include "kstamp/workload.hpp"

namespace kstamp::cli {

struct TunedRow {
  WorkloadRow row;
  TuneResult result;
};

struct TuneResults {
  Target target{};
  double seconds = 0;
  std::vector<TunedRow> rows{};
};

/// So it has a time.
inline bool is_right(const Trial& trial) {
  return trial.outcome == Trial::Outcome::timed || trial.outcome == Trial::Outcome::dropped;
}

/// Null where it has no time.
const Trial* default_of(const TuneResult& result);
const Trial* best_of(const TuneResult& result);
/// The strategy, if there is one, and the tile.
std::string kernel_of(const Trial& trial);
/// One sentence on the problems that a budget or a stop left incomplete. Empty if there are none.
std::string what_was_not_reached(const TuneResults& results);
/// What follows the progress bar.
std::string progress_remark(const TuneProgress& progress, const std::vector<WorkloadRow>& rows);
/// The winner's strategy and tile, or why there is none.
std::string verdict_of(const TuneResult& result);
/// The geometric mean of default over best, for the rows that have both.
std::optional<double> mean_gain(const TuneResults& results);

std::string as_table(const TuneResults& results);
std::string as_json(const TuneResults& results);
std::string as_csv(const TuneResults& results);
std::string as_html(const TuneResults& results);

}  // namespace kstamp::cli
