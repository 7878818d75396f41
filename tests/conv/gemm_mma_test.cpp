// What is special to gemm_{sync,async,tma}_{cmma,mma}: their tiles, gathers, targets and refusals.
#include <set>

#include "plan/access.hpp"
#include "plan/select.hpp"
#include "tests/conv/problems.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/throws.hpp"

namespace kstamp::test {
namespace {

using Descriptors = std::vector<ConvDescriptor>;

const ConvDescriptor layer{.batch = 32,
                           .in_channels = 128,
                           .out_channels = 128,
                           .input = {28, 28},
                           .kernel = {3},
                           .padding = {1},
                           .epilogue = {scale_shift, residual, silu}};

ConvDescriptor forced(ConvDescriptor descriptor, std::string strategy, Tile tile = {}) {
  descriptor.strategy = std::move(strategy);
  descriptor.tile = std::move(tile);
  return descriptor;
}

/// The recipe is dropped, since it refers to the problem.
detail::Choice choice_on(std::string_view target, const Problem& problem, const Preference& preference = {}) {
  detail::Choice choice = first_choice(detail::Access::op(problem), Target::named(target), preference);
  choice.recipe.launches.clear();
  return choice;
}

std::vector<Tile> candidates_on(const Target& target, const Problem& problem) {
  std::vector<Tile> tiles;
  for_each_choice(detail::Access::op(problem), target, {}, [&](detail::Choice& choice) {
    tiles.push_back(choice.tile);
    return false;
  });
  return tiles;
}

/// Tails in every dimension, and more steps than stages.
Descriptors awkward_problems() {
  return {{.batch = 2,
           .in_channels = 40,
           .out_channels = 136,
           .input = {13, 11},
           .kernel = {3, 2},
           .padding = {1},
           .epilogue = {scale_shift, residual, silu}},
          {.dtype = DType::f32,
           .layout = Layout::channels_first,
           .batch = 3,
           .in_channels = 19,
           .out_channels = 37,
           .input = {4, 5, 9},
           .kernel = {2, 1, 3},
           .stride = {1, 1, 2},
           .padding = {1, 0, 2},
           .math = Math::tf32,
           .dynamic = {"input"},
           .epilogue = {bias, residual}},
          {.dtype = DType::bf16, .in_channels = 104, .out_channels = 67, .input = {300}, .kernel = {1}}};
}

/// Checks `count` tiles of each awkward problem that the target takes, spread over all its candidates.
void check_tiles(const Runtime& runtime, const std::string& loader, std::size_t count) {
  Descriptors problems;
  std::size_t turn = 0;
  for (const ConvDescriptor& problem : awkward_problems()) {
    if (problem.dtype != DType::f16 && runtime.target().compute_capability < 80) continue;
    for (const std::string tile : {"_mma", "_cmma"}) {
      const std::string strategy = "gemm_" + loader + tile;
      const std::vector<Tile> tiles = candidates_on(runtime.target(), forced(problem, strategy));
      ++turn;
      for (std::size_t i = 0; i < count; ++i)
        problems.push_back(
            forced(problem, strategy, tiles[(i * tiles.size() / count + 5 * turn) % tiles.size()]));
    }
  }
  check_convs(runtime, problems, Tiles::first_choice);
}

/// Each problem with ordinary loads, and with cp.async where the target has it.
Descriptors gathered(const Runtime& runtime, const Descriptors& problems) {
  Descriptors all;
  for (const ConvDescriptor& problem : problems) {
    const bool has_async = runtime.target().compute_capability >= 80;
    if (has_async || problem.dtype == DType::f16) all.push_back(forced(problem, "gemm_sync_mma"));
    if (has_async) all.push_back(forced(problem, "gemm_async_mma", problem.tile));
  }
  return all;
}

}  // namespace

KERNEL_TEST("gemm_sync is right over its tiles") {
  check_tiles(backend.runtime("t4"), "sync", backend.pick(2, 3));
}

HOPPER_TEST("gemm_tma is right over its tiles") { check_tiles(backend.runtime(), "tma", backend.pick(1, 3)); }

KERNEL_TEST("gemm_async is right over its tiles") {
  const Runtime runtime = backend.runtime("a100");
  const auto check = [&] { check_tiles(runtime, "async", backend.pick(1, 5)); };
  if (runtime.target().compute_capability >= 80) return check();
  CHECK(throws(ErrorKind::unsupported, "cp.async", check));
}

KERNEL_TEST("gemm_sync and gemm_async are right with few channels, groups, gaps and long filters") {
  const Runtime runtime = backend.runtime("a100");
  const Descriptors problems{
      {.batch = 2,
       .in_channels = 3,
       .out_channels = 24,
       .input = {17, 15},
       .kernel = {7},
       .stride = {2},
       .padding = {3}},
      {.dtype = DType::f32,
       .layout = Layout::channels_first,
       .in_channels = 3,
       .out_channels = 16,
       .input = {12, 9},
       .kernel = {3},
       .padding_end = {1},
       .math = Math::tf32},
      // A group's last tile must not spill into the next group, nor its last piece read that group's
      // channels.
      {.batch = 2,
       .in_channels = 36,
       .out_channels = 60,
       .input = {6, 7},
       .kernel = {3},
       .padding = {1},
       .groups = 3,
       .epilogue = {bias, residual},
       .tile = {{"WARPS", 2}, {"BLOCK_M", 96}, {"STAGES", 7}}},
      // Whole vectors are aligned here, but the last would reach into the gap.
      {.in_channels = 10,
       .out_channels = 8,
       .input = {70},
       .kernel = {33},
       .padding = {20},
       .dilation = {2},
       .tensors = {{"input", {.strides = {70 * 16, 16, 1}}}, {"weight", {.strides = {33 * 16, 16, 1}}}}}};
  for (const Plan& plan : check_convs(runtime, gathered(runtime, problems), Tiles::first_choice)) {
    if (plan.sku().strategy == "gemm_sync_mma") CHECK(plan.workspace_size() == 0);
  }
}

GPU_TEST("gemm_sync and gemm_async are right past 2^31 elements") {
  const ConvDescriptor problem{.batch = 3,
                               .in_channels = 16,
                               .out_channels = 16,
                               .input = {9, 9},
                               .kernel = {3},
                               .padding = {1},
                               .tensors = {{"input", {.strides = {(1LL << 30) + 64, 9 * 16, 16, 1}}},
                                           {"output", {.strides = {(1LL << 30) + 64, 9 * 16, 16, 1}}}}};
  check_convs(gpu(), gathered(gpu(), {problem}), Tiles::first_choice);
}

TEST_CASE("the gemm strategies compile for each target with no spill") {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"sm_75", "gemm_sync_mma"},   {"sm_75", "gemm_sync_cmma"}, {"sm_80", "gemm_async_mma"},
      {"sm_89", "gemm_async_cmma"}, {"sm_90a", "gemm_tma_cmma"}, {"sm_100", "gemm_tma_mma"},
      {"sm_120", "gemm_async_mma"}};
  std::vector<KernelInfo> kernels(cases.size());
  in_parallel(cases.size(), [&](std::size_t i) {
    const Runtime runtime(RuntimeOptions{.target = Target::named(cases[i].first)});
    kernels[i] = Plan::select(runtime, forced(layer, cases[i].second)).kernels().back();
  });
  for (std::size_t i = 0; i < cases.size(); ++i) {
    CAPTURE(cases[i].first);
    CHECK(kernels[i].spill_bytes == 0);
    CHECK(kernels[i].shared_bytes <= Target::named(cases[i].first).shared_per_block);
  }
}

