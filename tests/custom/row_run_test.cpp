// `kstamp run` and `kstamp tune` on custom rows.
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "cli/run.hpp"
#include "cli/tune.hpp"
#include "kstamp/workload.hpp"
#include "tests/cli/network_files.hpp"
#include "tests/custom/fixture.hpp"
#include "tests/support/command.hpp"
#include "tests/support/tuning.hpp"
#include "tune/custom/elements.hpp"

namespace kstamp::test {
namespace {

/// y += a * x + bias. MODE 1 is wrong, and 2 faults.
struct AxpyRows : UserFolder {
  explicit AxpyRows(const Backend& on = {}) : backend(on) {
    files.write("axpy.cu", R"(
      __constant__ float bias;
      __global__ void axpy(float* y, const float* x, float a, int n, const int* none) {
        const int i = blockIdx.x * BLOCK + threadIdx.x;
        if (MODE == 2) y[1LL << 40] = 0;
        if (i < n && none == nullptr) y[i] += a * x[i] + bias + (MODE == 1 && i == 2);
      })");
    files.write("plain.cu", R"(
      __global__ void plain(float* y, const float* x, float a, int n, const int*) {
        for (int i = 0; i < n; ++i) y[i] += a * x[i] + BIAS;
      })");
  }

  /// `changes` is merged into a row that has no reference.
  static std::string row(std::string_view changes) {
    json::Value base = json::parse_object(R"({"op": "custom", "template": "axpy.cu", "entry": "axpy",
      "tile": {"BLOCK": 2, "MODE": 0}, "sizes": {"n": 3}, "grid": "ceil_div(n, BLOCK) * 1", "block": "BLOCK",
      "arguments": [{"dtype": "f32", "shape": "n", "role": "in_out", "atol": 1e-6}, {"dtype": "f32", "shape": ["n"]}, 2.0, "n", null],
      "variables": {"bias": {"dtype": "f32", "shape": [], "fill": 0.5}}})");
    base.merge_patch(json::parse_object(changes));
    return base.dump() + '\n';
  }

  static std::string with_files(std::string_view expected, std::string_view more = "") {
    return row(text(R"({{"arguments": [{{"dtype": "f32", "role": "in_out", "fill": 1, "expected": "{}"}},
                                       {{"dtype": "f32", "shape": "n", "file": "x.npy"}}, 2.0, "n", null]{}}})",
                    expected, more));
  }

  void write_doubles(const std::string& name, const std::vector<double>& values) const {
    files.write(name, npy_file(npy_header("<f8", text("{},", values.size())), onnx::raw(values)));
  }

  Runtime own_runtime() const { return backend.is_gpu ? Runtime() : emulated(); }

  Finished tune(const std::string& rows) const {
    cli::TuneCommand command{.files = {files.write("w.jsonl", rows)},
                             .tuning = tune_options(backend),
                             .report = files / "report.html",
                             .json = true};
    command.tuning.exhaustive = true;
    return run_in_process([&] {
      return static_cast<int>(cli::tune(command, [&] { return std::vector{own_runtime().target()}; }));
    });
  }

  Finished run(const std::string& rows, cli::RunOptions options = {.json = true}) const {
    options.files = {files.write("w.jsonl", rows)};
    options.worker = tune_options(backend).command;
    return run_in_process([&] { return static_cast<int>(cli::run(options, [&] { return own_runtime(); })); });
  }

  Backend backend;
  ScopedVariable cache_dir{"KSTAMP_CACHE_DIR", cache.path()};
};

KERNEL_TEST("tune serves a custom row, whose winner run, warm and a descriptor then take") {
  const AxpyRows rows(backend);
  const std::string row = AxpyRows::row(R"({"tile": {"BLOCK": [2, 4], "MODE": [1, 0, 2]},
      "constraints": "MODE == 0 || BLOCK == 2", "reference": {"tile": {"MODE": 0}}})");
  check_exit(rows.run(row), 1, {"w.jsonl:1", "wrong result: argument 1: element 2"});

  const Finished tuned = rows.tune(row);
  check_exit(tuned, 0, {"BLOCK=2 MODE=1: wrong", "BLOCK=2 MODE=2: faulted", "trying 4 of 4"});
  const json::Value result = tuned.json().at("rows").at(0);
  CHECK(result.at("name") == "custom axpy n=3");
  CHECK(result.at("tile").at("MODE") == 0);
  CHECK(holds(file_contents(rows.files / "report.html"), "best time over 4 trials"));

  const Finished ran = rows.run(row);
  check_exit(ran, 0, {"1 of 1 problems passed"});
  const json::Value outcome = ran.json().at("rows").at(0);
  CHECK((outcome.at("tile") == result.at("tile") && outcome.at("chosen_by") == "exact_record"));
  CHECK((outcome.at("microseconds").get<double>() > 0 && outcome.at("operations").is_null()));

  const Runtime runtime = rows.own_runtime();
  const CustomKernel kernel =
      CustomKernel::select(runtime, {CustomTemplate::from_file(rows.files / "axpy.cu"),
                                     "axpy",
                                     {{{"BLOCK", {2, 4}}, {"MODE", {1, 0}}}},
                                     {},
                                     {{"n", 3}}});
  CHECK((kernel.is_tuned() && kernel.constants().integer("MODE") == 0));
  const Finished shown = run_command({"show", rows.files / "w.jsonl", "--target", runtime.target().model()});
  CHECK((holds(shown.out, kernel.info().key) && holds(shown.out, "exact_record")));
}

