// Runs custom rows for `kstamp run`. They run in a worker, so that a kernel that faults or hangs fails only
// its own row.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "kstamp/tune.hpp"
#include "tune/worker_process.hpp"

namespace kstamp::cli {

/// Whether the row checks the kernel of these constants against nothing but itself.
bool is_its_own_reference(const Problem& row, const TuneValues& constants);

class CustomRunner {
 public:
  /// The worker starts with the first row. An empty `command` is this program.
  CustomRunner(const Runtime& runtime, const tuning::Command& command);

  /// The microseconds of one launch with these constants, if it `must_time`. Throws if it fails.
  double run(const Problem& row, const TuneValues& constants, bool must_check, bool must_time);

 private:
  const Runtime& runtime_;
  const tuning::SweepContext context_;
  const TuneOptions options_;
  std::unique_ptr<tuning::WorkerProcess> worker_;
};

}  // namespace kstamp::cli
