// Preparing, running and checking a network.
#include <cmath>

#include "api/network.hpp"
#include "api/network/state.hpp"
#include "graph/reference.hpp"
#include "tests/graph/builder.hpp"
#include "tests/graph/device_run.hpp"
#include "tests/support/allocations.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/throws.hpp"

namespace kstamp::test {
namespace {

using Floats = std::vector<float>;

/// y = relu(batch_norm(x w)), for two images of two channels and one pixel.
Network small_network() {
  Network network;
  const auto weight = [&](const Name& name, const Dims& shape, const Floats& values) {
    return network.weight(name, DType::f32, shape, std::as_bytes(std::span(values)));
  };
  const Name x = network.input("x", DType::f32, {2, 2, 1, 1});
  const Name sums = network.add("Conv", {x, weight("w", {2, 2, 1, 1}, {1, 2, 3, -4})});
  const Name norm = network.add("BatchNormalization",
                                {sums, weight("gamma", {2}, {2, 1}), weight("beta", {2}, {1, 0}),
                                 weight("mean", {2}, {1, 1}), weight("variance", {2}, {4, 16})},
                                {{"epsilon", 0.0}});
  network.output(network.add("Min", {network.add("Relu", {norm}), weight("limit", {}, {100})}, {}, "y"));
  return network;
}

HostTensor small_input() { return host_tensor({2, 2, 1, 1}, {1, 1, 3, 0}); }

Floats result_of(const DeviceRun& run) {
  run.staging.upload(run.tensors[0], small_input());
  run.run();
  return floats_of(run.staging.download(run.tensors[1], DType::f32));
}

KERNEL_TEST("a network's weights are replaced with no new plan") {
  const Runtime runtime = backend.runtime();
  const NetworkPlan plan = NetworkPlan::select(runtime, small_network());
  CHECK(plan.weights().size() == 5);
  CHECK(floats_of(evaluate(plan, {{"x", small_input()}}).at("y")) == Floats{3, 0, 3, 2});

  const DeviceRun own(runtime, plan);
  const Floats w{0, 1, 5, 0};
  const Floats variance{1, 4};
  const DeviceRun replaced(
      runtime, plan,
      {{"w", {w.data(), DType::f32, {2, 2, 1, 1}}}, {"variance", {variance.data(), DType::f32, {2}}}});
  CHECK(result_of(replaced) == Floats{1, 2, 0, 7});
  CHECK(result_of(own) == Floats{3, 0, 3, 2});

  const auto prepare = [&](const Name& name, const Tensor& tensor) {
    (void)plan.prepare(own.prepared, {{name, tensor}});
  };
  CHECK(throws(ErrorKind::invalid_problem, "Did you mean \"gamma\"", [&] {
    prepare("gama", {w.data(), DType::f32, {2}});
  }));
  CHECK(throws(ErrorKind::invalid_problem, "must be f32 [2]", [&] {
    prepare("gamma", {w.data(), DType::f16, {2}});
  }));
  CHECK(throws(ErrorKind::invalid_problem, "dense", [&] {
    prepare("gamma", {w.data(), DType::f32, {2}, {2}});
  }));
  CHECK(throws(ErrorKind::unsupported, "compiled into", [&] {
    prepare("limit", {w.data(), DType::f32, {}});
  }));
  CHECK(throws(ErrorKind::buffer_too_small, "prepared weights", [&] {
    (void)plan.prepare({own.prepared.data, 8});
  }));
  CHECK(result_of(own) == Floats{3, 0, 3, 2});
}

KERNEL_TEST("a wrong call of a network is refused") {
  const Runtime runtime = backend.runtime();
  const NetworkPlan plan = NetworkPlan::select(runtime, small_network());
  const DeviceRun run(runtime, plan);
  const auto call = [&](const auto& edit) {
    return [&, edit] {
      std::vector<Tensor> tensors = run.tensors;
      edit(tensors);
      run.plan.run(nullptr, run.workspace, tensors);
    };
  };
  CHECK(
      throws(ErrorKind::invalid_problem, "prepare", [&] { plan.run(nullptr, run.workspace, run.tensors); }));
  CHECK(throws(ErrorKind::invalid_problem, "2 tensors (x, y)", call([](auto& all) { all.pop_back(); })));
  CHECK(throws(ErrorKind::invalid_problem, "at most 2", call([](auto& all) { all[0].shape[0] = 3; })));
  CHECK(throws(ErrorKind::invalid_problem, "y must have shape [1, 2, 1, 1]",
               call([](auto& all) { all[0].shape[0] = 1; })));
  CHECK(throws(ErrorKind::invalid_problem, "y must be f32",
               call([](auto& all) { all[1].dtype = DType::f16; })));
  CHECK(throws(ErrorKind::invalid_problem, "\"y\" overlaps \"x\"",
               call([](auto& all) { all[1].data = all[0].data; })));
  CHECK_NOTHROW(call([](auto& all) { all[0].shape[0] = all[1].shape[0] = 0; })());
}

KERNEL_TEST("a network that mixes its images runs only its own batch") {
  Builder net;
  const Name x = net.input({2, 4});
  net.network.output(
      net.add("Sub", {x, net.network.add("ReduceMean", {x, net.ints({0})}, {}, "over_images")}));
  const Runtime runtime = backend.runtime();
  DeviceRun run(runtime, NetworkPlan::select(runtime, net.network));
  run.staging.upload(run.tensors[0], host_tensor({2, 4}, {1, 2, 3, 4, 3, 2, 1, 0}));
  run.run();
  CHECK(floats_of(run.staging.download(run.tensors[1], DType::f32)) == Floats{-1, 0, 1, 2, 1, 0, -1, -2});
  CHECK(throws(ErrorKind::buffer_too_small, "workspace", [&] { run.plan.run(nullptr, {}, run.tensors); }));
  for (Tensor& tensor : run.tensors) tensor.shape[0] = 1;
  CHECK(throws(ErrorKind::unsupported, "over_images", [&] { run.run(); }));
}

KERNEL_TEST("a sum of squares that overflows f16 still has its root") {
  Builder net;
  const Name x = net.input({1, 4});
  net.network.output(net.network.add("ReduceL2", {x, net.ints({1})}, {}, "y"));
  const NetworkPlan plan = NetworkPlan::select(backend.runtime(), net.network, {.dtype = DType::f16});
  const HostTensor y = evaluate(plan, {{x, host_tensor({1, 4}, {512, 512, 512, 512})}}).at("y");
  CHECK(y.data == std::vector{std::byte{0}, std::byte{0x64}});  // 1024 in f16.
}

KERNEL_TEST("rewritten leaky ReLUs, concatenations and sums of squares give the unfused results") {
  Builder net;
  const Name x = net.conv(net.input({2, 8, 4, 4}), 8);
  const auto block = [&](const Name& in) {
    return net.add("Add", {net.conv(net.add("LeakyRelu", {in}, {{"alpha", 0.2}}), 8), in});
  };
  const Name both = net.concat({block(block(x)), net.add("Sub", {net.conv(block(x), 8), x})});
  const Name y = net.silu(net.batch_norm(both));
  net.network.output(net.add("Add", {y, net.mean(net.add("Mul", {y, y}), {2, 3})}));
  for (const DType dtype : {DType::f32, DType::f16}) {
    const CheckResult result = check(NetworkPlan::select(backend.runtime(), net.network, {.dtype = dtype}));
    CHECK_MESSAGE(result.passed, result.message);
  }
}

GPU_TEST("upsampling that is folded into a filter gives the unfused results") {
  Builder net;
  const Name large = net.add("Resize", {net.input({1, 256, 64, 66}), "", "", net.ints({1, 256, 128, 132})},
                             {{"coordinate_transformation_mode", "asymmetric"}, {"nearest_mode", "floor"}});
  net.network.output(net.conv(large, 256, 3));
  CHECK(std::ranges::count(launches_of(net.network), "conv_transpose+bias") == 1);
  for (const DType dtype : {DType::f32, DType::f16}) {
    const CheckResult result = check(NetworkPlan::select(gpu(), net.network, {.dtype = dtype}));
    CHECK_MESSAGE(result.passed, result.message);
  }
}

KERNEL_TEST("a cast to 16 bits and back rounds") {
  Builder net;
  const Name x = net.input({1, 2});
  net.network.output(net.network.add("Cast", {net.add("Cast", {x}, {{"to", 10}})}, {{"to", 1}}, "y"));
  const NetworkPlan plan = NetworkPlan::select(backend.runtime(), net.network);
  CHECK(floats_of(evaluate(plan, {{x, host_tensor({1, 2}, {2049, 0.5F})}}).at("y")) == Floats{2048, 0.5F});
}

KERNEL_TEST("a network's check fails a result that rounding does not explain") {
  const Runtime runtime = backend.runtime();
  const graph::Program unfused = graph::compile_unfused(detail::NetworkAccess::graph(small_network()), {});
  const auto compare = [&](DType stored, float last) {
    return graph::compare_with_reference(detail::Access::state(runtime), unfused, stored, Math::exact,
                                         {small_input()}, {host_tensor({2, 2, 1, 1}, {3, 0, 3, last})});
  };
  CHECK(compare(DType::f32, 2).passed);
  CHECK(compare(DType::f32, 2.001F)
            .message.starts_with("element 3 of \"y\" is 2.001, but the reference has 2."));
  CHECK(compare(DType::f16, 2.001F).passed);
  CHECK_FALSE(compare(DType::f16, 2.1F).passed);
  CHECK_FALSE(compare(DType::f16, std::nanf("")).passed);
}

/// Its launches are a stem, 1x1, 1x1, depthwise, 1x1, a pool, and a last one of few channels.
Network chain_of_layers(std::int64_t batch) {
  Builder net;
  const Name x = net.conv(net.conv(net.conv(net.input({batch, 3, 64, 64}), 64, 3), 64), 64);
  const Name y = net.conv(net.conv(x, 64, 3, 1, 64), 64);
  net.network.output(
      net.conv(net.add("MaxPool", {y}, {{"kernel_shape", Ints{4, 4}}, {"strides", Ints{4, 4}}}), 8));
  return std::move(net.network);
}

TEST_CASE("a large launch starts where the last one ended, if its kernel can") {
  const Runtime runtime({.target = Target::named("h100")});
  const auto directions = [&](std::int64_t batch) {
    const NetworkPlan plan =
        NetworkPlan::select(runtime, chain_of_layers(batch), {.dtype = DType::f16, .channels_last = true});
    const detail::CompiledNetwork& compiled = detail::NetworkPlanAccess::compiled(plan);
    std::string letters;
    for (std::size_t i = compiled.program.first_run_step; i < compiled.plans.size(); ++i)
      letters += compiled.goes_backwards[i] ? 'b' : 'f';
    return letters;
  };
  CHECK(directions(32) == "fbffbff");
  CHECK(directions(1) == "fffffff");
}

GPU_TEST("a network whose launches go both ways passes its check") {
  const CheckResult result =
      check(NetworkPlan::select(gpu(), chain_of_layers(32), {.dtype = DType::f16, .channels_last = true}));
  CHECK_MESSAGE(result.passed, result.message);
}

GPU_TEST("a network's run allocates nothing, and can be captured") {
  Builder net;
  const Name x = net.conv(net.input({4, 16, 32, 32}), 64, 3);
  net.network.output(net.linear(net.add("Flatten", {net.mean(net.silu(net.group_norm(x, 8)), {2, 3})}), 10));
  const NetworkPlan plan = NetworkPlan::select(gpu(), net.network, {.dtype = DType::f16});
  const DeviceRun run(gpu(), plan);
  const std::size_t before = allocations();
  run.run();
  CHECK(allocations() == before);
  CHECK(measure(plan).microseconds > 0);
}

}  // namespace
}  // namespace kstamp::test
