// The transposed convolution, through every strategy of the data gradient.
#include <algorithm>
#include <cmath>
#include <limits>

#include "kstamp/workload.hpp"
#include "ops/conv/geometry.hpp"
#include "plan/select.hpp"
#include "tests/conv/problems.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/repository.hpp"
#include "tests/support/throws.hpp"
#include "tune/trial/trial.hpp"

namespace kstamp::test {
namespace {

using Transposed = ConvTransposeDescriptor;
using Values = std::vector<double>;

/// A random problem of a kind that the strategy may take. Its output padding may pass its stride.
Transposed random_transposed(Random& random, const std::string& strategy, ConvFamily family) {
  const bool is_subpixel = strategy == "subpixel_wgmma";
  family.tensor_cores = strategy.find("mma") != std::string::npos;
  const ConvDescriptor c = random_conv(random, family);
  Transposed d{c.dtype,   c.layout,      c.batch, c.in_channels, c.out_channels, c.input, c.kernel, c.stride,
               c.padding, c.padding_end, {},      c.dilation,    c.groups,       c.math};
  d.strategy = strategy;
  const bool is_strip = strategy == "depthwise" || strategy == "grouped_mma";
  if (is_strip) d.groups = d.out_channels = d.in_channels;
  for (std::size_t axis = 0; axis < d.input.size(); ++axis) {
    if (is_strip) d.stride[axis] = 1;
    if (is_subpixel) {
      d.stride[axis] = random.between(1, d.input.size() == 1 ? 5 : 3);
      d.kernel[axis] = d.stride[axis] * random.between(1, d.input.size() == 3 ? 2 : 3);
      if (d.stride[axis] > 1) d.dilation[axis] = 1;
    }
    d.output_padding.push_back(random.among<i64>({0, 0, d.stride[axis] - 1, random.between(0, 5)}));
    const i64 reached = (d.input[axis] - 1) * d.stride[axis] + (d.kernel[axis] - 1) * d.dilation[axis] + 1;
    if (d.padding[axis] + d.padding_end[axis] >= reached + d.output_padding[axis])
      d.padding[axis] = d.padding_end[axis] = 0;
  }
  randomise_expression(random, d);
  return d;
}

/// `count` problems that the strategy takes, or none where the target lacks it.
void add_random(std::vector<Problem>& problems, Random& random, const std::string& strategy, int count,
                const Backend& backend, const Target& target) {
  const ConvFamily family{.most_channels = backend.pick(40, 160), .most_pixels = backend.pick(24, 700)};
  for (int draws = 0; draws < 4000 && count > 0; ++draws) {
    const Transposed d = random_transposed(random, strategy, family);
    if (!forced_strategy_serves(d, target)) continue;
    problems.emplace_back(d);
    --count;
  }
  CHECK_MESSAGE((count == 0 || target.compute_capability != 90), strategy);
}

Transposed with_strategy(Transposed d, std::string strategy) {
  d.strategy = std::move(strategy);
  return d;
}

detail::Choice transposed_choice(const Problem& problem) {
  return detail::first_choice(detail::Access::op(problem), Target::named("h100"), {});
}

}  // namespace

KERNEL_TEST("small transposed convolutions give the values worked out separately") {
  // Uncropped, the output is 1, 10, 102, 20, 203, 30, 300. No input reaches the two outputs after those.
  const Transposed line{.in_channels = 1,
                        .out_channels = 1,
                        .input = {3},
                        .kernel = {3},
                        .stride = {2},
                        .padding = {1},
                        .padding_end = {0},
                        .output_padding = {2},
                        .epilogue = {bias, clamp(0, 250)}};
  for (const char* strategy : {"direct", "direct_tiled"}) {
    CHECK(checked_values(backend.runtime(), with_strategy(line, strategy),
                         {{"input", {1, 2, 3}}, {"weight", {1, 10, 100}}, {"bias", {2}}}) ==
          Values{12, 104, 22, 205, 32, 250, 2, 2});
  }
  // Two groups of one input and two output channels, whose taps lie two apart.
  const Transposed grouped{.layout = Layout::channels_first,
                           .in_channels = 2,
                           .out_channels = 4,
                           .input = {1},
                           .kernel = {2},
                           .dilation = {2},
                           .groups = 2};
  CHECK(checked_values(backend.runtime(), grouped,
                       {{"input", {1, 10}}, {"weight", {1, 2, 3, 4, 5, 6, 7, 8}}}) ==
        Values{1, 0, 2, 3, 0, 4, 50, 0, 60, 70, 0, 80});
}

KERNEL_TEST("a transposed convolution adds to its own output, and keeps an infinity to its window") {
  using namespace detail::conv;
  constexpr double infinity = std::numeric_limits<double>::infinity();
  const Transposed line{.dtype = DType::f32,
                        .in_channels = 1,
                        .out_channels = 1,
                        .input = {3},
                        .kernel = {3},
                        .stride = {2},
                        .epilogue = {residual},
                        .strategy = "direct_tiled"};
  const ConvTransposePlan plan = ConvTransposePlan::select(backend.runtime(), line);
  const detail::Op& op = detail::Access::op(plan.problem());
  const detail::TensorTools tools(detail::Access::state(plan));
  const auto fill = [&](std::size_t slot, detail::Sample& sample) {
    sample.values = slot == input_slot    ? Values{infinity, 2, 3}
                    : slot == weight_slot ? Values{1, 10, 100}
                                          : Values(7, 0.5);
  };
  const std::vector<detail::Buffer> buffers =
      tools.make_arguments(op, op.signature().bounds(), {.edit_sample = fill}, false);
  const detail::Buffer workspace = tools.make_workspace(plan.workspace_size());
  const Tensor& both = buffers[residual_slot].tensor;
  plan.run(nullptr, workspace.as_workspace(plan.workspace_size()),
           {.input = buffers[input_slot].tensor,
            .weight = buffers[weight_slot].tensor,
            .residual = both,
            .output = both});
  std::vector<float> output(7);
  tools.device().download(output.data(), both.data, output.size() * sizeof(float));
  CHECK(Values(output.begin(), output.end()) ==
        Values{infinity, infinity, infinity, 20.5, 203.5, 30.5, 300.5});
}

KERNEL_TEST("whatever select picks for a transposed convolution is right on random problems") {
  Random random(71);
  const ConvFamily family{.most_channels = backend.pick(40, 160), .most_pixels = backend.pick(24, 700)};
  for (const char* target : {"h100", "a100"}) {
    std::vector<Problem> problems;
    for (int left = backend.pick(1, 50); left > 0; --left)
      problems.emplace_back(random_transposed(random, "", family));
    check_passes(backend.runtime(target), problems, Tiles::first_choice);
  }
}

KERNEL_TEST("each strategy of the transposed convolution is right with random tiles") {
  Random random(72);
  const Runtime runtime = backend.runtime();
  std::vector<Problem> problems;
  for (const char* strategy : {"gemm_tma_wgmma", "direct", "gemm_async_mma"})
    add_random(problems, random, strategy, backend.pick(1, 30), backend, runtime.target());
  for (const char* strategy : {"halo_wgmma", "swapped_wgmma", "stacked_wgmma", "patch_wgmma", "depthwise",
                               "grouped_mma", "depthwise_planes", "gemm_sync_mma", "direct_tiled"}) {
    add_random(problems, random, strategy, backend.pick(0, 5), backend, runtime.target());
  }
  check_passes(runtime, problems, Tiles::random);
}

HOPPER_TEST("subpixel_wgmma is right with random tiles") {
  Random random(73);
  const Runtime runtime = backend.runtime();
  std::vector<Problem> problems;
  add_random(problems, random, "subpixel_wgmma", backend.pick(3, 120), backend, runtime.target());
  // Weights that are read in place, under a cropped output.
  problems.emplace_back(Transposed{.batch = 2,
                                   .in_channels = 72,
                                   .out_channels = 32,
                                   .input = {5, 6},
                                   .kernel = {4},
                                   .stride = {2},
                                   .padding = {1},
                                   .epilogue = {bias, residual},
                                   .strategy = "subpixel_wgmma"});
  problems.emplace_back(ConvBackwardDataDescriptor{.batch = 2,
                                                   .in_channels = 24,
                                                   .out_channels = 16,
                                                   .input = {9, 11},
                                                   .kernel = {2},
                                                   .stride = {2},
                                                   .bias = true,
                                                   .strategy = "subpixel_wgmma"});
  check_passes(runtime, problems, Tiles::random);
}

HOPPER_TEST("a transposed convolution of stride 1 gets its residual by TMA") {
  check_passes(backend.runtime(),
               {Transposed{.batch = 2,
                           .in_channels = 16,
                           .out_channels = 32,
                           .input = {5, 6},
                           .kernel = {3},
                           .padding = {1},
                           .output_padding = {0, 2},
                           .epilogue = {bias, residual},
                           .strategy = "gemm_tma_wgmma"}},
               Tiles::first_choice);
}

GPU_TEST("the transposed convolutions of the workload, and one past 2^31 elements, are right") {
  std::vector<Problem> problems{Transposed{.batch = 2,
                                           .in_channels = 8,
                                           .out_channels = 264,
                                           .input = {1024, 1024},
                                           .kernel = {2},
                                           .stride = {2},
                                           .epilogue = {bias}}};
  for (const WorkloadRow& row : read_workload(repository_path("workloads/conv_transpose.jsonl"))) {
    // The reference would take seconds over the largest.
    if (detail::Access::op(row.problem).work().operations < 5e10) problems.push_back(row.problem);
  }
  check_all(gpu(), problems);
}

TEST_CASE("on Hopper a transposed convolution with its epilogue is one launch") {
  for (const i64 kernel : {2, 3, 4, 8}) {
    Transposed d{.batch = 8,
                 .in_channels = 64,
                 .out_channels = 32,
                 .input = {128, 128},
                 .kernel = {kernel},
                 .stride = {kernel == 8 ? 4 : 2},
                 .padding = {(kernel - 1) / 3},
                 .epilogue = {bias, residual, silu}};
    CHECK(transposed_choice(d).recipe.launches.size() == 1);
    if (kernel == 3) continue;
    d.dtype = DType::f32;
    d.math = Math::tf32;
    CHECK(std::ranges::count(transposed_choice(d).recipe.launches, detail::Stage::run,
                             &detail::Launch::stage) == 1);
  }
}

TEST_CASE("a transposed convolution has PyTorch's shapes, and its row reads back") {
  const Problem problem = Problem::from_json(
      R"({"op": "conv_transpose", "dtype": "f16", "layout": "NCHW", "in_channels": 6, "out_channels": 4, "input": [5, 7], )"
      R"("kernel_size": 3, "stride": 2, "padding": 1, "output_padding": [1, 0], "dilation": [1, 2], "groups": 2})");
  CHECK(problem.arguments()[1].shape == Dims{6, 2, 3, 3});
  CHECK(problem.arguments()[1].is_constant);
  CHECK(problem.arguments()[2].shape == Dims{1, 4, 10, 15});
  CHECK(Problem::from_json(problem.to_json()).to_json() == problem.to_json());
}

TEST_CASE("a wrong transposed convolution is refused with its cause") {
  const Transposed plain{.in_channels = 8, .out_channels = 8, .input = {4, 4}, .kernel = {3}, .stride = {2}};
  const auto refused = [&](std::string_view why, const auto& change) {
    Transposed d = plain;
    change(d);
    return throws(ErrorKind::invalid_problem, why, [&] { return Problem(d); });
  };
  CHECK(refused("crops the output to -1", [](auto& d) { d.padding = {5}; }));
  CHECK(refused("\"output_padding\" is [-1]", [](auto& d) { d.output_padding = {-1}; }));
  CHECK(refused("has 2 spatial axes", [](auto& d) { d.output_padding = {1, 1, 1}; }));
  CHECK(refused("\"input\" is [4, 0]", [](auto& d) { d.input = {4, 0}; }));
  CHECK(refused("grows to 3221225475", [](auto& d) { d.stride = {1 << 30}; }));
  CHECK(refused("must divide", [](auto& d) { d.groups = 3; }));
  CHECK(throws(ErrorKind::unsupported, "multiples of the stride",
               [&] { transposed_choice(with_strategy(plain, "subpixel_wgmma")); }));
}

}  // namespace kstamp::test