KERNEL_TEST("run holds a custom row to files or to another kernel, and outlives one that faults") {
  const AxpyRows rows(backend);
  rows.write_doubles("x.npy", {1, 2, 3});
  rows.write_doubles("y.npy", {3.5, 5.5, 7.5});
  rows.write_doubles("off.npy", {3.5, 5.5, 7});
  rows.write_doubles("short.npy", {3.5});
  const auto against_plain = [](double bias) {
    return AxpyRows::row(text(
        R"({{"reference": {{"template": "plain.cu", "entry": "plain", "tile": {{"BIAS": {}}}, "grid": 1, "block": 1}}}})",
        bias));
  };
  const auto with_scalars = [](std::string_view middle) {
    return AxpyRows::row(
        text(R"({{"reference": {{}}, "arguments": [{{"dtype": "f32", "shape": "n", "role": "in_out"}},
                                                                 {{"dtype": "f32", {}, null]}})",
             middle));
  };
  const std::pair<std::string, std::string_view> cases[] = {
      {AxpyRows::with_files("y.npy", R"(, "tile": {"MODE": 2})"), "faulted"},
      {AxpyRows::with_files("y.npy"), ""},
      {AxpyRows::with_files("off.npy"), "element 2 is 7.5, but should be 7"},
      {AxpyRows::with_files("short.npy"), "bytes past its end"},
      {AxpyRows::with_files("y.npy", R"(, "sizes": {"n": 4})"), "has the shape [4], but"},
      {AxpyRows::with_files("gone.npy"), "gone.npy"},
      {against_plain(0.5), ""},
      {against_plain(0.25), "3 of 3 elements are wrong"},
      {AxpyRows::row(R"({"reference": {"tile": {"MODE": 2}}})"), "its reference failed"},
      {AxpyRows::row(R"({"reference": {}, "grid": "n / 4"})"), "changes nothing"},
      {AxpyRows::row(R"({"reference": {}, "sizes": {"n": 0}})"), "only empty outputs"},
      {with_scalars(R"("shape": 2}, 2.0, "n")"), "leaves NaN in element 2"},
      {with_scalars(R"("shape": 3, "fill": 1e30}, 1e30, "n")"), "only infinities"},
      {with_scalars(R"("shape": 3}, 2, "n")"), "argument 3 of axpy must be a float"},
      {with_scalars(R"("shape": 3}, 1e39, "n")"), "does not fit a float"},
      {with_scalars(R"("shape": 3}, 2.0, "n * 1000000000")"), "does not fit the 4 bytes"},
      {with_scalars(R"("shape": 3}, 2.0, {"dtype": "u8", "value": 3})"), "an integer of 1 bytes"},
      {with_scalars(R"("shape": 3}, {"dtype": "f32", "value": 2}, {"dtype": "u32", "value": 3})"), ""},
      {AxpyRows::row(R"({"reference": {}, "arguments": [{"dtype": "f64", "shape": 3, "role": "in_out"}]})"),
       "holds f64"},
      {AxpyRows::row("{}"), "needs an \"expected\" file"},
      {AxpyRows::row(R"({"reference": {}, "sizes": {"n": 9000000000}, "grid": 1})"), "limit of 16 GiB"}};
  std::string all;
  for (const auto& each : cases) all += each.first;
  const json::Value report = rows.run(all).json().at("rows");
  REQUIRE(report.size() == std::size(cases));
  for (std::size_t i = 0; i < std::size(cases); ++i) {
    INFO(report[i].dump());
    CHECK(report[i].at("passed") == cases[i].second.empty());
    CHECK(holds(report[i].at("error").is_null() ? "" : report[i].at("error").get<std::string>(),
                cases[i].second));
  }
  check_exit(rows.run(AxpyRows::row("{}"), {.no_check = true}), 0, {"1 of 1 problems ran"});
  const Finished itself = rows.run(AxpyRows::row(R"({"reference": {"tile": {"MODE": 0}}})"), {});
  check_exit(itself, 0, {"nothing shows that it is right"});
  CHECK_FALSE(holds(itself.out, " ok "));
}

