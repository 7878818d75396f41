// The strategies that copy a problem into another's shape: unfolded windows, and channels-last operands.
#include "plan/access.hpp"
#include "plan/select.hpp"
#include "tests/conv/problems.hpp"
#include "tests/support/backends.hpp"

namespace kstamp::test {
namespace {

std::string chosen_for(const Problem& problem) {
  return detail::first_choice(detail::Access::op(problem), Target::named("h100")).strategy;
}

/// Draws until `count` problems suit the strategy that they name.
template <class Draw>
std::vector<Problem> served(int count, const Draw& draw) {
  std::vector<Problem> problems;
  while (std::ssize(problems) < count) {
    Problem problem = draw(problems.size());
    if (forced_strategy_serves(problem, Target::named("h100"))) problems.push_back(std::move(problem));
  }
  return problems;
}

ConvFamily family_of(const Backend& backend, std::vector<DType> dtypes, std::vector<Layout> layouts) {
  return {.dtypes = std::move(dtypes),
          .layouts = std::move(layouts),
          .tensor_cores = true,
          .groups = false,
          .most_channels = backend.pick(40, 200),
          .most_pixels = backend.pick(200, 4000)};
}

}  // namespace

HOPPER_TEST("unfolded windows are right on random problems with random tiles") {
  Random random(1);
  const ConvFamily family = family_of(backend, {DType::f16, DType::bf16, DType::f32},
                                      {Layout::channels_last, Layout::channels_first});
  const auto draw = [&](std::size_t number) -> Problem {
    ConvDescriptor d = random_conv(random, family);
    d.in_channels = random.between(1, 12);
    d.stride = d.kernel;
    d.stride[0] += random.between(0, 9);
    d.strategy = number % 3 == 0 ? "unfolded_swapped_wgmma" : "unfolded_gemm_tma_wgmma";
    randomise_epilogue_and_views(random, d);
    return number % 3 == 2 ? Problem(random_weight_gradient(random, d)) : d;
  };
  check_passes(backend.runtime(), served(backend.pick(6, 36), draw), Tiles::random);
}

HOPPER_TEST("a channels-first problem is right through channels-last copies") {
  Random random(2);
  const ConvFamily family = family_of(backend, {DType::f16, DType::bf16}, {Layout::channels_first});
  const auto draw = [&](std::size_t number) -> Problem {
    ConvDescriptor d = random_conv(random, family);
    d.strategy = number % 3 == 0 ? "packed_gemm_tma_wgmma" : "packed_grouped_mma";
    if (number % 3 > 0) {
      const i64 group_size = i64{1} << random.between(0, 4);
      d.groups = ceil_div(d.in_channels, group_size);
      d.in_channels = d.out_channels = d.groups * group_size;
      randomise_epilogue_and_views(random, d);
    }
    return number % 3 == 1 ? Problem(d) : random_data_gradient(random, d);
  };
  check_passes(backend.runtime(), served(backend.pick(6, 45), draw), Tiles::random);
}

HOPPER_TEST("groups are right one after another, on random problems with random tiles") {
  Random random(3);
  const ConvFamily family = family_of(backend, {DType::f16, DType::bf16, DType::f32},
                                      {Layout::channels_last, Layout::channels_first});
  const auto draw = [&](std::size_t number) -> Problem {
    ConvDescriptor d = random_conv(random, family);
    d.groups = random.between(2, 3);
    d.in_channels = d.groups * random.among<i64>({8, 13, 24});
    d.out_channels = d.groups * random.among<i64>({1, 11, 16, 40});
    d.strategy = random.among<std::string>({"per_group_gemm_tma_wgmma", "per_group_swapped_wgmma"});
    randomise_epilogue_and_views(random, d);
    if (number % 4 == 3) randomise_expression(random, d);
    if (number % 2 == 1) return d;
    d.strategy = "per_group_gemm_tma_wgmma";
    return number % 4 == 0 ? Problem(random_data_gradient(random, d)) : random_weight_gradient(random, d);
  };
  check_passes(backend.runtime(), served(backend.pick(12, 60), draw), Tiles::random);
}

TEST_CASE("large groups that no tile divides run one after another") {
  ConvDescriptor layer{.batch = 48,
                       .in_channels = 3 * 232,
                       .out_channels = 3 * 232,
                       .input = {16, 16},
                       .kernel = {3},
                       .padding = {1},
                       .groups = 3};
  for (const Problem& pass : {Problem(layer), Problem(data_gradient(layer)), Problem(weight_gradient(layer))})
    CHECK(chosen_for(pass).starts_with("per_group_"));
  layer.batch = 1;
  CHECK(chosen_for(layer) == "gemm_async_mma");
}

TEST_CASE("patch embeddings are unfolded, and channels-first groups and strides are copied") {
  for (const Layout layout : {Layout::channels_last, Layout::channels_first}) {
    const ConvDescriptor patches{.layout = layout,
                                 .batch = 16,
                                 .in_channels = 3,
                                 .out_channels = 384,
                                 .input = {336, 336},
                                 .kernel = {14},
                                 .stride = {14}};
    CHECK(chosen_for(patches).starts_with("unfolded_"));
    CHECK(chosen_for(weight_gradient(patches)) == "unfolded_gemm_tma_wgmma");
  }
  ConvDescriptor planes{.layout = Layout::channels_first,
                        .batch = 48,
                        .in_channels = 192,
                        .out_channels = 192,
                        .input = {41, 41},
                        .kernel = {3},
                        .padding = {1},
                        .groups = 24};
  CHECK(chosen_for(planes) == "packed_grouped_mma");
  CHECK(chosen_for(data_gradient(planes)) == "packed_grouped_mma");
  planes.groups = 1;
  planes.stride = {2};
  CHECK(chosen_for(data_gradient(planes)) == "packed_gemm_tma_wgmma");
}

TEST_CASE("planes are read in place where their copies would cost more than tensor cores save") {
  ConvDescriptor planes{.layout = Layout::channels_first,
                        .batch = 2,
                        .in_channels = 96,
                        .out_channels = 96,
                        .input = {30, 30},
                        .kernel = {3},
                        .padding = {1},
                        .groups = 24};
  CHECK(chosen_for(planes) == "direct_tiled");
  CHECK(chosen_for(data_gradient(planes)) == "direct_tiled");
  planes.layout = Layout::channels_last;
  CHECK(chosen_for(planes) == "grouped_mma");

  ConvDescriptor image{.layout = Layout::channels_first,
                       .batch = 48,
                       .in_channels = 3,
                       .out_channels = 32,
                       .input = {192, 192},
                       .kernel = {3},
                       .stride = {2},
                       .padding = {1}};
  CHECK(chosen_for(weight_gradient(image)) == "gemm_mma");
  image.layout = Layout::channels_last;
  CHECK(chosen_for(weight_gradient(image)) == "gemm_tma_wgmma");
}

TEST_CASE("a wide depthwise filter over large planes takes tensor cores, unless its mean is fused") {
  ConvDescriptor wide{.batch = 16,
                      .in_channels = 64,
                      .out_channels = 64,
                      .input = {80, 80},
                      .kernel = {7},
                      .padding = {3},
                      .groups = 64,
                      .epilogue = {bias, silu}};
  CHECK(chosen_for(wide) == "grouped_mma");
  wide.mean_dtype = DType::f32;
  CHECK(chosen_for(wide) == "depthwise");
}

}  // namespace kstamp::test
