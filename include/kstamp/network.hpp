// A whole network, read from an ONNX file or built node by node. docs/networks.md is the guide, and
// docs/onnx.md lists the operators.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "kstamp/tensor.hpp"

namespace kstamp {

namespace detail {
struct NetworkState;
struct NetworkAccess;
}  // namespace detail

struct OnnxOptions {
  /// Symbolic sizes by name: `{{"batch", 8}}`.
  std::map<std::string, std::int64_t> sizes{};
  /// Names of values, in place of the model's own outputs. Nodes that they do not need are ignored.
  std::vector<std::string> outputs{};
  /// Whole shapes of inputs by name, which set the symbolic sizes in them. The empty name is the only input.
  std::map<std::string, Dims> shapes{};
};

using Attribute =
    std::variant<std::int64_t, double, std::string, std::vector<std::int64_t>, std::vector<double>>;
using Attributes = std::map<std::string, Attribute>;

/// Values have names, and nodes are ONNX operators of the newest opset. A call that throws changes nothing.
class Network {
 public:
  Network();
  Network(Network&& other) noexcept;
  Network& operator=(Network&& other) noexcept;
  ~Network();

  static Network from_onnx(const std::string& path, const OnnxOptions& options = {});

  /// These three return the value's name. The first extent of the first input is the batch.
  std::string input(const std::string& name, DType dtype, const Dims& shape);
  /// Copies `data`, which is dense and in host memory.
  std::string weight(const std::string& name, DType dtype, const Dims& shape,
                     std::span<const std::byte> data);
  /// An empty input is an optional one that is left out. With no `result`, a name is made up.
  std::string add(const std::string& op, const std::vector<std::string>& inputs,
                  const Attributes& attributes = {}, const std::string& result = {});
  /// As `add`, for an operator with several results, such as `Split`.
  void add_with_results(const std::string& op, const std::vector<std::string>& inputs,
                        const Attributes& attributes, const std::vector<std::string>& results);
  /// Makes a value the next output.
  void output(const std::string& name);

  Dims shape(const std::string& name) const;

 private:
  friend struct detail::NetworkAccess;

  std::unique_ptr<detail::NetworkState> state_;
};

}  // namespace kstamp
