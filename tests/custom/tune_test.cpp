// Sweeps over a user's template, in a real worker process.
#include <limits>

#include "tests/custom/fixture.hpp"
#include "tests/support/tuning.hpp"
#include "tune/custom/compare.hpp"

namespace kstamp::test {
namespace {

using Outcome = Trial::Outcome;
using Argument = TuneArgument;

constexpr int n = 100;

CustomDescriptor doubling(std::vector<TuneValue> modes) {
  return {.source = CustomTemplate::from_string("doubling.cu", R"(
    static_assert(MODE != 8, "no such mode");
    __global__ void doubling(T* y, T* x, int* runs, int n) {
      const int i = blockIdx.x * blockDim.x + threadIdx.x;
      // A timed run that did not start from the caller's value would fault here.
      if (i == 0 && (*runs)++ != 5) __trap();
      if (MODE == 1) y[1LL << 40] = 0;
      while (MODE == 2 && *static_cast<volatile T*>(x) == 0) continue;
      if (i >= (MODE == 4 ? n / 2 : MODE == 6 ? n + 1 : n)) return;
      y[i] = i == n ? 0 : x[i] * FACTOR + (MODE == 3 && i == 77);
      if (MODE == 7) x[i] = 0;
    })"),
          .entry = "doubling",
          .space = {{{"MODE", std::move(modes)}, {"T", {"float"}}, {"FACTOR", {2.0}}}},
          .geometry =
              [](const Constants& c) {
                return LaunchGeometry{.grid = 2, .block = c.integer("MODE") == 9 ? 2048 : 64};
              },
          .sizes = {{"n", n}}};
}

std::vector<float> multiples(float step) {
  std::vector<float> values;
  for (int i = 0; i < n; ++i) values.push_back(step * static_cast<float>(i));
  return values;
}

std::vector<Argument> arguments() {
  return {Argument::output(multiples(2), {.relative = 1e-6}), Argument::input(multiples(1)),
          Argument::in_out(std::vector{5}, std::vector{6}), Argument::scalar(n)};
}

KERNEL_TEST("a sweep of a user's template reports each bad candidate, and records a right one") {
  const TemporaryFolder cache;
  const ScopedVariable cache_dir("KSTAMP_CACHE_DIR", cache.path());
  const auto new_runtime = [&] { return backend.is_gpu ? Runtime() : emulated(); };
  TuneOptions options = tune_options(backend);
  options.exhaustive = true;
  options.timeout_seconds = 2;

  CustomDescriptor descriptor = doubling({3, 0, 1, 2, 4, 5, 6, 7, 8, 9});
  CHECK_FALSE(CustomKernel::select(new_runtime(), descriptor).is_tuned());
  const TuneResult result = tune(new_runtime(), descriptor, arguments(), options);
  CHECK(result.complete);
  CHECK(result.candidates == 9);
  const std::pair<Outcome, std::string_view> wanted[] = {
      {Outcome::timed, ""},
      {Outcome::faulted, ""},
      {Outcome::timed_out, ""},
      {Outcome::wrong, "argument 1: element 77 is 155, but should be 154"},
      {Outcome::wrong, "50 of 100 elements are wrong"},
      {Outcome::timed, ""},
      {Outcome::wrong, "argument 1: bytes past its end"},
      {Outcome::wrong, "argument 2: it is an input"},
      {Outcome::compile_failed, "doubling.cu(2)"}};
  REQUIRE(result.trials.size() == std::size(wanted));
  for (const Trial& trial : result.trials) {
    const auto& [outcome, part] = wanted[Constants(trial.tile).integer("MODE")];
    INFO(to_string(Constants(trial.tile)), " is ", to_string(trial.outcome), ": ", trial.message);
    CHECK(trial.outcome == outcome);
    CHECK(holds(trial.message, part));
  }
  REQUIRE(result.best);
  const Trial& best = result.trials[*result.best];
  CHECK(best.outcome == Outcome::timed);

  // As a later process would: from the disk alone, in a context that the faults did not touch.
  const Runtime later = new_runtime();
  const CustomKernel kernel = CustomKernel::select(later, descriptor);
  CHECK(kernel.is_tuned());
  CHECK(kernel.constants().values() == best.tile);
  CHECK(later.counters().compiled == 0);
  const DeviceArray y(later, multiples(0));
  const DeviceArray x(later, multiples(1));
  const DeviceArray runs(later, std::vector{5});
  kernel.launch(nullptr, descriptor.geometry(kernel.constants()), y.data(), x.data(), runs.data(), n);
  CHECK(y.values() == multiples(2));

  CHECK_FALSE(CustomKernel::select(later, doubling({3, 4})).is_tuned());
  descriptor.sizes["n"] = n - 1;
  CHECK_FALSE(CustomKernel::select(later, descriptor).is_tuned());
}

TEST_CASE_FIXTURE(UserFolder, "a sweep that could not be trusted is refused") {
  const auto refused = [&](std::string_view part, const CustomDescriptor& descriptor,
                           const std::vector<Argument>& given) {
    return throws(ErrorKind::invalid_problem, part, [&] { tune(runtime(), descriptor, given); });
  };
  CustomDescriptor descriptor = doubling({0});
  CHECK(refused("a wrong kernel could win", descriptor, {Argument::input(multiples(1))}));
  CHECK(refused("argument 1 of doubling has 4 bytes before", descriptor,
                {Argument::in_out(std::vector{1}, std::vector{1, 2})}));
  CHECK(refused("0 or more", descriptor, {Argument::output(multiples(1), {.absolute = -1})}));
  CHECK(refused("no dtype", descriptor, {Argument::output(std::vector<std::uint16_t>{1}, {.absolute = 1})}));
  descriptor.space.constraints = {[](const Constants&) { return false; }};
  CHECK(refused("no combination", descriptor, arguments()));
  descriptor.geometry = nullptr;
  CHECK(refused("`geometry`", descriptor, arguments()));
  CHECK(throws(ErrorKind::unsupported, {"MODE=9", "2048"},
               [&] { tune(runtime(), doubling({9}), arguments()); }));

  std::vector<Argument> with_double = arguments();
  with_double[3] = Argument::scalar(1.0);
  const TuneResult result = tune(runtime(), doubling({0}), with_double, tune_options());
  CHECK_FALSE(result.best);
  CHECK(holds(result.error.value().what(), "argument 4 of doubling must be an integer of 4 bytes"));
}

TEST_CASE("poison never passes for the expected values, and comparing goes by the element's type") {
  using detail::custom::find_fault;
  constexpr float infinity = std::numeric_limits<float>::infinity();
  const auto bytes = [](const auto& values) { return Argument::input(values).data; };
  const Argument floats = Argument::output(std::vector{infinity - infinity, infinity, 0.0F}, {1, 1});
  Argument halves = Argument::output(std::vector<std::uint16_t>{0x3c00, 0x7e00, 0x8001}, {.absolute = 0.001});
  halves.dtype = DType::f16;
  for (const Argument& argument :
       {floats, halves, Argument::output(std::vector{-1, 0, 1}, {.absolute = 1000}),
        Argument::output(std::vector<std::uint8_t>{0xff, 0x7f, 0})}) {
    CHECK(holds(find_fault(argument, detail::custom::poison_for(argument)), "3 of 3 elements are wrong"));
    CHECK(find_fault(argument, argument.expected) == "");
  }
  CHECK(holds(find_fault(floats, bytes(std::vector{1.0F, 1e38F, -1.0F})), "2 of 3"));
  CHECK(find_fault(halves, bytes(std::vector<std::uint16_t>{0x3c01, 0xffff, 0})) == "");
  CHECK(holds(find_fault(halves, bytes(std::vector<std::uint16_t>{0x3c02, 0xffff, 0})), "is 1.001953125"));
  constexpr std::int64_t large = std::int64_t{1} << 60;
  CHECK(find_fault(Argument::output(std::vector{large}), bytes(std::vector{large + 1})) != "");
}

}  // namespace
}  // namespace kstamp::test
