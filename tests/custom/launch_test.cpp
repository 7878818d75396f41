// Launching a user's kernel, and what a launch refuses.
#include "tests/custom/fixture.hpp"
#include "tests/support/mock_driver.hpp"

namespace kstamp::test {
namespace {

KERNEL_TEST("a user's kernel gets its constants, geometry and arguments") {
  const Runtime runtime = backend.runtime();
  const auto source =
      CustomTemplate::from_string("mine.cu", R"(
    #include "pair.cuh"
    namespace mine {
    template <class U>
    __global__ void __launch_bounds__(BLOCK) fill(U* out, Pair pair, float scale, bool negate, const int* none) {
      const int i = (blockIdx.y * gridDim.x + blockIdx.x) * BLOCK + threadIdx.y * blockDim.x + threadIdx.x;
    #if BLOCK == 32
      out[i] = (i * scale + pair.small + pair.large + OFFSET + (none != nullptr)) * (negate ? -1 : 1);
    #endif
    }
    })",
                                  {.headers = {{"pair.cuh", "struct Pair { short small; double large; };"}}});
  const auto kernel = CustomKernel::compile(runtime, source, "mine::fill<T>",
                                            {{"T", "double"}, {"BLOCK", 32}, {"OFFSET", 0.25}});
  struct {
    short small = 3;
    double large = 1000;
  } pair;
  std::vector<double> expected(6 * 32 + 1);
  const DeviceArray out(runtime, expected);
  kernel.launch(nullptr, {.grid = 0, .block = 32}, out.data(), pair, 2.0F, true, nullptr);
  CHECK(out.values() == expected);

  const LaunchGeometry geometry{.grid = {3, 2}, .block = {8, 4}};
  device_of(runtime).time_graph(
      [&](Stream stream) { kernel.launch(stream, geometry, Tensor{out.data()}, pair, 2.0F, true, nullptr); },
      jit::no_hurry);
  for (std::size_t i = 0; i + 1 < expected.size(); ++i)
    expected[i] = -(2.0 * static_cast<double>(i) + 1003.25);
  CHECK(out.values() == expected);
}

KERNEL_TEST("a tensor must be dense to stand for its address") {
  const Runtime runtime = backend.runtime();
  const auto kernel = CustomKernel::compile(
      runtime, CustomTemplate::from_string("count.cu", "__global__ void k(int* p) { ++*p; }"), "k");
  const DeviceArray count(runtime, std::vector<int>(12));
  const auto tensor = [&](const Dims& strides) {
    return Tensor{count.data(), DType::i32, {2, 1, 3}, strides};
  };
  for (const Dims& strides : {Dims{1, 1, 2}, Dims{6, 6, 1}, Dims{0, 3, 1}, Dims{3, 1}}) {
    CHECK(throws(ErrorKind::invalid_problem, {"argument 1", "contiguous"},
                 [&] { kernel.launch(nullptr, {}, tensor(strides)); }));
  }
  kernel.launch(nullptr, {}, tensor({3, 99, 1}));
  kernel.launch(nullptr, {}, tensor({6, 6, 1}).data);
  CHECK(count.values()[0] == 2);
}

HOPPER_GPU_TEST("a user's kernel gets a cluster, and all the shared memory") {
  const Runtime runtime = gpu();
  const auto kernel = CustomKernel::compile(runtime, CustomTemplate::from_string("cluster.cu", R"(
    __global__ void k(int* out, int last) {
      __shared__ volatile int fixed[3];
      extern __shared__ int dynamic[];
      int blocks;
      asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(blocks));
      if (threadIdx.x == 1) fixed[last % 3] = dynamic[last] = blocks;
      __syncthreads();
      if (threadIdx.x == 0) out[blockIdx.x] = 10 * fixed[last % 3] + dynamic[last];
    })"),
                                            "k");
  const int bytes = runtime.target().shared_per_block - kernel.info().shared_bytes;
  const DeviceArray out(runtime, std::vector<int>(4));
  kernel.launch(nullptr, {.grid = 4, .block = 32, .shared_bytes = bytes, .cluster = 2}, out.data(),
                bytes / 4 - 1);
  CHECK(out.values() == std::vector<int>(4, 22));
}

GPU_TEST("the blocks of a cooperative grid wait for each other, as many as the occupancy allows") {
  const Runtime runtime = gpu();
  const auto kernel = CustomKernel::compile(runtime, CustomTemplate::from_string("meet.cu", R"(
    #include <cooperative_groups.h>
    __global__ void k(int* counts) {
      if (threadIdx.x == 0) atomicAdd(counts, 1);
      cooperative_groups::this_grid().sync();
      if (threadIdx.x == 0 && counts[0] == gridDim.x) atomicAdd(counts + 1, 1);
    })"),
                                            "k");
  LaunchGeometry geometry{.block = 256, .cooperative = true};
  const int blocks = kernel.blocks_per_sm(geometry) * runtime.target().sm_count;
  CHECK(kernel.blocks_per_sm({.block = 256, .shared_bytes = runtime.target().shared_per_block}) == 1);
  const DeviceArray counts(runtime, std::vector<int>(2));
  geometry.grid = blocks;
  kernel.launch(nullptr, geometry, counts.data());
  CHECK(counts.values() == std::vector<int>(2, blocks));
  geometry.grid = blocks + 1;
  CHECK(throws(ErrorKind::invalid_problem, "must run at once",
               [&] { kernel.launch(nullptr, geometry, counts.data()); }));
}

