#include <unistd.h>
#include <nlohmann/json.hpp>

#include "cache/records.hpp"
#include "kstamp/problem.hpp"
#include "plan/record_file.hpp"
#include "tests/cli/warming.hpp"

namespace kstamp::test {
namespace {

struct Filled : Warming {
  Filled() {
    for (const int number : {1, 2, 3}) put(cache, number);
    for (const int width : {8, 16}) {
      const std::string problem = Problem::from_json(small_conv(width)).to_json();
      cache::add_records(cache, "conv",
                         tuning::line_of({"h100", problem, {"direct_tiled"}, 1, "2026-01-01"}));
    }
  }

  static Finished command(std::vector<std::string> words) {
    words.insert(words.begin(), "cache");
    words.emplace_back("--json");
    return run_command(words);
  }

  cache::Folder cache{root};
};

TEST_CASE_FIXTURE(Warming,
                  "a bundle carries a warmed workload to a read-only layer on a host with no NVRTC") {
  const std::string file = workload_of(2);
  for (const std::string shard : {"0", "1"}) {
    check_exit(warm(file, {"--shard", shard + "/2", "--cache-dir", scratch / shard}), 0);
    check_exit(run_command({"cache", "export", scratch / (shard + ".pack"), "--cache-dir", scratch / shard}),
               0);
  }
  check_exit(run_command({"cache", "import", scratch / "0.pack", scratch / "1.pack", "--cache-dir",
                          scratch / "image"}),
             0);

  const ScopedVariable layer("KSTAMP_CACHE_PATH", scratch / "image");
  const ScopedVariable none("KSTAMP_NVRTC", scratch / "none");
  CHECK(counts(warm(file, {"--check"})) == "2 2 0 2 0");
  const Finished listed = run_command({"cache", "ls"});
  CHECK(split(listed.out, '\n').size() == 2);
  CHECK(mentions(listed.out, "sm_90a conv/"));
}

TEST_CASE_FIXTURE(Filled, "comments and blank lines are not counted as tuning records") {
  CHECK(cache::add_records(cache::Folder(root), "notes",
                           "\xEF\xBB\xBF# tuned on Monday\r\n \r\n  # again\n") == 0);
  CHECK(mentions(cache::read_records(cache::Folder(root), "notes"), "# again"));
  CHECK(counts(command({"stats"}), {"tuning_records"}) == "2");
  CHECK(counts(command({"export", scratch / "all.bundle"}), {"tuning_records"}) == "2");
}

TEST_CASE_FIXTURE(Filled, "ls and stats report every layer") {
  put(cache::Folder(scratch / "layer"), 4);
  const ScopedVariable layer("KSTAMP_CACHE_PATH", scratch / "layer");
  const json::Value listed = command({"ls"}).json();
  const json::Value& kernels = listed.at("kernels");
  REQUIRE(kernels.size() == 4);
  CHECK(kernels[3].at("sku").get<std::string>() == "sample 4");
  CHECK(kernels[0].at("key").get<std::string>() == sample_name(1).key.hex());
  CHECK(command({"ls", "--cache-dir", root}).json().at("kernels").size() == 3);

  const Finished stats = command({"stats"});
  CHECK(counts(stats, {"kernels", "tuning_records", "bytes", "max_bytes"}) == "3 2 16384 4294967296");
  CHECK(stats.json().at("read_only").at(0).at("kernels").get<i64>() == 1);
  CHECK(counts(command({"clear", "--with-records"}), {"kernels", "tuning_files"}) == "3 1");
  CHECK(entry_paths(scratch / "layer").size() == 1);
}

TEST_CASE_FIXTURE(Filled, "verify fails on damage, not on a killed writer's leftovers") {
  const std::string path = cache.entry_path(sample_name(1));
  overwrite(path + ".0123456789abcdef.tmp", "half");
  overwrite(cache.lock_path(sample_name(1)), "");
  const Finished clean = command({"verify"});
  check_exit(clean, 0);
  CHECK(counts(clean, {"kernels", "damaged", "leftovers"}) == "3 0 2");
  overwrite(path, "");
  const Finished damaged = command({"verify"});
  check_exit(damaged, 1, {path});
  CHECK(counts(damaged, {"kernels", "damaged"}) == "3 1");
  CHECK(mentions(run_command({"cache", "ls"}).out, "(damaged)"));
}

TEST_CASE_FIXTURE(Filled, "prune takes an age and a size") {
  set_last_use(cache.entry_path(sample_name(1)), time(nullptr) - 3 * 86400);
  set_last_use(cache.entry_path(sample_name(2)), time(nullptr) - 86400);
  CHECK(counts(command({"prune"}), {"kernels"}) == "0");
  CHECK(counts(command({"prune", "--older-than", "2d"}), {"kernels"}) == "1");
  CHECK(counts(command({"prune", "--max-size", "12K"}), {"kernels"}) == "1");
  CHECK(holds(cache, 3));
}

TEST_CASE_FIXTURE(Filled, "bad input to a cache command changes nothing") {
  const std::string junk = scratch.write("junk.pack", "junk");
  const auto before = snapshot(scratch);
  check_exit(command({"import", junk}), 2, {junk, "not a kstamp bundle"});
  check_exit(command({"export", root}), 2, {root, "not a regular file"});
  check_exit(command({"export", scratch / "no/folder"}), 1, {"no/folder"});
  check_exit(command({"prune", "--max-size", "lots"}), 2, {"--max-size", "lots"});
  check_exit(command({"prune", "--max-size", "0", "--older-than", "3"}), 2, {"--older-than"});
  check_exit(command({"clear", "--cache-dir", ""}), 2, {"--cache-dir"});
  check_exit(command({"verify", "--cache-dir", junk}), 1, {junk});
  check_exit(run_command({"cache", "verfy"}), 2, {"Did you mean \"verify\""});
  check_exit(run_command({"cache"}), 2, {"prune"});
  CHECK(snapshot(scratch) == before);
}

TEST_CASE_FIXTURE(Filled, "a mistyped folder neither passes verify nor empties a bundle") {
  const std::string bundle = scratch / "good.bundle";
  const std::string typo = scratch / "cahce";
  check_exit(command({"export", bundle}), 0);
  const auto before = snapshot(scratch);
  check_exit(command({"verify", "--cache-dir", typo}), 1, {typo, "does not exist"});
  check_exit(command({"export", bundle, "--cache-dir", typo}), 1, {typo, "--cache-dir"});
  const ScopedVariable layer("KSTAMP_CACHE_PATH", typo);
  check_exit(command({"verify"}), 1, {typo, "KSTAMP_CACHE_PATH"});
  check_exit(command({"export", bundle}), 1, {typo});
  check_exit(command({"stats"}), 0, {"warning", typo});
  CHECK(snapshot(scratch) == before);
}

TEST_CASE_FIXTURE(Filled, "export replaces a bundle or an empty file, and nothing else") {
  const std::string workload = workload_of(1);
  REQUIRE(symlink(workload.c_str(), (scratch / "link").c_str()) == 0);
  const auto before = snapshot(scratch);
  for (const std::string& path : {workload, scratch / "link", cache.entry_path(sample_name(1))})
    check_exit(command({"export", path}), 2, {path, "would be lost"});
  CHECK(snapshot(scratch) == before);
  for (const char* old : {"kstamp p", "kstamp pack\nof another version"})
    check_exit(command({"export", scratch.write("old", old)}), 2, {"cannot be read", "would be lost"});
  CHECK(counts(command({"export", scratch.write("old", "")}), {"kernels"}) == "3");
}

TEST_CASE_FIXTURE(Warming, "a shard with nothing to do still has a cache to export") {
  check_exit(warm(workload_of(1), {"--shard", "1/2", "--cache-dir", scratch / "part"}), 0);
  check_exit(run_command({"cache", "export", scratch / "1.bundle", "--cache-dir", scratch / "part"}), 0);
}

}  // namespace
}  // namespace kstamp::test
