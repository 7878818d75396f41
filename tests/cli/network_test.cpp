// ONNX files in `kstamp warm`, `tune`, `show` and `run`.
#include "api/workload/npy.hpp"
#include "cli/run.hpp"
#include "cli/tune.hpp"
#include "jit/device.hpp"
#include "tests/cli/network_files.hpp"
#include "tests/cli/warming.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/tuning.hpp"

namespace kstamp::test {
namespace {

using Words = std::vector<std::string>;

struct ModelFile {
  TemporaryFolder folder;
  std::string model = folder.write("model.onnx", conv_relu_model());
  std::string image =
      folder.write("x.npy", npy_file(npy_header("<f8", "1, 2, 1, 2"), onnx::raw<double>({1, 2, 3, 4})));

  /// What `show --rows` prints, read as a workload file.
  std::vector<WorkloadRow> rows(Words words) const {
    words.insert(words.begin(), {"show", "--rows", "--size", "width=2", model});
    const Finished shown = run_command(words);
    check_exit(shown, 0);
    return read_workload(folder.write("rows.jsonl", shown.out));
  }
};

Finished run_on(const Backend& backend, const cli::RunOptions& options) {
  return run_in_process(
      [&] { return static_cast<int>(cli::run(options, [&] { return backend.runtime(); })); });
}

std::string launched_row(const std::vector<WorkloadRow>& rows, std::string_view op) {
  for (const WorkloadRow& row : rows) {
    if (row.count > 0 && row.problem.op() == op) return row.problem.to_json();
  }
  return {};
}

TEST_CASE_FIXTURE(ModelFile, "show --rows prints a network's workload, and each flag reaches it") {
  const std::vector<WorkloadRow> printed = rows({});
  const std::vector<WorkloadRow> wanted =
      workload_of(schedule(Network::from_onnx(model, {.sizes = {{"width", 2}}})));
  REQUIRE(printed.size() == wanted.size());
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    CHECK(printed[i].problem.to_json() == wanted[i].problem.to_json());
    CHECK((printed[i].name == wanted[i].name && printed[i].count == wanted[i].count));
  }
  CHECK(mentions(launched_row(printed, "conv"), "relu"));
  CHECK_FALSE(mentions(launched_row(rows({"--output", "mixed"}), "conv"), "relu"));
  CHECK(mentions(launched_row(rows({"--size", "batch=5"}), "conv"), R"("batch": 5)"));
  CHECK(mentions(launched_row(rows({"--dtype", "BFloat16"}), "conv"), R"("dtype": "bf16")"));
  CHECK(mentions(launched_row(rows({"--math", "tf32"}), "conv"), R"("math": "tf32")"));
  CHECK(launched_row(rows({"--channels-last"}), "pointwise") == "");
}

TEST_CASE_FIXTURE(ModelFile, "a wrong flag for networks is bad input, before a GPU is needed") {
  const ScopedVariable no_gpu("CUDA_VISIBLE_DEVICES", "");
  const std::string rows = folder.write("m.jsonl", small_conv(8));
  const std::string cut = folder.write("cut.onnx", conv_relu_model().substr(0, 40));
  const std::string clash = folder.write("out/y.npy", file_contents(image));
  const std::pair<Words, const char*> cases[] = {
      {{"warm", rows, "--target", "h100", "--size", "batch=8"},
       "--size is for networks, but no FILE ends in .onnx"},
      {{"tune", rows, "--dtype", "f16"}, "--dtype is for networks"},
      {{"show", rows, "--channels-last"}, "--channels-last is for networks"},
      {{"run", rows, "--output", "y"}, "--output is for networks"},
      {{"run", rows, "--save", folder / "new"}, "--save is for one network, but no FILE"},
      {{"run", model, model, "--input", image}, "--input is for one network, but several"},
      {{"show", model}, "--size width=VALUE"},
      {{"show", model, "--size", "width"}, "must be like batch=8"},
      {{"show", model, "--size", "width=2", "--size", "width=3"}, "both 2 and 3"},
      {{"show", model, "--size", "widht=2"}, R"(Did you mean "width"?)"},
      {{"show", model, "--dtype", "f64"}, "must be f16, bf16 or f32"},
      {{"show", model, "--dtype", ""}, "--dtype: it is empty"},
      {{"show", model, "--math", "fast"}, "must be exact or tf32"},
      {{"show", model, "--strategy", "direct"}, "cannot be forced on a network"},
      {{"tune", model, "--size", "width=2", "--output", "nothing"}, R"("nothing")"},
      {{"run", cut}, "cut.onnx: "},
      {{"run", model, "--input", "z=" + image}, R"(no input "z")"},
      {{"run", model, "--input", rows}, "m.jsonl: it does not start as an .npy file"},
      {{"run", model, "--input", image, "--size", "width=3"}, "must be 3"},
      {{"run", model, "--input", image, "--save", rows}, "the outputs cannot go to"},
      {{"run", model, "--input", clash, "--save", folder / "out"}, "would overwrite the input"}};
  for (const auto& [words, complaint] : cases) check_exit(run_command(words), 2, {complaint});
}

TEST_CASE_FIXTURE(ModelFile, "a refusal leads to --output, which works") {
  model = folder.write("model.onnx",
                       onnx::model(onnx::input("x", {"1", "width"}) + onnx::node("Relu", {"x"}, {"scores"}) +
                                   onnx::node("NonZero", {"scores"}, {"y"}) + onnx::output("y")));
  check_exit(run_command({"warm", model, "--size", "width=2", "--target", "h100"}), 2,
             {"model.onnx: ", "NonZero", "--output scores"});
  CHECK(mentions(launched_row(rows({"--output", "scores"}), "pointwise"), "relu"));
}

TEST_CASE_FIXTURE(ModelFile, "show prints each launch with its nodes, and their names stay text") {
  std::string graph = onnx::input("v0", {"2", "8"});
  for (int i = 0; i < 9; ++i)
    graph += onnx::node(i % 2 == 0 ? "Tanh" : "Exp", {text("v{}", i)}, {text("v{}", i + 1)});
  const std::string name = "\x1b[2J\nforged" + std::string(3000, 'x');
  model = folder.write("a\nforged.onnx",
                       onnx::model(graph + onnx::node("Relu", {"v9"}, {name}) + onnx::output(name)));
  const Finished shown = run_command({"show", model, "--target", "a100"});
  check_exit(shown, 0);
  for (const char* part :
       {"1 launches on ", R"(input      "v0" f32 [2, 8])", R"(output     "\u001b[2J\nforged)",
        "launch 1   pointwise f32 2x8", "    kernel   ",
        R"("v1_node", "v2_node", "v3_node", "v4_node", ... 5 more ..., "\u001b)",
        "arena      0 bytes, for a largest live set of 0 bytes\n"})
    CHECK_MESSAGE(mentions(shown.out, part), shown.out);
  CHECK_FALSE(mentions(shown.out, "\nforged"));
  CHECK(shown.out.size() < 1500);
}