TEST_CASE_FIXTURE(AxpyRows, "a reference that cannot be trusted fails its row, and no candidate") {
  const auto output = [](std::string_view more) {
    return row(text(
        R"({{"tile": {{"BLOCK": [2, 4]}}, "arguments": [{{"dtype": "f32", "shape": "n", "role": "output"}},
                        {{"dtype": "f32", "shape": "n"}}, 2.0, "n", null], {}}})",
        more));
  };
  const Finished tuned = tune(
      output(R"("reference": {"grid": 0})") +
      output(
          R"("sizes": {"n": 4}, "reference": {"template": "plain.cu", "entry": "plain", "grid": 1, "block": 1})"));
  check_exit(tuned, 1,
             {"w.jsonl:1: custom: its tensors or its reference failed", "leaves NaN in element 0",
              "w.jsonl:2", "BIAS"});
  const json::Value report = tuned.json();
  for (const json::Value& result : report.at("rows"))
    CHECK((result.at("trials").empty() && result.at("tile").is_null()));
}

TEST_CASE_FIXTURE(AxpyRows, "rows that would share a record, or that have no grid, are not tuned") {
  const std::string bare =
      R"({"op": "custom", "template": "axpy.cu", "entry": "axpy", "tile": {"BLOCK": [2, 4], "MODE": 0}})";
  const Finished tuned = tune(row(R"({"reference": {}})") + row(R"({"reference": {}, "seed": 7})") + bare);
  check_exit(tuned, 2,
             {"w.jsonl:2", "Tell them apart in \"sizes\"", "w.jsonl:3", "needs \"grid\"", "tuned 1 of 3"});
  check_exit(run(bare), 1, {"needs \"grid\"", "0 of 1 problems"});
}

TEST_CASE_FIXTURE(AxpyRows, "a row's record serves no row of other arguments or another grid") {
  const auto literal = [](int n, int grid) {
    return row(text(
        R"({{"sizes": null, "variables": null, "tile": {{"BLOCK": [2, 4]}}, "grid": {1}, "reference": {{}}, "arguments": [
        {{"dtype": "f32", "shape": 4, "role": "in_out"}}, {{"dtype": "f32", "shape": 4}}, 2.0, {0}, null]}})",
        n, grid));
  };
  const auto is_tuned = [&](const std::string& line) {
    return CustomKernel::select(runtime(), read_workload(files.write("one.jsonl", line)).at(0).problem)
        .is_tuned();
  };
  check_exit(tune(literal(4, 2)), 0);
  CHECK(is_tuned(literal(4, 2)));
  CHECK_FALSE(is_tuned(literal(3, 2)));
  CHECK_FALSE(is_tuned(literal(4, 3)));
  CHECK_FALSE(CustomKernel::select(runtime(), {CustomTemplate::from_file(files / "axpy.cu"),
                                               "axpy",
                                               {{{"BLOCK", {2, 4}}, {"MODE", {0}}}}})
                  .is_tuned());
  // No release may change this digest.
  CHECK(
      holds(file_contents(cache / "tuning/h100.records"), R"("launch": "d5ce4f2b8de82f8eb69ec4b126544d6a")"));
}

TEST_CASE_FIXTURE(AxpyRows, "an endless reference ends with the timeout") {
  files.write("endless.cu",
              "__global__ void k(volatile float* y, float*, float, int, int*) { while (*y < 9) {} }");
  const std::string path = files.write(
      "w.jsonl", row(R"({"reference": {"template": "endless.cu", "entry": "k", "grid": 1, "block": 1}})"));
  TuneOptions options = tune_options();
  options.timeout_seconds = 1;
  const TuneResult result =
      kstamp::tune(runtime(), std::vector{read_workload(path).at(0).problem}, options).at(0);
  CHECK(holds(result.error.value().what(), "its reference failed: it did not end within 1 s"));
}

