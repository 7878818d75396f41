// Preparing constant weights once, after which a run repacks no weight.
#include <algorithm>
#include <utility>

#include "kstamp/conv.hpp"
#include "kstamp/conv_backward.hpp"
#include "tests/conv/problems.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/counting_device.hpp"
#include "tests/support/throws.hpp"
#include "tune/trial/trial.hpp"

namespace kstamp::test {
namespace {

using detail::Access;
using Entries = std::vector<std::string>;

/// One plan with tensors of its own, on a device that lists its launches.
struct PreparedCase {
  PreparedCase(const Runtime& runtime, const Problem& problem)
      : device(std::make_shared<CountingDevice>(Access::state(runtime).device)),
        plan(Plan::select(with_device(runtime, device), problem)),
        tools(Access::state(plan)),
        buffers(make_buffers(0)),
        memory(tools.make_workspace(plan.prepared_size())) {}

  std::vector<detail::Buffer> make_buffers(std::uint64_t seed) const {
    const detail::Op& op = Access::op(plan.problem());
    return tools.make_arguments(op, op.signature().bounds(), {.seed = seed}, false);
  }

  std::vector<Tensor> constants() const {
    std::vector<Tensor> tensors;
    const std::vector<Tensor> all = detail::tensors_of(buffers);
    for (std::size_t i = 0; i < all.size(); ++i) {
      if (plan.arguments()[i].is_constant) tensors.push_back(all[i]);
    }
    return tensors;
  }

  Plan prepare(const Plan& from) const {
    device->take_launches();
    return from.prepare(nullptr, memory.as_workspace(plan.prepared_size()), constants());
  }

  /// The output's bytes. The output and the workspace start as poison, and only the run's launches are
  /// listed.
  std::vector<std::byte> run(const Plan& which) const {
    const std::vector<detail::Slot>& slots = Access::op(plan.problem()).signature().slots();
    const auto slot = std::ranges::find_if(slots, [](const auto& each) { return each.argument.is_output; });
    const detail::Buffer& output = buffers[static_cast<std::size_t>(slot - slots.begin())];
    output.poison_all(*device);
    const detail::Buffer workspace = tools.make_workspace(which.workspace_size());
    device->take_launches();
    which.run(nullptr, workspace.as_workspace(which.workspace_size()), detail::tensors_of(buffers));
    std::vector<std::byte> bytes(output.used);
    device->download(bytes.data(), output.data, bytes.size());
    return bytes;
  }

  Entries launched() const {
    Entries entries;
    for (const CountingDevice::Launched& launch : device->take_launches()) entries.push_back(launch.entry);
    return entries;
  }

  /// Holds the prepared plan to the bits of the plain one, and each stage to its launches.
  Plan check_stages(const Entries& preparing, const Entries& running) const {
    const std::vector<std::byte> plain = run(plan);
    Plan prepared = prepare(plan);
    CHECK(launched() == preparing);
    // A run that read the weight again would now give NaN.
    if (!preparing.empty()) buffers[1].poison_all(*device);
    for (int repeat = 0; repeat < 2; ++repeat) {
      CHECK((run(prepared) == plain));
      CHECK(launched() == running);
    }
    CHECK(prepared.kernels().size() == running.size());
    const CheckResult result = check(prepared);
    CHECK_MESSAGE(result.passed, result.message);
    return prepared;
  }

