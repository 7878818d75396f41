// Moves a network's tensors between the host and the GPU, for trials.
#pragma once

#include "kstamp/network_plan.hpp"
#include "plan/loaded_kernel.hpp"

namespace kstamp::graph {

class Staging {
 public:
  explicit Staging(const detail::RuntimeState& runtime);

  jit::Device& device() const { return device_; }
  /// Both convert the type. The device's tensor has strides.
  void upload(const Tensor& to, const HostTensor& from) const;
  HostTensor download(const Tensor& from, DType dtype) const;

 private:
  void convert(const Tensor& to, const Tensor& from) const;

  jit::Device& device_;
  detail::LoadedKernel convert_;
};

/// `given`, checked and completed with random values, in the order of the inputs among `arguments`.
std::vector<HostTensor> complete_inputs(const std::vector<Argument>& arguments, const HostTensors& given,
                                        std::uint64_t seed);

}  // namespace kstamp::graph
