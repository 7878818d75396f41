#include "jit/kernel_store.hpp"

#include "cache/eviction.hpp"
#include "jit/kernel_key.hpp"
#include "jit/kernel_memory.hpp"
#include "tests/cache/samples.hpp"
#include "tests/support/child.hpp"
#include "tests/support/environment.hpp"
#include "tests/support/throws.hpp"

namespace kstamp::test {
namespace {

using namespace jit;

struct Warmed {
  TemporaryFolder scratch;
  std::string root = scratch / "cache";
  std::shared_ptr<const Binary> binary =
      KernelStore({.cache_dir = root}).get(tiny_kernel(1), any_architecture);
  std::string path = entry_paths(root).at(0);
  Warnings warnings;
};

/// What a process sees that asks twice for each of two kernels.
std::string two_kernels_with(RuntimeOptions options, std::string_view expected_warning) {
  Warnings warnings;
  options.log = warnings.hook();
  KernelStore store(options);
  for (const int value : {2, 3, 2, 3}) store.get(tiny_kernel(value), any_architecture);
  return text("compiled {}, {}", store.counters().compiled,
              warnings.are_one_that_mentions(expected_warning) ? "warned once" : join(warnings.all));
}

TEST_CASE("a kernel comes from NVRTC, then from memory, and in a new store from disk") {
  const TemporaryFolder scratch;
  std::vector<std::string> heard;
  const RuntimeOptions options{
      .cache_dir = scratch.path(), .log = [&](const Event& event) {
        heard.push_back(text("{} {} {}", static_cast<int>(event.kind), event.key, event.text));
        throw std::runtime_error("a hook's fault is its own");
      }};
  KernelStore first(options);
  CHECK(first.find(tiny_kernel(1), any_architecture) == nullptr);
  const auto binary = first.get(tiny_kernel(1), any_architecture);
  CHECK(first.get(tiny_kernel(1), any_architecture) == binary);
  KernelStore second(options);
  CHECK(second.get(tiny_kernel(1), any_architecture)->cubin == binary->cubin);

  const Counters cold = first.counters();
  CHECK((cold.misses == 1 && cold.compiled == 1 && cold.memory_hits == 1 && cold.compile_seconds > 0));
  CHECK((second.counters().disk_hits == 1 && second.counters().misses == 0));
  std::vector<std::string> expected;
  for (const auto kind :
       {Event::Kind::miss, Event::Kind::compiled, Event::Kind::memory_hit, Event::Kind::disk_hit}) {
    expected.push_back(text("{} {} sm_80 tiny.cu tiny VALUE=1", static_cast<int>(kind), binary->key.hex()));
  }
  CHECK(heard == expected);
}

TEST_CASE("whatever decides the code is in the key") {
  const auto spec = [](const std::string& comment, const std::string& inner, Constant constant) {
    const auto find = [&](const std::string& name) {
      return name == "outer.cuh" ? "#include \"inner.cuh\"\n" : inner;
    };
    const std::string source = "#include \"outer.cuh\"\nextern \"C\" __global__ void a() {}\n" + comment;
    return KernelSpec{Template::from_source({"k.cu", source}, find), "a", {std::move(constant)}};
  };
  const TemporaryFolder scratch;
  const KernelSpec base = spec("", "", {"N", 1});
  KernelStore({.cache_dir = scratch.path()}).get(base, "sm_80");
  KernelStore store({.cache_dir = scratch.path()});
  CHECK(store.find(spec("", "", {"N", 1}), "sm_80") != nullptr);
  CHECK(store.find(base, "sm_86") == nullptr);
  for (const KernelSpec& changed :
       {spec("// changed", "", {"N", 1}), spec("", "// changed", {"N", 1}), spec("", "", {"N", 2}),
        spec("", "", {"M", 1}), spec("", "", {"N", std::int64_t{1}}), spec("", "", {"N", 1.0F}),
        spec("", "", {"N", Expression{"1"}}), KernelSpec{base.source, "b", base.constants}}) {
    CHECK(store.find(changed, "sm_80") == nullptr);
  }

  const std::string_view options[] = {"-std=c++20", "--use_fast_math"};
  CHECK(key_of(base, "words", settings_digest(options)) !=
        key_of(base, "words", settings_digest({options, 1})));
}

TEST_CASE("keys, and what is stamped for them, change only with stamp_version") {
  KernelSpec spec = tiny_kernel(1);
  spec.constants.insert(spec.constants.end(), {{"B", true},
                                               {"L", std::int64_t{2}},
                                               {"F", 0.1F},
                                               {"D", 0.1},
                                               {"T", TypeName{"int"}},
                                               {"E", Expression{"x + 1"}}});
  const TemporaryFolder scratch;
  const Digest key = KernelStore({.cache_dir = scratch.path()}).get(spec, any_architecture)->key;
  CHECK(text("{} {} {}", stamp_version, digest(stamp(spec)).hex(), key.hex()) ==
        "3 63bd0b66768a11367645f384b40eca38 ea5948f58d024b155533ff2dc687a8d6");
}

TEST_CASE_FIXTURE(Warmed, "a moved cache still hits") {
  REQUIRE(rename(root.c_str(), (scratch / "moved").c_str()) == 0);
  CHECK(KernelStore({.cache_dir = scratch / "moved"}).find(tiny_kernel(1), any_architecture) != nullptr);
}

TEST_CASE_FIXTURE(Warmed, "an emptied, cut or bit-flipped entry is rebuilt") {
  const std::string sound = file_contents(path);
  std::string flipped = sound;
  flipped[sound.size() / 2] ^= 4;
  for (const std::string& damaged : {std::string(), sound.substr(0, sound.size() - 1), flipped}) {
    overwrite(path, damaged);
    warnings.all.clear();
    KernelStore store({.cache_dir = root, .log = warnings.hook()});
    CHECK(store.get(tiny_kernel(1), any_architecture)->cubin == binary->cubin);
    CHECK(store.counters().compiled == 1);
    CHECK(warnings.are_one_that_mentions(path));
    CHECK(file_contents(path) == sound);
  }
}

TEST_CASE_FIXTURE(Warmed, "a read-only layer is used, and never written") {
  set_last_use(path, 1000);
  const ScopedVariable layers("KSTAMP_CACHE_PATH", scratch / "absent:" + root);
  KernelStore store({.cache_dir = scratch / "top"});
  store.get(tiny_kernel(1), any_architecture);
  store.get(tiny_kernel(2), any_architecture);
  CHECK((store.counters().disk_hits == 1 && store.counters().compiled == 1));
  CHECK(entry_paths(scratch / "top").size() == 1);
  const std::vector<cache::OwnFile> files = cache::Folder(root).scan();
  CHECK((files.size() == 1 && files[0].used_nanoseconds == 1'000'000'000'000));
}

TEST_CASE_FIXTURE(Warmed, "a hit saves a kernel from eviction") {
  KernelStore({.cache_dir = root}).get(tiny_kernel(2), any_architecture);
  for (const std::string& entry : entry_paths(root)) set_last_use(entry, entry == path ? 1000 : 2000);
  const std::uint64_t one = cache::footprint(file_contents(path).size());
  KernelStore store({.cache_dir = root, .cache_max_size = 3 * one + 4000});
  store.get(tiny_kernel(1), any_architecture);
  store.get(tiny_kernel(3), any_architecture);
  CHECK(store.counters().evicted == 1);
  CHECK(KernelStore({.cache_dir = root}).find(tiny_kernel(2), any_architecture) == nullptr);
}

TEST_CASE_FIXTURE(Warmed,
                  "with no NVRTC or in no-compile mode, what was warmed runs and a miss names the kernel") {
  std::optional<ScopedVariable> setting;
  ErrorKind kind = ErrorKind::not_cached;
  SUBCASE("no-compile mode") { setting.emplace("KSTAMP_NO_COMPILE", "1"); }
  SUBCASE("no NVRTC") {
    setting.emplace("KSTAMP_NVRTC", scratch / "none");
    kind = ErrorKind::no_compiler;
  }
  KernelStore store({.cache_dir = root});
  CHECK_FALSE(store.can_compile());
  CHECK(store.get(tiny_kernel(1), any_architecture)->cubin == binary->cubin);
  CHECK(throws(kind, {"sm_80 tiny.cu tiny VALUE=2", root},
               [&] { store.get(tiny_kernel(2), any_architecture); }));
  CHECK(store.counters().misses == 1);
}

TEST_CASE_FIXTURE(Warmed, "a miss says which layer is absent or closed to this user") {
  const std::string maker_folder = path.substr(0, path.rfind('/'));
  for (const std::string& closed : {root, cache::Folder(root).kernels_path(), maker_folder}) {
    for (const mode_t mode : {0000, 0444}) {
      chmod(closed.c_str(), mode);
      const std::string account = Child([&] {
                                    obey_permissions();
                                    KernelStore store({.cache_dir = scratch / "top",
                                                       .cache_path = std::vector{root},
                                                       .on_miss = OnMiss::substitute,
                                                       .log = warnings.hook()});
                                    return store.get(tiny_kernel(1), any_architecture)->cubin;
                                  }).finish();
      chmod(closed.c_str(), 0755);
      CHECK_MESSAGE(mentions(account, closed + ": Permission denied"), account);
      CHECK(mentions(account, "top [it does not exist]"));
    }
  }
}

TEST_CASE("a wrong KSTAMP_NO_COMPILE is refused") {
  const ScopedVariable setting("KSTAMP_NO_COMPILE", "maybe");
  CHECK(throws(ErrorKind::invalid_problem, "KSTAMP_NO_COMPILE", [] { KernelStore store({}); }));
}

TEST_CASE_FIXTURE(Warmed, "a cache that cannot be written costs one warning, or an error if it must store") {
  std::function<void()> confine = [] {};
  RuntimeOptions options{.cache_dir = root};
  std::string named = root;
  const std::string maker_folder = path.substr(0, path.rfind('/'));
  SUBCASE("a full disk") {
    confine = [] { limit_file_size(1000); };
  }
  SUBCASE("a read-only folder") {
    chmod(maker_folder.c_str(), 0555);
    confine = obey_permissions;
  }
  SUBCASE("a file in the folder's place") { named = options.cache_dir = scratch.write("file", ""); }
  SUBCASE("a cap below one kernel") { options.cache_max_size = 1000; }
  SUBCASE("no HOME") {
    options.cache_dir.clear();
    named = "HOME";
    confine = [] {
      for (const char* name : {"KSTAMP_CACHE_DIR", "XDG_CACHE_HOME", "HOME"}) unsetenv(name);
    };
  }
  const auto before = snapshot(scratch);
  const auto run = [&] {
    confine();
    return two_kernels_with(options, named);
  };
  CHECK(Child(run).finish() == "compiled 2, warned once");
  options.must_store = true;
  const std::string account = Child(run).finish();
  CHECK_MESSAGE((account.starts_with("threw") && mentions(account, named)), account);
  CHECK(snapshot(scratch) == before);
  chmod(maker_folder.c_str(), 0755);
}

TEST_CASE("memory drops the least recently used kernels, but none that the disk lacks") {
  KernelMemory memory(20);
  const auto key = [](std::uint64_t number) { return Digest{0, number}; };
  for (std::uint64_t number = 0; number < 4; ++number) {
    memory.keep(std::make_shared<Binary>(Binary{std::string(10, 'x'), key(number)}), number != 0);
    memory.find(key(1));
  }
  CHECK((memory.find(key(0)) && memory.find(key(1)) && !memory.find(key(2)) && memory.find(key(3))));
}

}  // namespace
}  // namespace kstamp::test
