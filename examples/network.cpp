// Runs an ONNX file on inputs of ones, and prints the start of each output. Try examples/tiny_resnet.onnx.
#include <cstdio>
#include <kstamp/kstamp.hpp>

#include "device_memory.hpp"

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("Usage: network MODEL.onnx");
  const auto network = kstamp::Network::from_onnx(argv[1]);
  const kstamp::Runtime runtime;  // The current GPU, the default cache.
  const auto plan = kstamp::NetworkPlan::select(runtime, network, {.dtype = kstamp::DType::f32});

  const DeviceBuffer weights(plan.prepared_size()), workspace(plan.workspace_size());
  const auto ready = plan.prepare(weights.workspace());  // Once. It uploads and repacks the weights.

  std::vector<DeviceBuffer> buffers;
  std::vector<kstamp::Tensor> tensors;  // The inputs, then the outputs.
  for (const kstamp::Argument& argument : plan.arguments()) {
    const float value = kstamp::is_integer(argument.dtype) ? 0 : 1;  // Indices stay 0.
    buffers.emplace_back(std::vector<float>(argument.bytes / sizeof(float), value));
    tensors.push_back(buffers.back().tensor(argument.dtype, argument.shape));
  }
  ready.run(nullptr, workspace.workspace(), tensors);  // On the default stream.

  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (!plan.arguments()[i].is_output) continue;
    const std::vector<float> values = buffers[i].download<float>();
    std::printf("%s %s:", plan.arguments()[i].name.c_str(), kstamp::to_string(tensors[i].shape).c_str());
    for (std::size_t j = 0; j < values.size() && j < 10; ++j) std::printf(" %g", values[j]);
    std::puts("");
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
