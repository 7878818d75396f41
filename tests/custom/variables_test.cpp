// The `__constant__` and `__device__` variables of a user's kernel.
#include "tests/custom/fixture.hpp"
#include "tests/support/mock_driver.hpp"
#include "tests/support/tuning.hpp"

namespace kstamp::test {
namespace {

const std::string lookup_source = R"(
  __constant__ float table[4];
  namespace stats { __device__ int calls = 10; }
  __global__ void k(float* out) {
    out[threadIdx.x] = table[threadIdx.x] * SCALE;
    if (threadIdx.x == 0) ++stats::calls;
  })";

CustomKernel lookup(const Runtime& runtime, int scale) {
  return CustomKernel::compile(runtime, CustomTemplate::from_string("lookup.cu", lookup_source), "k",
                               {{"SCALE", scale}});
}

KERNEL_TEST("variables are set and read, and each combination of constants has its own") {
  const Runtime runtime = backend.runtime();
  const CustomKernel twice = lookup(runtime, 2);
  const CustomKernel thrice = lookup(runtime, 3);
  const DeviceArray out(runtime, std::vector<float>(4));
  twice.set(nullptr, "table", std::array{1.0F, 2.0F, 3.0F, 4.0F});
  twice.set(nullptr, "table", 5.0F);
  thrice.set(nullptr, "table", std::vector<float>(4, 9));
  twice.launch(nullptr, {.block = 4}, out.data());
  CHECK(out.values() == std::vector<float>{10, 4, 6, 8});
  CHECK(twice.get<int>(nullptr, "stats::calls") == std::vector{11});
  CHECK(thrice.get<int>(nullptr, "stats::calls") == std::vector{10});

  int calls = 0;
  device_of(runtime).download(&calls, twice.variable_address("stats::calls"), sizeof calls);
  CHECK(calls == 11);
}

KERNEL_TEST("each launch of a sweep finds the variables as they were at first") {
  const CustomDescriptor descriptor{CustomTemplate::from_string("counting.cu", R"(
      __device__ int next = 7;
      __device__ char given[3];
      __global__ void k(int* y) {
        if (next++ != 7 || given[2]++ != 5) __trap();
        *y = 1;
      })"),
                                    "k",
                                    {{{"MODE", {0, 1}}}},
                                    [](const Constants&) { return LaunchGeometry(); }};
  const TuneResult result = tune(
      backend.is_gpu ? Runtime() : emulated(), descriptor,
      {TuneArgument::output(std::vector{1}), TuneArgument::variable("given", std::array<char, 3>{0, 0, 5})},
      tune_options(backend));
  REQUIRE(result.best);
  for (const Trial& trial : result.trials) CHECK_MESSAGE(trial.microseconds > 0, trial.message);
}

TEST_CASE_FIXTURE(UserFolder, "a variable goes by its C++ name, also where the kernel came from the cache") {
  const std::string source = R"(
    static __constant__ float f[4];
    namespace { __constant__ double hidden[3]; }
    namespace a::b { static __device__ short inner[5]; }
    template <class T, int N> __device__ T pair[N];
    __global__ void k(float* out, int i) {
      __shared__ float staged[8];
      staged[i] = f[i] + hidden[i] + a::b::inner[i] + pair<float, 2>[i];
      printf("%f", *out = staged[1]);
    })";
  compile(source);
  CHECK(
      throws(ErrorKind::invalid_problem, "It has none", [&] { compile(empty_kernel).variable_bytes("f"); }));
  const ScopedVariable no_nvrtc("KSTAMP_NVRTC", files / "none");
  const CustomKernel kernel = compile(source);
  CHECK(kernel.variable_bytes("f") == 16);
  CHECK(kernel.variable_bytes("hidden") == 24);
  CHECK(kernel.variable_bytes("a::b::inner") == 10);
  CHECK(kernel.variable_bytes("pair<float,2>") == 8);
  CHECK(throws(ErrorKind::invalid_problem, {"main.cu", "Did you mean \"hidden\""},
               [&] { kernel.variable_bytes("hiden"); }));
  CHECK(throws(ErrorKind::invalid_problem, "staged", [&] { kernel.variable_bytes("staged"); }));
  CHECK(throws(ErrorKind::invalid_problem, "has 16 bytes, but the values have 32",
               [&] { kernel.set(nullptr, "f", std::vector<double>(4)); }));
  CHECK(throws(ErrorKind::no_device, "named target", [&] { kernel.set(nullptr, "f", 1.0F); }));
}

TEST_CASE("a variable is that of the stream's context and is not copied in a capture") {
  if (!has_mock_driver("a variable is that of the stream's context and is not copied in a capture")) return;
  make_context(1);
  const Stream other_gpu = make_stream();
  make_context(0);
  const Stream earlier = make_stream();
  make_context(0);
  const CustomKernel kernel = lookup(Runtime(), 2);
  kernel.set(earlier, "stats::calls", 1);
  kernel.set(nullptr, "stats::calls", 2);
  CHECK(kernel.get<int>(earlier, "stats::calls") == std::vector{1});
  CHECK(kernel.get<int>(make_stream(), "stats::calls") == std::vector{2});
  CHECK(throws(ErrorKind::driver, "GPU 1", [&] { kernel.set(other_gpu, "stats::calls", 3); }));
  KSTAMP_CU(cuStreamBeginCapture_v2, earlier, jit::cu::capture_thread_local);
  CHECK(throws(ErrorKind::invalid_problem, "captured", [&] { kernel.set(earlier, "stats::calls", 3); }));
}

}  // namespace
}  // namespace kstamp::test
