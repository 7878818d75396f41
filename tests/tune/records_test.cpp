// Tuning records: their files, and what `select` makes of them.
#include "plan/records.hpp"

#include "plan/select.hpp"
#include "plan/setting.hpp"
#include "tests/cache/samples.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/command.hpp"
#include "tests/support/environment.hpp"
#include "tests/support/throws.hpp"

namespace kstamp::test {
namespace {

using detail::Access;

std::string conv_row(int batch = 8, std::string_view more = "") {
  return text(R"({{"op": "conv", "dtype": "f16", "batch": {}, "in_channels": 128, "out_channels": 256, )"
              R"("input": [14, 14], "kernel": 1{}}})",
              batch, more);
}

/// A width that the cost model never picks, since it is in no axis.
constexpr std::string_view odd_tile = R"({"BLOCK_M": 64, "BLOCK_N": 112})";

struct Line {
  std::string row = conv_row();
  std::string_view tile = odd_tile;
  std::string_view strategy = "gemm_tma_wgmma";
  std::string_view gpu = "h100";
  std::string_view date = "2026-01-01";
  int version = 1;

  std::string str() const {
    return text(
               R"({{"version": {}, "gpu": "{}", "problem": {}, "strategy": "{}", "tile": {}, "microseconds": 5, "date": "{}"}})",
               version, gpu, Problem::from_json(row).to_json(), strategy, tile, date) +
           '\n';
  }
};

struct Recorded {
  RuntimeOptions options(const Target& target = Target::named("h100")) {
    const auto hear = [this](const Event& event) {
      if (event.kind == Event::Kind::warning) heard.emplace_back(event.text);
    };
    return {.target = target, .cache_dir = folder / "cache", .log = hear};
  }
  void store(const std::string& lines) const { folder.write("cache/tuning/any.records", lines); }

  /// As `near_record 112`, the number being BLOCK_N; or `cost_model`.
  static std::string choose(const RuntimeOptions& options, const std::string& row = conv_row(),
                            const Preference& preference = {}) {
    const Runtime runtime(options);
    const detail::Choice choice =
        detail::best_choice(Access::state(runtime), Problem::from_json(row), preference);
    if (choice.chosen_by == ChosenBy::cost_model) return "cost_model";
    return text("{} {}", to_string(choice.chosen_by), choice.tile.at("BLOCK_N"));
  }

