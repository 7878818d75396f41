// Random networks give the same results fused and unfused, and for a smaller batch.
#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "api/network.hpp"
#include "api/network/state.hpp"
#include "tests/graph/device_run.hpp"
#include "tests/graph/random_network.hpp"
#include "tests/support/backends.hpp"

namespace kstamp::test {
namespace {

/// A run of the first image alone gives its part of each output, and writes no other part.
void check_first_image(const Runtime& runtime, const NetworkPlan& plan, double tolerance) {
  const graph::Batching& batching = detail::NetworkPlanAccess::compiled(plan).program.batching;
  if (batching.batch == 1 || batching.obstacle) return;
  const DeviceRun whole(runtime, plan);
  whole.run();
  DeviceRun first(runtime, plan);
  // Of elements that share an address, each upload may have left another.
  for (std::size_t i = 0; !plan.arguments()[i].is_output; ++i)
    first.staging.upload(first.tensors[i], whole.staging.download(whole.tensors[i], whole.tensors[i].dtype));
  std::vector<Tensor> smaller = first.tensors;
  for (Tensor& tensor : smaller) tensor.shape[0] /= batching.batch;
  first.plan.run(nullptr, first.workspace, smaller);
  for (std::size_t i = 0; i < smaller.size(); ++i) {
    if (!plan.arguments()[i].is_output) continue;
    const std::vector<float> wanted = floats_of(whole.staging.download(whole.tensors[i], DType::f32));
    const std::vector<float> given = floats_of(first.staging.download(first.tensors[i], DType::f32));
    const auto end = given.begin() + std::ssize(given) / batching.batch;
    const float size = std::abs(std::ranges::max(wanted, {}, [](float value) { return std::abs(value); }));
    CHECK(std::equal(given.begin(), end, wanted.begin(),
                     [&](float a, float b) { return std::abs(a - b) <= tolerance * size; }));
    CHECK(std::all_of(end, given.end(), [](float value) { return std::isnan(value); }));
  }
}

/// KSTAMP_TEST_FIRST_SEED and KSTAMP_TEST_SEEDS choose other networks.
std::uint64_t setting(const char* name, std::uint64_t usual) {
  const char* given = std::getenv(name);
  return given != nullptr ? std::stoull(given) : usual;
}

KERNEL_TEST("random networks give the same results fused and unfused") {
  const std::uint64_t first = setting("KSTAMP_TEST_FIRST_SEED", 0);
  const std::uint64_t count = setting("KSTAMP_TEST_SEEDS", backend.pick(8, 40));
  const Runtime runtime = backend.runtime();
  for (std::uint64_t seed = first; seed < first + count; ++seed) {
    const auto [network, options] = random_network(seed, backend.pick(8, 16), backend.pick(5, 24));
    const std::string graph = to_string(detail::NetworkAccess::graph(network));
    INFO("seed ", seed, "\n", graph);
    const NetworkPlan plan = NetworkPlan::select(runtime, network, options);
    std::string launches;
    for (const Plan& launch : plan.plans())
      launches += launch.sku().strategy + launch.problem().to_json() + "\n";
    INFO(launches);
    const CheckResult result = check(plan, {}, seed);
    CHECK_MESSAGE(result.passed, result.message);
    // Another batch may split a sum in another way.
    check_first_image(runtime, plan,
                      options.dtype == DType::f32 && options.math == Math::exact ? 1e-4 : 3e-2);
  }
}

// The emulator's compiler takes some code that NVRTC does not.
TEST_CASE("NVRTC compiles the kernels of random networks") {
  const std::uint64_t first = setting("KSTAMP_TEST_FIRST_SEED", 0);
  for (std::uint64_t seed = first; seed < first + setting("KSTAMP_TEST_SEEDS", 6); ++seed) {
    INFO("seed ", seed);
    const auto [network, options] = random_network(seed, 16, 24);
    const Runtime runtime({.target = Target::named(seed % 2 == 0 ? "h100" : "sm_75")});
    CHECK_NOTHROW(NetworkPlan::select(runtime, network, options));
  }
}

TEST_CASE("thousands of random networks have a schedule, and an arena near their live set") {
  double ratios = 0;
  constexpr int count = 2000;
  for (std::uint64_t seed = 0; seed < count; ++seed) {
    INFO("seed ", seed);
    const auto [network, options] = random_network(seed, 20, 8);
    const NetworkSchedule found = schedule(network, options);
    ratios += found.live_bytes == 0
                  ? 1
                  : static_cast<double>(found.arena_bytes) / static_cast<double>(found.live_bytes);
  }
  CHECK(ratios / count < 1.05);
}

}  // namespace
}  // namespace kstamp::test