TEST_CASE("each target gets its best gemm, and one that needs no workspace if asked") {
  CHECK(choice_on("t4", layer).strategy == "gemm_sync_mma");
  for (const char* target : {"a100", "l4", "b200", "rtx5090"})
    CHECK(choice_on(target, layer).strategy == "gemm_async_mma");

  ConvDescriptor misaligned = layer;
  misaligned.tensors = {{"input", {.align = 2}}};
  CHECK(choice_on("a100", misaligned).recipe.workspace_bytes > 0);
  for (const char* target : {"a100", "h100"})
    CHECK(choice_on(target, misaligned, {.max_workspace = 0}).strategy == "gemm_sync_mma");
}

TEST_CASE("200 batch sizes choose a handful of gemm tiles") {
  for (const char* target : {"t4", "a100"}) {
    std::set<Tile> tiles;
    ConvDescriptor problem = layer;
    for (problem.batch = 1; problem.batch <= 200; ++problem.batch)
      tiles.insert(choice_on(target, problem).tile);
    CHECK(tiles.size() <= 7);
  }
}

TEST_CASE("a gemm gives the tuner 20 to 60 tiles") {
  for (const char* target : {"t4", "a100", "l4"}) {
    const std::string strategy = choice_on(target, layer).strategy;
    const std::size_t count = candidates_on(Target::named(target), forced(layer, strategy)).size();
    CHECK(count >= 20);
    CHECK(count <= 60);
  }
}

