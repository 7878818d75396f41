// The C functions of a runtime.
#include "api/c/boundary.hpp"
#include "kstamp/select_each.hpp"
#include "kstamp/workload.hpp"

namespace kstamp::c {
namespace {

std::optional<OnMiss> read_on_miss(std::int32_t code) {
  switch (code) {
  case KSTAMP_ON_MISS_DEFAULT: return std::nullopt;
  case KSTAMP_ON_MISS_COMPILE: return OnMiss::compile;
  case KSTAMP_ON_MISS_SUBSTITUTE: return OnMiss::substitute;
  case KSTAMP_ON_MISS_FAIL: return OnMiss::fail;
  default: fail(ErrorKind::invalid_problem, "on_miss is {}, but must be a KSTAMP_ON_MISS_ constant", code);
  }
}

RuntimeOptions read_options(const kstamp_runtime_options* theirs) {
  if (theirs == nullptr) return {};
  const kstamp_runtime_options given = read_struct(theirs, "options");
  RuntimeOptions options{.on_miss = read_on_miss(given.on_miss), .must_store = given.must_store != 0};
  if (given.target != nullptr) options.target = Target::named(given.target);
  if (given.cache_dir != nullptr) options.cache_dir = given.cache_dir;
  return options;
}

unsigned read_threads(std::int32_t threads) {
  if (threads < 0) fail(ErrorKind::invalid_problem, "threads is {}, but must be 0 or more", threads);
  return static_cast<unsigned>(threads);
}

std::vector<Problem> problems_of(const std::vector<WorkloadRow>& rows) {
  std::vector<Problem> problems;
  problems.reserve(rows.size());
  for (const WorkloadRow& row : rows) problems.push_back(row.problem);
  return problems;
}

[[noreturn]] void fail_for_row(const WorkloadRow& row, const Error& error, std::size_t failed,
                               std::size_t problems) {
  fail(error.kind(), "{}:{}: {}\n{} of {} problems failed.", row.file, row.line, error.what(), failed,
       problems);
}

void warm(const Runtime& runtime, const std::string& path, unsigned threads, kstamp_warm_counts* theirs) {
  const std::vector<WorkloadRow> rows = read_workload(path);
  const std::uint64_t compiled_before = runtime.counters().compiled;
  kstamp_warm_counts counts{};
  counts.problems = rows.size();
  std::optional<Selection> first_failure;
  const auto record = [&](Selection selection) {
    if (selection.plan) return true;
    ++counts.failed;
    if (!first_failure || selection.index < first_failure->index) first_failure = std::move(selection);
    return true;
  };
  select_each(runtime, problems_of(rows), record, {}, threads);
  counts.compiled = runtime.counters().compiled - compiled_before;

  if (theirs != nullptr) write_struct(theirs, counts, "counts");
  if (!first_failure) return;
  fail_for_row(rows[first_failure->index], first_failure->error.value(), counts.failed, counts.problems);
}

TuneOptions read_tune_options(const kstamp_tune_options* theirs) {
  if (theirs == nullptr) return {};
  const kstamp_tune_options given = read_struct(theirs, "options");
  TuneOptions options{.exhaustive = given.exhaustive != 0, .threads = read_threads(given.threads)};
  if (given.budget_milliseconds != 0)
    options.budget_seconds = static_cast<double>(given.budget_milliseconds) / 1000;
  if (given.output != nullptr) options.output = given.output;
  return options;
}

void tune_file(const Runtime& runtime, const std::string& path, const TuneOptions& options,
               kstamp_tune_counts* theirs) {
  const std::vector<WorkloadRow> rows = read_workload(path);
  const std::vector<TuneResult> results = tune(runtime, problems_of(rows), options);
  kstamp_tune_counts counts{};
  counts.problems = rows.size();
  for (const TuneResult& result : results) {
    counts.failed += result.error ? 1 : 0;
    counts.incomplete += result.complete || result.error ? 0 : 1;
    counts.trials += result.trials.size();
  }
  if (theirs != nullptr) write_struct(theirs, counts, "counts");
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (const auto& error = results[i].error) fail_for_row(rows[i], *error, counts.failed, counts.problems);
  }
}

}  // namespace
}  // namespace kstamp::c

using namespace kstamp;

kstamp_status kstamp_runtime_create(const kstamp_runtime_options* options, kstamp_runtime** runtime,
                                    char** message) {
  return c::guarded(message, [&] {
    *c::not_null(runtime, "runtime") = nullptr;
    *runtime = new kstamp_runtime{.runtime = Runtime(c::read_options(options))};
  });
}

void kstamp_runtime_destroy(kstamp_runtime* runtime) { c::destroy(runtime); }

kstamp_status kstamp_warm(const kstamp_runtime* runtime, const char* path, int32_t threads,
                          kstamp_warm_counts* counts, char** message) {
  return c::guarded(message, [&] {
    if (counts != nullptr) c::write_struct(counts, {}, "counts");
    const unsigned jobs = c::read_threads(threads);
    c::warm(c::open(runtime, "runtime").runtime, c::not_null(path, "path"), jobs, counts);
  });
}

kstamp_status kstamp_tune(const kstamp_runtime* runtime, const char* path, const kstamp_tune_options* options,
                          kstamp_tune_counts* counts, char** message) {
  return c::guarded(message, [&] {
    if (counts != nullptr) c::write_struct(counts, {}, "counts");
    c::tune_file(c::open(runtime, "runtime").runtime, c::not_null(path, "path"),
                 c::read_tune_options(options), counts);
  });
}
