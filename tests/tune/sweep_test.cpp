// Whole sweeps, with real worker processes.
#include <algorithm>
#include <chrono>
#include <set>
#include <thread>

#include "base/text.hpp"
#include "tests/cache/samples.hpp"
#include "tests/support/child.hpp"
#include "tests/support/command.hpp"
#include "tests/support/environment.hpp"
#include "tests/support/throws.hpp"
#include "tests/support/tuning.hpp"
#include "tests/tune/jobs.hpp"
#include "tune/contexts.hpp"
#include "tune/op_task.hpp"

namespace kstamp::test {
namespace {

using detail::Access;
using Outcome = Trial::Outcome;

std::string outcomes_of(const TuneResult& result) {
  std::vector<std::string> words;
  for (const Trial& trial : result.trials) words.emplace_back(to_string(trial.outcome));
  return join(words, " ");
}

KERNEL_TEST(
    "a sweep outlives faulting, endless, wrong and half-writing candidates, and picks the right one") {
  const Runtime runtime = backend.runtime();
  TuneOptions options = tune_options(backend);
  options.exhaustive = true;
  options.timeout_seconds = 3;
  tuning::Task task = detail::op_task(Access::state(runtime), trapped_problem(), options);
  task.kind = trapped_job;
  const TuneResult result = tuning::sweep(detail::sweep_context(runtime), {&task, 1}, options).at(0);

  REQUIRE(outcomes_of(result) == "faulted timed_out wrong wrong wrong compile_failed timed");
  const auto message_of = [&](Trap trap) { return result.trials[trap - 1].message; };
  CHECK(mentions(message_of(miscounting), "output[77]"));
  CHECK(mentions(message_of(half_writing), "128 of 256 elements are wrong"));
  CHECK(mentions(message_of(overrunning), "outside output"));
  CHECK(mentions(message_of(uncompilable), "this tile does not compile"));
  CHECK(result.complete);
  CHECK(result.best == honest - 1);
  const Plan plan = Plan::select(runtime, trapped_problem());
  CHECK(plan.chosen_by() == ChosenBy::exact_record);
  CHECK(plan.sku().tile.at("TRAP") == honest);
}

struct Scripted {
  /// Each candidate is a behaviour and its microseconds.
  void add(const std::vector<std::pair<std::string, double>>& candidates) {
    tuning::Task task{text("{{\"task\": {}}}", tasks.size()), std::string(scripted_job), diary};
    for (const auto& [behaviour, microseconds] : candidates) {
      const auto number = static_cast<i64>(100 * tasks.size() + task.candidates.size());
      task.candidates.push_back({{behaviour, {{"N", number}, {"US", microseconds}}}});
    }
    tasks.push_back(std::move(task));
  }

  Runtime runtime() {
    return Runtime({.target = target, .cache_dir = cache_dir, .log = [](const Event&) {}});
  }
  std::vector<TuneResult> sweep() { return tuning::sweep(detail::sweep_context(runtime()), tasks, options); }

  /// One column of the worker's calls of that name.
  std::vector<std::string> calls(std::string_view call, std::size_t column = 2) const {
    const std::string lines = file_contents(diary);
    std::vector<std::string> found;
    for (const std::string_view line : split(lines, '\n')) {
      if (split(line, ' ')[1] == call) found.emplace_back(split(line, ' ')[column]);
    }
    return found;
  }
  std::size_t workers() const {
    const std::vector<std::string> ids = calls("check", 0);
    return std::set(ids.begin(), ids.end()).size();
  }

