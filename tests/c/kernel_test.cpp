// Users' own kernels, through the C interface.
#include <sys/stat.h>

#include <cstring>

#include "tests/c/calls.hpp"
#include "tests/custom/fixture.hpp"
#include "tests/harness/tensor_map.hpp"
#include "tests/support/tuning.hpp"

namespace kstamp::test {
namespace {

using CKernel = std::shared_ptr<kstamp_kernel>;

constexpr const char* fill_source = R"(
  __constant__ int base;
  __device__ int last;
  template <int STEP> __global__ void fill(int* out, int n) {
    const int i = blockIdx.x * BLOCK + threadIdx.x;
    if (i < n) out[i] = base + STEP * i;
    if (i == n - 1) last = out[i];
  })";

const std::string fill_row =
    R"({"op": "custom", "template": "fill.cu", "entry": "fill<2>", "tile": {"BLOCK": [2, 4]},
    "sizes": {"n": 3}, "grid": "(n + BLOCK - 1) / BLOCK", "block": "BLOCK", "reference": {},
    "arguments": [{"dtype": "i32", "shape": "n", "role": "output"}, "n"]})";

CKernel kernel_of(const CRuntime& runtime, const std::string& row, const char* source = fill_source) {
  kstamp_kernel* kernel = nullptr;
  REQUIRE(succeeds(kstamp_kernel_create, runtime.get(), row.c_str(), source, &kernel, 1));
  return {kernel, kstamp_kernel_destroy};
}

KERNEL_TEST("C: a kernel is made from a row and launched, with its variables") {
  const CRuntime runtime = runtime_on(backend);
  const CKernel kernel = kernel_of(runtime, fill_row);
  const DeviceArray out(runtime->runtime, std::vector<int>(4));
  int* const address = out.data();
  int n = 3, value = 10;
  const void* const values[] = {&address, &n};
  std::size_t sizes[] = {sizeof address, sizeof n};
  CHECK(succeeds(kstamp_kernel_set_variable, kernel.get(), nullptr, "base", &value, sizeof value));
  CHECK(succeeds(kstamp_kernel_launch, kernel.get(), nullptr, nullptr, values, sizes, 2));
  CHECK(out.values() == std::vector{10, 12, 14, 0});
  CHECK(succeeds(kstamp_kernel_get_variable, kernel.get(), nullptr, "last", &value, sizeof value));
  CHECK(value == 14);

  auto geometry = sized<kstamp_geometry>();
  geometry.grid[0] = 2;
  CHECK(is_invalid("must be 1", kstamp_kernel_launch, kernel.get(), nullptr, &geometry, values, sizes, 2));
  CHECK(succeeds(kstamp_kernel_get_geometry, kernel.get(), &geometry));
  CHECK((geometry.grid[0] == 2 && geometry.block[0] == 2 && geometry.block[2] == 1));
  n = 4;
  CHECK(succeeds(kstamp_kernel_launch, kernel.get(), nullptr, &geometry, values, sizes, 2));
  CHECK(out.values().back() == 16);
  sizes[1] = 8;
  CHECK(is_invalid("argument 2", kstamp_kernel_launch, kernel.get(), nullptr, &geometry, values, sizes, 2));
  CHECK(is_invalid("values must not be null", kstamp_kernel_launch, kernel.get(), nullptr, nullptr, nullptr,
                   sizes, 2));
}

