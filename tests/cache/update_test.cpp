// Many writers of one file, on file systems with and without `flock`.
#include "cache/update.hpp"

#include <doctest/doctest.h>
#include <sys/file.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <list>

#include "cache/bundle.hpp"
#include "cache/file.hpp"
#include "cache/line_log.hpp"
#include "cache/records.hpp"
#include "plan/record_file.hpp"
#include "tests/cache/samples.hpp"
#include "tests/support/child.hpp"

namespace {

/// `local` is a mount whose locks succeed, but mean nothing to other machines.
enum class Flock { works, fails, local };
/// Only forked children change it.
Flock flock_mode = Flock::works;

}  // namespace

/// Takes the place of the C library's function in this executable.
extern "C" int flock(int fd, int operation) noexcept {
  if (flock_mode == Flock::works) return static_cast<int>(syscall(SYS_flock, fd, operation));
  errno = ENOLCK;
  return flock_mode == Flock::local ? 0 : -1;
}

namespace kstamp::test {
namespace {

using namespace cache;

TEST_CASE("with no flock, processes that append the same lines leave each once") {
  constexpr int lines = 40;
  const TemporaryFolder scratch;
  std::list<Child> children;
  for (int writer = 0; writer < 8; ++writer) {
    children.emplace_back([&] {
      flock_mode = Flock::fails;
      eventually([&] { return access((scratch / "go").c_str(), F_OK) == 0; });
      for (int i = 0; i < lines; ++i) append_line_once(scratch / "log", text("line {}", i));
      return std::string("done");
    });
  }
  scratch.write("go", "");
  for (Child& child : children) CHECK(child.finish() == "done");
  std::string expected;
  for (int i = 0; i < lines; ++i) expected += text("line {}\n", i);
  CHECK(file_contents(scratch / "log") == expected);
  CHECK(list_folder(scratch / ".").size() == 2);
}

TEST_CASE("concurrent imports and tuners keep every record, whatever flock does") {
  constexpr int writers = 12;
  for (const Flock mode : {Flock::works, Flock::fails, Flock::local}) {
    CAPTURE(static_cast<int>(mode));
    const TemporaryFolder scratch;
    const Folder shared(scratch / "shared");
    for (int i = 0; i < writers; ++i) {
      const Folder part(scratch / text("part{}", i));
      add_records(part, "h100", text("imported {}\n", i));
      export_bundle({part}, scratch / text("{}.bundle", i));
    }
    std::list<Child> children;
    for (int i = 0; i < writers; ++i) {
      children.emplace_back([&] {
        flock_mode = mode;
        eventually([&] { return access((scratch / "go").c_str(), F_OK) == 0; });
        const Imported imported = import_bundles(shared, {scratch / text("{}.bundle", i)}, 1 << 30);
        tuning::save_record(shared.records_path("h100"), {"h100", text("{{\"n\": {}}}", i)});
        return std::to_string(imported.records);
      });
    }
    scratch.write("go", "");
    for (Child& child : children) CHECK(child.finish() == "1");
    const std::string records = read_records(shared, "h100");
    CHECK(split(records, '\n').size() == 2 * writers);
    CHECK(shared.scan().size() == 1);
  }
}

TEST_CASE("a stalled writer is overtaken, and then builds on what it missed") {
  const TemporaryFolder scratch;
  const std::string path = scratch.write("file", "old");
  Child stalled([&] {
    flock_mode = Flock::fails;
    int calls = 0;
    update_file(path, [&] {
      const std::string seen = file_contents(path);
      if (++calls == 1) {
        scratch.write("stalled", "");
        eventually([&] { return file_contents(path) != seen; });
      }
      return seen + " slow";
    });
    return std::to_string(calls);
  });
  REQUIRE(eventually([&] { return access((scratch / "stalled").c_str(), F_OK) == 0; }));
  Child impatient([&] {
    flock_mode = Flock::fails;
    const auto revise = [&] { return file_contents(path) + " fast"; };
    update_file(path, revise, 0.05);
    return "done";
  });
  CHECK(impatient.finish() == "done");
  CHECK(stalled.finish() == "2");
  CHECK(file_contents(path) == "old fast slow");
}

TEST_CASE("an update that fails leaves the file as it was, and no lock") {
  const TemporaryFolder scratch;
  const std::string path = scratch.write("file", "old");
  Child child([&] {
    limit_file_size(4);
    update_file(path, [] { return "too long"; });
    return "done";
  });
  CHECK(mentions(child.finish(), "threw: cannot write"));
  CHECK(snapshot(scratch) == std::map<std::string, std::string>{{path, "old"}});
}

}  // namespace
}  // namespace kstamp::test
