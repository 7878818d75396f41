#include "graph/staging.hpp"

#include <algorithm>
#include <cstring>

#include "base/json.hpp"
#include "base/printable.hpp"
#include "base/random.hpp"
#include "tune/trial/buffers.hpp"
#include "tune/trial/loop.hpp"

namespace kstamp::graph {
namespace {

std::size_t dense_bytes(DType dtype, const Dims& shape) {
  return static_cast<std::size_t>(detail::element_count(shape)) * size_of(dtype);
}

/// Uniform in [-1, 1). Integers are indices, so they are 0.
HostTensor random_input(const Argument& argument, std::uint64_t seed) {
  HostTensor tensor{DType::f32, argument.shape,
                    std::vector<std::byte>(dense_bytes(DType::f32, argument.shape))};
  SplitMix64 random(seed);
  for (std::size_t at = 0; at < tensor.data.size() && !is_integer(argument.dtype); at += sizeof(float)) {
    const auto value = static_cast<float>(2 * random.unit() - 1);
    std::memcpy(&tensor.data[at], &value, sizeof value);
  }
  return tensor;
}

void check_input(const Argument& argument, const HostTensor& tensor) {
  const std::string name = json::excerpt(argument.name);
  if (tensor.shape != argument.shape) {
    fail(ErrorKind::invalid_problem, "the input {} must have shape {}, but has {}", name,
         to_string(argument.shape), to_string(tensor.shape));
  }
  if (is_integer(argument.dtype) && !is_integer(tensor.dtype))
    fail(ErrorKind::invalid_problem, "the input {} must hold integers, but is {}", name,
         to_string(tensor.dtype));
  if (const std::size_t bytes = dense_bytes(tensor.dtype, tensor.shape); tensor.data.size() != bytes)
    fail(ErrorKind::invalid_problem, "the input {} needs {} bytes, but has {}", name, bytes,
         tensor.data.size());
}

}  // namespace

Staging::Staging(const detail::RuntimeState& runtime)
    : device_(detail::attach_device(runtime)),
      convert_(runtime, {jit::Template::builtin("check/network.cu"), "convert_tensor", {}}) {}

void Staging::convert(const Tensor& to, const Tensor& from) const {
  const TensorView target = detail::view_of(to);
  detail::launch_loop(device_.target(), convert_, target.count, nullptr, target, detail::view_of(from));
}

void Staging::upload(const Tensor& to, const HostTensor& from) const {
  const jit::Memory dense = device_.allocate(from.data.size());
  device_.upload(dense.get(), from.data.data(), from.data.size());
  convert(to, {dense.get(), from.dtype, from.shape, detail::dense_strides(from.shape)});
  device_.wait();  // Waits, before the copy is freed.
}

HostTensor Staging::download(const Tensor& from, DType dtype) const {
  HostTensor to{dtype, from.shape, std::vector<std::byte>(dense_bytes(dtype, from.shape))};
  const jit::Memory dense = device_.allocate(to.data.size());
  convert({dense.get(), dtype, from.shape, detail::dense_strides(from.shape)}, from);
  device_.download(to.data.data(), dense.get(), to.data.size());
  return to;
}

std::vector<HostTensor> complete_inputs(const std::vector<Argument>& arguments, const HostTensors& given,
                                        std::uint64_t seed) {
  std::vector<HostTensor> inputs;
  std::vector<std::string> names;
  for (const Argument& argument : arguments) {
    if (argument.is_output) break;
    const auto found = given.find(argument.name);
    if (found != given.end()) check_input(argument, found->second);
    inputs.push_back(found != given.end() ? found->second
                                          : random_input(argument, seed * arguments.size() + inputs.size()));
    names.push_back(argument.name);
  }
  for (const auto& [name, tensor] : given) {
    if (std::ranges::count(names, name) > 0) continue;
    fail(ErrorKind::invalid_problem, "the network has no input {}. {}", json::excerpt(name),
         printable(suggest(name, names), 4 * longest_excerpt));
  }
  return inputs;
}

}  // namespace kstamp::graph
