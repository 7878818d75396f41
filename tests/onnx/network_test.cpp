// Building a `Network` node by node.
#include <doctest/doctest.h>

#include "tests/onnx/writer.hpp"
#include "tests/support/throws.hpp"

namespace kstamp::test::onnx {
namespace {

template <class T>
std::string add_weight(Network& network, const std::string& name, DType dtype, const Dims& shape,
                       const std::vector<T>& values) {
  return network.weight(name, dtype, shape, std::as_bytes(std::span(values)));
}

TEST_CASE("a network is built from ONNX's operators") {
  Network network;
  const std::string x = network.input("x", DType::f32, {2, 2, 8, 8});
  const std::string w = add_weight(network, "w", DType::f32, {4, 2, 1, 1}, std::vector<float>(8, 1));
  const std::string y = network.add("Conv", {x, w, ""}, {{"strides", Ints{2, 2}}});
  CHECK(network.shape(y) == Dims{2, 4, 4, 4});
  network.add_with_results("Split", {y}, {{"axis", 1}}, {"a", "b"});
  network.output(network.add("Mul", {"a", network.add("LeakyRelu", {"b"}, {{"alpha", 2}})}, {}, "gated"));
  CHECK(formula(network) == "mul(slice(conv(x, w)), prelu(slice(conv(x, w)), 2))");
  CHECK(graph_of(network).outputs.at(0).name == "gated");

  const std::string flat = network.add("Constant", {}, {{"value_ints", Ints{0, -1}}});
  CHECK(network.shape(network.add("Reshape", {y, flat})) == Dims{2, 64});
}

TEST_CASE("a weight's data is copied") {
  Network network;
  std::vector<float> values{1, 2};
  network.output(add_weight(network, "w", DType::f32, {2}, values));
  values[0] = 9;
  CHECK(numbers_of(network) == std::vector<double>{1, 2});
}

TEST_CASE("a call that throws changes nothing") {
  Network network;
  network.input("x", DType::f32, {2, 2, 4, 4});
  add_weight(network, "w", DType::f32, {3, 2, 1, 1}, std::vector<float>(6, 1));
  add_weight(network, "b", DType::f32, {2}, std::vector<float>{1, 2});
  add_weight(network, "scales", DType::f32, {4}, std::vector<float>{1, 2, 1, 1});
  network.add("Shape", {"x"}, {}, "shape");
  const std::string before = to_string(graph_of(network));

  // Each fails after it has added nodes, read a weight, or read the batch.
  CHECK(throws(ErrorKind::invalid_problem, "\"y\" (Conv): its bias is [2], but must be [3].", [&] {
    network.add("Conv", {"x", "w", "b"}, {}, "y");
  }));
  CHECK(throws(ErrorKind::unsupported, "interpolates axis 1", [&] {
    network.add("Resize", {"x", "", "scales"}, {{"mode", "linear"}});
  }));
  CHECK(throws(ErrorKind::invalid_problem, "needs 8", [&] { network.add("Pad", {"x", "shape"}); }));
  CHECK(throws(ErrorKind::invalid_problem, "twice", [&] {
    network.add_with_results("Split", {"x"}, {}, {"y", "y"});
  }));
  CHECK(to_string(graph_of(network)) == before);
  CHECK(graph_of(network).compiled_weights.empty());
  CHECK(!graph_of(network).reads_batch);

  network.output(network.add("Conv", {network.add("Relu", {"x"}), "w"}, {}, "y"));
  CHECK(formula(network) == "conv(relu(x), w)");
}

TEST_CASE("a wrong call names its cause") {
  Network network;
  network.input("x", DType::f16, {1, 4});
  network.input("z", DType::f32, {1, 4});
  network.output("x");
  const auto invalid = [](std::string_view cause, const std::function<void()>& call) {
    return throws(ErrorKind::invalid_problem, cause, call);
  };
  CHECK(invalid("\"x\" already", [&] { network.input("x", DType::f16, {1}); }));
  CHECK(invalid("\"z\" already", [&] { network.add("Relu", {"x"}, {}, "z"); }));
  CHECK(invalid("needs a name", [&] { network.input("", DType::f16, {1}); }));
  CHECK(invalid("negative", [&] { network.input("n", DType::f16, {-1}); }));
  CHECK(invalid("no value \"q\"", [&] { network.add("Relu", {"q"}); }));
  CHECK(invalid("no value \"q\"", [&] { network.shape("q"); }));
  CHECK(invalid("f16 and f32", [&] { network.add("Add", {"x", "z"}); }));
  CHECK(invalid("needs a result", [&] { network.add_with_results("Split", {"x"}, {}, {}); }));
  CHECK(invalid("an output already", [&] { network.output("x"); }));
  CHECK(invalid("it has 4 bytes, but f32 [2] takes 8",
                [&] { add_weight(network, "w", DType::f32, {2}, std::vector<float>{1}); }));
  CHECK(throws(ErrorKind::unsupported, "spelled Relu", [&] { network.add("ReLU", {"x"}); }));
  CHECK(throws(ErrorKind::unsupported, "it takes alpha", [&] {
    network.add("Elu", {"x"}, {{"beta", 1.0}});
  }));
  CHECK(throws(ErrorKind::unsupported, "result 1", [&] {
    network.add_with_results("Relu", {"x"}, {}, {"a", "b"});
  }));
}

TEST_CASE("a network that was read can be extended") {
  Network network = load(model(input("x", {"1", "4"}) + node("Relu", {"x"}, {"y"}) + output("y")));
  network.output(network.add("Softmax", {"y"}));
  CHECK(formula(network, 1) == "softmax(relu(x))");
}

}  // namespace
}  // namespace kstamp::test::onnx