TEST_CASE("the gemm strategies say why they cannot serve") {
  const auto refuses = [](const std::string& strategy, std::string_view target, std::string_view why,
                          const auto& change) {
    ConvDescriptor problem = forced(layer, strategy);
    change(problem);
    return throws(ErrorKind::unsupported, {strategy, why}, [&] { choice_on(target, problem); });
  };
  const auto as_it_is = [](ConvDescriptor&) {};
  const auto pin = [](Tile tile) { return [tile](ConvDescriptor& d) { d.tile = tile; }; };
  CHECK(refuses("gemm_async_mma", "t4", "sm_80 or later for cp.async, but the target is sm_75", as_it_is));
  CHECK(refuses("gemm_tma_cmma", "a100", "sm_90 or later for TMA, but the target is sm_80", as_it_is));
  CHECK(refuses("gemm_sync_mma", "t4", "sm_80 or later for bf16", [](auto& d) { d.dtype = DType::bf16; }));
  CHECK(refuses("gemm_sync_cmma", "a100", "tf32", [](auto& d) { d.dtype = DType::f32; }));
  CHECK(refuses("gemm_async_cmma", "a100", "f64", [](auto& d) { d.dtype = DType::f64; }));
  CHECK(refuses("gemm_sync_mma", "a100", "one input channel", [](auto& d) { d.in_channels = 0; }));
  CHECK(refuses("gemm_sync_mma", "a100", "has 7840000000", [](auto& d) { d.batch = 10'000'000; }));
  CHECK(refuses("gemm_tma_mma", "h100", "\"groups\" is 2", [](auto& d) { d.groups = 2; }));
  CHECK(refuses("gemm_tma_mma", "h100", "stride of at most 8", [](auto& d) { d.stride = {9}; }));
  CHECK(refuses("gemm_async_mma", "a100", "each group has 3 input channels", [](auto& d) {
    d.in_channels = 6;
    d.groups = 2;
  }));
  CHECK(refuses("gemm_async_mma", "a100", "but makes 48", pin({{"BLOCK_K", 24}})));
  CHECK(refuses("gemm_async_mma", "a100", "WARPS must be 2, 4 or 8", pin({{"WARPS", 3}})));
  CHECK(refuses("gemm_async_mma", "a100", "equal parts", pin({{"BLOCK_N", 7}})));
  CHECK(refuses("gemm_async_mma", "a100", "STAGES must be 2 to 16", pin({{"STAGES", 1}})));
  CHECK(refuses("gemm_sync_mma", "a100", "STAGES must be 2,", pin({{"STAGES", 3}})));
  CHECK(refuses("gemm_async_mma", "l4", "131072 bytes of shared memory, but the target has 101376",
                pin({{"BLOCK_M", 128}, {"BLOCK_N", 128}, {"BLOCK_K", 64}, {"STAGES", 4}})));
  CHECK(refuses("gemm_sync_mma", "a100", "registers",
                pin({{"BLOCK_M", 128}, {"BLOCK_N", 128}, {"BLOCK_K", 64}, {"WARPS", 4}})));
}

TEST_CASE("on Hopper, a thin 1x1 layer reads odd planes in place, and a deep one copies them for wgmma") {
  const auto all_passes_use = [](DType dtype, i64 channels, std::string_view suffix) {
    const ConvDescriptor d{.dtype = dtype,
                           .layout = Layout::channels_first,
                           .batch = 32,
                           .in_channels = channels,
                           .out_channels = channels,
                           .input = {45, 45},
                           .kernel = {1},
                           .math = dtype == DType::f32 ? Math::tf32 : Math::exact};
    const std::string row = Problem(d).to_json();
    for (const std::string op : {"conv", "conv_backward_data", "conv_backward_weight"}) {
      std::string changed = row;
      changed.replace(changed.find("conv"), 4, op);
      const std::string strategy = choice_on("h100", Problem::from_json(changed)).strategy;
      CHECK_MESSAGE(strategy.ends_with(suffix), (changed + ": " + strategy));
    }
  };
  for (const DType dtype : {DType::f16, DType::f32}) {
    all_passes_use(dtype, 40, "_mma");
    all_passes_use(dtype, 1024, "_wgmma");
  }
}

TEST_CASE("a pinned tile means the same strategy where mma.sync is ranked with wgmma") {
  const ConvDescriptor d{.layout = Layout::channels_first,
                         .batch = 8,
                         .in_channels = 64,
                         .out_channels = 64,
                         .input = {14, 14},
                         .kernel = {1},
                         .tile = {{"WARPS", 4}, {"STAGES", 3}}};
  CHECK(choice_on("h100", d).strategy == "gemm_async_mma");
}

}  // namespace kstamp::test
