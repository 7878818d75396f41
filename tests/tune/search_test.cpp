// The search, replayed over recorded sweeps, and the space that it walks.
#include "tune/search.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "base/random.hpp"
#include "kstamp/workload.hpp"
#include "plan/recorded.hpp"
#include "tests/support/repository.hpp"
#include "tests/support/temporary_folder.hpp"
#include "tests/support/throws.hpp"
#include "tune/op_task.hpp"
#include "tune/tuning_choices.hpp"

namespace kstamp::test {
namespace {

using detail::Access;

/// The words of each line that is no comment.
std::vector<std::vector<std::string>> table_in(std::string_view file) {
  const std::string contents = file_contents(repository_path(file));
  std::vector<std::vector<std::string>> table;
  for (const std::string_view line : split(contents, '\n')) {
    const std::vector<std::string_view> words = split(line, ' ');
    if (!line.starts_with('#')) table.emplace_back(words.begin(), words.end());
  }
  return table;
}

struct Recording {
  std::vector<tuning::Candidate> candidates;
  std::vector<std::optional<double>> times;
};

std::vector<Recording> recordings() {
  std::vector<Recording> all;
  for (const std::vector<std::string>& words : table_in("tests/tune/recorded_sweeps.txt")) {
    Recording& recording = all.emplace_back();
    for (const std::string& trial : std::span(words).subspan(1)) {
      std::vector<double> numbers;
      for (const std::string_view number : split(trial, ','))
        numbers.push_back(std::stod(std::string(number)));
      tuning::Candidate candidate{.estimate = numbers[numbers.size() - 2]};
      for (std::size_t i = 0; i + 2 < numbers.size(); ++i)
        candidate.setting.values[std::to_string(i)] = static_cast<i64>(numbers[i]);
      recording.candidates.push_back(std::move(candidate));
      recording.times.emplace_back(numbers.back());
    }
  }
  return all;
}

struct Replayed {
  std::set<std::size_t> tried;
  double gap = 0;  ///< The best time found, over the best that there is.
};

Replayed replay(const Recording& recording, bool exhaustive = false, std::size_t compilers = 16) {
  tuning::Search search(recording.candidates, 1, exhaustive, compilers);
  Replayed replayed;
  for (auto batch = search.propose(); !batch.empty(); batch = search.propose()) {
    for (const std::size_t i : batch) {
      REQUIRE(replayed.tried.insert(i).second);
      search.report(i, recording.times[i]);
    }
  }
  double found = INFINITY;
  double best = INFINITY;
  for (std::size_t i = 0; i < recording.times.size(); ++i) {
    best = std::min(best, recording.times[i].value_or(INFINITY));
    if (replayed.tried.contains(i)) found = std::min(found, recording.times[i].value_or(INFINITY));
  }
  replayed.gap = found / best;
  return replayed;
}

TEST_CASE("on recorded sweeps, a quarter of the candidates gets within 3% of the best") {
  std::vector<Recording> all = recordings();
  REQUIRE(all.size() > 20);
  SUBCASE("with the cost model") {}
  SUBCASE("with only its order") {
    for (Recording& recording : all) {
      for (tuning::Candidate& candidate : recording.candidates) candidate.estimate = 0;
    }
  }
  double sum = 0;
  double sum_of_defaults = 0;
  for (const Recording& recording : all) {
    const Replayed replayed = replay(recording);
    CHECK(replayed.tried.contains(0));
    CHECK(replayed.tried.size() <= recording.times.size() / 4);
    sum += std::log(replayed.gap);
    sum_of_defaults +=
        std::log(*recording.times[0] / **std::min_element(recording.times.begin(), recording.times.end()));
  }
  const auto count = static_cast<double>(all.size());
  INFO("the search's gap: ", std::exp(sum / count), ", the default's: ", std::exp(sum_of_defaults / count));
  CHECK(std::exp(sum / count) < 1.03);
  CHECK(std::exp(sum_of_defaults / count) > 1.05);
}

TEST_CASE("the search follows the times where the cost model points the other way") {
  Recording bowl;
  for (i64 x = 1; x <= 2048; x *= 2) {
    for (i64 y = 1; y <= 2048; y *= 2) {
      bowl.candidates.push_back({{"", {{"X", x}, {"Y", y}}}, 10 + 0.1 * std::log2(x * y)});
      bowl.times.emplace_back(10 + std::abs(std::log2(x) - 9) + std::abs(std::log2(y) - 8));
    }
  }
  CHECK(replay(bowl).gap <= 1.1);
}

TEST_CASE("with no cost model, a large space gets more trials where more cores compile") {
  Recording rough;
  SplitMix64 noise(1);
  for (i64 i = 0; i < 1024; ++i) {
    tuning::Candidate& candidate = rough.candidates.emplace_back();
    double time = 10 + 3 * noise.unit();
    for (i64 axis = 0; axis < 5; ++axis) {
      const i64 step = i >> 2 * axis & 3;
      candidate.setting.values[std::to_string(axis)] = i64{1} << step;
      time += real(std::abs(step - 2));
    }
    rough.times.emplace_back(time);
  }
  const Replayed narrow = replay(rough, false, 2);
  const Replayed wide = replay(rough, false, 16);
  CHECK(narrow.tried.size() <= 48);
  CHECK((wide.tried.size() > 48 && wide.tried.size() <= 192));
  CHECK(wide.gap < 1.03);

  // The first trial is the last to end, as one that compiles slowly is, and the others end one at a time.
  tuning::Search search(rough.candidates, 1, false, 16);
  std::vector<std::size_t> under_way = search.propose();
  std::set<std::size_t> proposed(under_way.begin(), under_way.end());
  const std::size_t width = under_way.size();
  while (!under_way.empty()) {
    if (under_way.size() == 1) CHECK(proposed.size() > 48);
    const auto ending = under_way.begin() + (under_way.size() > 1 ? 1 : 0);
    search.report(*ending, rough.times[*ending]);
    under_way.erase(ending);
    for (const std::size_t i : search.propose()) {
      REQUIRE(proposed.insert(i).second);
      under_way.push_back(i);
    }
    REQUIRE(under_way.size() <= width);
  }
  CHECK(proposed.size() <= 192);
}

TEST_CASE("failures do not end a search, and an exhaustive one tries all") {
  Recording recording = recordings()[0];
  CHECK(replay(recording, true).tried.size() == recording.times.size());
  std::fill_n(recording.times.begin(), 12, std::nullopt);
  CHECK(replay(recording).gap < 1.1);
  std::fill(recording.times.begin(), recording.times.end(), std::nullopt);
  CHECK(replay(recording).tried.size() < recording.times.size());
}

std::vector<WorkloadRow> workload(const std::string& name) {
  return read_workload(repository_path("workloads/" + name + ".jsonl"));
}

TEST_CASE("the space holds each tile shape that won with the prototype") {
  const auto table = table_in("tests/tune/prototype_tiles.txt");
  REQUIRE(table.size() > 80);
  std::map<std::string, std::vector<WorkloadRow>> workloads;
  for (const std::vector<std::string>& fact : table) {
    if (!workloads.contains(fact[0])) workloads[fact[0]] = workload(fact[0]);
    const std::vector<WorkloadRow>& rows = workloads[fact[0]];
    const auto row =
        std::find_if(rows.begin(), rows.end(), [&](const WorkloadRow& r) { return r.name == fact[1]; });
    REQUIRE(row != rows.end());
    const Tile shape{
        {"BLOCK_M", std::stoi(fact[2])}, {"BLOCK_N", std::stoi(fact[3])}, {"BLOCK_K", std::stoi(fact[4])}};
    const auto has_shape = [&](const detail::Choice& choice) {
      return choice.strategy == "gemm_tma_wgmma" &&
             std::includes(choice.tile.begin(), choice.tile.end(), shape.begin(), shape.end());
    };
    const auto choices = detail::tuning_choices(Access::op(row->problem), Target::named("h100"), {}, {});
    CHECK_MESSAGE(std::any_of(choices.begin(), choices.end(), has_shape), join(fact, " "));
  }
}

tuning::Task task_of(const Problem& problem, const TuneOptions& options = {}) {
  const Runtime runtime({.target = Target::named("h100")});
  return detail::op_task(Access::state(runtime), problem, options);
}

TEST_CASE("a candidate's setting leads back to its very kernels") {
  const Target target = Target::named("h100");
  for (const char* name : {"resnet50", "yolov8s_nchw_f32", "grouped", "embedding_bag", "roi"}) {
    const std::vector<WorkloadRow> rows = workload(name);
    for (const WorkloadRow& row : {rows[0], rows[3], rows.back()}) {
      for (const tuning::Candidate& candidate : task_of(row.problem).candidates) {
        const auto named = detail::named_choice(Access::op(row.problem), target, candidate.setting);
        REQUIRE_MESSAGE(named.choice.has_value(), (row.name + ": " + named.rejection));
        REQUIRE(named.choice->recipe.launches.size() == candidate.kernels.size());
        CHECK(describe(named.choice->recipe.launches.back().kernel) == describe(candidate.kernels.back()));
      }
    }
  }
}

Problem conv(std::string_view more = "") {
  return Problem::from_json(text(R"({{"op": "conv", "dtype": "f16", "batch": 8, "in_channels": 256, )"
                                 R"("out_channels": 256, "input": [14, 14], "kernel": 1{}}})",
                                 more));
}

/// Among the candidates of gemm_tma_wgmma, but for the default.
std::set<i64> values_in(const tuning::Task& task, const std::string& constant) {
  std::set<i64> values;
  for (const tuning::Candidate& candidate : std::span(task.candidates).subspan(1)) {
    if (candidate.setting.strategy == "gemm_tma_wgmma")
      values.insert(std::get<i64>(candidate.setting.values.at(constant)));
  }
  return values;
}

TEST_CASE("the first cost model's strategies are swept whole, and the others' best two tiles") {
  std::map<std::string, int> counts;
  for (const tuning::Candidate& candidate : task_of(conv()).candidates) ++counts[candidate.setting.strategy];
  for (const char* strategy : {"gemm_tma_wgmma", "swapped_wgmma"}) {
    CHECK(counts[strategy] > 30);
    counts.erase(strategy);
  }
  CHECK_FALSE(counts.empty());
  for (const auto& [strategy, count] : counts) CHECK(count <= 2);
  for (const tuning::Candidate& candidate : task_of(conv(), {.strategy = "direct_tiled"}).candidates)
    CHECK(candidate.setting.strategy == "direct_tiled");
}

TEST_CASE("a sweep replaces an axis's values, but not a pin") {
  const TuneOptions options{.sweep = {{"BLOCK_N", {32, 112, 7, 32}}, {"STAGES", {2, 3}}}};
  CHECK(values_in(task_of(conv(), options), "BLOCK_N") == std::set<i64>{32, 112});
  CHECK(values_in(task_of(conv(), options), "STAGES") == std::set<i64>{2, 3});
  CHECK(values_in(task_of(conv(R"(, "tile": {"BLOCK_N": 64})"), options), "BLOCK_N") == std::set<i64>{64});
  CHECK(throws(ErrorKind::unsupported, "BLOCK_N must be", [] {
    task_of(conv(), {.sweep = {{"BLOCK_N", {7}}}});
  }));

  const Runtime runtime({.target = Target::named("h100")});
  const auto sweeping = [&](const std::string& axis, i64 value) {
    return [&runtime, axis, value] { tune(runtime, std::vector{conv()}, {.sweep = {{axis, {value}}}}); };
  };
  CHECK(throws(ErrorKind::invalid_problem, "Did you mean \"STAGES\"", sweeping("STAGE", 2)));
  CHECK(throws(ErrorKind::invalid_problem, "1 to 4096", sweeping("STAGES", 0)));
}

}  // namespace
}  // namespace kstamp::test
