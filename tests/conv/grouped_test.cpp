// What is special to depthwise and grouped_mma: their strips, and keeping groups and windows apart.
#include <cmath>
#include <limits>
#include <set>

#include "ops/conv/geometry.hpp"
#include "plan/access.hpp"
#include "plan/select.hpp"
#include "tests/conv/problems.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/throws.hpp"
#include "tune/trial/trial.hpp"

namespace kstamp::test {
namespace {

/// A 3x3 convolution that keeps its input's shape.
ConvDescriptor grouped(std::string strategy, i64 groups, i64 group_size, Dims input) {
  return {.batch = 2,
          .in_channels = groups * group_size,
          .out_channels = groups * group_size,
          .input = input,
          .kernel = {3},
          .padding = {1},
          .groups = groups,
          .strategy = std::move(strategy)};
}

detail::Choice choice_on(std::string_view target, const ConvDescriptor& descriptor) {
  return detail::first_choice(detail::Access::op(descriptor), Target::named(target));
}

/// Random problems whose filter fits the strategy's registers.
std::vector<ConvDescriptor> random_problems(const Backend& backend, const std::string& strategy,
                                            const std::vector<DType>& dtypes,
                                            const std::vector<i64>& group_sizes) {
  Random random(group_sizes.size());
  const ConvFamily family{.dtypes = dtypes,
                          .layouts = {Layout::channels_last},
                          .groups = false,
                          .most_channels = backend.pick(72, 280),
                          .most_pixels = backend.pick(200, 4000)};
  std::vector<ConvDescriptor> problems;
  while (std::ssize(problems) < backend.pick(14, 100)) {
    ConvDescriptor d = random_conv(random, family);
    const i64 group_size = group_sizes[problems.size() % group_sizes.size()];
    d.strategy = strategy;
    d.groups = ceil_div(d.in_channels, group_size);
    d.in_channels = d.out_channels = d.groups * group_size;
    randomise_epilogue_and_views(random, d);
    const auto view = d.tensors.find("input");
    const bool reads_pixels = view == d.tensors.end() || view->second.strides[d.input.size() + 1] == 1;
    if (reads_pixels && detail::element_count(d.kernel) * group_size <= 16 * 18) problems.push_back(d);
  }
  return problems;
}

}  // namespace

KERNEL_TEST("depthwise is right on random problems with random tiles") {
  const std::vector<DType> dtypes{DType::f16, DType::bf16, DType::f32, DType::f64};
  check_convs(backend.runtime(), random_problems(backend, "depthwise", dtypes, {1}), Tiles::random);
}

KERNEL_TEST("grouped_mma is right on random problems with random tiles") {
  check_convs(backend.runtime(),
              random_problems(backend, "grouped_mma", {DType::f16, DType::bf16}, {1, 2, 4, 8, 16}),
              Tiles::random);
}

KERNEL_TEST("depthwise_large is right on random problems with random tiles, and with a large filter") {
  const std::vector<DType> dtypes{DType::f16, DType::bf16, DType::f32, DType::f64};
  std::vector<ConvDescriptor> problems = random_problems(backend, "depthwise_large", dtypes, {1});
  problems.resize(problems.size() / 2);
  for (std::size_t i = 0; i < problems.size(); i += 2) {
    Random random(i);
    problems[i].out_channels *= random.between(2, 3);
    randomise_epilogue_and_views(random, problems[i]);
  }
  check_convs(backend.runtime(), problems, Tiles::random);

  ConvDescriptor large = grouped("", backend.pick(8, 72), 1, {backend.pick(5, 30), 17});
  large.kernel = {27};
  large.padding = {13};
  for (const Plan& plan : check_passes(backend.runtime(), {large, data_gradient(large)}, Tiles::first_choice))
    CHECK(plan.sku().strategy == "depthwise_large");
}

HOPPER_TEST("groups that are no multiple of 64 channels are right on wgmma, with random tiles") {
  Random random(7);
  const ConvFamily family{.dtypes = {DType::f16, DType::bf16, DType::f32},
                          .tensor_cores = true,
                          .groups = false,
                          .most_pixels = backend.pick(100, 2000)};
  std::vector<Problem> problems;
  while (std::ssize(problems) < backend.pick(9, 72)) {
    ConvDescriptor d = random_conv(random, family);
    d.strategy = problems.size() % 2 == 0 ? "halo_wgmma" : "swapped_wgmma";
    d.groups = random.between(2, backend.pick(2, 7));
    d.in_channels = d.groups * 8 * random.between(1, 14);
    d.out_channels = d.groups * 8 * random.between(1, 14);
    randomise_epilogue_and_views(random, d);
    // These store by TMA.
    if (problems.size() % 3 == 0) {
      d = {.dtype = DType::f16,
           .batch = d.batch,
           .in_channels = d.in_channels,
           .out_channels = d.out_channels,
           .input = {9, 13},
           .kernel = {3},
           .padding = {1},
           .groups = d.groups,
           .strategy = d.strategy};
      if (random.between(0, 1) == 1) d.epilogue = {bias, residual};
    }
    const Problem problem = problems.size() % 3 == 2 ? Problem(random_data_gradient(random, d)) : d;
    if (forced_strategy_serves(problem, Target::named("h100"))) problems.push_back(problem);
  }
  check_passes(backend.runtime(), problems, Tiles::random);
}

HOPPER_TEST("on wgmma, a NaN stays in its group") {
  for (const i64 size : {24, 80}) {
    const ConvDescriptor d = grouped("halo_wgmma", 2, size, {3, 8});
    std::vector<double> input(static_cast<std::size_t>(2 * 3 * 8 * 2 * size), 0.5);
    const auto is_second = [&](std::size_t at) { return static_cast<i64>(at) / size % 2 == 1; };
    for (std::size_t at = 0; at < input.size(); ++at) input[at] = is_second(at) ? std::nan("") : input[at];
    const std::vector<double> weight(static_cast<std::size_t>(2 * size * 9 * size), 0.25);
    const std::vector<double> output =
        checked_values(backend.runtime(), d, {{"input", input}, {"weight", weight}});
    for (std::size_t at = 0; at < output.size(); ++at) REQUIRE(std::isnan(output[at]) == is_second(at));
  }
}

KERNEL_TEST("strips are right with large filters, long rows and wide dilations") {
  std::vector<ConvDescriptor> problems;
  for (const char* strategy : {"depthwise", "grouped_mma"}) {
    // Strips shorter than the filter, the last ones in the bottom padding.
    ConvDescriptor& large = problems.emplace_back(grouped(strategy, 24, 1, {19, 14}));
    large.kernel = {7};
    large.padding = {3};
    large.padding_end = {8, 3};
    large.tile = {{"BLOCK_OH", 5}};
    // Several strips of several steps, in two phases of unequal length.
    ConvDescriptor& sequence = problems.emplace_back(grouped(strategy, 16, 1, {backend.pick(331, 20001)}));
    sequence.dilation = {2};
    sequence.tile = {{"BLOCK_OW", 16}, {"BLOCK_OH", 4}, {"STAGES", 2}};
    // More phases than outputs.
    ConvDescriptor& dilated = problems.emplace_back(grouped(strategy, 8, 1, {133, 140}));
    dilated.dilation = {65};
  }
  check_convs(backend.runtime(), problems, Tiles::first_choice);
}

EMULATED_TEST("strips are right without cp.async") {
  check_convs(emulated("t4"), {grouped("depthwise", 40, 1, {9, 11}), grouped("grouped_mma", 10, 4, {9, 11})},
              Tiles::first_choice);
}

KERNEL_TEST("an infinity or NaN stays in its group and its windows") {
  std::vector<ConvDescriptor> problems{grouped("depthwise", 32, 1, {9, 19})};
  for (const i64 size : {1, 2, 4, 8, 16})
    problems.push_back(grouped("grouped_mma", 32 / size, size, {9, 19}));
  problems[2].dtype = DType::bf16;
  problems[3].epilogue = {scale_shift, residual};

  // One channel of each of these pixels, which are too far apart to share a window.
  constexpr double infinity = std::numeric_limits<double>::infinity();
  std::vector<double> input(2 * 9 * 19 * 32);
  Random random(3);
  for (double& value : input) value = static_cast<double>(random.between(-8, 8)) / 8;
  const auto spoil = [&](std::size_t image, std::size_t row, std::size_t column, std::size_t channel,
                         double value) { input[((image * 9 + row) * 19 + column) * 32 + channel] = value; };
  spoil(0, 1, 1, 0, infinity);
  spoil(0, 4, 10, 13, std::nan(""));
  spoil(0, 7, 17, 31, -infinity);
  spoil(1, 3, 15, 22, infinity);
  const auto edit = [&](std::size_t slot, detail::Sample& sample) {
    if (slot == detail::conv::input_slot) sample.values = input;
  };

  for (const Plan& plan : select_all(backend.runtime(), {problems.begin(), problems.end()})) {
    CAPTURE(plan.problem().to_json());
    detail::Checker checker(plan, {.edit_sample = edit});
    const CheckResult result = checker.check(plan);
    CHECK_MESSAGE(result.passed, result.message);
    i64 spoilt = 0;
    for (const auto& expected : checker.expected(detail::conv::output_slot))
      spoilt += !std::isfinite(expected.value);
    const i64 group_size = plan.arguments()[1].shape[3];
    CHECK(spoilt == 4 * 9 * group_size);
  }
}

GPU_TEST("strips are right past 2^31 elements") {
  const TensorLayout far_images{.strides = {(i64{1} << 31) + 64, 640, 32, 1}};
  const TensorLayout far_rows{.strides = {640, (i64{1} << 30) + 64, 32, 1}};
  std::vector<Problem> problems;
  for (ConvDescriptor d : {grouped("depthwise", 32, 1, {3, 20}), grouped("grouped_mma", 8, 4, {3, 20})}) {
    d.tensors = {{"input", far_images}, {"output", far_rows}};
    problems.push_back(d);
    d.tensors = {{"input", far_rows}, {"output", far_images}};
    problems.push_back(d);
  }
  check_all(gpu(), problems);
}

TEST_CASE("depthwise and grouped_mma compile for every architecture with no spill") {
  ConvDescriptor large = grouped("depthwise", 80, 1, {42, 42});
  large.kernel = {7};
  std::vector<ConvDescriptor> problems{large, grouped("grouped_mma", 24, 4, {42, 42})};
  for (ConvDescriptor& problem : problems) {
    problem.batch = 64;
    problem.epilogue = {scale_shift, silu};
  }
  for (const char* target : {"sm_75", "sm_80", "sm_89", "sm_90a", "sm_100", "sm_120"}) {
    CAPTURE(target);
    for (const Plan& plan :
         select_all(Runtime({.target = Target::named(target)}), {problems.begin(), problems.end()})) {
      CHECK(plan.kernels()[0].spill_bytes == 0);
      CHECK(plan.workspace_size() == 0);
    }
  }
}

TEST_CASE("depthwise and grouped_mma are chosen unasked, with few tiles over all batches") {
  for (const i64 group_size : {1, 4, 16}) {
    for (const i64 extent : {14, 60}) {
      ConvDescriptor problem = grouped("", 192 / group_size, group_size, {extent, extent});
      std::set<Tile> tiles;
      for (problem.batch = 1; problem.batch <= 200; ++problem.batch) {
        const detail::Choice choice = choice_on("h100", problem);
        REQUIRE(choice.strategy == (group_size == 1 ? "depthwise" : "grouped_mma"));
        tiles.insert(choice.tile);
      }
      CHECK(tiles.size() <= 8);
    }
  }
}

TEST_CASE("depthwise and grouped_mma say why they cannot serve") {
  const auto refuses = [](std::string_view why, ConvDescriptor descriptor, const auto& change,
                          std::string_view target = "h100") {
    change(descriptor);
    return throws(ErrorKind::unsupported, {descriptor.strategy, why}, [&] { choice_on(target, descriptor); });
  };
  const ConvDescriptor depthwise = grouped("depthwise", 64, 1, {40, 40});
  const ConvDescriptor mma = grouped("grouped_mma", 16, 4, {40, 40});
  for (const ConvDescriptor& base : {depthwise, mma}) {
    CHECK(refuses("stride is 1600", base, [](auto& d) { d.layout = Layout::channels_first; }));
    CHECK(refuses("961 taps", base, [](auto& d) { d.kernel = {31}; }));
    CHECK(refuses("3000 and 1", base, [](auto& d) { d.stride = {3000}; }));
    CHECK(refuses("STAGES must be 2 to 8", base, [](auto& d) { d.tile = {{"STAGES", 1}}; }));
    CHECK(refuses("threads", base, [](auto& d) { d.tile = {{"BLOCK_N", 1024}, {"BLOCK_OW", 256}}; }));
  }
  CHECK(refuses("has 1 and 2", depthwise, [](auto& d) { d.out_channels = 128; }));
  CHECK(refuses("THREAD_N must divide", depthwise, [](auto& d) { d.tile = {{"THREAD_N", 3}}; }));
  CHECK(refuses("registers", depthwise, [](auto& d) { d.tile = {{"THREAD_OW", 100}}; }));
  CHECK(refuses("has 32 and 32", mma, [](auto& d) { d.groups = 2; }));
  CHECK(refuses("are f32", mma, [](auto& d) { d.dtype = DType::f32; }));
  CHECK(refuses(
      "sm_75", mma, [](auto& d) { d.dtype = DType::bf16; }, "t4"));
  CHECK(refuses("WARP_N", mma, [](auto& d) { d.tile = {{"WARP_N", 4}}; }));
}

}  // namespace kstamp::test
