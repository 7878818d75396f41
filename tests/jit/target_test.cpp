// Naming and describing targets.
#include "kstamp/target.hpp"

#include "jit/gpu.hpp"
#include "jit/known_targets.hpp"
#include "jit/nvrtc.hpp"
#include "tests/cache/samples.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/command.hpp"
#include "tests/support/environment.hpp"
#include "tests/support/mock_driver.hpp"
#include "tests/support/throws.hpp"

namespace kstamp::test {
namespace {

constexpr int kib = 1024;

/// All that steers the choice of kernel.
std::string figures_of(const Target& target) {
  return text("{} {} {} {} {} {}", target.model(), target.compute_capability, target.sm_count,
              target.shared_per_block, target.shared_per_sm, target.memory_gb_per_second);
}

void check_description(const Target& gpu) {
  const Target described = Target::named(gpu.description());
  CHECK(figures_of(described) == figures_of(gpu));
  CHECK(described.description() == gpu.description());
}

TEST_CASE("a GPU's description gives the same figures and tuning records") {
  const Target gpus[] = {{"Orin", 87, 8, 163 * kib, 164 * kib},
                         {"NVIDIA GH200 144G HBM3e", 90, 132, 227 * kib, 228 * kib},
                         {"NVIDIA H100 80GB HBM3 MIG 1g.10gb", 90, 16, 227 * kib, 228 * kib},
                         {"NVIDIA GeForce RTX 4090 Laptop GPU", 89, 76, 99 * kib, 100 * kib},
                         {"NVIDIA RTX PRO 6000 Blackwell Max-Q, Edition: 2", 120, 188, 99 * kib, 100 * kib},
                         {"Quadro RTX", 75, 72, 64 * kib, 64 * kib},
                         {"Tesla P100", 60, 56, 48 * kib, 64 * kib},
                         {"NVIDIA Graphics Device", 130, 300, 319 * kib, 320 * kib}};
  for (const Target& gpu : gpus) check_description(jit::with_known_bandwidth(gpu));
  for (const std::string& name : Target::names()) check_description(Target::named(name));
  CHECK(gpus[0].description() == "orin:sm_87:8sm:164kib");
  CHECK(figures_of(Target::named("Orin:SM_87:8SM")) == figures_of(jit::with_known_bandwidth(gpus[0])));
}

GPU_TEST("this GPU's description stands for it") {
  for (const Target& gpu : jit::visible_gpus()) check_description(gpu);
}

TEST_CASE("a model's name gives the figures that its driver reports") {
  const std::pair<const char*, Target> same[] = {
      {"a10g", {"NVIDIA A10G", 86, 80, 99 * kib, 100 * kib}},
      {"NVIDIA A10G", {"NVIDIA A10G", 86, 80, 99 * kib, 100 * kib}},
      {"h100", {"NVIDIA H100 80GB HBM3", 90, 132, 227 * kib, 228 * kib}},
      {"h200", {"NVIDIA H200", 90, 132, 227 * kib, 228 * kib}},
      {"GH200", {"NVIDIA GH200 480GB", 90, 132, 227 * kib, 228 * kib}},
      {"sm_103a", {"NVIDIA B300 SXM6 AC", 103, 148, 227 * kib, 228 * kib}},
      {"sm_110", {"NVIDIA Thor", 110, 20, 227 * kib, 228 * kib}}};
  for (const auto& [name, gpu] : same)
    CHECK(figures_of(Target::named(name)) == figures_of(jit::with_known_bandwidth(gpu)));
}

TEST_CASE("a target has the bandwidth of its model") {
  const std::pair<const char*, int> cases[] = {{"h100", 3350},
                                               {"sm_90a", 3350},
                                               {"h200", 4800},
                                               {"h200:sm_90a:132sm:228kib", 4800},
                                               {"h100:sm_90a:16sm:228kib", 0}};
  for (const auto& [name, bandwidth] : cases) CHECK(Target::named(name).memory_gb_per_second == bandwidth);
}

TEST_CASE("a wrong target is refused with its cause") {
  const std::pair<const char*, const char*> cases[] = {{"", "unknown target"},
                                                       {"rtx2060", "kstamp doctor"},
                                                       {"v100", "Known names"},
                                                       {"a1000", "Known names"},
                                                       {"sm90", "Did you mean \"sm_90\"?"},
                                                       {"sm_", "no architecture"},
                                                       {"sm_9", "no architecture"},
                                                       {"orin:sm_87x", "no architecture"},
                                                       {"orin:8sm", "letters, digits and dashes"},
                                                       {"../x:sm_87", "letters, digits and dashes"},
                                                       {"sm_130", "knows no GPU of sm_130"},
                                                       {"sm_87:0sm", "\"0sm\""},
                                                       {"sm_87:164kib", "1sm to 4096sm"},
                                                       {"sm_87:8sm:99999999999kib", "48kib to 4096kib"},
                                                       {"sm_87:8sm:100kib:164kib", "to 100kib"},
                                                       {"sm_87:8sm:164kib:163kib:1", "too many"}};
  for (const auto& wrong : cases)
    CHECK(throws(ErrorKind::invalid_problem, wrong.second, [&] { Target::named(wrong.first); }));
  const Runtime future({.target = Target::named("sm_99:100sm:100kib")});
  CHECK(throws(ErrorKind::no_compiler, {"does not know sm_99", "sm_80"},
               [&] { Plan::select(future, Problem::from_json(small_conv(8))); }));
}

TEST_CASE("built-in ops refuse a GPU before sm_70 in plain words") {
  const Runtime pascal({.target = Target::named("sm_60:56sm:64kib")});
  CHECK(throws(ErrorKind::unsupported, {"need sm_70 or later", "sm_60"},
               [&] { Plan::select(pascal, Problem::from_json(small_conv(8))); }));
}

TEST_CASE("every architecture of NVRTC 13.0 can be warmed" * doctest::skip(!jit::find_nvrtc({110}))) {
  const TemporaryFolder folder;
  const Finished warmed = run_command(
      {"warm", folder.write("rows.jsonl", small_conv(8)), "--cache-dir", folder / "cache", "--target",
       "sm_75,sm_80,sm_86,sm_87,sm_88,sm_89,sm_90,sm_100,sm_103,sm_110,sm_120,sm_121"});
  check_exit(warmed, 0, {"12 problems, 12 kernels: 12 compiled"});
}

TEST_CASE("what doctor prints warms a GPU from a machine that has none") {
  const TemporaryFolder folder;
  const ScopedVariable cache("KSTAMP_CACHE_DIR", folder / "cache");
  const ScopedVariable driver("KSTAMP_DRIVER", mock_driver_path());
  const std::string rows = folder.write("rows.jsonl", small_conv(8));
  const std::string report = run_command({"doctor"}).out;
  const std::size_t start = report.find("--target ") + std::string_view("--target ").size();
  const std::string description = report.substr(start, report.find('\n', start) - start);
  CHECK(description == "mock-0:sm_90a:100sm:164kib");
  check_exit(run_command({"warm", rows, "--check"}), 1);
  {
    const ScopedVariable none("KSTAMP_DRIVER", folder / "none");
    check_exit(run_command({"warm", rows, "--target", description + ",mock-0:sm_90a:50sm"}), 0,
               {"2 problems"});
  }
  check_exit(run_command({"warm", rows, "--check"}), 0);
}

}  // namespace
}  // namespace kstamp::test
