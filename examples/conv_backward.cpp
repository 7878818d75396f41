// Both gradients of a 3x3 convolution in f32.
#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <kstamp/kstamp.hpp>

#include "device_memory.hpp"

int main() try {
  constexpr std::int64_t batch = 2, size = 16, channels = 32;
  constexpr auto f32 = kstamp::DType::f32;

  // Both descriptors describe the forward convolution.
  const kstamp::Runtime runtime;
  const auto data_plan = kstamp::ConvBackwardDataPlan::select(runtime, {.dtype = f32,
                                                                        .batch = batch,
                                                                        .in_channels = channels,
                                                                        .out_channels = channels,
                                                                        .input = {size, size},
                                                                        .kernel = {3, 3},
                                                                        .padding = {1, 1}});
  const auto weight_plan = kstamp::ConvBackwardWeightPlan::select(runtime, {.dtype = f32,
                                                                            .batch = batch,
                                                                            .in_channels = channels,
                                                                            .out_channels = channels,
                                                                            .input = {size, size},
                                                                            .kernel = {3, 3},
                                                                            .padding = {1, 1}});

  const kstamp::Dims images{batch, size, size, channels};
  const kstamp::Dims filters{channels, 3, 3, channels};
  const DeviceBuffer x(std::vector<float>(batch * size * size * channels, 1.0F));
  const DeviceBuffer w(std::vector<float>(channels * 3 * 3 * channels, 1.0F));
  const DeviceBuffer dy(std::vector<float>(batch * size * size * channels, 1.0F));
  const DeviceBuffer dx(data_plan.arguments().back().bytes);
  const DeviceBuffer dw(weight_plan.arguments().back().bytes);
  // Calls on one stream can share a workspace.
  const DeviceBuffer workspace(std::max(data_plan.workspace_size(), weight_plan.workspace_size()));

  data_plan.run(nullptr, workspace.workspace(),
                {.grad_output = dy.tensor(f32, images),
                 .weight = w.tensor(f32, filters),
                 .grad_input = dx.tensor(f32, images)});
  weight_plan.run(nullptr, workspace.workspace(),
                  {.input = x.tensor(f32, images),
                   .grad_output = dy.tensor(f32, images),
                   .grad_weight = dw.tensor(f32, filters)});

  // Four outputs of each channel read a corner pixel. A corner tap misses one row and one column of each
  // image.
  const bool right =
      dx.download<float>()[0] == 4 * channels && dw.download<float>()[0] == batch * (size - 1) * (size - 1);
  std::puts(right ? "The corner pixel's gradient is 128 and the corner tap's is 450, as they should be."
                  : "The result is wrong.");
  return right ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