TEST_CASE_FIXTURE(UserFolder, "C: a file is tuned, and its row then gives the winner") {
  const ScopedVariable cache_dir("KSTAMP_CACHE_DIR", cache.path());
  const std::string worker =
      files.write("worker", text("#!/bin/sh\nexec '{}' emulator \"$@\"\n", tune_options().command[0]));
  chmod(worker.c_str(), 0700);
  const ScopedVariable command("KSTAMP_COMMAND", worker);
  files.write("fill.cu", fill_source);
  const CRuntime runtime = offline();
  auto counts = sized<kstamp_tune_counts>();
  const std::string path =
      files.write("w.jsonl", fill_row + R"({"op": "custom", "template": "fill.cu", "entry": "k"})");
  CHECK(gives(KSTAMP_ERROR_UNSUPPORTED, "w.jsonl:3", kstamp_tune, runtime.get(), path.c_str(), nullptr,
              &counts));
  CHECK((counts.problems == 2 && counts.failed == 1 && counts.incomplete == 0 && counts.trials == 2));

  const CKernel kernel = kernel_of(runtime, fill_row);
  auto info = sized<kstamp_kernel_info>();
  std::int64_t block = 0;
  CHECK(succeeds(kstamp_kernel_get_info, kernel.get(), &info));
  CHECK(succeeds(kstamp_kernel_get_constant, kernel.get(), "BLOCK", &block));
  CHECK((info.is_tuned == 1 && info.parameter_count == 2 && info.registers > 0));
  CHECK(info.constants == text(R"({{"BLOCK": {}}})", block));
}

TEST_CASE("C: several entries come from one compile, and any kernel gives its code") {
  const CRuntime runtime = offline();
  const char* row =
      R"({"op": "custom", "template": "fill.cu", "entry": ["fill<1>", "fill<2>"], "tile": {"BLOCK": 32}})";
  kstamp_kernel* kernels[2] = {};
  CHECK(is_invalid("has 2 entries", kstamp_kernel_create, runtime.get(), row, fill_source, kernels, 1));
  REQUIRE(succeeds(kstamp_kernel_create, runtime.get(), row, fill_source, kernels, 2));
  const CKernel first(kernels[0], kstamp_kernel_destroy), second(kernels[1], kstamp_kernel_destroy);
  auto geometry = sized<kstamp_geometry>();
  CHECK(is_invalid("no geometry", kstamp_kernel_get_geometry, first.get(), &geometry));

  char* code = nullptr;
  std::size_t size = 0;
  const auto taken = [&] {
    std::string bytes(code, size);
    kstamp_message_free(code);
    return bytes;
  };
  REQUIRE(succeeds(kstamp_kernel_get_code, second.get(), KSTAMP_CODE_PTX, &code, &size));
  CHECK(holds(taken(), ".entry _Z4fillILi2E"));
  CHECK(is_invalid("form is 0", kstamp_kernel_get_code, second.get(), 0, &code, &size));

  kstamp_plan* plan = nullptr;
  REQUIRE(succeeds(kstamp_plan_create, runtime.get(),
                   R"({"op": "max_pool", "dtype": "f32", "channels": 8, "input": [9, 9], "kernel": 2})",
                   nullptr, &plan));
  REQUIRE(succeeds(kstamp_plan_get_code, plan, 0, KSTAMP_CODE_CUBIN, &code, &size));
  CHECK((taken() == plan->plan.cubin(0)));
  CHECK(is_invalid("", kstamp_plan_get_code, plan, 9, KSTAMP_CODE_SOURCE, &code, &size));
  kstamp_plan_destroy(plan);
}

TEST_CASE("C: a tensor map is the one that C++ makes") {
  const CRuntime runtime = runtime_on({});
  alignas(16) static float memory[4];
  const std::int64_t shape[] = {10, 64}, box[] = {8, 32};
  const kstamp_tensor tensor{sizeof tensor, memory, KSTAMP_F32, 2, shape, nullptr, 0};
  char map[KSTAMP_TENSOR_MAP_BYTES + 1];
  CHECK(succeeds(kstamp_tensor_map_encode, runtime.get(), &tensor, box, 128, map + 1));
  const TensorMap made = make_tensor_map(runtime->runtime, {memory, DType::f32, {10, 64}}, {{8, 32}, 128});
  CHECK(std::memcmp(map + 1, made.opaque.data(), offsetof(emulator::MapFields, swizzle_bytes) + 1) == 0);
  CHECK(is_invalid("swizzle of 64", kstamp_tensor_map_encode, runtime.get(), &tensor, box, 64, map));
}

}  // namespace
}  // namespace kstamp::test
