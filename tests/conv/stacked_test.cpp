// The strategy for few output channels, forward and as a data gradient.
#include "plan/access.hpp"
#include "plan/select.hpp"
#include "tests/conv/problems.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/throws.hpp"

namespace kstamp::test {
namespace {

detail::Choice choice_for(const Problem& problem) {
  return detail::first_choice(detail::Access::op(problem), Target::named("h100"));
}

/// NVRTC 13.0 gives its kernel the fault of jit/stalls.hpp, in the residual's addresses.
ConvDescriptor with_short_stalls() {
  return {.dtype = DType::bf16,
          .batch = 2,
          .in_channels = 70,
          .out_channels = 17,
          .input = {47, 1},
          .kernel = {4, 3},
          .padding = {3, 1},
          .padding_end = {2, 1},
          .dilation = {2, 1},
          .epilogue = {hardswish, residual, expr("x * x / 4 - x")},
          .strategy = "stacked_wgmma",
          .tile = {{"BLOCK_M", 128},
                   {"BLOCK_N", 32},
                   {"BLOCK_K", 16},
                   {"CONSUMERS", 1},
                   {"BLOCKS_PER_SM", 2},
                   {"STAGES", 7},
                   {"ROWS_AT_ONCE", 1}}};
}

}  // namespace

HOPPER_TEST("stacked_wgmma is right on random problems with random tiles") {
  Random random(4);
  const ConvFamily family{.dtypes = {DType::f16, DType::f16, DType::bf16, DType::bf16, DType::f32},
                          .tensor_cores = true,
                          .groups = false,
                          .most_channels = 72,
                          .most_pixels = backend.pick(200, 6000)};
  std::vector<Problem> problems;
  while (problems.size() < backend.pick<std::size_t>(9, 60)) {
    ConvDescriptor d = random_conv(random, family);
    const bool is_gradient = problems.size() % 3 == 0;
    if (d.input.size() < 2 || d.kernel[d.kernel.size() - 2] == 1 ||
        (is_gradient ? d.in_channels : d.out_channels) > 32)
      continue;
    d.strategy = "stacked_wgmma";
    d.dynamic.clear();
    d.stride = {1};
    randomise_epilogue_and_views(random, d);
    problems.push_back(is_gradient ? Problem(random_data_gradient(random, d)) : Problem(d));
  }
  check_passes(backend.runtime(), problems, Tiles::random);
}

HOPPER_TEST("stacked_wgmma is right where a block takes many tiles, or shares one") {
  const auto with = [&](i64 in_channels, i64 out_channels, Tile tile) {
    return ConvDescriptor{.batch = backend.pick(2, 9),
                          .in_channels = in_channels,
                          .out_channels = out_channels,
                          .input = {backend.pick(35, 131), backend.pick(19, 99)},
                          .kernel = {3, 2},
                          .padding = {1},
                          .epilogue = {scale_shift, residual, relu},
                          .strategy = "stacked_wgmma",
                          .tile = std::move(tile)};
  };
  const std::vector<Plan> plans =
      check_convs(backend.runtime(),
                  {with(24, 32, {{"BLOCK_M", 384}, {"BLOCK_N", 16}, {"BLOCK_K", 16}, {"CONSUMERS", 2}}),
                   with(40, 3, {{"BLOCK_M", 192}, {"BLOCK_K", 64}, {"CONSUMERS", 3}, {"ROWS_AT_ONCE", 2}}),
                   with(16, 24, {{"BLOCK_M", 128}, {"CONSUMERS", 1}, {"TEAMS", 2}}),
                   with(64, 32, {{"BLOCK_M", 256}, {"BLOCK_K", 16}, {"CONSUMERS", 2}, {"SPLIT_K", 2}})},
                  Tiles::first_choice);
  CHECK(plans[0].source(0).find("KEEPS_FILTER = true") != std::string::npos);
  CHECK(plans[3].source(0).find("KEEPS_FILTER = false") != std::string::npos);
}

HOPPER_TEST("stacked_wgmma is right where most of a tile lies outside the image") {
  check_convs(backend.runtime(), {with_short_stalls()}, Tiles::first_choice);
}

TEST_CASE("large images with few output channels go to stacked_wgmma, in both directions") {
  ConvDescriptor d{
      .batch = 6, .in_channels = 96, .out_channels = 6, .input = {300, 200}, .kernel = {3}, .padding = {1}};
  CHECK(choice_for(d).strategy == "stacked_wgmma");
  d.in_channels = 16;
  d.out_channels = 96;
  CHECK(choice_for(d).strategy != "stacked_wgmma");
  CHECK(choice_for(data_gradient(d)).strategy == "stacked_wgmma");
}

TEST_CASE("stacked_wgmma says why it cannot serve") {
  const auto refuses = [](std::string_view why, const auto& change) {
    ConvDescriptor d{
        .in_channels = 16, .out_channels = 16, .input = {60, 60}, .kernel = {3}, .strategy = "stacked_wgmma"};
    change(d);
    return throws(ErrorKind::unsupported, {"stacked_wgmma", why}, [&] { choice_for(d); });
  };
  CHECK(refuses("stride of at most 1", [](auto& d) { d.stride = {2}; }));
  CHECK(refuses("\"groups\" is 2", [](auto& d) { d.groups = 2; }));
  CHECK(refuses("dynamic", [](auto& d) { d.dynamic = {"input"}; }));
  CHECK(refuses("has 200", [](auto& d) { d.out_channels = 200; }));
  CHECK(refuses("several rows", [](auto& d) { d.kernel = {1, 3}; }));
  CHECK(refuses("reaches at most", [](auto& d) { d.dilation = {7}; }));
  CHECK(refuses("multiple of 16", [](auto& d) { d.tile = {{"BLOCK_N", 24}}; }));
  CHECK(refuses("registers", [](auto& d) { d.tile = {{"ROWS_AT_ONCE", 40}}; }));
}

}  // namespace kstamp::test
