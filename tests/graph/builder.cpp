#include "tests/graph/builder.hpp"

#include <cmath>
#include <cstring>

#include "plan/access.hpp"
#include "plan/op.hpp"

namespace kstamp::test {

Name Builder::input(const Dims& shape) { return network.input(fresh("x"), DType::f32, shape); }

Name Builder::weight(const Dims& shape, double low, double high) {
  std::vector<float> values(static_cast<std::size_t>(detail::element_count(shape)));
  for (float& value : values) value = static_cast<float>(low + (high - low) * random.unit());
  return network.weight(fresh("w"), DType::f32, shape, std::as_bytes(std::span(values)));
}

Name Builder::number(float value) {
  return network.weight(fresh("c"), DType::f32, {}, std::as_bytes(std::span(&value, 1)));
}

Name Builder::ints(const Ints& values) {
  return network.weight(fresh("i"), DType::i64, {std::ssize(values)}, std::as_bytes(std::span(values)));
}

Name Builder::conv(const Name& x, std::int64_t channels, std::int64_t kernel, std::int64_t stride,
                   std::int64_t groups) {
  const std::size_t rank = shape(x).size() - 2;
  Dims filter{channels, shape(x)[1] / groups};
  while (filter.size() < rank + 2) filter.push_back(kernel);
  const double bound = std::sqrt(3 * real(channels) / real(detail::element_count(filter)));
  return add("Conv", {x, weight(filter, -bound, bound), weight({channels})},
             {{"strides", Ints(rank, stride)}, {"pads", Ints(2 * rank, kernel / 2)}, {"group", groups}});
}

Name Builder::batch_norm(const Name& x) {
  const Dims each{shape(x)[1]};
  return add("BatchNormalization",
             {x, weight(each, 0.5, 1.5), weight(each), weight(each), weight(each, 0.5, 2)});
}

Name Builder::linear(const Name& x, std::int64_t features) {
  const std::int64_t from = shape(x)[shape(x).size() - 1];
  const double bound = std::sqrt(3 / real(from));
  return add("Add", {add("MatMul", {x, weight({from, features}, -bound, bound)}), weight({features})});
}

Name Builder::slice(const Name& x, std::int64_t axis, std::int64_t start, std::int64_t end,
                    std::int64_t step) {
  return add("Slice", {x, ints({start}), ints({end}), ints({axis}), ints({step})});
}

Name Builder::gelu(const Name& x) {
  const Name curve = add("Add", {add("Erf", {add("Div", {x, number(std::sqrt(2.0F))})}), number(1)});
  return add("Mul", {add("Mul", {x, curve}), number(0.5F)});
}

Name Builder::layer_norm(const Name& x, std::int64_t axis) {
  const Name centred = add("Sub", {x, mean(x, {axis})});
  const Name variance = mean(add("Pow", {centred, number(2)}), {axis});
  return add("Div", {centred, add("Sqrt", {add("Add", {variance, number(1e-2F)})})});
}

Name Builder::group_norm(const Name& x, std::int64_t groups) {
  const Dims whole = shape(x);
  const Name rows =
      add("InstanceNormalization",
          {reshape(x, {0, groups, -1}), weight({groups}, 0.5, 1.5), weight({groups})}, {{"epsilon", 1e-2}});
  Dims each{whole[1]};
  while (each.size() + 1 < whole.size()) each.push_back(1);
  return add("Add", {add("Mul", {reshape(rows, {whole.begin(), whole.end()}), weight(each)}), weight(each)});
}

std::vector<std::string> launches_of(const Network& network, const NetworkOptions& options) {
  std::vector<std::string> words;
  for (const NetworkLaunch& launch : schedule(network, options).launches) {
    if (launch.prepares) continue;
    const Sku sku = detail::Access::op(launch.problem).sku();
    std::string& word = words.emplace_back();
    for (const std::string& step : sku.prologue) word += step.substr(0, step.find('(')) + '+';
    word += launch.problem.op();
    for (const std::string& step : sku.epilogue) word += '+' + step.substr(0, step.find('('));
  }
  return words;
}

std::vector<float> floats_of(const HostTensor& tensor) {
  std::vector<float> values(tensor.data.size() / sizeof(float));
  std::memcpy(values.data(), tensor.data.data(), tensor.data.size());
  return values;
}

HostTensor host_tensor(const Dims& shape, const std::vector<float>& values) {
  const auto bytes = std::as_bytes(std::span(values));
  return {DType::f32, shape, {bytes.begin(), bytes.end()}};
}

}  // namespace kstamp::test
