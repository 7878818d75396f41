// Builds test networks in few words, with seeded weights.
#pragma once

#include <string>
#include <vector>

#include "kstamp/network_plan.hpp"
#include "tests/support/random.hpp"

namespace kstamp::test {

using Ints = std::vector<std::int64_t>;
using Name = std::string;

class Builder {
 public:
  explicit Builder(std::uint64_t seed = 1) : random(seed) {}

  Name input(const Dims& shape);
  /// Uniform in [low, high).
  Name weight(const Dims& shape, double low = -1, double high = 1);
  Name number(float value);
  Name ints(const Ints& values);
  Name add(const std::string& op, const std::vector<Name>& inputs, const Attributes& attributes = {}) {
    return network.add(op, inputs, attributes);
  }
  Dims shape(const Name& value) const { return network.shape(value); }

  /// With a bias, and padded to keep the size.
  Name conv(const Name& x, std::int64_t channels, std::int64_t kernel = 1, std::int64_t stride = 1,
            std::int64_t groups = 1);
  Name batch_norm(const Name& x);
  /// `MatMul` and `Add`, over the last axis.
  Name linear(const Name& x, std::int64_t features);
  Name slice(const Name& x, std::int64_t axis, std::int64_t start, std::int64_t end, std::int64_t step = 1);
  Name concat(const std::vector<Name>& parts, std::int64_t axis = 1) {
    return add("Concat", parts, {{"axis", axis}});
  }
  Name reshape(const Name& x, const Ints& shape) { return add("Reshape", {x, ints(shape)}); }
  Name permute(const Name& x, const Ints& order) { return add("Transpose", {x}, {{"perm", order}}); }
  Name mean(const Name& x, const Ints& axes) { return add("ReduceMean", {x, ints(axes)}); }

  // As PyTorch's exporters spell them.
  Name silu(const Name& x) { return add("Mul", {x, add("Sigmoid", {x})}); }
  Name gelu(const Name& x);
  Name layer_norm(const Name& x, std::int64_t axis);
  Name group_norm(const Name& x, std::int64_t groups);

  Network network;
  Random random;

 private:
  Name fresh(const std::string& stem) { return stem + std::to_string(names_++); }

  int names_ = 0;
};

/// The launches of `run`, each as its op and its steps: `conv+bias+relu`.
std::vector<std::string> launches_of(const Network& network, const NetworkOptions& options = {});

std::vector<float> floats_of(const HostTensor& tensor);
HostTensor host_tensor(const Dims& shape, const std::vector<float>& values);

}  // namespace kstamp::test