KERNEL_TEST("a warmed network selects and prepares with no compile") {
  const ModelFile files;
  const Warming warming;
  const Finished warmed = run_command({"warm", files.model, "--size", "width=2", "--dtype", "f16", "--json",
                                       "--target", backend.is_gpu ? gpu().target().description() : "h100"});
  check_exit(warmed, 0);

  const Runtime runtime({.target = backend.is_gpu ? std::nullopt : std::optional(Target::named("h100")),
                         .on_miss = OnMiss::fail});
  const NetworkPlan plan = NetworkPlan::select(
      runtime, Network::from_onnx(files.model, {.sizes = {{"width", 2}}}), {.dtype = DType::f16});
  CHECK(plan.schedule().launches.front().prepares);
  CHECK(warmed.json().at("problems").get<std::size_t>() == workload_of(plan.schedule()).size());
  // The emulator takes no kernel from the cache, so only a GPU can show the rest.
  if (!backend.is_gpu) return;
  const jit::Memory memory = device_of(runtime).allocate(plan.prepared_size());
  CHECK(plan.prepare({memory.get(), plan.prepared_size()}).plans().size() == plan.plans().size());
}

KERNEL_TEST("run checks a network on a given input, times each launch, and saves the output") {
  const ModelFile files;
  const Finished finished =
      run_on(backend, {.files = {files.folder.write("m.onnx", conv_relu_model("../a/b")),
                                 files.folder.write("none.jsonl", "")},
                       .inputs = {files.image},
                       .save = files.folder / "new/out",
                       .jobs = 1,
                       .json = true});
  check_exit(finished, 0, {"1 of 1 problems passed"});
  const json::Value network = finished.json().at("networks").at(0);
  CHECK(network.at("passed").get<bool>());
  CHECK(network.at("worst_error").get<double>() <= 1);
  CHECK(network.at("microseconds").get<double>() > 0);
  std::string nodes;
  for (const json::Value& launch : network.at("launches")) {
    CHECK(launch.at("microseconds").get<double>() > 0);
    CHECK((backend.is_gpu || launch.at("floor_microseconds").get<double>() > 0));
    if (launch.at("problem").at("op") == "conv") nodes = json::to_line(launch.at("nodes"));
  }
  CHECK(nodes == R"(["mixed_node", "../a/b_node"])");

  const std::string saved = files.folder / "new/out/a_b.npy";
  CHECK(network.at("saved").at("../a/b").get<std::string>() == saved);
  CHECK(detail::read_npy(saved).shape == Dims{1, 2, 1, 2});
  CHECK(file_contents(saved).ends_with(onnx::raw<float>({7, 10, 0, 2})));
}