  TemporaryFolder folder;
  std::vector<std::string> heard;
};

Target gpu_named(const std::string& name, std::string_view like, int sm_count = 0) {
  Target target = Target::named(like);
  target.name = name;
  if (sm_count > 0) target.sm_count = sm_count;
  return target;
}

TEST_CASE("a real GPU and its named target are one model") {
  const std::pair<const char*, const char*> same[] = {{"NVIDIA H100 80GB HBM3", "h100"},
                                                      {"NVIDIA H100 PCIe", "h100-pcie"},
                                                      {"NVIDIA H200", "h200"},
                                                      {"NVIDIA A100-SXM4-80GB", "a100"},
                                                      {"NVIDIA A10", "a10"},
                                                      {"NVIDIA GeForce RTX 4090", "rtx4090"},
                                                      {"Tesla T4", "t4"},
                                                      {"NVIDIA L40S", "l40s"},
                                                      {"NVIDIA L4", "l4"}};
  for (const auto& [real, named] : same) {
    CHECK(gpu_named(real, named).model() == named);
    CHECK(Target::named(named).model() == named);
  }
  CHECK(Target::named("sm_90a").model() == "h100");
  CHECK(gpu_named("NVIDIA H100 80GB HBM3 MIG 1g.10gb", "h100", 16).model() ==
        "h100-80gb-hbm3-mig-1g-10gb-16sm");
  CHECK(gpu_named("NVIDIA GH200 480GB", "h200").model() == "gh200");
  CHECK(cache::is_records_name(gpu_named("../" + std::string(300, 'x'), "l4").model()));
  CHECK(cache::is_records_name(gpu_named("", "l4").model()));
}

TEST_CASE_FIXTURE(Recorded, "records filed under a GPU's own words serve its name and its description") {
  const Target gpu = gpu_named("NVIDIA GH200 480GB", "h200");
  const Target slice = gpu_named("NVIDIA GH200 480GB MIG 1g.12gb", "h200", 16);
  store(Line{.gpu = "gh200-480gb-132sm"}.str() +
        Line{.tile = R"({"BLOCK_N": 80})", .gpu = "gh200-480gb-mig-1g-12gb-16sm"}.str());
  for (const Target& target : {gpu, Target::named("gh200"), Target::named(gpu.description())})
    CHECK(choose(options(target)) == "exact_record 112");
  for (const Target& target : {slice, Target::named(slice.description())})
    CHECK(choose(options(target)) == "exact_record 80");
  CHECK(choose(options(Target::named("h200"))) == "cost_model");
}

TEST_CASE_FIXTURE(Recorded,
                  "a record's GPU may be any target or the driver's name, and other text is a warning") {
  for (const char* gpu : {"sm_90a", "sm_90", "NVIDIA H100 80GB HBM3", "h100:sm_90a:132sm:228kib"}) {
    store(Line{.gpu = gpu}.str());
    CHECK(choose(options()) == "exact_record 112");
  }
  store(Line{.gpu = "NVIDIA H100 PCIe"}.str() + Line{.gpu = "h100:sm_90a:16sm"}.str());
  CHECK(choose(options()) == "cost_model");
  CHECK(choose(options(Target::named("h100-pcie"))) == "exact_record 112");
  CHECK(heard.empty());
  for (const char* gpu : {"", "hopper", "NVIDIA H100 80GB HBM3 MIG 1g.10gb"}) {
    heard.clear();
    store(Line{.gpu = gpu}.str());
    CHECK(choose(options()) == "cost_model");
    REQUIRE(heard.size() == 1);
    CHECK(mentions(heard[0], "names no GPU model"));
  }
}

TEST_CASE_FIXTURE(Recorded, "select takes the exact record, else the nearest, else the cost model") {
  CHECK(choose(options()) == "cost_model");
  store(Line().str() + Line{conv_row(16), R"({"BLOCK_N": 80})"}.str());
  CHECK(choose(options()) == "exact_record 112");
  CHECK(choose(options(gpu_named("NVIDIA H100 80GB HBM3", "h100"))) == "exact_record 112");
  CHECK(choose(options(), conv_row(10)) == "near_record 112");
  CHECK(choose(options(), conv_row(13)) == "near_record 80");
  CHECK(choose(options(), conv_row(1)) == "cost_model");
  CHECK(choose(options(), conv_row(0)) == "cost_model");
  CHECK(choose(options(), conv_row(8, R"(, "stride": 2)")) == "cost_model");
  CHECK(choose(options(), conv_row(8, R"(, "epilogue": ["relu"])")) == "cost_model");
  CHECK(choose(options(Target::named("h200"))) == "cost_model");
  // The tensor "input" is not the size "input".
  const auto aligned = [](int bytes) { return text(R"(, "tensors": {{"input": {{"align": {}}}}})", bytes); };
  store(Line{conv_row(8, aligned(4))}.str());
  CHECK(choose(options(), conv_row(9, aligned(4))) == "near_record 112");
  CHECK(choose(options(), conv_row(8, aligned(8))) == "cost_model");
  CHECK(heard.empty());
}

TEST_CASE_FIXTURE(Recorded, "a record's problem may have any spelling that a row may") {
  const auto by_hand = [](const std::string& problem) {
    return text(R"({{"version": 1, "gpu": "H100", "problem": {}, "strategy": "GEMM_TMA_WGMMA", "tile": {}, )"
                R"("microseconds": 5, "date": "2026-02-01"}})",
                problem, odd_tile) +
           '\n';
  };
  for (const std::string& problem :
       {conv_row(), conv_row(8, R"(, "name": "a", "layout": "NHWC", "padding": "valid", "epilogue": [])"),
        conv_row().replace(conv_row().find("f16"), 3, "float16")}) {
    store(by_hand(problem) + Line{.tile = R"({"BLOCK_N": 80})"}.str());
    CHECK(choose(options()) == "exact_record 112");
    CHECK(choose(options(), conv_row(10)) == "near_record 112");
  }
  CHECK(heard.empty());
  store(by_hand(conv_row(8, R"(, "strides": 1)")));
  CHECK(choose(options()) == "cost_model");
  REQUIRE(heard.size() == 1);
  CHECK((mentions(heard[0], "any.records:1") && mentions(heard[0], "unknown field \"strides\"")));
}

TEST_CASE_FIXTURE(Recorded, "a file of records counts under any name and encoding, or is a warning") {
  folder.write("cache/tuning/notes.txt", "Tuned in March.");
  folder.write("cache/tuning/._h100.records", std::string(40, '\0'));
  std::string utf16 = "\xff\xfe";
  for (const char letter : Line().str()) utf16 += {letter, '\0'};
  for (const std::string& contents : {Line().str(), utf16, "# joined\n\xef\xbb\xbf" + Line().str()}) {
    folder.write("cache/tuning/h100 (1).records", contents);
    CHECK(choose(options()) == "exact_record 112");
  }
  CHECK(heard.empty());
  const std::string misnamed = folder.write("cache/tuning/h100.records (1)", Line().str());
  choose(options());
  REQUIRE(heard.size() == 1);
  CHECK((mentions(heard[0], misnamed) && mentions(heard[0], "ends in .records")));
}

TEST_CASE_FIXTURE(Recorded, "a near record that is impossible here is passed over in silence") {
  store(Line{conv_row(9), R"({"BLOCK_N": 7})"}.str() + Line{conv_row(16)}.str());
  CHECK(choose(options()) == "near_record 112");
  CHECK(heard.empty());
}

TEST_CASE_FIXTURE(Recorded, "pins and the preference win over a record") {
  const std::string pinned = conv_row(8, R"(, "tile": {"BLOCK_M": 128})");
  // Pixels of 250 channels are copied into the workspace for TMA.
  const std::string copied =
      R"({"op": "conv", "dtype": "f16", "in_channels": 250, "out_channels": 256, "input": [8, 8], "kernel": 3})";
  store(Line().str() + Line{copied}.str());
  CHECK(choose(options(), conv_row(8, R"(, "tile": {"BLOCK_M": 64})")) == "exact_record 112");
  CHECK(choose(options(), pinned) == "cost_model");
  CHECK(choose(options(), conv_row(8, R"(, "strategy": "direct_tiled")")) == "cost_model");
  CHECK(choose(options(), conv_row(), {.strategy = "direct_tiled"}) == "cost_model");
  CHECK(choose(options(), conv_row(), {.strategy = "GEMM_TMA_WGMMA"}) == "exact_record 112");
  CHECK(choose(options(), copied) == "exact_record 112");
  CHECK(choose(options(), copied, {.max_workspace = 0}) == "cost_model");

  // What won under a pin serves only under that pin.
  store(Line{pinned, R"({"BLOCK_M": 128, "BLOCK_N": 80})"}.str());
  CHECK(choose(options(), pinned) == "exact_record 80");
  CHECK(choose(options()) == "cost_model");
  CHECK(heard.empty());
}

TEST_CASE_FIXTURE(Recorded, "a demand for determinism takes the record of the strategy that it leads to") {
  struct Gradient {
    std::string_view fields, unordered, ordered;
  };
  for (const Gradient& gradient :
       {Gradient{R"("op": "roi_pool_backward", "channels": 8, "input": 9, "num_rois": 4, "pooled": 2)",
                 "planes_atomic", "planes_ordered"},
        Gradient{
            R"("op": "embedding_bag_backward", "num_embeddings": 90, "embedding_dim": 8, "num_bags": 4, )"
            R"("total_indices": 20, "mode": "max")",
            "binned", "sorted"}}) {
    const std::string row = text(R"({{"dtype": "f32", {}}})", gradient.fields);
    const auto chosen = [&](bool deterministic) {
      const Runtime runtime(options());
      const detail::Choice choice = detail::best_choice(Access::state(runtime), Problem::from_json(row),
                                                        {.deterministic = deterministic});
      return text("{} {}", to_string(choice.chosen_by), choice.strategy);
    };
    const std::string fastest = Line{row, "{}", gradient.unordered}.str();
    store(fastest);
    CHECK(chosen(true) == text("cost_model {}", gradient.ordered));

    // As capture writes it.
    const std::string forced =
        text(R"({{"dtype": "f32", {}, "strategy": "{}"}})", gradient.fields, gradient.ordered);
    store(fastest + Line{forced, "{}", gradient.ordered}.str());
    CHECK(chosen(true) == text("exact_record {}", gradient.ordered));
    CHECK(chosen(false) == text("exact_record {}", gradient.unordered));
  }
  CHECK(heard.empty());
}

TEST_CASE_FIXTURE(Recorded, "a record that cannot serve is a warning with its place") {
  const std::pair<std::string, const char*> cases[] = {
      {Line{.strategy = "retired"}.str(), "no strategy \"retired\""},
      {Line{.tile = R"({"RETIRED": 1})"}.str(), "no constant \"RETIRED\""},
      {Line{.tile = R"({"BLOCK_N": 7})"}.str(), "BLOCK_N must be"},
      {Line{.tile = R"({"BLOCK_N": 0})"}.str(), "1 to 4096"},
      {Line{.tile = R"({"BLOCK_N": 4294967360})"}.str(), "1 to 4096"},
      {Line{.tile = R"({"BLOCK_N": "wide"})"}.str(), "must be an integer"},
      {Line{.tile = "[]"}.str(), "\"tile\" cannot be"},
      {Line{.version = 2}.str(), "version 2"},
      {Line().str().substr(0, 90), "ignored"},
      {"[]", "no JSON object"},
      {"<<<<<<< HEAD", "merge conflict"}};
  for (const auto& [line, complaint] : cases) {
    heard.clear();
    store("# ours\n\n" + line);
    CHECK(choose(options()) == "cost_model");
    REQUIRE(heard.size() == 1);
    CHECK_MESSAGE((mentions(heard[0], complaint) && mentions(heard[0], "any.records:3")), heard[0]);
  }
}

TEST_CASE_FIXTURE(Recorded, "both sides of a merge conflict count, and its warning hides no other") {
  store("<<<<<<< HEAD\n" + Line().str() + "||||||| base\n=======\n" +
        Line{.tile = R"({"BLOCK_N": 80})", .date = "2026-02-01"}.str() + ">>>>>>> theirs\n" +
        Line{.version = 2}.str());
  CHECK(choose(options()) == "exact_record 80");
  REQUIRE(heard.size() == 2);
  CHECK((mentions(heard[0], "any.records:1: a merge conflict") && mentions(heard[0], "3 more lines")));
  CHECK((mentions(heard[1], "any.records:7") && mentions(heard[1], "version 2")));
}

TEST_CASE_FIXTURE(Recorded, "named records that are all for other GPUs are a warning") {
  RuntimeOptions named = options(Target::named("h200"));
  named.records = {{folder.write("a.records", Line().str() + Line{.gpu = "l4"}.str())}};
  CHECK(choose(named) == "cost_model");
  named.records->push_back(folder.write("b.records", Line{.gpu = "h200"}.str()));
  CHECK(choose(named) == "exact_record 112");
  REQUIRE(heard.size() == 1);
  CHECK(mentions(heard[0], "a.records are for h100, l4, and none is for h200"));
}

TEST_CASE_FIXTURE(Recorded, "records come from layers and named files, and the latest counts in any order") {
  const std::string older = Line{.tile = R"({"BLOCK_N": 80})", .date = "2025-06-01"}.str();
  std::string saved = "\xef\xbb\xbf" + Line().str();
  saved.insert(saved.size() - 1, "\r");
  const std::string team = folder.write("team.records", saved + "=======\n" + older);
  folder.write("layer/tuning/h100.records", older);

  RuntimeOptions layered = options();
  layered.cache_path = {{folder / "layer"}};
  CHECK(choose(layered) == "exact_record 80");
  const ScopedVariable variable("KSTAMP_RECORDS", folder / "none:" + team);
  CHECK(choose(layered) == "exact_record 112");
  CHECK(heard.size() == 2);
  layered.records = std::vector<std::string>();
  CHECK(choose(layered) == "exact_record 80");
  layered.records = {{folder.write("other.records", older + Line().str())}};
  CHECK(choose(layered) == "exact_record 112");
  layered.records = {{folder / "none"}};
  CHECK(throws(ErrorKind::bad_file, folder / "none", [&] { choose(layered); }));
}

TEST_CASE_FIXTURE(Recorded,
                  "saving replaces one line, and keeps every type of value and all that it cannot read") {
  const std::string others = "# ours\n" + Line{.gpu = "l4"}.str() + Line{.version = 2}.str();
  const std::string path = folder.write("team.records", others);
  tuning::Record record{"h100", R"({"b": [1, 2], "a": "x"})", {"", {{"N", i64{1}}}}, 3, "2026"};
  tuning::save_record(path, record);
  record.key = R"({"a":"x","b":[1.0,2]})";
  record.winner.values = {
      {"N", i64{-2}}, {"F", 2.0}, {"G", 1e-30}, {"B", true}, {"T", std::string("unsigned int")}};
  tuning::save_record(path, record);
  CHECK(file_contents(path).starts_with(others));
  CHECK(split(file_contents(path), '\n').size() == 4);

  RuntimeOptions named = options();
  named.records = {{path}};
  const Runtime runtime(named);
  CHECK(
      (Access::state(runtime).records->exact(R"({"b": [1, 2], "a": "x"})").value().winner == record.winner));

  in_parallel(8, [&](std::size_t i) { tuning::save_record(path, {"h100", text("{{\"n\": {}}}", i)}); });
  CHECK(split(file_contents(path), '\n').size() == 12);
}

TEST_CASE_FIXTURE(Recorded, "saving keeps a file's CRLF") {
  const std::string path = folder.write("team.records", "# ours\r\n");
  tuning::save_record(path, {"h100", "{}"});
  CHECK(file_contents(path).starts_with("# ours\r\n{"));
  CHECK(file_contents(path).ends_with("}\r\n"));
}

TEST_CASE_FIXTURE(Recorded, "warm compiles the winner, which the real GPU then finds") {
  const std::string records = folder.write("team.records", Line().str());
  const std::string rows = folder.write("model.jsonl", conv_row());
  const ScopedVariable cache("KSTAMP_CACHE_DIR", folder / "cache");
  check_exit(run_command({"warm", "--records", records, rows, "--target", "h100"}), 0);
  CHECK(mentions(run_command({"show", rows, "--target", "h100", "--records", records}).out,
                 "chosen by  exact_record"));

  RuntimeOptions serving = options(gpu_named("NVIDIA H100 80GB HBM3", "h100"));
  serving.records = {{records}};
  serving.on_miss = OnMiss::fail;
  const Plan plan = Plan::select(Runtime(serving), Problem::from_json(conv_row()));
  CHECK(plan.chosen_by() == ChosenBy::exact_record);
  CHECK(plan.sku().tile.at("BLOCK_N") == 112);

  // With no compiling, a winner that was not warmed gives way to a kernel that was.
  store(Line{conv_row(9), R"({"BLOCK_N": 80})"}.str());
  serving.on_miss = OnMiss::substitute;
  CHECK(Plan::select(Runtime(serving), Problem::from_json(conv_row(9))).chosen_by() == ChosenBy::near_record);
}

}  // namespace
}  // namespace kstamp::test
