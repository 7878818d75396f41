// The strategies whose tiles are channels by pixels, forward and as data gradients.
#include "plan/access.hpp"
#include "plan/select.hpp"
#include "tests/conv/problems.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/throws.hpp"

namespace kstamp::test {
namespace {

/// Every third is a data gradient.
std::vector<Problem> random_problems(const Backend& backend, const std::string& strategy,
                                     std::uint64_t seed) {
  Random random(seed);
  const ConvFamily family{.dtypes = {DType::f16, DType::f16, DType::bf16, DType::bf16, DType::f32},
                          .tensor_cores = true,
                          .groups = false,
                          .most_channels = backend.pick(136, 280),
                          .most_pixels = backend.pick(120, 3000)};
  std::vector<Problem> problems;
  while (problems.size() < backend.pick<std::size_t>(12, 90)) {
    ConvDescriptor d = random_conv(random, family);
    const bool is_gradient = problems.size() % 3 == 0 && d.dtype != DType::f32;
    d.strategy = strategy;
    if (strategy == "halo_wgmma" || is_gradient) {
      if (strategy == "halo_wgmma") d.dynamic.clear();
      for (std::size_t axis = 0; axis < d.stride.size(); ++axis)
        d.stride[axis] = std::min<i64>(d.stride[axis], is_gradient ? 1 : 2);
      randomise_epilogue_and_views(random, d);
    }
    problems.push_back(is_gradient ? Problem(random_data_gradient(random, d)) : Problem(d));
  }
  return problems;
}

bool keeps_filter(const Plan& plan) {
  return plan.source(0).find("KEEPS_FILTER = true") != std::string::npos;
}

}  // namespace

HOPPER_TEST("halo_wgmma is right on random problems with random tiles") {
  check_passes(backend.runtime(), random_problems(backend, "halo_wgmma", 1), Tiles::random);
}

HOPPER_TEST("swapped_wgmma is right on random problems with random tiles") {
  check_passes(backend.runtime(), random_problems(backend, "swapped_wgmma", 2), Tiles::random);
}

HOPPER_TEST("the swapped kernels are right where a block takes many tiles, with and without its filter") {
  const auto with = [&](const char* strategy, i64 channels, Dims kernel, Tile tile) {
    tile.insert({{"BLOCK_M", 64}, {"BLOCKS_PER_SM", 1}, {"SPLIT_K", 1}, {"TEAMS", 2}});
    return ConvDescriptor{.batch = backend.pick(2, 9),
                          .in_channels = channels,
                          .out_channels = 72,
                          .input = {backend.pick(47, 131), 39},
                          .kernel = kernel,
                          .padding = {1},
                          .epilogue = {scale_shift, residual, relu},
                          .strategy = strategy,
                          .tile = std::move(tile)};
  };
  const std::vector<Plan> plans = check_convs(
      backend.runtime(),
      {with("halo_wgmma", 24, {2, 3}, {{"BLOCK_N", 24}, {"BLOCK_OW", 8}, {"BLOCK_K", 16}, {"STEP_TAPS", 6}}),
       with("halo_wgmma", 24, {2, 2},
            {{"BLOCK_N", 24}, {"BLOCK_OW", 10}, {"BLOCK_K", 16}, {"STEP_TAPS", 1}, {"STAGES", 5}}),
       with("swapped_wgmma", 24, {1, 2}, {{"BLOCK_N", 24}}),
       with("swapped_wgmma", 24, {1, 2},
            {{"BLOCK_N", 16}, {"BLOCK_M", 128}, {"BLOCKS_PER_SM", 3}, {"TEAMS", 1}})},
      Tiles::first_choice);
  CHECK(keeps_filter(plans[0]));
  CHECK(!keeps_filter(plans[1]));
  CHECK(keeps_filter(plans[2]));
}

HOPPER_TEST("the swapped kernels are right with wide groups, and with few output channels") {
  std::vector<ConvDescriptor> problems;
  for (const char* strategy : {"halo_wgmma", "swapped_wgmma"}) {
    for (const auto& [in, out, groups] : {std::array<i64, 3>{144, 192, 3}, {24, 20, 1}}) {
      problems.push_back({.batch = backend.pick(1, 30),
                          .in_channels = in,
                          .out_channels = out,
                          .input = {9, 14},
                          .kernel = {3},
                          .padding = {1},
                          .groups = groups,
                          .epilogue = {bias},
                          .strategy = strategy});
    }
  }
  check_convs(backend.runtime(), problems, Tiles::random);
}

HOPPER_TEST("halo_wgmma is right under a stride along either axis, with any step of taps") {
  const auto with = [&](Dims stride, Dims kernel, i64 dilation, Tile tile) {
    return ConvDescriptor{.batch = backend.pick(1, 40),
                          .in_channels = 40,
                          .out_channels = 40,
                          .input = {backend.pick(13, 61), 37},
                          .kernel = kernel,
                          .stride = stride,
                          .padding = {1},
                          .dilation = {dilation},
                          .epilogue = {bias, residual},
                          .strategy = "halo_wgmma",
                          .tile = std::move(tile)};
  };
  check_convs(backend.runtime(),
              {with({2, 2}, {3, 3}, 1, {{"BLOCK_OW", 8}, {"BLOCK_K", 32}, {"STEP_TAPS", 9}}),
               with({2, 2}, {4, 3}, 1, {{"BLOCK_OW", 19}, {"BLOCK_K", 16}, {"STEP_TAPS", 3}}),
               with({1, 2}, {2, 3}, 2, {{"BLOCK_K", 64}, {"STEP_TAPS", 1}}), with({2, 1}, {3, 2}, 3, {})},
              Tiles::first_choice);
}

HOPPER_TEST("halo_wgmma is right where a step loops over rows or taps, and a last slice is short") {
  std::vector<ConvDescriptor> problems;
  for (const auto& [rows, columns, stride] : {std::array<i64, 3>{3, 3, 1}, {1, 7, 2}}) {
    problems.push_back({.batch = backend.pick(1, 50),
                        .in_channels = 104,
                        .out_channels = 24,
                        .input = {5, 21},
                        .kernel = {rows, columns},
                        .stride = {1, stride},
                        .padding = {1},
                        .strategy = "halo_wgmma",
                        .tile = {{"BLOCK_K", 64}, {"STEP_TAPS", rows * columns}}});
  }
  check_convs(backend.runtime(), problems, Tiles::first_choice);
}

HOPPER_TEST("halo_wgmma is right where one row's padding ends the row before") {
  std::vector<ConvDescriptor> problems;
  for (const auto& [padding, end, dilation] : {std::array<i64, 3>{1, 1, 1}, {5, 2, 2}, {4, 7, 1}}) {
    problems.push_back({.batch = 3,
                        .in_channels = 128,
                        .out_channels = 16,
                        .input = {9, 14},
                        .kernel = {3},
                        .padding = {padding},
                        .padding_end = {end},
                        .dilation = {dilation},
                        .strategy = "halo_wgmma",
                        .tile = {{"BLOCK_OH", 4},
                                 {"BLOCK_OW", 14 + padding + end - 2 * dilation},
                                 {"BLOCK_N", 104},
                                 {"SPLIT_K", 2}}});
  }
  check_convs(backend.runtime(), problems, Tiles::first_choice);
}

HOPPER_TEST("the swapped kernels are right on outputs that TMA cannot store") {
  struct Case {
    const char* strategy;
    DType dtype;
    Layout layout;
    i64 in_channels, out_channels;
    Dims input;
    i64 block_m, block_n;
  };
  constexpr Layout first = Layout::channels_first;
  constexpr Layout last = Layout::channels_last;
  std::vector<ConvDescriptor> problems;
  for (const Case& c : {Case{"swapped_wgmma", DType::f16, last, 21, 127, {9, 11}, 128, 80},
                        Case{"swapped_wgmma", DType::bf16, last, 58, 58, {9, 11}, 64, 136},
                        Case{"swapped_wgmma", DType::f16, last, 16, 189, {5, 7}, 192, 24},
                        Case{"swapped_wgmma", DType::f16, first, 44, 70, {14, 14}, 128, 72},
                        Case{"swapped_wgmma", DType::f32, first, 19, 64, {7, 7}, 64, 104},
                        Case{"halo_wgmma", DType::bf16, first, 24, 20, {9, 22}, 64, 128},
                        Case{"halo_wgmma", DType::f32, first, 12, 66, {10, 8}, 64, 80}}) {
    const i64 kernel = c.strategy == std::string_view("halo_wgmma") ? 3 : 1;
    problems.push_back({.dtype = c.dtype,
                        .layout = c.layout,
                        .batch = backend.pick(3, 300),
                        .in_channels = c.in_channels,
                        .out_channels = c.out_channels,
                        .input = c.input,
                        .kernel = {kernel},
                        .padding = {kernel / 2},
                        .math = c.dtype == DType::f32 ? Math::tf32 : Math::exact,
                        .epilogue = {bias, scale_shift, residual, relu},
                        .strategy = c.strategy,
                        .tile = {{"BLOCK_M", c.block_m}, {"BLOCK_N", c.block_n}, {"CONSUMERS", 1}}});
  }
  check_convs(backend.runtime(), problems, Tiles::first_choice);
}

HOPPER_TEST("planar_wgmma is right on random problems with random tiles, and copies no input") {
  Random random(3);
  std::vector<Problem> problems;
  while (problems.size() < backend.pick<std::size_t>(6, 60)) {
    const i64 most_channels = backend.pick(136, 600);
    ConvDescriptor d{.dtype = random.among<DType>({DType::f16, DType::bf16}),
                     .layout = Layout::channels_first,
                     .batch = random.between(1, backend.pick(3, 40)),
                     .in_channels = 8 * random.between(1, most_channels / 8),
                     .out_channels = random.between(1, random.one_in(3) ? 32 : most_channels),
                     .input = {2 * random.between(1, backend.pick(5, 20)), 4 * random.between(1, 7)},
                     .kernel = {1},
                     .strategy = "planar_wgmma"};
    if (problems.size() % 3 == 2) {
      problems.emplace_back(data_gradient(d));
      continue;
    }
    randomise_epilogue_and_views(random, d);
    d.tensors.erase("input");
    d.tensors.erase("weight");
    if (problems.size() % 3 == 0) {
      d.epilogue = {scale_shift, residual, relu};
      d.tensors.clear();
    } else if (problems.size() % 2 == 0) {
      d.tensors["output"].align = 4;
    }
    problems.emplace_back(d);
  }
  for (const Plan& plan : check_passes(backend.runtime(), problems, Tiles::random))
    CHECK(plan.source(0).find("conv_planar_wgmma") != std::string::npos);
}

TEST_CASE("outputs that TMA cannot store, and channels-first planes, go to the swapped kernels") {
  const auto strategy = [](Layout layout, i64 out_channels, i64 side) {
    const ConvDescriptor d{.layout = layout,
                           .batch = 16,
                           .in_channels = 128,
                           .out_channels = out_channels,
                           .input = {side, side},
                           .kernel = {1}};
    return detail::first_choice(detail::Access::op(d), Target::named("h100")).strategy;
  };
  CHECK(strategy(Layout::channels_last, 75, 20) == "swapped_wgmma");
  CHECK(strategy(Layout::channels_first, 64, 20) == "planar_wgmma");
  CHECK(strategy(Layout::channels_first, 2048, 14) == "swapped_wgmma");
}

TEST_CASE("halo_wgmma says why it cannot serve") {
  const auto refuses = [](std::string_view why, const auto& change) {
    ConvDescriptor d{
        .in_channels = 16, .out_channels = 16, .input = {600, 600}, .kernel = {3}, .strategy = "halo_wgmma"};
    change(d);
    return throws(ErrorKind::unsupported, {"halo_wgmma", why},
                  [&] { detail::first_choice(detail::Access::op(d), Target::named("h100")); });
  };
  CHECK(refuses("stride of at most 2", [](auto& d) { d.stride = {3}; }));
  CHECK(refuses("\"groups\" is 4", [](auto& d) { d.groups = 4; }));
  CHECK(refuses("dynamic", [](auto& d) { d.dynamic = {"input"}; }));
  CHECK(refuses("256 x 256", [](auto& d) { d.dilation = {200}; }));
  CHECK(refuses("80 KiB", [](auto& d) { d.dilation = {65}; }));
  CHECK(refuses("multiple of 8", [](auto& d) { d.tile = {{"BLOCK_N", 100}}; }));
  CHECK(refuses("STEP_TAPS", [](auto& d) { d.tile = {{"STEP_TAPS", 2}}; }));
}

}  // namespace kstamp::test
