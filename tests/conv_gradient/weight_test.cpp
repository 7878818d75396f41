// A convolution's weight gradient: known answers, random tables, and what is special to its strategies.
#include <bit>
#include <cmath>
#include <limits>
#include <set>

#include "plan/access.hpp"
#include "plan/select.hpp"
#include "tests/conv/problems.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/throws.hpp"
#include "tune/trial/trial.hpp"

namespace kstamp::test {
namespace {

using Descriptor = ConvBackwardWeightDescriptor;
using Values = std::vector<double>;

const Descriptor layer{
    .batch = 32, .in_channels = 128, .out_channels = 128, .input = {28, 28}, .kernel = {3}, .padding = {1}};

Descriptor forced(Descriptor descriptor, std::string strategy, Tile tile = {}) {
  descriptor.strategy = std::move(strategy);
  descriptor.tile = std::move(tile);
  return descriptor;
}

Descriptor changed(Descriptor descriptor, const std::function<void(Descriptor&)>& change) {
  change(descriptor);
  return descriptor;
}

void to_channels_first(Descriptor& d) { d.layout = Layout::channels_first; }
void to_f32(Descriptor& d) { d.dtype = DType::f32; }
void to_depthwise(Descriptor& d) { d.groups = d.in_channels; }
void to_groups(Descriptor& d) { d.groups = 4; }
void to_tf32_planes(Descriptor& d) {
  to_f32(d);
  to_channels_first(d);
  d.math = Math::tf32;
}

/// The recipe's launches are dropped, since they refer to the problem.
detail::Choice choice_on(std::string_view target, const Problem& problem, const Preference& preference = {}) {
  detail::Choice choice = first_choice(detail::Access::op(problem), Target::named(target), preference);
  choice.recipe.launches.clear();
  return choice;
}

/// Checks the plan against the reference on these operands, and returns the reference's values.
Values gradient(const Runtime& runtime, const Descriptor& descriptor, const Values& input,
                const Values& grad_output) {
  const Plan plan = Plan::select(runtime, descriptor);
  detail::Checker checker(plan, {.edit_sample = [&](std::size_t slot, detail::Sample& sample) {
                            sample.values = slot == 0 ? input : grad_output;
                          }});
  const CheckResult result = checker.check(plan);
  CHECK_MESSAGE(result.passed, (to_string(plan.sku()) + ": " + result.message));
  Values values;
  for (const Expected& expected : checker.expected(2)) values.push_back(expected.value);
  return values;
}

ConvFamily family_for(const Backend& backend) {
  return {.most_channels = backend.pick(40, 200), .most_pixels = backend.pick(120, 2000)};
}

/// Random problems that `strategy` takes, after `shape` has had its say, each with a random tile.
void check_strategy(const Runtime& runtime, const std::string& strategy, const ConvFamily& family,
                    std::size_t count, const std::function<void(Random&, ConvDescriptor&)>& shape = {}) {
  Random random(strategy.size());
  std::vector<Problem> problems;
  while (problems.size() < count) {
    ConvDescriptor forward = random_conv(random, family);
    if (shape) shape(random, forward);
    const Problem problem = forced(random_weight_gradient(random, forward), strategy);
    for (const auto& offered : detail::Access::op(problem).strategies(runtime.target())) {
      if (offered->name() == strategy && offered->refusal().empty()) problems.push_back(problem);
    }
  }
  check_passes(runtime, problems, Tiles::random);
}

}  // namespace

KERNEL_TEST("small weight gradients have the values worked out by hand") {
  const Runtime runtime = backend.runtime();
  // The stride is down the rows, and the dilation along them.
  const Descriptor strided{.in_channels = 1,
                           .out_channels = 1,
                           .input = {3, 3},
                           .kernel = {2, 2},
                           .stride = {2, 1},
                           .padding = {1, 0},
                           .dilation = {1, 2}};
  CHECK(gradient(runtime, strided, {1, 2, 3, 4, 5, 6, 7, 8, 9}, {1, 10}) == Values{40, 60, 71, 93});

  const Descriptor grouped{.dtype = DType::f64,
                           .in_channels = 4,
                           .out_channels = 2,
                           .input = {2},
                           .kernel = {1},
                           .groups = 2,
                           .strategy = "direct_tiled"};
  const Values input{1, 2, 3, 4, 5, 6, 7, 8};
  CHECK(gradient(runtime, grouped, input, {1, 10, 100, 1000}) == Values{501, 602, 7030, 8040});
  CHECK(gradient(runtime, changed(grouped, to_channels_first), input, {1, 10, 100, 1000}) ==
        Values{21, 43, 6500, 8700});
}

KERNEL_TEST("an infinite input reaches only the weights that see it") {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  // Only the last tap reads the last pixel; the outputs past the edge of a tile would too.
  const Descriptor row{.in_channels = 2, .out_channels = 2, .input = {5}, .kernel = {3}, .groups = 2};
  for (const Descriptor& descriptor :
       {forced(row, "depthwise", {{"THREAD_OW", 4}}), forced(row, "gemm_mma", {{"BLOCK_GROUPS", 2}}),
        forced(row, "direct_tiled"), forced(row, "grouped_mma")}) {
    if (!forced_strategy_serves(descriptor, backend.runtime().target())) continue;
    CHECK(gradient(backend.runtime(), descriptor, {1, 1, 2, 1, 3, 1, 4, 1, infinity, 1},
                   {1, 2, 1, 2, 1, 2}) == Values{6, 9, infinity, 6, 6, 6});
  }
}

KERNEL_TEST("an empty batch or input gives a weight gradient of zeros") {
  const Descriptor no_images{
      .batch = 0, .in_channels = 8, .out_channels = 8, .input = {6, 5}, .kernel = {3}, .groups = 8};
  const Descriptor only_padding{
      .batch = 2, .in_channels = 2, .out_channels = 3, .input = {0, 4}, .kernel = {2}, .padding = {2}};
  for (const Descriptor& descriptor :
       {forced(no_images, "depthwise", {{"PARTS", 3}}), forced(no_images, "gemm_mma", {{"PARTS", 1}}),
        forced(only_padding, "depthwise"), forced(only_padding, "direct_tiled")}) {
    const Values values = gradient(backend.runtime(), descriptor, {}, {});
    CHECK(values == Values(descriptor.batch == 0 ? 72 : 24, 0.0));
  }
}

KERNEL_TEST("whatever select picks is the right weight gradient of random problems") {
  Random random(11);
  for (const char* target : backend.pick<std::vector<const char*>>({"h100", "a100"}, {"h100"})) {
    std::vector<Problem> problems;
    for (int left = backend.pick(4, 48); left > 0; --left)
      problems.push_back(random_weight_gradient(random, random_conv(random, family_for(backend))));
    check_passes(backend.runtime(target), problems, Tiles::first_choice);
  }
}

KERNEL_TEST("the weight gradient's gemm_mma is right over its tiles") {
  ConvFamily family = family_for(backend);
  family.tensor_cores = true;
  family.layouts = {Layout::channels_last, Layout::channels_first};
  check_strategy(backend.runtime("a100"), "gemm_mma", family, backend.pick(5, 40));
  check_strategy(backend.runtime("t4"), "gemm_packed_mma", family, backend.pick(1, 8));
}

KERNEL_TEST("the weight gradient's direct_tiled is right over its tiles") {
  check_strategy(backend.runtime(), "direct_tiled", family_for(backend), backend.pick(4, 24));
}

KERNEL_TEST("the weight gradient's depthwise is right over its tiles") {
  check_strategy(backend.runtime(), "depthwise", family_for(backend), backend.pick(4, 32),
                 [](Random& random, ConvDescriptor& d) {
                   d.groups = d.in_channels;
                   d.in_channels *= random.among<i64>({1, 1, 1, 2});
                   d.out_channels = d.groups * random.among<i64>({1, 1, 1, 3});
                 });
}

KERNEL_TEST("the weight gradient's grouped_mma is right over its tiles") {
  const Runtime runtime = backend.runtime("a100");
  if (runtime.target().compute_capability < 80) return;
  ConvFamily family = family_for(backend);
  family.tensor_cores = true;
  check_strategy(runtime, "grouped_mma", family, backend.pick(10, 80), [](Random& random, ConvDescriptor& d) {
    const i64 size = random.among<i64>({1, 2, 4, 5, 8, 12, 16, 24, 32, 56, 75});
    d.groups = random.between(2, size > 16 ? 3 : 11);
    d.in_channels = d.groups * size;
    d.out_channels = d.groups * random.among<i64>({size, size, random.between(1, 40)});
  });
}

KERNEL_TEST("a channels-first weight gradient is right where its parts are put in order") {
  std::vector<Problem> problems;
  for (const auto& [channels, parts] : {std::pair{20, 2}, {3, 3}, {6, 20}}) {
    problems.emplace_back(Descriptor{.dtype = channels == 6 ? DType::f64 : DType::f16,
                                     .layout = Layout::channels_first,
                                     .batch = 4,
                                     .in_channels = channels,
                                     .out_channels = 11,
                                     .input = {19, 20},
                                     .kernel = {3, 2},
                                     .strategy = "direct_tiled",
                                     .tile = {{"PARTS", parts}}});
  }
  check_passes(backend.runtime(), problems, Tiles::first_choice);
}

KERNEL_TEST("weight gradients are right with wide accesses, many parts, joined groups and split filters") {
  const Runtime runtime = backend.runtime("a100");
  const Descriptor small{.batch = backend.pick(3, 16),
                         .in_channels = 32,
                         .out_channels = 40,
                         .input = {12, 10},
                         .kernel = {3},
                         .padding = {1}};
  const Descriptor pointwise = changed(small, [](Descriptor& d) {
    to_channels_first(d);
    d.kernel = {1};
    d.padding = {0};
  });
  const Descriptor depthwise = changed(small, [](Descriptor& d) { d.groups = d.out_channels = 32; });
  const Descriptor grouped = changed(small, [](Descriptor& d) {
    to_channels_first(d);
    d.groups = 8;
  });
  std::vector<Problem> problems{
      forced(grouped, "gemm_mma", {{"BLOCK_GROUPS", 4}, {"WARPS", 1}, {"BLOCK_K", 64}}),
      forced(pointwise, "gemm_mma", {{"PARTS", 2}}),
      forced(depthwise, "depthwise", {{"PARTS", 3}, {"THREAD_KH", 1}})};
  if (runtime.target().compute_capability >= 80)
    problems.push_back(forced(changed(small, to_tf32_planes), "gemm_mma", {{"PARTS", 5}, {"BLOCK_K", 16}}));
  check_passes(runtime, problems, Tiles::first_choice);
}

KERNEL_TEST("an operand of one channel, read several pixels at once, makes no misaligned access") {
  const Descriptor to_one{
      .dtype = DType::f32, .batch = 2, .in_channels = 24, .out_channels = 1, .input = {8, 8}, .kernel = {1}};
  const Descriptor from_one =
      changed(to_one, [](Descriptor& d) { std::swap(d.in_channels, d.out_channels); });
  const Descriptor padded_rows = changed(to_one, [](Descriptor& d) {
    d.dtype = DType::f16;
    d.tensors["grad_output"].strides = {128, 16, 1, 1};
  });
  check_passes(
      backend.runtime("a100"),
      {forced(to_one, "direct_tiled"), forced(from_one, "direct_tiled"), forced(padded_rows, "gemm_mma")},
      Tiles::first_choice);
}

TEST_CASE("a split weight gradient takes the tile of the next power of two") {
  for (const Descriptor& shape : {layer, changed(layer, to_depthwise), changed(layer, to_f32)}) {
    const auto tile_at = [&](i64 batch) {
      return choice_on("a100", changed(shape, [&](Descriptor& d) { d.batch = batch; })).tile;
    };
    for (const i64 batch : {3, 5, 24, 33, 96, 127}) {
      CAPTURE(batch);
      CHECK(tile_at(batch) == tile_at(std::bit_ceil<std::uint64_t>(batch)));
    }
  }
}

GPU_TEST("weight gradients past 2^31 elements are right") {
  const Dims far_apart{(1LL << 30) + 64, 9 * 16, 16, 1};
  const Descriptor view{
      .batch = 3,
      .in_channels = 16,
      .out_channels = 16,
      .input = {9, 9},
      .kernel = {3},
      .padding = {1},
      .groups = 16,
      .tensors = {{"input", {.strides = far_apart}}, {"grad_output", {.strides = far_apart}}}};
  const Descriptor planes{.layout = Layout::channels_first,
                          .in_channels = 514,
                          .out_channels = 2,
                          .input = {2048, 2048},
                          .kernel = {2},
                          .stride = {16}};
  check_all(gpu(), {forced(view, "depthwise"), forced(view, "gemm_mma"), forced(view, "direct_tiled"),
                    forced(planes, "gemm_mma"), forced(planes, "direct_tiled")});
}

TEST_CASE("the weight gradient's strategies compile for each target with no spill") {
  const std::vector<std::pair<std::string, Descriptor>> cases{
      {"sm_75", forced(layer, "gemm_mma")},
      {"sm_80", forced(changed(layer, to_channels_first), "gemm_packed_mma")},
      {"sm_89", forced(changed(layer, to_f32), "direct_tiled")},
      {"sm_90a", forced(changed(layer, to_tf32_planes), "gemm_mma")},
      {"sm_100", forced(changed(layer, to_depthwise), "depthwise")},
      {"sm_80", forced(changed(layer, to_groups), "grouped_mma")},
      {"sm_90a", forced(changed(changed(layer, to_groups), to_tf32_planes), "grouped_mma")},
      {"sm_120", forced(layer, "gemm_mma")}};
  std::vector<std::vector<KernelInfo>> kernels(cases.size());
  in_parallel(cases.size(), [&](std::size_t i) {
    const Runtime runtime(RuntimeOptions{.target = Target::named(cases[i].first)});
    kernels[i] = Plan::select(runtime, cases[i].second).kernels();
  });
  for (std::size_t i = 0; i < cases.size(); ++i) {
    CAPTURE(cases[i].first);
    for (const KernelInfo& kernel : kernels[i]) {
      CHECK(kernel.spill_bytes == 0);
      CHECK(kernel.shared_bytes <= Target::named(cases[i].first).shared_per_block);
    }
  }
}

TEST_CASE("a weight gradient gets its family, split if it may have a workspace") {
  const std::vector<std::pair<Descriptor, std::string>> cases{
      {layer, "gemm_mma"},
      {changed(layer, to_channels_first), "gemm_packed_mma"},
      {changed(layer, to_tf32_planes), "gemm_mma"},
      {changed(layer, to_f32), "direct_tiled"},
      {changed(layer, to_groups), "grouped_mma"},
      {changed(layer, to_depthwise), "depthwise"}};
  for (const auto& [descriptor, strategy] : cases) {
    const detail::Choice choice = choice_on("a100", descriptor);
    CHECK(choice.strategy == strategy);
    CHECK(choice.tile.at("PARTS") > 1);
    CHECK(choice.recipe.precision.deterministic);
    CHECK(choice_on("a100", descriptor, {.max_workspace = 0}).tile.at("PARTS") == 1);
  }
}

TEST_CASE("a split weight gradient shares its SMs with the launch that adds the parts, and with no more") {
  const auto shared_bytes = [](const Problem& problem) {
    const detail::Choice choice = first_choice(detail::Access::op(problem), Target::named("h100"));
    return choice.recipe.launches.front().shape.shared_bytes;
  };
  // Twelve stages would all but fill an SM that has been given 196 KiB.
  const Tile small{{"BLOCK_M", 64}, {"BLOCK_N", 64}, {"BLOCK_K", 64}, {"BLOCKS_PER_SM", 1}, {"PARTS", 3}};
  CHECK(shared_bytes(forced(layer, "gemm_tma_wgmma", small)) < 190 << 10);
  const Tile one_an_sm{{"BLOCK_M", 64}, {"BLOCK_N", 64}, {"BLOCK_K", 32}, {"STAGES", 2}, {"PARTS", 3}};
  CHECK(2 * shared_bytes(forced(layer, "gemm_mma", one_an_sm)) > Target::named("h100").shared_per_sm);
}

TEST_CASE("the weight gradient of a spatial attention layer runs on CUDA cores") {
  const Descriptor two_to_one{
      .batch = 8, .in_channels = 2, .out_channels = 1, .input = {28, 28}, .kernel = {7}, .padding = {3}};
  CHECK(choice_on("h100", two_to_one).strategy == "depthwise");
}

TEST_CASE("200 batch sizes choose a handful of tiles for a weight gradient") {
  std::set<Tile> tiles;
  Descriptor problem = layer;
  for (problem.batch = 1; problem.batch <= 200; ++problem.batch)
    tiles.insert(choice_on("a100", problem).tile);
  CHECK(tiles.size() <= 8);
}

TEST_CASE("the weight gradient's strategies say why they cannot serve") {
  const auto refuses = [](const Descriptor& descriptor, std::string_view why) {
    return throws(ErrorKind::unsupported, {descriptor.strategy, why}, [&] { choice_on("a100", descriptor); });
  };
  const Descriptor depthwise = changed(layer, to_depthwise);
  CHECK(refuses(forced(changed(layer, to_f32), "gemm_mma"), "tf32"));
  CHECK(refuses(forced(layer, "gemm_packed_mma"), "the problem has none"));
  CHECK(refuses(forced(layer, "gemm_mma", {{"BLOCK_K", 24}}), "power of two from 16"));
  CHECK(refuses(forced(layer, "gemm_mma", {{"BLOCK_N", 7}}), "multiples of 16"));
  CHECK(refuses(forced(layer, "direct_tiled", {{"BLOCK_GROUPS", 2}}), "divide the 1 groups"));
  CHECK(refuses(forced(layer, "direct_tiled", {{"BLOCK_M", 512}, {"BLOCK_N", 512}}), "registers"));
  CHECK(refuses(forced(layer, "grouped_mma"), "several groups"));
  CHECK(refuses(forced(depthwise, "grouped_mma", {{"BLOCK_GROUPS", 8}}), "a multiple of 16"));
  CHECK(refuses(forced(layer, "depthwise"), "they are 128 and 128"));
  CHECK(refuses(forced(depthwise, "depthwise", {{"THREAD_N", 3}}), "THREAD_N must divide 8"));
  CHECK(refuses(forced(depthwise, "depthwise", {{"THREAD_KH", 2}}), "3 rows"));
}

}  // namespace kstamp::test