  TemporaryFolder folder;
  std::string diary = folder.write("diary", "");
  std::string cache_dir = folder / "cache";
  Target target = Target::named("h100");
  TuneOptions options = tune_options();
  std::vector<tuning::Task> tasks;
};

TEST_CASE_FIXTURE(Scripted, "clear losers are dropped, and the finalists are timed again in turn") {
  options.threads = 1;
  add({{"", 30}, {"", 10}, {"lucky", 19}, {"", 200}, {"", 13}});
  const TuneResult result = sweep().at(0);
  CHECK(outcomes_of(result) == "timed timed timed dropped timed");
  CHECK(join(calls("time"), "") ==
        "0124"
        "210"
        "102"
        "021");
  CHECK(result.best == 1);
  CHECK(result.trials[2].microseconds == 19);
  CHECK((result.trials[0].finalist && !result.trials[4].finalist));

  options.exhaustive = true;
  options.top = 4;
  CHECK(outcomes_of(sweep().at(0)) == "timed timed timed timed");
}

TEST_CASE_FIXTURE(Scripted, "one worker serves every problem, until it dies") {
  for (int i = 0; i < 9; ++i) add({{"", 3}, {"wrong", 1}, {"", 2}});
  tasks.push_back(tasks[0]);
  for (const TuneResult& result : sweep()) CHECK(result.best == 2);
  CHECK(calls("check").size() == 27);
  CHECK(workers() == 1);

  tasks.clear();
  add({{"crash", 1}, {"flaky", 2}, {"", 9}});
  add({{"wrong", 1}, {"crash", 1}});
  const std::vector<TuneResult> results = sweep();
  CHECK(outcomes_of(results[0]) == "faulted faulted timed");
  CHECK(results[0].best == 2);
  CHECK_FALSE(results[1].best);
  CHECK(mentions(results[1].error.value().what(), "it is wrong"));
}

TEST_CASE_FIXTURE(Scripted,
                  "the GPUs of one model share a problem's trials, and one of them times the finalists") {
  options.gpus = {3, 0, 1, 2};
  options.exhaustive = true;
  options.timeout_seconds = 60;
  add({{"mate", 10}, {"mate", 9.9}, {"mate", 9.8}, {"crash", 1}, {"", 50}});
  const TuneResult result = sweep().at(0);
  CHECK(outcomes_of(result) == "timed timed timed faulted timed");
  CHECK(result.best == 2);
  const std::vector<std::string> checkers = calls("check", 0);
  CHECK(std::set(checkers.begin(), checkers.begin() + 3).size() == 3);
  const std::vector<std::string> timers = calls("time", 0);
  REQUIRE(timers.size() == 4 + 9);
  CHECK(std::set(timers.begin() + 4, timers.end()).size() == 1);

  tasks.clear();
  for (int i = 0; i < 20; ++i) add({{"", 3}, {i % 5 == 0 ? "crash" : "wrong", 1}, {"", 2}});
  for (const TuneResult& each : sweep()) CHECK(each.best == 2);
  options.gpus = {0, 0};
  CHECK(throws(ErrorKind::invalid_problem, "distinct", [&] { sweep(); }));
}

TEST_CASE_FIXTURE(Scripted,
                  "a problem that fails to open once goes on, and one that always does keeps its trials") {
  options.threads = 1;
  add({{"", 3}, {".trap", 1}, {"", 2}});
  CHECK(outcomes_of(sweep().at(0)) == "timed wrong timed");

  tasks[0].candidates[1].setting.strategy = ".broken";
  const TuneResult failed = sweep().at(0);
  CHECK((mentions(failed.error.value().what(), "no room") && !failed.complete));
  std::remove((diary + ".broken").c_str());
  const TuneResult resumed = sweep().at(0);
  CHECK((resumed.best == 2 && resumed.trials[0].resumed));
}

TEST_CASE_FIXTURE(Scripted, "an interrupted sweep resumes, and a finished one starts afresh") {
  for (int i = 0; i < 8; ++i) add({{i == 0 ? "crash" : "", 4}, {"", 3}, {"", 2}});
  options.progress = [](const TuneProgress& progress) { return progress.problems_done < 3; };
  CHECK_FALSE(sweep().back().complete);
  for (const std::string& file : folder.files()) {
    if (mentions(file, "/sweeps/"))
      folder.write(file.substr(folder.path().size() + 1), file_contents(file) + "{\"cand");
  }

  options.progress = nullptr;
  const std::vector<TuneResult> results = sweep();
  for (const TuneResult& result : results) CHECK((result.complete && result.best == 2));
  CHECK(outcomes_of(results[0]) == "faulted timed timed");
  CHECK((results[0].trials[0].resumed && !results[7].trials[2].resumed));
  CHECK(calls("check").size() == 24);

  CHECK_FALSE(sweep()[1].trials[0].resumed);
  CHECK(calls("check").size() == 48);
}

TEST_CASE_FIXTURE(Scripted, "a budget cuts a sweep short, and records what was found") {
  add(std::vector<std::pair<std::string, double>>(90, {"", 5}));
  options.exhaustive = true;
  options.budget_seconds = 1e-9;
  std::size_t not_begun = 0;
  options.progress = [&](const TuneProgress& progress) {
    not_begun = progress.problems_not_begun;
    return true;
  };
  CHECK_FALSE(sweep()[0].best);
  CHECK(not_begun == 1);

  options.budget_seconds = 2;
  const auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(2200);
  TuneProgress last;
  options.progress = [&](const TuneProgress& progress) {
    last = progress;
    if (progress.trials == 3) std::this_thread::sleep_until(end);
    return true;
  };
  const TuneResult result = sweep()[0];
  CHECK(result.trials.size() == 3);
  CHECK((last.problems_cut_short == 1 && last.problem_trials == 3 && last.best_microseconds == 5));
  CHECK((result.best && !result.complete));
  CHECK_FALSE(Access::state(runtime()).records->empty());
}

TEST_CASE_FIXTURE(Scripted, "a new winner supersedes a committed record, whatever its date") {
  add({{"", 2}, {"", 1}});
  const std::string committed = folder / "team.records";
  const ScopedVariable records("KSTAMP_RECORDS", committed);
  for (const char* date :
       {"2020-01-01", "last week", "", "2999-12-31T23:59:59Z", "9999-12-31T23:59:59.999Z"}) {
    CAPTURE(std::string(date));
    tuning::save_record(committed, {"h100", tasks[0].key, {"old"}, 0, date});
    sweep();
    CHECK((Access::state(runtime()).records->exact(tasks[0].key).value().winner ==
           tasks[0].candidates[1].setting));
  }
}

TEST_CASE_FIXTURE(Scripted,
                  "a baseline that fails gives way to the other, even where the budget allows no more") {
  options.budget_seconds = 0.5;
  // The first call comes when the problem has begun, and before any trial.
  std::optional<std::chrono::steady_clock::time_point> end;
  options.progress = [&](const TuneProgress&) {
    if (!end) end = std::chrono::steady_clock::now() + std::chrono::milliseconds(600);
    std::this_thread::sleep_until(*end);
    return true;
  };
  const auto winner_of = [&](const char* first, const char* second) {
    tasks.clear();
    end.reset();
    cache_dir += "+";
    add({{first, 2}, {second, 1}, {"", 3}});
    tasks[0].baselines = 2;
    const TuneResult result = sweep()[0];
    CHECK((result.trials.size() == 2 && !result.complete));
    return result.best;
  };
  CHECK_FALSE(winner_of("", ""));
  CHECK(winner_of("", "wrong") == 0);
  CHECK(winner_of("crash", "") == 1);
}

TEST_CASE_FIXTURE(Scripted,
                  "with no cache to write, the worker still gets the kernels, and the runtime the record") {
  cache_dir = folder.write("a file", "") + "/cache";
  options.output = folder / "team.records";
  add({{"compiled", 1}});
  tasks[0].candidates[0].kernels = {scripted_kernel()};
  const Runtime own = runtime();
  CHECK(outcomes_of(tuning::sweep(detail::sweep_context(own), tasks, options)[0]) == "timed");
  CHECK(Access::state(own).records->exact(tasks[0].key).has_value());
  CHECK(mentions(file_contents(options.output), "\"compiled\""));
}

TEST_CASE_FIXTURE(Scripted, "a worker with an endless candidate ends with its parent") {
  add({{"hang", 1}});
  Child parent([&] { return outcomes_of(sweep()[0]); });
  REQUIRE(eventually([&] { return !calls("check").empty(); }));
  const std::string status = text("/proc/{}/status", calls("check", 0)[0]);
  const auto is_running = [&] { return run_process({"grep", "-q", "^State:.[RSD]", status}).exit_code == 0; };
  CHECK(is_running());
  parent.kill();
  CHECK(eventually([&] { return !is_running(); }));
}

TEST_CASE_FIXTURE(Scripted, "a worker that cannot serve is an error that says why") {
  add({{"", 1}});
  target = Target::named("a100");
  CHECK(throws(ErrorKind::no_device, {"a100", "h100"}, [&] { sweep(); }));
  options.command = {"false"};
  CHECK(throws(ErrorKind::unsupported, {"`false` did not answer", "exit status 1"}, [&] { sweep(); }));
  options.command = {};
  if (!has_gpu()) CHECK(throws(ErrorKind::no_device, "cli/kstamp` cannot start", [&] { sweep(); }));
  const ScopedVariable command("KSTAMP_COMMAND", folder / "missing");
  CHECK(throws(ErrorKind::unsupported, {folder / "missing", "KSTAMP_COMMAND"}, [&] { sweep(); }));
}

/// Any use of it would break a graph capture that is under way.
class ForbiddenDevice final : public jit::Device {
 public:
  const Target& target() const override { throw std::logic_error("target"); }
  std::shared_ptr<const jit::Kernel> load(const jit::KernelSpec&, std::uint32_t, jit::KernelStore&) override {
    throw std::logic_error("load");
  }
  void attach() const override { throw std::logic_error("attach"); }
  void encode(jit::TensorMap&, const jit::TensorMapSpec&, const void*) const override { attach(); }
  void readdress(jit::TensorMap&, const void*) const override { attach(); }
  jit::Memory allocate(std::size_t) override { throw std::logic_error("allocate"); }
  void fill(void*, std::uint8_t, std::size_t) override { attach(); }
  void upload(void*, const void*, std::size_t) override { attach(); }
  void download(void*, const void*, std::size_t) override { attach(); }
  double time_graph(const std::function<void(Stream)>&, double) override {
    throw std::logic_error("time_graph");
  }
};

KERNEL_TEST("tuning an op uses no device in the caller's process, and later runtimes take the winner") {
  const TemporaryFolder folder;
  const RuntimeOptions where{.target = backend.runtime().target(), .cache_dir = folder.path()};
  const Runtime runtime(where);
  Access::state(runtime).device = std::make_shared<ForbiddenDevice>();
  const auto bags = [](int count) {
    return Problem::from_json(text(R"({{"op": "embedding_bag", "dtype": "f32", "num_embeddings": 50, )"
                                   R"("embedding_dim": 16, "num_bags": {}, "total_indices": 24}})",
                                   count));
  };
  TuneOptions options = tune_options(backend);
  options.top = 2;
  const std::vector<TuneResult> results = tune(runtime, std::vector{bags(8), bags(0)}, options);
  CHECK((results[1].complete && results[1].candidates == 0));
  const Trial& best = results[0].trials.at(results[0].best.value());
  CHECK(results[0].trials.size() == 2);
  CHECK((best.microseconds > 0 && best.estimated_microseconds > 0));

  const Runtime later(where);
  const Plan plan = Plan::select(later, bags(8));
  CHECK(plan.chosen_by() == ChosenBy::exact_record);
  CHECK((TuneValues(plan.sku().tile.begin(), plan.sku().tile.end()) == best.tile));
  CHECK(later.counters().compiled == 0);
  CHECK(Plan::select(later, bags(7)).chosen_by() == ChosenBy::near_record);
}

}  // namespace
}  // namespace kstamp::test
