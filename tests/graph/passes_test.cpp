// What networks compile to. Nothing here compiles a kernel.
#include <doctest/doctest.h>

#include <algorithm>
#include <ctime>

#include "tests/graph/builder.hpp"
#include "tests/support/throws.hpp"

namespace kstamp::test {
namespace {

using Launches = std::vector<std::string>;

/// With its outputs channels-last, so that no copy ends the list.
Launches launches_to(Builder& net, const Name& result) {
  net.network.output(result);
  const Dims shape = net.shape(result);
  NetworkOptions options{.dtype = DType::f16};
  if (shape.size() == 4)
    options.tensors[result].strides = {shape[1] * shape[2] * shape[3], 1, shape[1] * shape[3], shape[1]};
  return launches_of(net.network, options);
}

Name bottleneck(Builder& net, const Name& x, std::int64_t channels) {
  Name y = net.add("Relu", {net.batch_norm(net.conv(x, channels / 4))});
  y = net.add("Relu", {net.batch_norm(net.conv(y, channels / 4, 3))});
  y = net.batch_norm(net.conv(y, channels));
  const Name skip = net.shape(x)[1] == channels ? x : net.batch_norm(net.conv(x, channels));
  return net.add("Relu", {net.add("Add", {y, skip})});
}

TEST_CASE("each branch of a residual block runs in its own convolution's epilogue") {
  Builder net;
  const Name y = bottleneck(net, net.input({2, 16, 8, 8}), 32);
  CHECK(launches_to(net, y) == Launches{"conv+bias+scale_shift+relu", "conv+bias+scale_shift+relu",
                                        "conv+bias+scale_shift", "conv+bias+scale_shift+residual+relu"});
}

TEST_CASE("activations that exporters spell out become built-in steps") {
  Builder net;
  Name x = net.gelu(net.silu(net.conv(net.input({2, 8, 4, 4}), 8)));
  x = net.add("Mul", {x, net.add("Tanh", {net.add("Softplus", {x})})});
  x = net.add("Mul", {net.add("HardSigmoid", {x}, {{"alpha", 1.0 / 6}}), x});
  x = net.add("Clip", {net.add("LeakyRelu", {x}), net.number(0), net.number(6)});
  x = net.add("Clip", {x, net.number(1), net.number(2)});
  const Name cubic = net.add("Mul", {net.number(0.044715F), net.add("Pow", {x, net.number(3)})});
  const Name curve = net.add("Tanh", {net.add("Mul", {net.number(0.7978846F), net.add("Add", {x, cubic})})});
  x = net.add("Mul", {net.add("Mul", {net.number(0.5F), x}), net.add("Add", {net.number(1), curve})});
  CHECK(launches_to(net, x) ==
        Launches{"conv+bias+silu+gelu+mish+hardswish+leaky_relu+relu6+clamp+gelu_tanh"});
}

TEST_CASE("what only resembles an activation stays as it is written") {
  Builder net;
  const Name x = net.conv(net.input({2, 8, 4, 4}), 8);
  const Name y = net.add("Mul", {x, net.add("Sigmoid", {net.add("Mul", {x, net.number(1.702F)})})});
  CHECK(launches_to(net, net.add("Mul", {y, net.add("HardSigmoid", {y})})) ==
        Launches{"conv+bias+expr+expr"});
}

TEST_CASE("a chain longer than an epilogue's list of steps is still one kernel") {
  Builder net;
  Name x = net.input({2, 8});
  for (int i = 0; i < 20; ++i) x = net.add("Relu", {net.add("Sin", {x})});
  CHECK(launches_to(net, x).size() == 1);
}

TEST_CASE("splits and concatenations cost no launch") {
  Builder net;
  const Name first = net.conv(net.input({2, 8, 6, 6}), 32);
  const Name half = net.slice(first, 1, 16, 32);
  const Name all = net.concat({net.slice(first, 1, 0, 16), half, net.conv(half, 16, 3)});
  CHECK(launches_to(net, net.conv(all, 8)) == Launches(3, "conv+bias"));
}

TEST_CASE("the growing concatenations of a dense block share one buffer") {
  Builder net;
  std::vector<Name> features{net.conv(net.input({2, 8, 6, 6}), 16)};
  for (int layer = 0; layer < 4; ++layer) features.push_back(net.conv(net.concat(features), 8, 3));
  CHECK(launches_to(net, net.concat(features)) == Launches(5, "conv+bias"));
}

TEST_CASE("pointwise nodes after a concatenation run in the epilogues of its parts") {
  Builder net;
  const Name x = net.input({2, 8, 6, 6});
  const Name both = net.concat({net.conv(x, 16), net.conv(x, 8, 3)});
  CHECK(launches_to(net, net.silu(net.batch_norm(both))) == Launches(2, "conv+bias+scale_shift+silu"));
}

TEST_CASE("a leaky ReLU at the start of a residual block costs no launch, unless its slope is tiny") {
  for (const double slope : {0.1, 0.01}) {
    Builder net;
    const Name x = net.conv(net.input({2, 8, 6, 6}), 8);
    const Name y = net.add("Add", {net.conv(net.add("LeakyRelu", {x}, {{"alpha", slope}}), 8, 3), x});
    CHECK(launches_to(net, y) == (slope == 0.1
                                      ? Launches{"conv+bias+leaky_relu", "conv+bias+expr"}
                                      : Launches{"conv+bias", "pointwise+leaky_relu", "conv+bias+residual"}));
  }
}

TEST_CASE("upsampling folds into the filter of a large convolution") {
  for (const std::int64_t side : {8, 64}) {
    Builder net;
    const Name x = net.conv(net.input({2, 8, side, side}), 256);
    const Name large = net.add("Resize", {x, "", "", net.ints({2, 256, 2 * side, 2 * side})},
                               {{"coordinate_transformation_mode", "asymmetric"}, {"nearest_mode", "floor"}});
    CHECK(launches_to(net, net.conv(large, 256, 3)) == (side == 8
                                                            ? Launches{"conv+bias", "pointwise", "conv+bias"}
                                                            : Launches{"conv+bias", "conv_transpose+bias"}));
  }
}

TEST_CASE("zero padding folds into a convolution, and other padding does not") {
  for (const std::string mode : {"constant", "reflect"}) {
    Builder net;
    const Name padded =
        net.add("Pad", {net.input({2, 8, 6, 6}), net.ints({0, 0, 0, 1, 0, 0, 1, 2})}, {{"mode", mode}});
    CHECK(launches_to(net, net.conv(padded, 8, 3, 2)) ==
          (mode == "constant" ? Launches{"conv+bias"} : Launches{"pointwise", "conv+bias"}));
  }
}

TEST_CASE("permutes around a norm and two linear layers cost no launch") {
  Builder net;
  const Name x = net.conv(net.input({2, 8, 6, 6}), 16);
  Name y = net.layer_norm(net.permute(net.conv(x, 16, 7, 1, 16), {0, 2, 3, 1}), 3);
  y = net.permute(net.linear(net.gelu(net.linear(y, 64)), 16), {0, 3, 1, 2});
  y = net.add("Add", {net.add("Mul", {net.weight({16, 1, 1}), y}), x});
  CHECK(launches_to(net, y) ==
        Launches{"conv+bias", "conv+bias", "layer_norm", "linear+bias+gelu", "linear+bias+gate+residual"});
}

TEST_CASE("a group norm that is spelled as an instance norm stays channels-last, with one affine step") {
  Builder net;
  const Name y = net.silu(net.group_norm(net.conv(net.input({2, 8, 6, 6}), 32), 4));
  CHECK(launches_to(net, y) == Launches{"conv+bias", "group_norm+scale_shift+silu"});
}

TEST_CASE("a launch names every node in it") {
  Builder net;
  const Name x = net.conv(net.input({2, 8, 6, 6}), 8);
  const Name gate = net.add("Sigmoid", {x});
  const Name y = net.add("Mul", {x, gate});
  net.network.output(y);
  const auto launches = schedule(net.network).launches;
  CHECK(std::ranges::count(launches, std::vector{x, gate, y}, &NetworkLaunch::nodes) == 1);
}

TEST_CASE("nodes that are merged again and again are each named once") {
  Builder net;
  std::vector<Name> nodes{net.group_norm(net.input({2, 8, 6, 6}), 4)};
  for (int i = 0; i < 40; ++i) nodes.push_back(net.batch_norm(nodes.back()));
  net.network.output(nodes.back());
  const std::vector<Name> named = schedule(net.network).launches.back().nodes;
  REQUIRE(named.size() >= nodes.size());
  CHECK(std::vector(named.end() - std::ssize(nodes), named.end()) == nodes);
}

TEST_CASE("the arena of a residual network is within 1.2 times its largest live set") {
  Builder net;
  Name x = net.conv(net.input({4, 3, 64, 64}), 16, 7, 2);
  for (const std::int64_t channels : {64, 128, 256}) {
    x = net.conv(x, channels / 2, 1, 2);
    for (int block = 0; block < 3; ++block) x = bottleneck(net, x, channels);
  }
  net.network.output(net.mean(x, {2, 3}));
  const NetworkSchedule found = schedule(net.network);
  // The first block's input and shortcut, and the narrow tensor beside them. A sum overwrites its residual.
  constexpr std::size_t first_stage = std::size_t{4} * 16 * 16 * (32 + 64 + 16) * sizeof(float);
  CHECK(found.live_bytes == first_stage);
  CHECK(found.arena_bytes >= found.live_bytes);
  CHECK(found.arena_bytes <= first_stage * 12 / 10);
}

TEST_CASE("planning time grows linearly to 10,000 nodes") {
  const auto seconds = [](int nodes) {
    Builder net;
    Name x = net.input({2, 8, 4, 4});
    const std::clock_t start = std::clock();
    for (int count = 0; count < nodes; count += 5)
      x = net.add("Add", {x, net.conv(net.concat({x, net.add("Tanh", {net.conv(x, 8)})}), 8)});
    net.network.output(x);
    CHECK(launches_of(net.network).size() >= static_cast<std::size_t>(nodes / 5 * 2));
    return static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
  };
  // Quadratic growth would take 100 times as long.
  CHECK(seconds(10000) < 30 * seconds(1000));
}

TEST_CASE("wrong options are refused") {
  Builder net;
  const Name x = net.input({2, 8});
  CHECK(throws(ErrorKind::invalid_problem, "no output", [&] { schedule(net.network); }));
  const Name y = net.add("Relu", {x});
  net.network.output(y);
  CHECK(throws(ErrorKind::invalid_problem, "f16, bf16 or f32",
               [&] { schedule(net.network, {.dtype = DType::i32}); }));
  CHECK(throws(ErrorKind::invalid_problem, {"x00", "no input or output"}, [&] {
    schedule(net.network, {.tensors = {{"x00", {}}}});
  }));
  CHECK(throws(ErrorKind::invalid_problem, "overlap", [&] {
    schedule(net.network, {.tensors = {{y, {{1, 1}}}}});
  }));
}

}  // namespace
}  // namespace kstamp::test
