// The data gradient as a forward convolution, and as a gather on CUDA cores.
#include <algorithm>
#include <cmath>
#include <limits>

#include "plan/select.hpp"
#include "tests/conv/problems.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/throws.hpp"
#include "tune/trial/trial.hpp"

namespace kstamp::test {
namespace {

using Gradient = ConvBackwardDataDescriptor;
using Values = std::vector<double>;

constexpr std::size_t grad_input_slot = 3;

Gradient forced(Gradient gradient, std::string_view strategy, Tile tile = {}) {
  gradient.strategy = strategy;
  gradient.tile = std::move(tile);
  return gradient;
}

detail::Choice choice_for(const Problem& problem, std::string_view target,
                          const Preference& preference = {}) {
  return detail::first_choice(detail::Access::op(problem), Target::named(target), preference);
}

/// Each problem by the gather, and by a forward convolution.
std::vector<Problem> both_ways(const std::vector<Gradient>& gradients) {
  std::vector<Problem> all;
  for (const Gradient& gradient : gradients) {
    for (const char* strategy : {"direct", "direct_tiled"}) all.push_back(forced(gradient, strategy));
  }
  return all;
}

/// Checks both ways against the reference on these inputs, in slot order, and returns the reference's values.
Values grad_input(const Runtime& runtime, const Gradient& gradient, const std::vector<Values>& inputs) {
  Values values;
  for (const Plan& plan : select_all(runtime, both_ways({gradient}))) {
    detail::Checker checker(plan, {.edit_sample = [&](std::size_t slot, detail::Sample& sample) {
                              sample.values = inputs.at(slot);
                            }});
    const CheckResult result = checker.check(plan);
    CHECK_MESSAGE(result.passed, (to_string(plan.sku()) + ": " + result.message));
    values.clear();
    for (const Expected& expected : checker.expected(grad_input_slot)) values.push_back(expected.value);
  }
  return values;
}

/// A random problem of a kind that the strategy may take.
Gradient random_for(Random& random, std::string_view strategy, ConvFamily family) {
  const bool is_strip = strategy == "depthwise" || strategy == "grouped_mma";
  family.tensor_cores = true;
  if (strategy == "patch_wgmma" || strategy == "gemm_tma_wgmma") family.dtypes = {DType::f32};
  ConvDescriptor forward = random_conv(random, family);
  if (is_strip || (strategy == "direct" && random.one_in(2))) {
    const i64 each = strategy == "grouped_mma" ? random.among<i64>({1, 4, 16}) : 1;
    forward.out_channels = forward.in_channels = round_up(forward.in_channels, each);
    forward.groups = forward.in_channels / each;
  }
  if (is_strip) forward.stride = {1};
  return forced(random_data_gradient(random, forward), strategy);
}

Gradient layer(DType dtype, Layout layout, i64 in_channels, i64 out_channels, i64 kernel, i64 stride,
               i64 groups = 1) {
  return {.dtype = dtype,
          .layout = layout,
          .batch = 32,
          .in_channels = in_channels,
          .out_channels = out_channels,
          .input = {56, 56},
          .kernel = {kernel},
          .stride = {stride},
          .padding = {kernel / 2},
          .groups = groups};
}

}  // namespace

KERNEL_TEST("small data gradients give the values worked out by hand") {
  const Runtime runtime = backend.runtime();
  // The outputs read positions -1 to 1, 1 to 3 and 3 to 5.
  CHECK(grad_input(
            runtime,
            {.in_channels = 1, .out_channels = 1, .input = {5}, .kernel = {3}, .stride = {2}, .padding = {1}},
            {{1, 2, 3}, {1, 10, 100}}) == Values{10, 102, 20, 203, 30});
  // Two channels, whose third pixel nothing reads.
  CHECK(grad_input(runtime,
                   {.dtype = DType::f64,
                    .layout = Layout::channels_first,
                    .in_channels = 2,
                    .out_channels = 1,
                    .input = {5},
                    .kernel = {2},
                    .stride = {3},
                    .bias = true},
                   {{1, 2}, {1, 10, 100, 1000}, {0.5, -1}}) ==
        Values{1.5, 10.5, 0.5, 2.5, 20.5, 99, 999, -1, 199, 1999});
}

KERNEL_TEST("a gradient that is not finite reaches only the pixels that its output read") {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  const Values values =
      grad_input(backend.runtime(),
                 {.in_channels = 1,
                  .out_channels = 1,
                  .input = {9},
                  .kernel = {3},
                  .stride = {2},
                  .padding = {1},
                  .bias = true},
                 {{1, infinity, 3, std::numeric_limits<double>::quiet_NaN(), 5}, {1, 10, 100}, {2}});
  CHECK(Values(values.begin(), values.begin() + 5) == Values{12, infinity, infinity, infinity, 32});
  CHECK(std::ranges::count_if(values, [](double value) { return std::isnan(value); }) == 3);
  CHECK(values[8] == 52);
}

KERNEL_TEST("the data gradient of 90 to 45 channels makes no misaligned access") {
  const Gradient odd{.batch = 2,
                     .in_channels = 90,
                     .out_channels = 45,
                     .input = {backend.pick(5, 33), 6},
                     .kernel = {2},
                     .stride = {2},
                     .padding = {1}};
  check_passes(backend.runtime(), {odd, forced(odd, "direct"), forced(odd, "gemm_sync_mma")},
               Tiles::first_choice);
}

KERNEL_TEST("the data gradient takes strides, dilations and padding beyond the filter") {
  const auto with = [](Dims input, Dims kernel, Dims stride, Dims padding, Dims dilation) {
    return Gradient{.batch = 2,
                    .in_channels = 3,
                    .out_channels = 8,
                    .input = input,
                    .kernel = kernel,
                    .stride = stride,
                    .padding = padding,
                    .dilation = dilation,
                    .bias = true};
  };
  std::vector<Gradient> cases{with({35, 20}, {16, 2}, {16, 5}, {0, 1}, {1}),
                              with({140, 9}, {3, 5}, {1, 6}, {0, 40}, {65, 4})};
  if (backend.is_gpu) {
    cases.push_back(with({224, 224}, {7}, {2}, {3}, {1}));
    cases.push_back(with({9, 8}, {2}, {1}, {5}, {1}));
    cases.push_back(with({1, 1}, {2}, {7}, {3}, {6}));
    cases.push_back(with({20, 7}, {19, 3}, {1, 2000000000}, {9, 0}, {1}));
    cases.push_back(with({300000}, {3}, {70001}, {0}, {50000}));
  }
  for (std::size_t i = 0, count = cases.size(); i < count; ++i) {
    if (backend.is_gpu) cases.push_back(cases[i]);
    cases[i].dynamic = {"input"};
  }
  check_passes(backend.runtime(), both_ways(cases), Tiles::first_choice);
}

KERNEL_TEST("with no output channel, the data gradient is the bias") {
  const Gradient empty{.in_channels = 8, .out_channels = 0, .input = {4, 4}, .kernel = {3}, .bias = true};
  CHECK(check_all(backend.runtime(), {empty})[0].sku().strategy == "direct");
  CHECK(throws(ErrorKind::unsupported, "at least one output channel",
               [&] { choice_for(forced(empty, "direct_tiled"), "h100"); }));
  for (const Gradient& nothing :
       {Gradient{.in_channels = 0, .out_channels = 8, .input = {4}, .kernel = {3}},
        Gradient{.in_channels = 8, .out_channels = 8, .input = {0}, .kernel = {1}, .padding = {1}}}) {
    CHECK(choice_for(nothing, "h100").recipe.launches.empty());
  }
}

KERNEL_TEST("whatever select picks for a data gradient is right on random problems") {
  Random random(41);
  const ConvFamily family{.most_channels = backend.pick(40, 160), .most_pixels = backend.pick(80, 2000)};
  for (const char* target : {"h100", "a100"}) {
    std::vector<Problem> problems;
    for (int left = backend.pick(2, 40); left > 0; --left)
      problems.push_back(random_data_gradient(random, random_conv(random, family)));
    check_passes(backend.runtime(target), problems, Tiles::first_choice);
  }
}

KERNEL_TEST("each strategy of the data gradient is right with random tiles") {
  Random random(42);
  const Runtime runtime = backend.runtime();
  const ConvFamily family{.most_channels = backend.pick(32, 160), .most_pixels = backend.pick(60, 2000)};
  std::vector<Problem> problems;
  for (const std::string_view strategy :
       {"depthwise", "grouped_mma", "patch_wgmma", "gemm_tma_wgmma", "gemm_async_mma", "gemm_sync_mma",
        "gemm_tma_mma", "gemm_async_cmma", "gemm_sync_cmma", "gemm_tma_cmma", "direct_tiled", "direct"}) {
    int left = strategy == "direct" ? backend.pick(6, 60) : backend.pick(1, 6);
    for (int draws = 0; draws < 2000 && left > 0; ++draws) {
      const Gradient gradient = random_for(random, strategy, family);
      if (!forced_strategy_serves(gradient, runtime.target())) continue;
      problems.push_back(gradient);
      --left;
    }
    CHECK_MESSAGE((left == 0 || runtime.target().compute_capability != 90), strategy);
  }
  check_passes(runtime, problems, Tiles::random);
}

GPU_TEST("data gradients past 2^31 elements are right") {
  const Gradient wide{
      .batch = 2, .in_channels = 264, .out_channels = 8, .input = {2048, 2048}, .kernel = {2}, .stride = {2}};
  const Gradient deep{.layout = Layout::channels_first,
                      .in_channels = 1,
                      .out_channels = 514,
                      .input = {2048, 2048},
                      .kernel = {1}};
  check_all(gpu(), {forced(wide, "direct"), forced(wide, "gemm_sync_mma"), forced(deep, "direct"),
                    forced(deep, "direct_tiled")});
}

TEST_CASE("a data gradient's first choice suits its groups, stride and workspace") {
  const auto strategy = [](const Gradient& gradient) { return choice_for(gradient, "a100").strategy; };
  CHECK(strategy(layer(DType::f16, Layout::channels_last, 96, 96, 3, 1, 96)) == "depthwise");
  CHECK(strategy(layer(DType::f16, Layout::channels_last, 96, 96, 3, 2, 96)) == "direct");
  CHECK(strategy(layer(DType::f32, Layout::channels_first, 96, 96, 3, 1, 96)) == "depthwise_planes");
  CHECK(strategy(layer(DType::f32, Layout::channels_first, 96, 96, 3, 2, 96)) == "direct");
  CHECK(strategy(layer(DType::f16, Layout::channels_last, 128, 128, 3, 1, 32)) == "grouped_mma");
  CHECK(strategy(layer(DType::f16, Layout::channels_last, 3, 64, 7, 2)) == "gemm_async_mma");
  CHECK(strategy(layer(DType::f32, Layout::channels_first, 64, 64, 3, 2)) == "direct_tiled");

  Gradient planes = layer(DType::f32, Layout::channels_first, 64, 64, 3, 2);
  planes.math = Math::tf32;
  CHECK(choice_for(planes, "h100").strategy.ends_with("_wgmma"));
  CHECK(choice_for(planes, "h100", {.max_workspace = 0}).strategy == "direct");
  CHECK(choice_for(planes, "h100").recipe.precision.deterministic);
  CHECK(choice_for(layer(DType::f16, Layout::channels_last, 8, 64, 16, 16), "a100").recipe.launches.size() ==
        3);
}

TEST_CASE("the data gradient compiles for every architecture without a spill") {
  const std::vector<Problem> problems{layer(DType::f16, Layout::channels_last, 96, 96, 3, 2, 96),
                                      layer(DType::f64, Layout::channels_first, 96, 96, 7, 1, 96),
                                      layer(DType::bf16, Layout::channels_first, 64, 128, 3, 2)};
  for (const char* target : {"sm_75", "sm_80", "sm_89", "sm_90a", "sm_100", "sm_120"}) {
    for (const Plan& plan : select_all(Runtime({.target = Target::named(target)}), problems)) {
      for (const KernelInfo& kernel : plan.kernels())
        CHECK_MESSAGE((kernel.registers > 0 && kernel.spill_bytes == 0), to_string(plan.sku()));
    }
  }
}

}  // namespace kstamp::test
