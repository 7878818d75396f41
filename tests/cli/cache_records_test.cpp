// No command loses tuning records, or passes damaged ones.
#include <filesystem>
#include <future>
#include <nlohmann/json.hpp>

#include "tests/cli/warming.hpp"

namespace kstamp::test {
namespace {

std::string record(int width, int microseconds = 5) {
  return text(R"({{"version": 1, "gpu": "h100", "problem": {}, "strategy": "direct_tiled", "tile": {{}}, )"
              R"("microseconds": {}, "date": "2026-01-01"}})",
              small_conv(width), microseconds) +
         '\n';
}

std::string replaced(std::string_view from, std::string_view to) {
  return record(9).replace(record(9).find(from), from.size(), to);
}

struct Tuned : Warming {
  Tuned() {
    put(cache::Folder(root), 1);
    store(record(8) + record(9));
  }

  std::string store(const std::string& lines, std::string_view name = "h100.records") const {
    return scratch.write(text("cache/tuning/{}", name), lines);
  }

  static Finished command(std::vector<std::string> words) {
    words.insert(words.begin(), "cache");
    words.emplace_back("--json");
    return run_command(words);
  }

  std::string bundle = scratch / "good.bundle";
};

TEST_CASE_FIXTURE(Tuned, "export from the wrong folder keeps the bundle") {
  check_exit(command({"export", bundle}), 0);
  const std::string before = file_contents(bundle);
  const std::string wrong = scratch / "cahce";
  const ScopedVariable typo("KSTAMP_CACHE_DIR", wrong);
  check_exit(command({"export", bundle}), 1, {wrong, "does not exist", "KSTAMP_CACHE_DIR"});
  check_exit(command({"verify"}), 1, {wrong, "does not exist"});
  {
    const ScopedVariable layer("KSTAMP_CACHE_PATH", root);
    check_exit(command({"export", bundle}), 1, {wrong});
    check_exit(command({"verify"}), 0, {"warning", wrong});
  }
  std::filesystem::create_directory(wrong);
  check_exit(command({"export", bundle}), 1, {"nothing to export", wrong, bundle});
  put(cache::Folder(wrong), 2);
  check_exit(command({"export", bundle}), 1, {"holds 2 tuning records", "import"});
  CHECK(file_contents(bundle) == before);

  check_exit(command({"import", bundle}), 0);
  CHECK(counts(command({"export", bundle}), {"kernels", "tuning_records"}) == "2 2");
}

TEST_CASE_FIXTURE(Tuned, "export replaces a bundle whose problems were tuned again") {
  check_exit(command({"export", bundle}), 0);
  store(record(8, 4) + record(9, 3));
  check_exit(command({"export", bundle}), 0);
  CHECK(mentions(file_contents(bundle), record(9, 3)));
}

TEST_CASE_FIXTURE(Tuned, "export keeps a bundle that is newer, has the only kernels, or cannot be read") {
  const std::string newer = replaced("2026-01-01", "2026-02-01");
  store(newer);
  check_exit(command({"export", bundle}), 0);
  const std::string sound = file_contents(bundle);
  store(record(9));
  check_exit(command({"export", bundle}), 1, {"holds 1 tuning records", "newer"});
  store(newer);
  std::string later = sound;
  later[12] = 2;
  for (const std::string& bytes : {sound.substr(0, sound.size() - 1), later}) {
    const std::string path = scratch.write("unread.bundle", bytes);
    check_exit(command({"export", path}), 2, {"old bundle cannot be read"});
    CHECK(file_contents(path) == bytes);
  }
  check_exit(command({"clear"}), 0);
  check_exit(command({"export", bundle}), 1, {"no kernel to export"});
  CHECK(file_contents(bundle) == sound);
}

TEST_CASE_FIXTURE(Tuned, "of concurrent exports of different caches to one path, one succeeds") {
  std::vector<std::future<Finished>> exports;
  constexpr int caches = 6;
  for (int i = 0; i < caches; ++i) scratch.write(text("{}/tuning/h100.records", i), record(8 + i));
  for (int i = 0; i < caches; ++i) {
    const std::vector<std::string> words{"export", bundle, "--cache-dir", scratch / std::to_string(i)};
    exports.push_back(std::async(std::launch::async, command, words));
  }
  CHECK(std::ranges::count_if(exports, [](auto& done) { return done.get().exit_code == 0; }) == 1);
}

TEST_CASE_FIXTURE(Tuned, "export takes a respelt record for the same one") {
  check_exit(command({"export", bundle}), 0);
  store(record(8) + replaced("f16", "float16"));
  check_exit(command({"export", bundle}), 0);
}

TEST_CASE_FIXTURE(Tuned, "export passes over a folder and a dangling link that are named like records") {
  store(record(10), "old.records/h100.records");
  std::filesystem::create_symlink("none", root + "/tuning/z.records");
  const Finished exported = command({"export", bundle});
  check_exit(exported, 0, {"old.records are ignored", "z.records", "lacks the files"});
  CHECK_FALSE(mentions(exported.err, "those lines"));
  CHECK(counts(exported, {"tuning_records"}) == "2");
}

TEST_CASE_FIXTURE(Tuned, "import writes through a link, and keeps the file's permissions") {
  namespace fs = std::filesystem;
  check_exit(command({"export", bundle}), 0);
  const std::string team = scratch.write("team.records", record(10));
  const auto shared = static_cast<fs::perms>(0664);
  fs::permissions(team, shared);
  const std::string link = root + "/tuning/h100.records";
  fs::remove(link);
  fs::create_symlink("../../team.records", link);
  check_exit(command({"import", bundle}), 0);
  CHECK(fs::is_symlink(link));
  CHECK(file_contents(team) == record(10) + record(8) + record(9));
  CHECK((fs::status(team).permissions() == shared));
}

TEST_CASE_FIXTURE(Tuned, "verify lists records of unknown strategies and constants as outdated") {
  store(record(8) + replaced("direct_tiled", "nonsense") +
        replaced("\"tile\": {}", R"("tile": {"BLAH": 8})"));
  const Finished verified = command({"verify"});
  check_exit(verified, 0, {"h100.records:2", "nonsense", "h100.records:3", "BLAH"});
  CHECK(verified.json().at("outdated_records").size() == 2);
  CHECK(counts(verified, {"tuning_records", "damaged_records"}) == "3 []");
}

TEST_CASE_FIXTURE(Tuned, "clear keeps the records unless it is told otherwise") {
  store("", "h100.records.lock");
  const Finished cleared = command({"clear"});
  check_exit(cleared, 0, {"--with-records"});
  CHECK(counts(cleared, {"kernels", "tuning_files"}) == "1 0");
  CHECK(counts(command({"stats"}), {"kernels", "tuning_records"}) == "0 2");
  CHECK(counts(command({"clear", "--with-records"}), {"tuning_files"}) == "1");
  CHECK(scratch.files().empty());
}

TEST_CASE_FIXTURE(Tuned, "a bundle carries records of any file name, and misnamed ones are told of") {
  store(record(10), "h100 (1).records");
  store(record(11), "\xe8\xaa\xbf\xe6\x95\xb4 " + std::string(200, 'x') + ".records");
  const std::string misnamed = store(record(12), "h100.records.txt");
  const std::string nested = store(record(13), "old/h100.records");
  const Finished exported = command({"export", bundle});
  check_exit(exported, 0, {misnamed, "tuning/old are ignored"});
  CHECK(counts(exported, {"tuning_records"}) == "4");
  CHECK(counts(command({"import", bundle, "--cache-dir", scratch / "other"}), {"tuning_records"}) == "4");
  check_exit(command({"import", bundle}), 0);
}

TEST_CASE_FIXTURE(Tuned, "verify fails on a record that select would ignore, but not on a later version's") {
  const Finished sound = command({"verify"});
  check_exit(sound, 0);
  CHECK(counts(sound, {"tuning_records"}) == "2");
  for (const std::string& line :
       {record(9).substr(0, 90), std::string(40, '\0'), std::string("======="), replaced("f16", "f17"),
        replaced("\"tile\"", "\"tlie\""), replaced("h100", ""), replaced("2026-01-01", "yesterday"),
        replaced("ds\": 5", "ds\": -1")}) {
    const std::string path = store(record(8) + line);
    const Finished damaged = command({"verify"});
    check_exit(damaged, 1, {path + ":2"});
    CHECK(damaged.json().at("damaged_records").at(0).get<std::string>() == path + ":2");
  }
  store(replaced("\"version\": 1", "\"version\": 2"));
  check_exit(command({"verify"}), 0, {"warning", "version 2"});
}

TEST_CASE_FIXTURE(Tuned, "tune does not start where its records would be lost, or would overwrite others") {
  const std::string rows = workload_of(1);
  check_exit(command({"export", bundle}), 0);
  const auto before = snapshot(scratch);
  check_exit(run_command({"tune", rows, "--cache-dir", rows + "/cache"}), 1, {"stored nowhere", rows, "-o"});
  check_exit(run_command({"tune", rows, "--report", root + "/tuning/h100.records"}), 2, {"overwrite"});
  check_exit(run_command({"tune", rows, "-o", bundle}), 2, {"something else"});
  CHECK(snapshot(scratch) == before);
}

}  // namespace
}  // namespace kstamp::test
