// Means that move, prologues, and work in place: what each compiles to, and that it is right.
#include "tests/graph/builder.hpp"
#include "tests/support/backends.hpp"

namespace kstamp::test {
namespace {

using Launches = std::vector<std::string>;

const NetworkOptions half{.dtype = DType::f16, .channels_last = true};

Name excite(Builder& net, const Name& x) {
  const Name squeezed = net.add("Relu", {net.conv(net.mean(x, {2, 3}), 8)});
  return net.add("Mul", {x, net.add("Sigmoid", {net.conv(squeezed, net.shape(x)[1])})});
}

/// A gate after a convolution from `narrow` channels to 64, and a residual.
Network gated_block(std::int64_t narrow, std::int64_t kernel, bool activates = false) {
  Builder net;
  const Name x = net.input({3, 64, 6, 7});
  Name y = net.batch_norm(net.conv(net.add("Relu", {net.conv(x, narrow)}), 64, kernel));
  if (activates) y = net.add("Relu", {y});
  net.network.output(net.add("Relu", {net.add("Add", {excite(net, y), x})}));
  return std::move(net.network);
}

Network inverted_block(std::int64_t side, std::int64_t batch = 3) {
  Builder net;
  const Name x = net.input({batch, 16, side, side});
  const Name y = net.silu(net.conv(net.silu(net.conv(x, 72)), 72, 3, 1, 72));
  net.network.output(net.add("Add", {net.conv(excite(net, y), 16), x}));
  return std::move(net.network);
}

Network dense_block(std::int64_t width, std::int64_t kernel) {
  Builder net;
  std::vector<Name> features{net.conv(net.input({2, 8, 6, 6}), 16)};
  for (int layer = 0; layer < 2; ++layer) {
    const Name activated = net.add("Relu", {net.batch_norm(net.concat(features))});
    features.push_back(net.conv(net.conv(activated, width, kernel), 8, 3));
  }
  net.network.output(net.concat(features));
  return std::move(net.network);
}

/// A residual block that halves its channels, between two convolutions of few.
Network narrowing_block(bool shortcut_first = false) {
  Builder net;
  const Name x = net.conv(net.input({2, 8, 8, 8}), 64);
  Name y = net.conv(net.silu(net.group_norm(x, 4)), 32, 3);
  y = net.conv(net.silu(net.group_norm(y, 4)), 32, 3);
  const Name shortcut = net.conv(x, 32);
  net.network.output(
      net.conv(net.add("Add", shortcut_first ? std::vector{shortcut, y} : std::vector{y, shortcut}), 8));
  return std::move(net.network);
}

/// A mean after a linear layer, which is an output. With `gates` it also scales that layer's result.
Network token_mean(bool gates) {
  Builder net;
  const Name y = net.linear(net.input({2, 50, 16}), 32);
  const Name mean = net.mean(y, {1});
  net.network.output(mean);
  if (gates) net.network.output(net.add("Mul", {y, mean}));
  return std::move(net.network);
}

TEST_CASE("a mean moves before a 1x1 convolution, whose epilogue then takes the gate") {
  CHECK(launches_of(gated_block(16, 1), half) == Launches{"conv+bias+relu", "reduce", "conv+bias+scale_shift",
                                                          "conv+bias+relu", "conv+bias+sigmoid",
                                                          "conv+bias+scale_shift+gate+residual+relu"});
}

TEST_CASE("a mean that serves more than a gate stays after its layer, whose rounding errors it averages") {
  for (const bool gates : {false, true})
    CHECK(launches_of(token_mean(gates), {.dtype = DType::f16})[1] == "reduce");
}

TEST_CASE("a limit on the workspace leaves a prologue's steps to a kernel of their own") {
  const Runtime runtime({.target = Target::named("a100")});
  Builder net;
  net.network.output(net.conv(net.add("Relu", {net.input({2, 16, 8, 8})}), 16));
  const NetworkPlan whole = NetworkPlan::select(runtime, net.network, half, {.max_workspace = 0});
  for (const Plan& plan : whole.plans()) CHECK(plan.workspace_size() == 0);
}

TEST_CASE("a mean stays after a wider filter, an activation, or a convolution of a far larger input") {
  for (const Network& network : {gated_block(16, 3), gated_block(16, 1, true), gated_block(256, 1)})
    CHECK(launches_of(network, half).back() == "pointwise+gate+residual+relu");
}

TEST_CASE("a depthwise convolution writes its mean, and the gate is the next convolution's prologue") {
  CHECK(launches_of(inverted_block(7), half) == Launches{"conv+bias+silu", "conv+bias+silu+mean",
                                                         "conv+bias+relu", "conv+bias+sigmoid",
                                                         "gate+conv+bias+residual"});
}

TEST_CASE("a norm and an activation are the prologue of a 1x1 convolution of few channels, and of no other") {
  CHECK(launches_of(dense_block(32, 1), half) == Launches{"conv+bias", "scale_shift+relu+conv+bias",
                                                          "conv+bias", "scale_shift+relu+conv+bias",
                                                          "conv+bias"});
  for (const Network& network : {dense_block(32, 3), dense_block(2048, 1)})
    CHECK(launches_of(network, half)[1] == "pointwise+scale_shift+relu");
}

TEST_CASE("a small, deep layer takes no prologue") {
  for (const std::int64_t batch : {1, 256}) {
    Builder net;
    net.network.output(net.conv(net.add("Relu", {net.batch_norm(net.input({batch, 1024, 5, 5}))}), 64));
    CHECK(launches_of(net.network, half).size() == (batch == 1 ? 2 : 1));
  }
}

TEST_CASE("a norm overwrites its input, once a narrower reader of that has run") {
  constexpr std::size_t channel_bytes = std::size_t{2} * 8 * 8 * 2;
  for (const bool shortcut_first : {false, true})
    CHECK(schedule(narrowing_block(shortcut_first), half).live_bytes == channel_bytes * (64 + 32 + 32));
}

KERNEL_TEST("networks with moved means, prologues and work in place match their unfused references") {
  const Runtime runtime = backend.runtime();
  for (const Network& network :
       {gated_block(16, 1), inverted_block(7, 1), inverted_block(backend.pick(9, 40)), dense_block(32, 1),
        narrowing_block()}) {
    const CheckResult result = check(NetworkPlan::select(runtime, network, half));
    CHECK_MESSAGE(result.passed, result.message);
  }
}

}  // namespace
}  // namespace kstamp::test