KERNEL_TEST("run prints a table of a network's launches, or with --check-only a verdict") {
  const ModelFile files;
  cli::RunOptions options{.files = {files.model}, .model = {.sizes = {"width=2"}}, .no_check = true};
  const Finished timed = run_on(backend, options);
  check_exit(timed, 0, {"1 of 1 problems ran"});
  for (const char* part :
       {"model.onnx: not checked\n", "floor (us)", "mixed_node", "conv f32", "whole network"})
    CHECK_MESSAGE(mentions(timed.out, part), timed.out);

  std::swap(options.no_check, options.check_only);
  const Finished checked = run_on(backend, options);
  check_exit(checked, 0);
  CHECK(mentions(checked.out, "model.onnx: ok"));
  CHECK_FALSE(mentions(checked.out, "whole network"));
}

EMULATED_TEST("tune takes the launches of a run, and show then uses its records") {
  const ModelFile files;
  cli::TuneCommand command{.files = {files.model},
                           .model = {.sizes = {"width=2"}, .dtype = "f16", .channels_last = true},
                           .tuning = tune_options(),
                           .cache_dir = files.folder / "cache",
                           .json = true};
  command.tuning.top = 1;
  command.tuning.output = files.folder / "m.records";
  const Finished tuned = run_in_process([&] {
    return static_cast<int>(cli::tune(command, [] { return std::vector{Target::named("h100")}; }));
  });
  check_exit(tuned, 0);
  CHECK(files.rows({"--dtype", "f16", "--channels-last"}).size() > 1);
  const json::Value rows = tuned.json().at("rows");
  REQUIRE(rows.size() == 1);
  CHECK(rows.at(0).at("name").get<std::string>() == "mixed_node");

  const Finished shown =
      run_command({"show", files.model, "--size", "width=2", "--dtype", "f16", "--channels-last", "--target",
                   "h100", "--records", command.tuning.output});
  CHECK_MESSAGE(mentions(shown.out, "(exact_record)"), shown.out);
}

}  // namespace
}  // namespace kstamp::test