TEST_CASE_FIXTURE(AxpyRows, "a row with a grid reads back from its own text, from any folder") {
  const std::string path =
      files.write("w.jsonl", row(R"({"name": "mine", "tile": {"SCALE": 2.0, "file": "int", "BLOCK": [4, 2]},
      "variables": {"sizes": {"dtype": "f32", "file": "s.npy"}}, "grid": ["SM_COUNT", 2], "cooperative": true})"));
  const std::vector<WorkloadRow> rows = read_workload(path);
  REQUIRE(rows.size() == 1);
  const Problem again = Problem::from_json(rows[0].problem.to_json());
  CHECK(again.to_json() == rows[0].problem.to_json());
  CHECK(holds(again.to_json(), files / "s.npy"));
  const CustomKernel kernel = CustomKernel::select(runtime(), again);
  CHECK(to_string(kernel.constants()) == "BLOCK=4 MODE=0 SCALE=2.0 file=int");
  const LaunchGeometry& geometry = kernel.geometry();
  CHECK((geometry.grid.x == 132 && geometry.grid.y == 2 && geometry.block.x == 4 && geometry.cooperative));
}

TEST_CASE_FIXTURE(AxpyRows, "a slip in how a row is launched is refused as the file is read") {
  const std::pair<std::string_view, std::string_view> cases[] = {
      {R"({"grid": null})", "\"grid\" is missing"},
      {R"({"block": [1, 1, 1, 1]})", "at most 3"},
      {R"({"block": "BLOK"})", "Did you mean \"BLOCK\""},
      {R"({"entry": ["axpy", "axpy<1>"]})", "one name"},
      {R"({"sizes": {"BLOCK": 3}})", "that no constant has"},
      {R"({"constraints": ["MODE == 0", "BLOCK > 2"]})", "leave no combination"},
      {R"({"constraints": ["MODE == 1", "m > 2"]})", "m is no name"},
      {R"({"arguments": {"y": 1}})", "must be a list"},
      {R"({"arguments": [1, {"shape": 3}]})", "\"arguments.2.dtype\" is missing"},
      {R"({"arguments": [{"dtype": "f32"}]})", "\"arguments.1.shape\" is missing"},
      {R"({"arguments": [{"dtype": "f32", "shape": 3, "rol": "output"}]})", "Did you mean \"role\""},
      {R"({"arguments": [{"dtype": "i32", "shape": 3}]})", "may be indices"},
      {R"({"arguments": [{"dtype": "f32", "shape": 3, "expected": "y.npy"}]})",
       "must be \"output\" or \"in_out\""},
      {R"({"arguments": [{"dtype": "f32", "shape": 3, "role": "output", "fill": 0}]})",
       "must be \"input\" or \"in_out\""},
      {R"({"arguments": [{"dtype": "f32", "shape": 3, "random": [1, 0]}]})", "a range such as"},
      {R"({"tile": {"BLOCK": [2, 4]}, "arguments": [{"dtype": "f32", "shape": "BLOCK"}]})",
       "names a constant that is swept"},
      {R"({"reference": {"tile": {"MOOD": 0}}})", "no constant of the row"},
      {R"({"reference": {"entry": "other"}})", "\"reference.grid\" is missing"}};
  for (const auto& each : cases) {
    CHECK(throws(ErrorKind::invalid_problem, {"w.jsonl:1", each.second},
                 [&] { read_workload(files.write("w.jsonl", row(each.first))); }));
  }
}

TEST_CASE("host elements round as the GPU's do, and random ones keep to their range") {
  using namespace detail::custom;
  std::array<std::byte, 8> bytes{};
  int changed = 0;
  for (const DType dtype : {DType::f16, DType::bf16}) {
    for (unsigned bits = 0; bits < 0x10000; ++bits) {
      const std::array given{std::byte(bits), std::byte(bits >> 8)};
      const Exact value = number_at(given.data(), dtype);
      store_number(value, dtype, bytes.data());
      changed += std::isnan(value) || (bytes[0] == given[0] && bytes[1] == given[1]) ? 0 : 1;
    }
  }
  CHECK(changed == 0);
  const auto stored = [&](double value, Element element) {
    return store_number(value, element, bytes.data()) ? static_cast<double>(number_at(bytes.data(), element))
                                                      : -1;
  };
  CHECK((stored(2049, DType::f16) == 2048 && stored(2051, DType::f16) == 2052 &&
         stored(0x1p-24, DType::f16) == 0x1p-24));
  CHECK((stored(65519, DType::f16) == 65504 && stored(65520, DType::f16) == -1 &&
         stored(257, DType::bf16) == 256));
  CHECK((stored(255, {}) == 255 && stored(256, {}) == -1 && stored(0.5, DType::i32) == -1));

  const std::vector<std::byte> dice = random_elements({1, {1, 7}}, {}, 600);
  CHECK(std::set(dice.begin(), dice.end()).size() == 6);
  CHECK((std::ranges::min(dice) == std::byte{1} && std::ranges::max(dice) == std::byte{6}));
  CHECK(dice != random_elements({2, {1, 7}}, {}, 600));
}

}  // namespace
}  // namespace kstamp::test
