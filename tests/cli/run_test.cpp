// `kstamp run` in this process, so that the emulator can stand in for the GPU.
#include "cli/run.hpp"
#include <nlohmann/json.hpp>

#include "tests/support/backends.hpp"
#include "tests/support/command.hpp"
#include "tests/support/temporary_folder.hpp"

namespace kstamp::test {
namespace {

/// Runs a row with an impossible tile, then a good one.
Finished run_two_rows(const Backend& backend, cli::RunOptions options) {
  const std::string conv = R"({"op": "conv", "dtype": "f16", "in_channels": 16, "out_channels": 32, )"
                           R"("input": [8, 8], "kernel": 1, )";
  const TemporaryFolder folder;
  options.files = {folder.write("m.jsonl", conv + R"("tile": {"BLOCK_N": 7}})" + "\n" + conv +
                                               R"("name": "fine", "count": 3, "tile": {"BLOCK_N": 32}})")};
  options.strategy = "gemm_tma_wgmma";
  return run_in_process(
      [&] { return static_cast<int>(cli::run(options, [&] { return backend.runtime(); })); });
}

HOPPER_TEST("run goes on past a failed row, and reports each as JSON") {
  const Finished finished = run_two_rows(backend, {.json = true});
  check_exit(finished, 1, {"m.jsonl:1: conv: ", "BLOCK_N", "1 of 2 problems passed"});
  const json::Value report = finished.json();
  CHECK(report.at("failed").get<double>() == 1);
  const json::Value& rows = report.at("rows");
  REQUIRE(rows.size() == 2);

  CHECK(rows[0].at("name").get<std::string>().starts_with("conv f"));
  CHECK_FALSE(rows[0].at("passed").get<bool>());
  CHECK(rows[0].at("error").get<std::string>().find("BLOCK_N") != std::string::npos);
  CHECK(json::describe(rows[0].at("microseconds")) == "null");

  CHECK(rows[1].at("name").get<std::string>() == "fine");
  CHECK(rows[1].at("count").get<double>() == 3);
  CHECK(rows[1].at("passed").get<bool>());
  CHECK(rows[1].at("worst_error").get<double>() > 0);
  CHECK(rows[1].at("worst_error").get<double>() <= 1);
  CHECK(rows[1].at("microseconds").get<double>() > 0);
  CHECK(rows[1].at("operations").get<double>() == 2 * 64 * 16 * 32);
  CHECK(rows[1].at("bytes").get<double>() == 2 * (64 * 16 + 16 * 32 + 64 * 32));
  CHECK(rows[1].at("strategy").get<std::string>() == "gemm_tma_wgmma");
  CHECK(rows[1].at("tile").at("BLOCK_N").get<double>() == 32);
  CHECK(rows[1].at("problem").at("out_channels").get<double>() == 32);
}

HOPPER_TEST("run --check-only prints a verdict and no time") {
  const Finished finished = run_two_rows(backend, {.check_only = true});
  check_exit(finished, 1);
  CHECK(finished.out.find("conv f16 NHWC n1 16->32 8x8 k1x1  FAILED") != std::string::npos);
  std::string last = finished.out.substr(finished.out.rfind("\nfine"));
  std::erase(last, ' ');
  CHECK(last.starts_with("\nfineokgemm_tma_wgmmaBLOCK"));
}

}  // namespace
}  // namespace kstamp::test
