#include "tests/support/command.hpp"

#include <doctest/doctest.h>

#include "base/text.hpp"
#include "tests/support/environment.hpp"
#include "tests/support/temporary_folder.hpp"

namespace kstamp::test {
namespace {

std::string row(std::string_view name, std::string_view more = "") {
  return text(R"({{"name": "{}", "op": "conv", "dtype": "f16", "layout": "channels_last", "batch": 1, )"
              R"("in_channels": 16, "out_channels": 16, "input": [8, 8], "kernel": 1{}}})"
              "\n",
              name, more);
}

constexpr std::string_view impossible_tile = R"(, "strategy": "gemm_tma_wgmma", "tile": {"BLOCK_N": 7})";

bool has(const std::string& whole, std::string_view part) { return whole.find(part) != std::string::npos; }

/// A cold cache, and a machine whose GPUs, if it has any, are hidden.
struct Machine {
  TemporaryFolder folder;
  ScopedVariable cache{"KSTAMP_CACHE_DIR", folder / "cache"};
  ScopedVariable gpus{"CUDA_VISIBLE_DEVICES", ""};
  std::string good = folder.write("good.jsonl", row("stem"));
};

TEST_CASE("--help and --version go to stdout") {
  const Finished help = run_command({"--help"});
  check_exit(help, 0);
  CHECK(help.err == "");
  for (const char* command : {"warm", "run", "show", "doctor"}) {
    CHECK(has(help.out, command));
    const Finished own = run_command({command, "--help"});
    check_exit(own, 0);
    CHECK(has(own.out, text("kstamp {}", command)));
  }
  const Finished version = run_command({"--version"});
  check_exit(version, 0);
  CHECK(version.out.starts_with("kstamp 0."));
}

TEST_CASE_FIXTURE(Machine, "a wrong command line is bad input") {
  const std::pair<std::vector<std::string>, const char*> cases[] = {
      {{}, "Usage"},
      {{"wram"}, R"(Did you mean "warm"?)"},
      {{"--frobnicate"}, "--frobnicate"},
      {{"warm"}, "FILE"},
      {{"warm", good, "--target", "h100", "--frobnicate"}, "--frobnicate"},
      {{"warm", good, "--target", "h100", "-j", "0"}, "--jobs"},
      {{"warm", good, "--target", "h-100"}, R"(Did you mean "h100"?)"},
      {{"warm", good}, "--target h100"},
      {{"show", good, "--source", "--ptx"}, "excludes"},
      {{"show", good, "--strategy", "gemm_tma_wgma"}, R"(Did you mean "gemm_tma_wgmma"?)"},
  };
  for (const auto& [arguments, complaint] : cases) {
    const Finished finished = run_command(arguments);
    check_exit(finished, 2, {complaint});
    CHECK(finished.out == "");
  }
}

TEST_CASE_FIXTURE(Machine, "a wrong file is bad input, before any work is done") {
  const std::pair<std::string, const char*> cases[] = {
      {folder / "none.jsonl", "none.jsonl: cannot read"},
      {folder.write("typo.jsonl", row("a") + row("b", R"(, "strides": 2)")),
       R"(typo.jsonl:2: conv "b": unknown field "strides")"},
      {folder.write("groups.jsonl", row("a", R"(, "groups": 3)")), R"(groups.jsonl:1: conv "a": )"},
      {folder.write("later.jsonl", row("a", R"(, "version": 2)")), "Upgrade kstamp"},
  };
  const std::vector<std::string> before = folder.files();
  for (const auto& [file, complaint] : cases) {
    check_exit(run_command({"warm", good, file, "--target", "h100"}), 2, {complaint});
    check_exit(run_command({"show", file}), 2, {complaint});
    check_exit(run_command({"run", file}), 2, {complaint});
  }
  CHECK(folder.files() == before);
}

TEST_CASE_FIXTURE(Machine, "warm compiles each kernel once, and a second warm compiles nothing") {
  const std::string again = folder.write("again.jsonl", row("same kernel"));
  const std::vector<std::string> warm = {"warm", good, again, "--target", "h100", "-j", "2", "--json"};
  const Finished cold = run_command(warm);
  check_exit(cold, 0);
  CHECK(cold.out == "{\"problems\": 2, \"kernels\": 1, \"compiled\": 1, \"cached\": 0, \"failed\": 0}\n");

  const std::string all_cached =
      "{\"problems\": 2, \"kernels\": 1, \"compiled\": 0, \"cached\": 1, \"failed\": 0}\n";
  CHECK(run_command(warm).out == all_cached);
  const ScopedVariable no_nvrtc("KSTAMP_NVRTC", "/nonexistent");
  CHECK(run_command(warm).out == all_cached);
}

TEST_CASE_FIXTURE(Machine, "warm goes on past an impossible tile, and fails") {
  const std::string file = folder.write("tile.jsonl", row("odd", impossible_tile) + row("fine"));
  const Finished finished = run_command({"warm", file, "--target", "h100", "--json"});
  check_exit(finished, 1, {R"(tile.jsonl:1: conv "odd": )", "BLOCK_N"});
  CHECK(finished.out == "{\"problems\": 2, \"kernels\": 1, \"compiled\": 1, \"cached\": 0, \"failed\": 1}\n");
}

TEST_CASE_FIXTURE(Machine, "with no NVRTC a cold warm fails and names it") {
  const ScopedVariable no_nvrtc("KSTAMP_NVRTC", "/nonexistent");
  check_exit(run_command({"warm", good, "--target", "h100"}), 1, {"KSTAMP_NVRTC", "/nonexistent"});
}

TEST_CASE_FIXTURE(Machine, "with no GPU run fails and says so") {
  const Finished finished = run_command({"run", good, "--json"});
  check_exit(finished, 1);
  CHECK((has(finished.err, "driver") || has(finished.err, "GPU")));
  CHECK(finished.out == "");
}

TEST_CASE_FIXTURE(Machine, "show prints the plan, the source or the PTX") {
  const Finished plan = run_command({"show", good, "--strategy", "gemm_tma_wgmma"});
  check_exit(plan, 0, {"h100"});
  for (const char* part : {R"(good.jsonl:1: conv "stem")", "sm_90a", "gemm_tma_wgmma", "BLOCK_N=",
                           "input f16 [1, 8, 8, 16]", "registers", "shared memory", "0 bytes of spills"}) {
    CHECK_MESSAGE(has(plan.out, part), (plan.out + "lacks " + part));
  }

  const Finished source = run_command({"show", good, "--target", "h100", "--source"});
  check_exit(source, 0);
  CHECK(source.err == "");
  CHECK(has(source.out, "BLOCK_N = "));
  CHECK(has(source.out, "__global__"));

  const Finished ptx =
      run_command({"show", good, "--target", "h200", "--strategy", "GEMM_TMA_WGMMA", "--ptx"});
  check_exit(ptx, 0);
  CHECK(has(ptx.out, ".target sm_90a"));

  check_exit(run_command({"show", folder.write("tile.jsonl", row("odd", impossible_tile))}), 1, {"BLOCK_N"});
}

TEST_CASE_FIXTURE(Machine, "doctor says what is missing, and what to do") {
  const Finished compiles = run_command({"doctor"});
  check_exit(compiles, 0);
  CHECK(has(compiles.out, "GPU     missing"));
  CHECK(has(compiles.out, "libnvrtc.so"));
  CHECK(has(compiles.out, folder / "cache: 0 kernels"));
  CHECK(has(compiles.out, "can compile kernels for a named target"));

  const ScopedVariable no_nvrtc("KSTAMP_NVRTC", "/nonexistent");
  const ScopedVariable blocked("KSTAMP_CACHE_DIR", good + "/cache");
  const Finished bare = run_command({"doctor"});
  check_exit(bare, 1);
  CHECK(has(bare.out, "NVRTC   missing: KSTAMP_NVRTC is \"/nonexistent\""));
  CHECK(has(bare.out, good + " is not a folder"));
  CHECK(has(bare.out, "can neither compile nor run"));
}

}  // namespace
}  // namespace kstamp::test
