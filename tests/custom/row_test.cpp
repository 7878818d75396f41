// Custom rows in workload files, through the command, and capture.
#include <nlohmann/json.hpp>
#include "kstamp/trial.hpp"
#include "kstamp/workload.hpp"
#include "tests/custom/fixture.hpp"
#include "tests/support/command.hpp"

namespace kstamp::test {
namespace {

struct CustomRows : UserFolder {
  CustomRows() {
    files.write(
        "kernels/scale.cu",
        "#include <lib.cuh>\n__global__ void __launch_bounds__(BLOCK) scale(T* p) { *p *= FAST ? A : one; }");
    files.write("lib/lib.cuh", "constexpr int one = 1;");
  }

  std::string workload(const std::string& tile) const {
    return files.write(
        "kernels/w.jsonl",
        R"({"op": "custom", "template": "scale.cu", "entry": "scale", "include_folders": "../lib", "tile": )" +
            tile + "}");
  }

  CustomKernel from_code(const Runtime& on, int block) const {
    const auto source = CustomTemplate::from_file(files / "kernels/scale.cu", {.folders = {files / "lib"}});
    return CustomKernel::compile(on, source, "scale",
                                 {{"BLOCK", block}, {"T", "float"}, {"FAST", true}, {"A", 2.0}});
  }

  ScopedVariable cache_dir{"KSTAMP_CACHE_DIR", cache.path()};
  std::string lists = R"({"BLOCK": [64, 128], "T": ["float", "int"], "FAST": true, "A": 2.0})";
};

TEST_CASE_FIXTURE(CustomRows, "warm compiles every combination of a custom row, as the API asks for them") {
  for (const std::int64_t compiled : {4, 0}) {
    const Finished warmed = run_command({"warm", workload(lists), "--target", "h100", "--json"});
    check_exit(warmed, 0);
    CHECK(warmed.json().at("kernels").get<i64>() == 4);
    CHECK(warmed.json().at("compiled").get<i64>() == compiled);
  }
  CHECK(from_code(runtime(OnMiss::fail), 128).info().threads == 128);
  CHECK(throws(ErrorKind::not_cached, "BLOCK=32", [&] { from_code(runtime(OnMiss::fail), 32); }));

  const Finished shown = run_command({"show", workload(lists), "--target", "h100"});
  CHECK(holds(shown.out, from_code(runtime(), 64).info().key));
  CHECK(holds(run_command({"show", workload(lists), "--target", "h100", "--source"}).out,
              "constexpr int BLOCK = 64;"));
  check_exit(run_command({"warm", workload(R"({"BLOCK": 64})"), "--target", "h100"}), 1,
             {"w.jsonl:1", "scale.cu(2)"});
}

TEST_CASE_FIXTURE(CustomRows, "constraints leave combinations out of a row") {
  CHECK(read_workload(workload(lists + R"(, "constraints": "BLOCK * sizeof(T) > 256 && FAST")")).size() == 2);
}

TEST_CASE_FIXTURE(CustomRows, "the plan of a custom row says how the row is launched") {
  const Plan plan = Plan::select(emulated(), read_workload(workload(lists))[0].problem);
  CHECK(throws(ErrorKind::unsupported, "CustomKernel::select", [&] { plan.run(nullptr, {}, {}); }));
  CHECK(throws(ErrorKind::unsupported, "CustomKernel::select", [&] { check(plan); }));
}

TEST_CASE_FIXTURE(CustomRows, "a wrong custom row is refused at its line") {
  const auto refused = [&](ErrorKind kind, const std::string& row, std::string_view part) {
    return throws(kind, {"w.jsonl:2", part}, [&] {
      read_workload(files.write("kernels/w.jsonl", "\n{\"op\": \"custom\", " + row + "}"));
    });
  };
  const std::string named = R"("template": "scale.cu", "entry": "scale", )";
  CHECK(refused(ErrorKind::bad_file, R"("template": "gone.cu", "entry": "k")", "kernels/gone.cu"));
  const std::pair<std::string, std::string_view> invalid[] = {
      {R"("template": "scale.cu")", "\"entry\" is missing"},
      {R"("template": 3, "entry": "k")", "\"template\" must be"},
      {named + R"("tiles": {})", "Did you mean \"tile\""},
      {named + R"("tile": [1])", "must be an object"},
      {named + R"("tile": {"A": []})", "A has no values"},
      {named + R"("tile": {"A": [[1]]})", "\"tile.A\" must be"},
      {named + R"("tile": {"A": "128"})", "must name a type"},
      {named + R"("tile": {"A": 9223372036854775808})", "64 signed bits"},
      {named + R"("tile": {"A": 1, "A": 2})", "given twice"},
      {named + R"("tile": {"A B": 1})", "no identifier"},
  };
  for (const auto& [row, part] : invalid) CHECK(refused(ErrorKind::invalid_problem, row, part));
}

TEST_CASE_FIXTURE(CustomRows, "the combinations of all rows have one limit, which is refused at its line") {
  std::vector<std::string> values(128);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = std::to_string(i);
  const auto rows = [&](int count, const std::string& more = "") {
    const std::string row = R"({"op": "custom", "template": "scale.cu", "entry": "scale", )" + more +
                            R"("tile": {"A": )" + json::list(values) + R"(, "B": )" + json::list(values) +
                            "}}\n";
    std::string all;
    for (int i = 0; i < count; ++i) all += row;
    return files.write("kernels/w.jsonl", all);
  };
  const std::vector<WorkloadRow> most = read_workload(rows(4));
  REQUIRE(most.size() == 65536);
  CHECK(holds(most[16384 + 130].problem.to_json(), R"("tile": {"A": 1, "B": 2})"));
  CHECK(throws(ErrorKind::invalid_problem, {"w.jsonl:5", "81920", "limit of 65536"},
               [&] { read_workload(rows(200)); }));
  const std::string three = rows(3);
  check_exit(run_command({"warm", three, three, "--target", "h100"}), 2, {"w.jsonl:2", "limit of 65536"});

  const std::string long_name = R"("name": ")" + std::string(900'000, 'n') + "\", ";
  CHECK(throws(ErrorKind::invalid_problem, {"w.jsonl:1", "limit of 256 MiB"},
               [&] { read_workload(rows(1, long_name)); }));
}

TEST_CASE_FIXTURE(CustomRows, "capture writes a row that warms the same kernel, or warns that it cannot") {
  const TemporaryFolder elsewhere;
  std::string warnings;
  const Runtime capturing(
      {.target = Target::named("h100"), .cache_dir = elsewhere / "cache", .log = [&](const Event& event) {
         if (event.kind == Event::Kind::warning) warnings += event.text;
       }});
  std::string key;
  {
    const ScopedVariable capture("KSTAMP_CAPTURE", elsewhere / "captured.jsonl");
    from_code(capturing, 64);
    key = from_code(capturing, 64).info().key;
    CustomKernel::compile(capturing, CustomTemplate::from_string("text.cu", empty_kernel), "k");
  }
  CHECK(holds(warnings, "will lack text.cu"));
  const std::vector<WorkloadRow> rows = read_workload(elsewhere / "captured.jsonl");
  REQUIRE(rows.size() == 1);
  CHECK(Plan::select(runtime(), Problem::from_json(rows[0].problem.to_json())).kernels()[0].key == key);
}

}  // namespace
}  // namespace kstamp::test
