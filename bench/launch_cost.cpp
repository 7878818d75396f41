// The host time of `plan.run` beside that of a bare driver launch of the very same kernel and parameters.
#include <algorithm>
#include <chrono>
#include <cstdio>

#include "bench/median.hpp"
#include "jit/driver.hpp"
#include "kstamp/conv.hpp"
#include "plan/call.hpp"
#include "tune/trial/trial.hpp"

namespace {

using namespace kstamp;
using namespace kstamp::detail;
namespace cu = jit::cu;

/// Microseconds a call, over a burst too short to fill the driver's queue.
template <class Action>
double time_burst(const Action& action) {
  constexpr int calls = 200;
  cu::check(cu::driver().cuCtxSynchronize(), "a kernel");
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < calls; ++i) action();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count() / calls;
}

/// A plan keeps the tensor maps of its first call. With `has_moved`, the timed calls have other addresses.
void compare(const char* label, const ConvPlan& plan, i64 batch, bool has_moved = false) {
  const PlanState& state = Access::state(plan);
  const Op& op = Access::op(plan.problem());
  Sizes sizes = op.signature().bounds();
  sizes[0] = batch;
  const std::vector<Buffer> buffers = TensorTools(state).make_arguments(op, sizes, {}, false);
  const ConvArguments arguments{buffers[0].tensor, buffers[1].tensor, buffers[2].tensor, buffers[3].tensor,
                                buffers[4].tensor, buffers[5].tensor, buffers[6].tensor};
  const std::vector<Buffer> earlier = TensorTools(state).make_arguments(op, sizes, {}, false);
  if (has_moved) plan.Plan::run(nullptr, {}, tensors_of(earlier));

  const Step& step = state.steps.at(0);
  Call call;
  read_call(op, arguments.slots(), call);
  Binding binding(*state.runtime.device, step.maps);
  step.launch.bind(call, binding);
  cu::Handle library = nullptr;
  cu::Handle kernel = nullptr;
  cu::Handle function = nullptr;
  KSTAMP_CU(cuLibraryLoadData, &library, step.kernel.binary()->cubin.data(), nullptr, nullptr, 0, nullptr,
            nullptr, 0);
  KSTAMP_CU(cuLibraryGetKernel, &kernel, library, step.launch.kernel.entry.c_str());
  KSTAMP_CU(cuKernelSetAttribute, cu::max_dynamic_shared, static_cast<int>(step.launch.shape.shared_bytes),
            kernel, 0);
  KSTAMP_CU(cuKernelGetFunction, &function, kernel);
  Stream stream = nullptr;
  KSTAMP_CU(cuStreamCreate, &stream, 0);
  const cu::LaunchConfig config{{binding.grid().x, 1, 1},
                                {step.launch.shape.block.x, 1, 1},
                                step.launch.shape.shared_bytes,
                                stream,
                                nullptr,
                                0};

  const auto launch = cu::driver().cuLaunchKernelEx;
  std::vector<double> bare;
  std::vector<double> planned;
  for (int round = 0; round < 101; ++round) {
    bare.push_back(time_burst(
        [&] { cu::check(launch(&config, function, binding.parameters(), nullptr), "cuLaunchKernelEx"); }));
    planned.push_back(time_burst([&] { plan.run(stream, {}, arguments); }));
  }
  cu::check(cu::driver().cuCtxSynchronize(), "a kernel");
  std::printf("%-22s bare driver %.2f us, plan.run %.2f us, ratio %.2f\n", label, median(bare),
              median(planned), median(planned) / median(bare));
}

}  // namespace

int main() try {
  const Runtime runtime;
  ConvDescriptor descriptor{.batch = 2,
                            .in_channels = 64,
                            .out_channels = 64,
                            .input = {14, 14},
                            .kernel = {3},
                            .padding = {1},
                            .epilogue = {scale_shift, relu},
                            .tile = {{"SPLIT_K", 1}}};
  compare("conv + BN + ReLU", ConvPlan::select(runtime, descriptor), 2);
  descriptor.epilogue = {scale_shift, residual, relu};
  compare("with a residual", ConvPlan::select(runtime, descriptor), 2);
  compare("at a smaller batch", ConvPlan::select(runtime, descriptor), 1);
  compare("at other addresses", ConvPlan::select(runtime, descriptor), 2, true);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