HOPPER_GPU_TEST("a dependent launch sees the results of the kernel ahead of it") {
  const Runtime runtime = gpu();
  const auto kernel = CustomKernel::compile(runtime, CustomTemplate::from_string("chain.cu", R"(
    __global__ void k(int* count) {
      asm volatile("griddepcontrol.launch_dependents;");
      asm volatile("griddepcontrol.wait;" ::: "memory");
      ++*count;
    })"),
                                            "k");
  const DeviceArray count(runtime, std::vector<int>(1));
  for (int i = 0; i < 100; ++i) kernel.launch(nullptr, {.dependent = true}, count.data());
  CHECK(count.values()[0] == 100);
}

TEST_CASE("the driver hears of a cooperative and of a dependent launch") {
  if (!has_mock_driver("the driver hears of a cooperative and of a dependent launch")) return;
  using Attribute = jit::cu::LaunchAttribute;
  const auto attributes_on = [](int gpu, const LaunchGeometry& geometry) {
    make_context(gpu);
    CustomKernel::compile(Runtime(), CustomTemplate::from_string("k.cu", empty_kernel), "k")
        .launch(nullptr, geometry);
    return call_mock("mock_last_launch_attributes");
  };
  CHECK(attributes_on(0, {}) == 0);
  CHECK(attributes_on(0, {.grid = 400, .block = 512, .cooperative = true}) == 1 << Attribute::cooperative);
  CHECK(attributes_on(0, {.dependent = true}) == 1 << Attribute::programmatic_stream_serialization);
  CHECK(attributes_on(2, {.dependent = true}) == 0);
  CHECK(throws(ErrorKind::invalid_problem, {"all 401 blocks", "an SM holds 4"},
               [&] { attributes_on(0, {.grid = 401, .block = 512, .cooperative = true}); }));
}

TEST_CASE_FIXTURE(UserFolder,
                  "a launch is held to the kernel, also where it came from the cache with no NVRTC") {
  const std::string source = R"(__global__ void __launch_bounds__(128) k(float* p, float a, int n) {
      __shared__ volatile float fixed[256];
      fixed[n] = a;
    })";
  compile(source);
  const ScopedVariable no_nvrtc("KSTAMP_NVRTC", files / "none");
  const CustomKernel kernel = compile(source);
  float* const p = nullptr;
  const auto refused = [&](std::string_view part, const LaunchGeometry& geometry, auto... arguments) {
    return throws(ErrorKind::invalid_problem, part, [&] { kernel.launch(nullptr, geometry, arguments...); });
  };
  CHECK(refused("takes 3 arguments, but 2 were given", {}, p, 1.0F));
  CHECK(refused("takes 3 arguments, but 4 were given", {}, p, 1.0F, 1, 1));
  CHECK(refused("argument 2 of k must be a float of 4 bytes, but is a float of 8 bytes", {}, p, 1.0, 1));
  CHECK(refused("argument 2 of k must be a float of 4 bytes, but is an integer", {}, p, 1, 1));
  CHECK(refused("argument 3 of k must be an integer of 4 bytes", {}, p, 1.0F, std::size_t{1}));
  CHECK(refused("128 threads by __launch_bounds__", {.block = {16, 16}}, p, 1.0F, 1));
  CHECK(refused("the block is 0 x 1 x 1", {.block = 0}, p, 1.0F, 1));
  CHECK(refused("the grid is -1 x 1 x 1", {.grid = -1}, p, 1.0F, 1));
  CHECK(refused("the grid is 4294967297 x", {.grid = (std::int64_t{1} << 32) + 1}, p, 1.0F, 1));
  CHECK(refused("must be 0 to 231424", {.shared_bytes = 231425}, p, 1.0F, 1));
  CHECK(refused("multiple of the cluster", {.grid = 3, .cluster = 2}, p, 1.0F, 1));
  CHECK(refused("1 to 8 blocks", {.grid = {4, 4}, .cluster = {4, 4}}, p, 1.0F, 1));
  CHECK(throws(ErrorKind::no_device, "named target h100",
               [&] { kernel.launch(nullptr, {.shared_bytes = 231424}, p, 1.0F, 1); }));
}

}  // namespace
}  // namespace kstamp::test