  std::shared_ptr<CountingDevice> device;
  Plan plan;
  detail::TensorTools tools;
  std::vector<detail::Buffer> buffers;
  detail::Buffer memory;
};

/// Channels-last images, and a weight in PyTorch's default layout.
ConvDescriptor with_planar_weight(std::string strategy = "gemm_async_mma") {
  return {.batch = 2,
          .in_channels = 16,
          .out_channels = 32,
          .input = {6, 5},
          .kernel = {3},
          .padding = {1},
          .strategy = std::move(strategy),
          .tensors = {{"weight", {.strides = {144, 3, 1, 9}}}}};
}

KERNEL_TEST("a prepared convolution is one launch, and needs no workspace") {
  const PreparedCase conv(backend.runtime("a100"), with_planar_weight());
  CHECK(conv.plan.kernels().size() == 2);
  CHECK(conv.plan.prepared_size() == 32 * 144 * 2 + 256);
  CHECK(conv.plan.workspace_size() == conv.plan.prepared_size());
  CHECK(conv.check_stages({"conv_repack"}, {"conv_gemm_mma"}).workspace_size() == 0);
}

HOPPER_TEST("TMA reads prepared weights") {
  const PreparedCase conv(backend.runtime(), with_planar_weight("gemm_tma_wgmma"));
  CHECK(conv.check_stages({"conv_repack"}, {"conv_gemm_tma_wgmma"}).workspace_size() == 0);
}

HOPPER_TEST("each group that runs on its own has its own prepared weights") {
  ConvDescriptor descriptor = with_planar_weight("per_group_gemm_tma_wgmma");
  descriptor.groups = 2;
  descriptor.in_channels *= 2;
  const PreparedCase conv(backend.runtime(), descriptor);
  conv.check_stages({"conv_repack", "conv_repack"}, {"conv_gemm_tma_wgmma", "conv_gemm_tma_wgmma"});
}

KERNEL_TEST("a launch that copies the input and the weight is split between the stages") {
  ConvDescriptor descriptor = with_planar_weight();
  descriptor.tensors["input"] = {.align = 2};
  const PreparedCase conv(backend.runtime("a100"), descriptor);
  const auto first_blocks = [&] { return conv.device->take_launches().at(0).blocks; };
  conv.run(conv.plan);
  const std::uint64_t both = first_blocks();
  const Plan prepared = conv.prepare(conv.plan);
  const std::uint64_t of_weight = first_blocks();
  conv.run(prepared);
  CHECK(first_blocks() + of_weight == both);
  CHECK(prepared.workspace_size() == 2 * 6 * 5 * 16 * 2 + 128 + 256);
  conv.check_stages({"conv_repack"}, {"conv_repack", "conv_gemm_mma"});
}

KERNEL_TEST("a prepared data gradient flips no filter") {
  ConvDescriptor forward = with_planar_weight("direct_tiled");
  const PreparedCase plain(backend.runtime("a100"), data_gradient(forward));
  CHECK(plain.check_stages({"conv_flip_filter"}, {"conv_direct_tiled"}).workspace_size() == 0);

  forward.stride = {2};
  ConvBackwardDataDescriptor transposed = data_gradient(forward);
  transposed.bias = true;
  const PreparedCase strided(backend.runtime("a100"), transposed);
  CHECK(strided.constants().size() == 2);
  strided.check_stages({"conv_flip_filter"}, {"conv_direct_tiled", "conv_scatter_phases"});
}

HOPPER_TEST("a prepared transposed convolution is one launch, and reads its bias in each run") {
  const PreparedCase planar(backend.runtime(),
                            ConvTransposeDescriptor{.batch = 2,
                                                    .in_channels = 16,
                                                    .out_channels = 32,
                                                    .input = {6, 5},
                                                    .kernel = {2},
                                                    .stride = {2},
                                                    .epilogue = {bias, relu},
                                                    .strategy = "subpixel_wgmma",
                                                    .tensors = {{"weight", {.strides = {128, 2, 1, 4}}}}});
  CHECK(planar.constants().size() == 1);
  CHECK(planar.check_stages({"conv_repack"}, {"conv_subpixel_wgmma"}).workspace_size() == 0);
}

KERNEL_TEST("a prepared linear layer transposes no weight") {
  const PreparedCase transposed(
      backend.runtime(),
      LinearDescriptor{
          .rows = {2}, .in_features = 40, .out_features = 9, .tensors = {{"weight", {.strides = {1, 9}}}}});
  transposed.check_stages({"conv_repack"}, {"conv_few_rows"});
}

HOPPER_TEST("a flipped filter that is then repacked is prepared in both steps") {
  // The flipped filter has one channel, which TMA cannot read.
  const ConvBackwardDataDescriptor thin{.dtype = DType::f32,
                                        .batch = 2,
                                        .in_channels = 16,
                                        .out_channels = 1,
                                        .input = {6, 5},
                                        .kernel = {3},
                                        .padding = {1},
                                        .math = Math::tf32,
                                        .strategy = "gemm_tma_wgmma"};
  const PreparedCase gradient(backend.runtime(), thin);
  gradient.check_stages({"conv_flip_filter", "conv_repack"}, {"conv_repack", "conv_gemm_tma_wgmma"});
}

KERNEL_TEST("a plan that reads its weight in place prepares nothing") {
  const PreparedCase conv(backend.runtime("a100"), with_planar_weight("direct_tiled"));
  CHECK(conv.plan.prepared_size() == 0);
  conv.check_stages({}, {"conv_direct_tiled"});
}

EMULATED_TEST("a workspace that overlaps the prepared weights is refused") {
  // Rows of 20 channels are not aligned, so both the input and the weight are copied.
  const PreparedCase conv(emulated(), ConvDescriptor{.in_channels = 20,
                                                     .out_channels = 24,
                                                     .input = {6, 6},
                                                     .kernel = {3},
                                                     .strategy = "gemm_tma_wgmma"});
  const detail::Buffer buffer = conv.tools.make_workspace(conv.plan.workspace_size());
  const Workspace both = buffer.as_workspace(conv.plan.workspace_size());
  const Plan prepared = conv.plan.prepare(nullptr, both, conv.constants());
  CHECK(throws(ErrorKind::invalid_problem, "overlaps the prepared weights",
               [&] { prepared.run(nullptr, both, detail::tensors_of(conv.buffers)); }));
}

KERNEL_TEST("preparing again takes new weights, and leaves the first plans as they were") {
  PreparedCase conv(backend.runtime("a100"), with_planar_weight());
  const Plan first = conv.prepare(conv.plan);
  const std::vector<std::byte> first_output = conv.run(first);
  const detail::Buffer first_weight = std::exchange(conv.buffers[1], conv.make_buffers(1)[1]);
  const detail::Buffer first_memory =
      std::exchange(conv.memory, conv.tools.make_workspace(conv.plan.prepared_size()));

  const std::vector<std::byte> second_output = conv.run(conv.prepare(first));
  CHECK((second_output != first_output));
  CHECK((second_output == conv.run(conv.plan)));
  CHECK(throws(ErrorKind::invalid_problem, {"weight is at", "prepare again"}, [&] { conv.run(first); }));
  conv.buffers[1] = first_weight;
  CHECK((conv.run(first) == first_output));
  CHECK(measure(first).microseconds > 0);
}

KERNEL_TEST("prepared plans of random convolutions and data gradients are right") {
  Random random(5);
  const ConvFamily family{.dtypes = {DType::f16, DType::f32}, .tensor_cores = true, .most_pixels = 60};
  std::vector<Problem> problems;
  for (int left = backend.pick(6, 60); left > 0; --left) {
    const ConvDescriptor forward = random_conv(random, family);
    problems.emplace_back(forward);
    problems.emplace_back(random_data_gradient(random, forward));
  }
  const Runtime runtime = backend.runtime();
  select_all(runtime, problems);
  int with_work = 0;
  for (const Problem& problem : problems) {
    const PreparedCase conv(runtime, problem);
    with_work += conv.plan.prepared_size() > 0 ? 1 : 0;
    const CheckResult result = check(conv.prepare(conv.plan));
    CHECK_MESSAGE(result.passed, (problem.to_json() + ": " + result.message));
  }
  CHECK(with_work >= 2);
}

TEST_CASE("prepare refuses wrong weights and short memory") {
  const ConvPlan plan = ConvPlan::select(Runtime({.target = Target::named("a100")}), with_planar_weight());
  alignas(16) static std::byte unread[16];
  const Tensor weight{unread, DType::f16, {32, 3, 3, 16}, {144, 3, 1, 9}};
  const auto prepare = [&](std::size_t bytes, const ConvArguments& arguments) {
    return [=] { static_cast<void>(plan.prepare(nullptr, {unread, bytes}, arguments)); };
  };
  const std::size_t enough = plan.prepared_size();
  CHECK(throws(ErrorKind::invalid_problem, "weight is missing", prepare(enough, {})));
  CHECK(throws(ErrorKind::invalid_problem, "weight must have shape",
               prepare(enough, {.weight = {unread, DType::f16, {32, 3, 3, 8}}})));
  CHECK(throws(ErrorKind::unsupported, "weight has strides",
               prepare(enough, {.weight = {unread, DType::f16, weight.shape}})));
  CHECK(throws(ErrorKind::buffer_too_small, "prepared weights needs 9472 bytes, but has 9471",
               prepare(enough - 1, {.weight = weight})));
  CHECK(throws(ErrorKind::no_device, "named target a100", prepare(enough, {.weight = weight})));
  CHECK(throws(ErrorKind::invalid_problem, "prepare takes 1 tensors (weight), but 0", [&] {
    static_cast<void>(plan.Plan::prepare(nullptr, {unread, enough}, {}));
  }));
}

}  // namespace
}  // namespace kstamp::test
