// Several GPUs and contexts, against the mock driver.
#include <thread>

#include "jit/context.hpp"
#include "kstamp/custom.hpp"
#include "kstamp/kstamp.h"
#include "kstamp/select_each.hpp"
#include "plan/access.hpp"
#include "tests/cache/samples.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/mock_driver.hpp"
#include "tests/support/throws.hpp"

namespace kstamp::test {
namespace {

using jit::cu::Handle;

Handle current_context() {
  Handle context = nullptr;
  KSTAMP_CU(cuCtxGetCurrent, &context);
  return context;
}

/// Runs the plan on addresses that the mock never reads, and returns the GPU that got the launch.
int gpu_that_runs(const Plan& plan, Stream stream = nullptr) {
  alignas(256) static std::byte memory[1024];
  std::vector<Tensor> tensors;
  for (const Argument& argument : plan.arguments()) {
    tensors.push_back({memory + 256 * tensors.size(), argument.dtype, argument.shape});
  }
  plan.run(stream, {}, tensors);
  return call_mock("mock_last_launch_device");
}

/// More shared memory than a kernel gets without asking.
constexpr jit::LaunchShape roomy{.shared_bytes = 100 << 10};

std::shared_ptr<const jit::Kernel> roomy_kernel(const Runtime& runtime) {
  const detail::RuntimeState& state = detail::Access::state(runtime);
  return state.device->load(tiny_kernel(1), roomy.shared_bytes, *state.store);
}

TEST_CASE("each of several GPUs runs its own plans") {
  if (!has_mock_driver("each of several GPUs runs its own plans")) return;
  const Problem problem = Problem::from_json(small_conv(8));
  const Handle first_context = make_context(0);
  const Runtime first;
  const Handle second_context = make_context(1);
  const Runtime second;
  const Handle older_context = make_context(2);
  const Runtime older;
  CHECK((second.target().name == "Mock 1" && older.target().architecture() == "sm_80"));

  // All are selected while the last GPU is current.
  const Plan first_plan = Plan::select(first, problem);
  const Plan second_plan = Plan::select(second, problem);
  CHECK(current_context() == older_context);
  CHECK(second.counters().compiled == 0);
  CHECK(
      throws(ErrorKind::driver, {"made for GPU 0", "GPU 2 is current"}, [&] { gpu_that_runs(first_plan); }));

  const std::pair<const Runtime&, Handle> gpus[] = {
      {first, first_context}, {second, second_context}, {older, older_context}};
  for (const auto& gpu : gpus) {
    const auto kernel = roomy_kernel(gpu.first);
    KSTAMP_CU(cuCtxSetCurrent, gpu.second);
    CHECK_NOTHROW(kernel->launch({}, roomy, nullptr, nullptr));
  }
  KSTAMP_CU(cuCtxSetCurrent, first_context);
  CHECK(gpu_that_runs(first_plan) == 0);

  // A thread with no context takes the plan's GPU.
  int gpu = -1;
  std::thread([&] { gpu = gpu_that_runs(second_plan); }).join();
  CHECK(gpu == 1);
  int in_callers_context = 0;
  const auto count = [&](const Selection& selection) {
    in_callers_context += selection.plan && current_context() == first_context ? 1 : 0;
    return true;
  };
  select_each(first, std::vector(64, problem), count, {}, 4);
  CHECK(in_callers_context == 64);
  CHECK(current_context() == first_context);
}

CustomKernel idle_kernel(const Runtime& runtime) {
  return CustomKernel::compile(runtime, CustomTemplate::from_string("idle.cu", "__global__ void idle() {}"),
                               "idle", {});
}

TEST_CASE("nothing is launched on another GPU") {
  if (!has_mock_driver("nothing is launched on another GPU")) return;
  const Handle own_context = make_context(1);
  const Stream own_stream = make_stream();
  const Stream green_stream = make_stream();
  call_mock("mock_make_green", green_stream);
  const Runtime runtime;
  const Plan plan =
      Plan::select(runtime, Problem::from_json(small_conv(8, R"("strategy": "gemm_tma_wgmma")")));
  const CustomKernel kernel = idle_kernel(runtime);
  const std::function<int(Stream)> launches[] = {[&](Stream stream) { return gpu_that_runs(plan, stream); },
                                                 [&](Stream stream) {
                                                   kernel.launch(stream, {.grid = 1, .block = 1});
                                                   return call_mock("mock_last_launch_device");
                                                 }};
  // GPU 0 could run these kernels, and GPU 2 has no TMA.
  for (const int other : {2, 0}) {
    for (const auto& launch : launches) {
      const Handle other_context = make_context(other);
      const Stream other_stream = make_stream();
      CHECK(launch(own_stream) == 1);
      CHECK(launch(green_stream) == 1);
      for (const std::uintptr_t default_stream : {0, 1, 2}) {
        CHECK(throws(ErrorKind::driver, {"made for GPU 1", text("GPU {} is current", other)},
                     [&] { launch(reinterpret_cast<Stream>(default_stream)); }));
      }
      for (const Handle current : {other_context, own_context}) {
        KSTAMP_CU(cuCtxSetCurrent, current);
        CHECK(throws(ErrorKind::driver, {"made for GPU 1", text("stream belongs to GPU {}", other)},
                     [&] { launch(other_stream); }));
        CHECK(current_context() == current);
      }
      CHECK(call_mock("mock_last_launch_device") == 1);
      CHECK(launch(nullptr) == 1);
    }
  }
}

TEST_CASE("a C plan is not launched on another GPU") {
  if (!has_mock_driver("a C plan is not launched on another GPU")) return;
  make_context(1);
  const Stream own_stream = make_stream();
  kstamp_runtime* runtime = nullptr;
  kstamp_plan* plan = nullptr;
  REQUIRE(kstamp_runtime_create(nullptr, &runtime, nullptr) == KSTAMP_OK);
  REQUIRE(kstamp_plan_create(runtime, small_conv(8).c_str(), nullptr, &plan, nullptr) == KSTAMP_OK);
  alignas(256) static std::byte memory[1024];
  std::array<kstamp_tensor, 3> tensors{};
  std::array<kstamp_argument, 3> arguments{};
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    arguments[i].struct_size = sizeof(kstamp_argument);
    REQUIRE(kstamp_plan_get_argument(plan, i, &arguments[i], nullptr) == KSTAMP_OK);
    tensors[i].struct_size = sizeof(kstamp_tensor);
    tensors[i].data = memory + 256 * i;
    tensors[i].dtype = arguments[i].dtype;
    tensors[i].rank = arguments[i].rank;
    tensors[i].shape = arguments[i].shape;
  }
  const auto run = [&](Stream stream) {
    return kstamp_plan_run(plan, stream, nullptr, 0, tensors.data(), tensors.size(), nullptr);
  };
  make_context(0);
  CHECK(run(nullptr) == KSTAMP_ERROR_DRIVER);
  CHECK(call_mock("mock_last_launch_device") == -1);
  CHECK(run(own_stream) == KSTAMP_OK);
  CHECK(call_mock("mock_last_launch_device") == 1);
  kstamp_plan_destroy(plan);
  kstamp_runtime_destroy(runtime);
}

GPU_TEST("a stream's GPU is found from another context, and in graph capture") {
  const Runtime runtime = gpu();
  const int ordinal = device_of(runtime).ordinal();
  const CustomKernel kernel = idle_kernel(runtime);
  const Handle context = current_context();
  for (const std::uintptr_t default_stream : {0, 1, 2})
    CHECK(jit::gpu_of(reinterpret_cast<Stream>(default_stream)) == ordinal);
  const double microseconds = device_of(runtime).time_graph(
      [&](Stream stream) {
        {
          const jit::ContextScope none(nullptr);
          CHECK(jit::gpu_of(stream) == ordinal);
          CHECK(current_context() == nullptr);
        }
        kernel.launch(stream, {.grid = 1, .block = 1});
      },
      jit::no_hurry);
  CHECK(microseconds > 0);
  CHECK(current_context() == context);
}

TEST_CASE("a stream waits for another wherever graph capture allows") {
  if (!has_mock_driver("a stream waits for another wherever graph capture allows")) return;
  const auto waits = [](Stream consumer, Stream producer) {
    const int before = call_mock("mock_waits", consumer, producer);
    jit::wait_for_stream(consumer, producer);
    return call_mock("mock_waits", consumer, producer) > before;
  };
  make_context(0);
  const Stream of_other_context = make_stream();
  const Handle context = make_context(0);
  const Stream first = make_stream();
  const Stream second = make_stream();
  const auto legacy = reinterpret_cast<Stream>(1);
  CHECK(waits(first, second));
  CHECK(waits(first, nullptr));
  CHECK(waits(nullptr, first));
  CHECK(waits(first, of_other_context));
  CHECK_FALSE(waits(first, first));
  CHECK_FALSE(waits(legacy, nullptr));

  KSTAMP_CU(cuStreamBeginCapture_v2, first, jit::cu::capture_thread_local);
  CHECK_FALSE(waits(first, nullptr));
  CHECK_FALSE(waits(first, second));
  CHECK(throws(ErrorKind::invalid_problem, "captured", [&] { waits(nullptr, first); }));
  CHECK(waits(second, first));
  CHECK(waits(first, second));
  CHECK(call_mock("mock_live_events") == 0);
  CHECK(current_context() == context);
}

TEST_CASE("plans and runtimes outlive a context") {
  if (!has_mock_driver("plans and runtimes outlive a context")) return;
  const Problem problem = Problem::from_json(small_conv(8));
  const Handle context = make_context(1);
  const Runtime runtime;
  const Plan plan = Plan::select(runtime, problem);
  const auto kernel = roomy_kernel(runtime);
  CHECK(gpu_that_runs(plan) == 1);

  call_mock("cuCtxDestroy_v2", context);
  const Handle made_again = make_context(1);
  CHECK(gpu_that_runs(plan) == 1);
  CHECK_NOTHROW(kernel->launch({}, roomy, nullptr, nullptr));
  CHECK(gpu_that_runs(Plan::select(runtime, problem)) == 1);
  CHECK(gpu_that_runs(Plan::select(Runtime(), problem)) == 1);
  CHECK(current_context() == made_again);
}

}  // namespace
}  // namespace kstamp::test
