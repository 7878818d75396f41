// `kstamp tune`: its options, and the forms of its results.
#include "tests/support/command.hpp"
#include <nlohmann/json.hpp>
#include "cli/tune.hpp"
#include "cli/tune_results.hpp"
#include "tests/cache/samples.hpp"
#include "tests/support/child.hpp"
#include "tests/support/tuning.hpp"

namespace kstamp::test {
namespace {

std::string conv_row(std::string_view more) {
  return text(
             R"({{"op": "conv", "dtype": "f16", "in_channels": 16, "out_channels": 32, "input": [8, 8], "kernel": 1{}}})",
             more) +
         '\n';
}

HOPPER_TEST("tune goes on past a failed row, and writes every trial, the records and the report") {
  const TemporaryFolder folder;
  const std::string fine = conv_row(R"(, "name": "fine", "tile": {"BLOCK_M": 64})");
  cli::TuneCommand command{
      .files = {folder.write("m.jsonl", conv_row(R"(, "tile": {"BLOCK_N": 7})") + conv_row("") + fine)},
      .tuning = tune_options(backend),
      .shard = "2/2",
      .sweeps = {"BLOCK_N=16,32"},
      .cache_dir = folder / "cache",
      .report = folder / "report.html",
      .json = true};
  command.tuning.strategy = "gemm_tma_wgmma";
  command.tuning.top = 2;
  command.tuning.output = folder / "team.records";
  // On a GPU, the real command is the worker.
  if (backend.is_gpu) command.tuning.command = {command_path()};
  const Finished finished = run_in_process([&] {
    return static_cast<int>(cli::tune(command, [&] { return std::vector{backend.runtime().target()}; }));
  });

  check_exit(finished, 1, {"m.jsonl:1: conv: ", "BLOCK_N", "tuned 1 of 2 problems"});
  const json::Value report = finished.json();
  CHECK(report.at("failed").get<double>() == 1);
  const json::Value& row = report.at("rows").at(1);
  CHECK(row.at("name").get<std::string>() == "fine");
  CHECK(row.at("microseconds").get<double>() <= row.at("default_microseconds").get<double>());
  CHECK(row.at("floor_microseconds").get<double>() > 0);
  REQUIRE(row.at("trials").size() == 2);
  for (const json::Value& trial : row.at("trials")) {
    CHECK(trial.at("tile").at("BLOCK_M").get<double>() == 64);
    CHECK(trial.at("microseconds").get<double>() > 0);
    CHECK(trial.at("estimated_microseconds").get<double>() > 0);
    CHECK(trial.at("spill_bytes").get<i64>() == 0);
  }
  CHECK(mentions(file_contents(command.report), "class=\"heat\""));
  const Finished shown =
      run_command({"show", folder.write("fine.jsonl", fine), "--strategy", "gemm_tma_wgmma", "--target",
                   report.at("model").get<std::string>(), "--records", command.tuning.output});
  CHECK(mentions(shown.out, "exact_record"));
}

TEST_CASE("tune fails if it could not store a winner, and prints its record") {
  const TemporaryFolder folder;
  // The cache can be written to, but a folder is in the place of this GPU's records.
  folder.write("cache/tuning/h100.records/file", "");
  const std::string rows = folder.write(
      "m.jsonl",
      R"({"op": "roi_pool", "dtype": "f32", "channels": 2, "input": 4, "num_rois": 2, "pooled": 2})");
  cli::TuneCommand command{.files = {rows}, .tuning = tune_options(), .cache_dir = folder / "cache"};
  command.tuning.top = 1;
  const Finished finished = run_in_process([&] {
    return static_cast<int>(cli::tune(command, [] { return std::vector{Target::named("h100")}; }));
  });
  check_exit(finished, 1, {"1 tuning records could be stored nowhere"});

  const std::size_t start = finished.err.find(R"({"version")");
  REQUIRE(start != std::string::npos);
  const std::string saved =
      folder.write("saved.records", finished.err.substr(start, finished.err.find('\n', start) - start));
  CHECK(mentions(run_command({"show", rows, "--target", "h100", "--records", saved}).out, "exact_record"));
}

TEST_CASE("tune refuses bad options before it looks for a GPU, and changes no file") {
  const TemporaryFolder folder;
  const std::string rows = folder.write("m.jsonl", conv_row(""));
  const std::pair<const char*, std::string> cases[] = {
      {"--budget", "soon"},      {"--budget", "0"},
      {"--timeout", "-1s"},      {"--shard", "3/2"},
      {"--sweep", "BLOCK_N"},    {"--sweep", "BLOCK_N="},
      {"--sweep", "BLOCK_N=1x"}, {"--top", "0"},
      {"--report", rows},        {"--report", folder / "no/page.html"},
      {"--output", rows},        {"--output", folder / "no/team.records"}};
  for (const auto& [option, value] : cases)
    check_exit(run_command({"tune", rows, option + ('=' + value)}), 2,
               {value.starts_with('/') ? value : option});
  check_exit(run_command({"tune", rows, "-o", folder / "new", "--report", folder / "./new"}), 2,
             {"overwrite"});
  check_exit(run_command({"tune", rows, "--json", "--csv"}), 2, {"--csv"});
  check_exit(run_command({"tune-worker"}), 2, {"not by hand"});
  CHECK(folder.files() == std::vector{rows});
  CHECK(file_contents(rows) == conv_row(""));
}

TEST_CASE("a report can be made of a workload that is no regular file") {
  const TemporaryFolder folder;
  const cli::TuneCommand command{.files = {folder.write("m.jsonl", conv_row(R"(, "batch": 0)")), "/dev/null"},
                                 .report = folder / "report.html"};
  check_exit(run_in_process([&] {
               return static_cast<int>(cli::tune(command, [] { return std::vector{Target::named("h100")}; }));
             }),
             0);
  CHECK(mentions(file_contents(command.report), "nothing to run"));
}

TEST_CASE("Ctrl-C ends a tune that waits for its worker, after it has printed its results") {
  const TemporaryFolder folder;
  const std::string started = folder.write("started", "");
  const cli::TuneCommand command{
      .files = {folder.write("m.jsonl", conv_row(""))},
      .tuning = {.top = 1, .command = {"sh", "-c", "echo >\"$0\"; sleep 600", started}},
      .report = folder / "report.html"};
  Child tuning([&] {
    std::signal(SIGINT, SIG_DFL);
    setenv("TMPDIR", folder.path().c_str(), 1);  // The signal leaves no time to tidy up.
    return run_in_process([&] {
             return static_cast<int>(cli::tune(command, [] { return std::vector{Target::named("h100")}; }));
           })
        .err;
  });
  REQUIRE(eventually([&] { return !file_contents(started).empty(); }));
  tuning.kill(SIGINT);
  CHECK(tuning.finish() == "signal 2");
  CHECK(mentions(file_contents(command.report), "not tuned yet"));
}

cli::TuneResults results_named(const std::string& name) {
  const auto tile = [](i64 m, i64 n) { return TuneValues{{"BLOCK_M", m}, {"BLOCK_N", n}}; };
  const TuneResult result{
      .candidates = 9,
      .floor_microseconds = 5,
      .trials = {{"s", tile(64, 32), Trial::Outcome::timed, 12.5, 11, 0, false, false, "", 2},
                 {"s", tile(64, 64), Trial::Outcome::timed, 10, 12, 0, false, false, "", 3},
                 {"s", tile(128, 64), Trial::Outcome::wrong, 0, 13, 8, false, false, name, 1}},
      .best = 1,
      .complete = true};
  return {Target::named("h100"), 2, {{{Problem::from_json(conv_row("")), name, 1, "m.jsonl", 3}, result}}};
}

TEST_CASE("the table sets the default against the best") {
  std::string table = cli::as_table(results_named("stem"));
  std::erase(table, ' ');
  CHECK(table.ends_with("\nstem12.510.01.25x3/9sBLOCK_M=64BLOCK_N=64\ngeometricmean1.25x"));
}

TEST_CASE("the progress line and the page say what was not reached, and how the best time fell") {
  cli::TuneResults results = results_named("stem");
  CHECK_FALSE(mentions(cli::as_html(results), "Not reached"));
  results.rows[0].result.complete = false;
  results.rows.push_back({results.rows[0].row, {.candidates = 20}});
  const std::string page = cli::as_html(results);
  CHECK(mentions(page, "1 were cut short and 1 not begun, which leaves 26 of their candidates untried"));
  CHECK(mentions(page, "stem</a>: 3 of 9 candidates tried"));
  // It starts at the second of three trials, and steps down to the best at the last.
  CHECK(mentions(page, R"(<path d="M360.0 52.7H510.0V105.0H510"/>)"));
  CHECK(cli::progress_remark({1, 2, 40, 1, 3, 0, 9, 18.84, 4}, {results.rows[0].row}) ==
        "40 trials, 1 cut short, 3 not begun; best 18.8 us at trial 4 of 9 for stem");
}

TEST_CASE("the keys of --json and the columns of --csv stay as they were released") {
  cli::TuneResults results = results_named("stem");
  results.rows[0].result.trials.resize(2);
  CHECK(
      cli::as_json(results) ==
      R"({"version": 1, "gpu": "h100", "model": "h100", "seconds": 2.00, "problems": 1, "failed": 0, "rows": [)"
      R"({"name": "stem", "file": "m.jsonl", "line": 3, "count": 1, "problem": )" +
          results.rows[0].row.problem.to_json() +
          R"(, "complete": true, "error": null, "strategy": "s", "tile": {"BLOCK_M": 64, "BLOCK_N": 64}, )"
          R"("microseconds": 10.000, "default_microseconds": 12.500, "floor_microseconds": 5.000, )"
          R"("candidates": 9, "trials": [)"
          R"({"strategy": "s", "tile": {"BLOCK_M": 64, "BLOCK_N": 32}, "outcome": "timed", )"
          R"("microseconds": 12.500, "estimated_microseconds": 11.000, "spill_bytes": 0, "finalist": false, )"
          R"("resumed": false, "message": null, "order": 2, "ended_at": null}, )"
          R"({"strategy": "s", "tile": {"BLOCK_M": 64, "BLOCK_N": 64}, "outcome": "timed", )"
          R"("microseconds": 10.000, "estimated_microseconds": 12.000, "spill_bytes": 0, "finalist": false, )"
          R"("resumed": false, "message": null, "order": 3, "ended_at": null}]}]})");
  CHECK(cli::as_csv(results).starts_with(
      "name,file,line,gpu,strategy,outcome,microseconds,estimated_microseconds,"
      "spill_bytes,default,best,finalist,resumed,message,"));
}

TEST_CASE("a user's names stay text in the CSV and the page") {
  const std::string csv = cli::as_csv(results_named("=SUM(\"a\",1)"));
  const std::vector<std::string_view> lines = split(csv, '\n');
  REQUIRE(lines.size() == 4);
  CHECK(lines[0].ends_with(",message,BLOCK_M,BLOCK_N"));
  CHECK(std::string(lines[2]) ==
        R"x("'=SUM(""a"",1)","m.jsonl",3,"h100","s",timed,10.000,12.000,0,false,true,false,false,"",64,64)x");
  CHECK(mentions(std::string(lines[3]), R"(wrong,,13.000,8,false,false,false,false,"'=SUM)"));
  for (const char* name : {"+1", "-1", "@a", "\t=1", " =1"})
    CHECK(mentions(cli::as_csv(results_named(name)), "\n\"'"));

  const std::string page = cli::as_html(results_named("<script>\"&"));
  CHECK(mentions(page, "&#60;script&#62;&#34;&#38;"));
  for (const char* foreign : {"<script", "http:", "https:", "src="}) CHECK_FALSE(mentions(page, foreign));
  CHECK(mentions(page, "<td>5.00</td><td>2.00×</td>"));
  CHECK(mentions(page, R"(<th>128</th><td></td><td class="bad">failed</td>)"));
}

}  // namespace
}  // namespace kstamp::test
