// What is special to gemm_tma_wgmma: its tiles, its teams, its split reduction and TMA's limits.
#include "plan/access.hpp"
#include "plan/select.hpp"
#include "tests/conv/problems.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/throws.hpp"

namespace kstamp::test {
namespace {

ConvDescriptor forced(ConvDescriptor descriptor) {
  descriptor.strategy = "gemm_tma_wgmma";
  return descriptor;
}

void plan_on(std::string_view target, const ConvDescriptor& descriptor) {
  detail::first_choice(detail::Access::op(forced(descriptor)), Target::named(target));
}

}  // namespace

HOPPER_TEST("gemm_tma_wgmma is right on random problems with random tiles") {
  Random random(1);
  const ConvFamily family{.dtypes = {DType::f16, DType::bf16, DType::f32},
                          .tensor_cores = true,
                          .groups = false,
                          .most_channels = backend.pick(72, 280),
                          .most_pixels = backend.pick(120, 3000)};
  std::vector<ConvDescriptor> problems;
  for (int left = backend.pick(24, 200); left > 0; --left)
    problems.push_back(forced(random_conv(random, family)));
  check_convs(backend.runtime(), problems, Tiles::random);
}

HOPPER_TEST("gemm_tma_wgmma is right where a block takes many tiles") {
  // More tiles than blocks, and a count that leaves teams and blocks with unequal shares.
  const ConvDescriptor base{.batch = backend.pick(1, 5),
                            .in_channels = 24,
                            .out_channels = 40,
                            .input = {backend.pick(151, 331), 97},
                            .kernel = {2, 1},
                            .epilogue = {scale_shift, residual, relu}};
  std::vector<ConvDescriptor> problems;
  for (const Tile& tile :
       std::vector<Tile>{{{"BLOCK_M", 64}, {"TEAMS", 1}, {"STAGES", 3}},
                         {{"BLOCK_M", 64}, {"TEAMS", 2}, {"STAGES", 2}},
                         {{"BLOCK_M", 128}, {"TEAMS", 2}, {"CONSUMERS", 2}, {"STAGES", 5}}}) {
    problems.push_back(forced(base));
    problems.back().tile = tile;
    problems.back().tile.insert({{"BLOCK_N", 16}, {"BLOCKS_PER_SM", 1}, {"SPLIT_K", 1}});
  }
  problems.push_back(problems.back());
  problems.back().epilogue = {bias};
  check_convs(backend.runtime(), problems, Tiles::first_choice);
}

HOPPER_TEST("gemm_tma_wgmma is right where its steps do not divide among the parts") {
  std::vector<ConvDescriptor> problems;
  for (const int parts : {2, 3, 8}) {
    problems.push_back(forced({.batch = 2,
                               .in_channels = 136,
                               .out_channels = 48,
                               .input = {7, 7},
                               .kernel = {3},
                               .padding = {1},
                               .epilogue = {bias, residual, silu},
                               .tile = {{"SPLIT_K", parts}}}));
  }
  // Several consumers have several owners, and large parts take the stages' place.
  for (const int parts : {2, 4}) {
    problems.push_back(problems.back());
    problems.back().tile = {{"SPLIT_K", parts}, {"BLOCK_M", 192}, {"BLOCK_N", 80}, {"CONSUMERS", 3}};
  }
  for (const Plan& plan : check_convs(backend.runtime(), problems, Tiles::first_choice))
    CHECK(plan.workspace_size() == 0);
}

HOPPER_TEST("gemm_tma_wgmma is right at the ends of TMA's ranges") {
  const auto with = [](Dims input, Dims kernel, Dims dilation, Dims padding, Dims padding_end, Dims stride) {
    return forced({.in_channels = 8,
                   .out_channels = 8,
                   .input = input,
                   .kernel = kernel,
                   .stride = stride,
                   .padding = padding,
                   .padding_end = padding_end,
                   .dilation = dilation});
  };
  check_convs(backend.runtime(),
              {with({140, 3}, {3, 1}, {64, 1}, {0}, {0}, {1}),
               with({3, 9}, {1, 2}, {1, 255}, {0, 128}, {0, 127}, {1}),
               with({2, 2}, {1}, {1}, {128, 0}, {127, 0}, {8, 1}),
               with({5, 4, 3}, {2, 1, 2}, {31, 1, 16}, {16, 0, 16}, {15, 0, 0}, {1}),
               with({2, 2, 2}, {1}, {1}, {16, 0, 0}, {0, 15, 0}, {1}),
               with({33000}, {2}, {32768}, {0}, {0}, {8}), with({9}, {2}, {65535}, {32768}, {32767}, {1})},
              Tiles::first_choice);
}

TEST_CASE("gemm_tma_wgmma says why it cannot serve") {
  const auto refuses = [](std::string_view why, const ConvDescriptor& descriptor,
                          std::string_view target = "h100") {
    return throws(ErrorKind::unsupported, {"gemm_tma_wgmma", why}, [&] { plan_on(target, descriptor); });
  };
  const ConvDescriptor base{.in_channels = 16, .out_channels = 16, .input = {140, 140}, .kernel = {3}};
  const auto changed = [&](const auto& change) {
    ConvDescriptor copy = base;
    change(copy);
    return copy;
  };
  CHECK(refuses("sm_80", base, "a100"));
  CHECK(refuses("sm_100", base, "b200"));
  CHECK(refuses("\"groups\" is 2", changed([](auto& d) { d.groups = 2; })));
  CHECK(refuses("stride of at most 8", changed([](auto& d) { d.stride = {9}; })));
  CHECK(refuses("-128 to 127", changed([](auto& d) { d.dilation = {65}; })));
  CHECK(refuses("-128 to 127", changed([](auto& d) { d.padding = {129}; })));
  CHECK(refuses("tf32", changed([](auto& d) { d.dtype = DType::f32; })));
  CHECK(refuses("f64", changed([](auto& d) { d.dtype = DType::f64; })));
  CHECK(refuses("multiple of 16", changed([](auto& d) { d.tile = {{"BLOCK_N", 7}}; })));
  CHECK(refuses("registers", changed([](auto& d) { d.tile = {{"BLOCK_M", 256}, {"BLOCK_N", 256}}; })));
  CHECK(refuses("shared memory", changed([](auto& d) { d.tile = {{"STAGES", 400}}; })));
}

}  // namespace kstamp::test
