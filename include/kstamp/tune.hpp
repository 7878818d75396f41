// Finding the fastest right kernel for each problem, for every later `select`. See docs/tuning.md.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "kstamp/error.hpp"
#include "kstamp/problem.hpp"
#include "kstamp/runtime.hpp"

namespace kstamp {

/// A tuned constant. Those of the built-in ops are integers; a string is a type's name.
using TuneValue = std::variant<std::int64_t, bool, double, std::string>;
using TuneValues = std::map<std::string, TuneValue>;

struct TuneProgress {
  std::size_t problems_done = 0;
  std::size_t problems = 0;
  std::size_t trials = 0;
  /// What the budget has not reached. The first are among `problems_done`.
  std::size_t problems_cut_short = 0;
  std::size_t problems_not_begun = 0;

  /// The problem of the latest trial, by its place in the call, and how many trials it has had.
  std::size_t problem = 0;
  std::size_t problem_trials = 0;
  /// Its best time so far, and the `Trial::order` that gave it. Both are 0 where there is none.
  double best_microseconds = 0;
  std::size_t best_trial = 0;
};

struct TuneOptions {
  /// A limit on the whole call, shared among its problems. The next call goes on where it cut in.
  std::optional<double> budget_seconds{};
  /// Times every candidate, in place of a search.
  bool exhaustive = false;
  /// Keeps only this many of each problem's most promising candidates. 0: all.
  std::size_t top = 0;
  /// For built-in ops: the one kernel family to tune, and values that replace a tile constant's own.
  std::string strategy{};
  std::map<std::string, std::vector<std::int64_t>> sweep{};
  /// A file to merge the records into, besides the cache.
  std::string output{};
  /// A candidate whose check or timing takes longer counts as endless.
  double timeout_seconds = 10;
  /// Kernels to compile at once. 0: one for each core.
  unsigned threads = 0;
  /// The command line that starts kstamp's command, as `{"python", "-m", "kstamp"}`. Empty: `KSTAMP_COMMAND`,
  /// else the `kstamp` beside this program or library, else the one on the `PATH`.
  std::vector<std::string> command{};
  /// Called on the caller's thread, several times a second. False stops the sweep; the next one resumes it.
  std::function<bool(const TuneProgress&)> progress{};
  /// The ordinals of the GPUs that share the trials, all of the runtime's model. Empty: the runtime's alone.
  std::vector<int> gpus{};
};

/// What became of one candidate.
struct Trial {
  /// Later releases may add outcomes.
  enum class Outcome {
    timed,           ///< Right, and timed in full.
    dropped,         ///< Right, but so slow that a rough time was enough.
    wrong,           ///< A wrong, missing or stray value.
    faulted,         ///< It made the GPU fault, or the worker crash.
    timed_out,       ///< It did not end.
    compile_failed,  ///< The message is the compiler's log.
    refused,         ///< It could not be loaded, or its tensors not made.
  };

  std::string strategy{};
  TuneValues tile{};
  Outcome outcome = Outcome::timed;
  double microseconds = 0;            ///< Of one call; 0 unless it was timed or dropped.
  double estimated_microseconds = 0;  ///< By the cost model; 0 where there is none.
  int spill_bytes = 0;
  bool finalist = false;  ///< `microseconds` comes from the last rounds, in turn with the other finalists.
  bool resumed = false;   ///< An interrupted sweep ran it.
  std::string message{};
  std::size_t order = 0;  ///< Its place among the problem's trials as they ended, from 1.
  double ended_at = 0;    ///< In seconds since 1970; 0 if it was resumed.
};

std::string_view to_string(Trial::Outcome outcome);

struct TuneResult {
  std::size_t candidates = 0;
  /// The least time that the GPU's memory and arithmetic allow. 0 where they are unknown.
  double floor_microseconds = 0;
  /// The first is the default: what `select` takes with no records.
  std::vector<Trial> trials{};
  /// The winner's place in `trials`. It is recorded.
  std::optional<std::size_t> best{};
  /// False where the budget or a stop cut the search short, or came before it.
  bool complete = false;
  /// Why the problem has no candidate, or no right one.
  std::optional<Error> error{};
};

/// Tunes the problems on the runtime's GPU, and returns their results in order. The winners are stored in the
/// cache, and `runtime` uses them at once. Kernels run only in a worker process, on its own tensors: this
/// function makes no CUDA call, so it can disturb no stream, buffer or graph capture of the caller's.
std::vector<TuneResult> tune(const Runtime& runtime, std::span<const Problem> problems,
                             const TuneOptions& options = {});

}  // namespace kstamp
