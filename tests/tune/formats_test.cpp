// What the tuner stores, as released. A failure here means that users would lose their records.
#include "plan/select.hpp"
#include "tests/custom/fixture.hpp"
#include "tests/support/repository.hpp"
#include "tune/contexts.hpp"
#include "tune/trial_log.hpp"

namespace kstamp::test {
namespace {

std::string released_records() { return repository_path("tests/tune/version1.records"); }

Runtime with_released_records() {
  return Runtime({.target = Target::named("h100"), .records = {{released_records()}}});
}

TEST_CASE("released records still serve their problems, and are written byte for byte") {
  const Runtime runtime = with_released_records();
  const detail::RuntimeState& state = detail::Access::state(runtime);
  const TemporaryFolder folder;
  const std::string contents = file_contents(released_records());
  const std::string copy = folder.write("copy.records", contents.substr(0, contents.find('\n') + 1));
  for (const std::string_view line : split(contents, '\n')) {
    if (line.starts_with('#')) continue;
    const std::size_t start = line.find(R"({"op")");
    const std::string key(line.substr(start, line.rfind(R"(, "strategy")") - start));
    CAPTURE(key);
    tuning::Record record = state.records->exact(key).value();
    record.key = key;
    tuning::save_record(copy, record);
    if (holds(key, "\"custom\"")) continue;
    // A new field that is written even at its default would change every key.
    CHECK(detail::best_choice(state, Problem::from_json(key), {}).chosen_by == ChosenBy::exact_record);
  }
  CHECK(file_contents(copy) == contents);
}

TEST_CASE_FIXTURE(UserFolder, "a template's released record depends on the user's texts alone") {
  const auto select = [&](const std::string& header) {
    files.write("parts/a.cuh", header);
    files.write("main.cu", "#include <stdint.h>\n#include \"parts/a.cuh\"\n" + empty_kernel);
    return CustomKernel::select(
        with_released_records(),
        {.source = CustomTemplate::from_file(files / "main.cu"),
         .entry = "k",
         .space = {{{"T", {"float"}}, {"A", {2.0}}, {"BLOCK", {128, 256}}, {"FAST", {false, true}}}},
         .sizes = {{"n", 4096}}});
  };
  CHECK(to_string(select("// ours\n").constants()) == "A=2.0 BLOCK=256 FAST=true T=float");
  CHECK(select("// ours\r\n").is_tuned());
  CHECK_FALSE(select("// edited\n").is_tuned());
}

TEST_CASE_FIXTURE(UserFolder, "a released trial log is resumed, and written byte for byte") {
  const std::string line =
      R"({"candidate": "e797e990bef39ff4dde5926d6c91ac29", "strategy": "s", "tile": {"N": 4}, "outcome": "timed", )"
      R"("microseconds": 2.5, "spill_bytes": 8, "final_microseconds": 2.25, "message": ""})"
      "\n";
  const std::string name = "sweeps/684b00a5cac0ca58f26178330a3e192e.trials-v1";
  const tuning::Task task{"{}", "kind", "job", {{{"s", {{"N", i64{4}}}}}}};
  const Runtime own = runtime();
  jit::KernelStore& store = detail::sweep_context(own).store;
  tuning::TrialLog(store, task, "h100 10").add(task.candidates[0], {Trial::Outcome::timed, 2.5, "", 8, 2.25});
  const tuning::TrialLog log(store, task, "h100 10");
  CHECK(log.path() == cache / name);
  CHECK(file_contents(log.path()) == line);
  const tuning::TrialResult finding = log.find(task.candidates[0]).value();
  CHECK((finding.microseconds == 2.5 && finding.final_microseconds == 2.25 && finding.spill_bytes == 8));
}

}  // namespace
}  // namespace kstamp::test
