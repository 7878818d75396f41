// What is special to direct_tiled: its tiles, its split reduction, its ways to load and store, and that it
// takes every problem.
#include <set>

#include "plan/access.hpp"
#include "plan/select.hpp"
#include "tests/conv/problems.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/throws.hpp"

namespace kstamp::test {
namespace {

ConvDescriptor forced(ConvDescriptor descriptor, Tile tile = {}) {
  descriptor.strategy = "direct_tiled";
  descriptor.tile = std::move(tile);
  return descriptor;
}

/// Exact f32, channels first, with a square filter that keeps the image's size.
ConvDescriptor planar(i64 in_channels, i64 out_channels, Dims input, i64 kernel) {
  return {.dtype = DType::f32,
          .layout = Layout::channels_first,
          .in_channels = in_channels,
          .out_channels = out_channels,
          .input = input,
          .kernel = {kernel},
          .padding = {kernel / 2},
          .epilogue = {scale_shift, silu}};
}

ConvDescriptor stem(DType dtype, i64 size, i64 kernel) {
  ConvDescriptor d = planar(3, 32, {size, size}, kernel);
  d.dtype = dtype;
  d.layout = Layout::channels_last;
  d.stride = {2};
  return d;
}

std::vector<Tile> candidates(const ConvDescriptor& descriptor, const Target& target) {
  const Problem problem = descriptor;
  std::vector<Tile> tiles;
  detail::for_each_choice(detail::Access::op(problem), target, {}, [&](detail::Choice& choice) {
    tiles.push_back(choice.tile);
    return false;
  });
  return tiles;
}

Tile tile_on(std::string_view target, const ConvDescriptor& descriptor) {
  return detail::first_choice(detail::Access::op(descriptor), Target::named(target)).tile;
}

}  // namespace

KERNEL_TEST("direct_tiled is right with each candidate tile") {
  ConvDescriptor grouped = planar(20, 42, {5, 6, 3}, 2);
  grouped.dtype = DType::bf16;
  grouped.layout = Layout::channels_last;
  grouped.groups = 2;
  grouped.epilogue = {bias, residual};
  const Runtime runtime = backend.runtime();
  std::vector<ConvDescriptor> problems;
  for (ConvDescriptor d : {planar(23, 50, {7, 9}, 3), planar(132, 24, {6, 6}, 1), grouped}) {
    d.batch = 2;
    const std::vector<Tile> tiles = candidates(forced(d), runtime.target());
    // The emulator compiles slowly, so it takes a spread.
    for (std::size_t i = 0; i < tiles.size(); i += backend.pick<std::size_t>(5, 1)) {
      problems.push_back(forced(d, tiles[i]));
    }
  }
  check_convs(runtime, problems, Tiles::first_choice);
}

HOPPER_TEST("direct_tiled adds uneven shares of a cluster's steps, through any number of stages") {
  const ConvDescriptor d = planar(46, 20, {5, 7}, 3);
  const auto split = [&](i64 blocks, i64 stages) {
    return forced(d, {{"SPLIT_K", blocks}, {"BLOCK_K", 12}, {"STAGES", stages}});
  };
  check_convs(backend.runtime(), {split(3, 2), split(8, 3), split(8, 5)}, Tiles::first_choice);
}

KERNEL_TEST("direct_tiled keeps a last tile out of the next row and the next image") {
  ConvDescriptor d = planar(5, 24, {3, 40}, 3);
  d.batch = 2;
  d.tensors["output"].strides = {24 * 3 * 48, 3 * 48, 48, 1};
  check_convs(backend.runtime(),
              {forced(d, {{"BLOCK_N", 16}, {"BLOCK_OW", 16}}), forced(d, {{"BLOCK_N", 7}, {"BLOCK_OW", 50}})},
              Tiles::first_choice);
}

KERNEL_TEST("direct_tiled takes stems, long filters, depthwise filters and no channels") {
  ConvDescriptor long_filter = planar(2, 3, {700}, 601);
  long_filter.dtype = DType::f64;
  long_filter.dynamic = {"input"};
  ConvDescriptor depthwise = planar(6, 6, {9, 9}, 3);
  depthwise.groups = 6;
  check_convs(backend.runtime(),
              {forced(stem(DType::f16, 21, 7)), forced(stem(DType::f32, 21, 3)), forced(long_filter),
               forced(depthwise), forced(planar(0, 5, {4, 4}, 3))},
              Tiles::first_choice);
}

EMULATED_TEST("direct_tiled is right without cp.async") {
  check_convs(emulated("t4"), {forced(planar(23, 50, {7, 9}, 3)), forced(planar(70, 24, {6, 6}, 1))},
              Tiles::first_choice);
}

TEST_CASE("direct_tiled does not spill, on any architecture") {
  ConvDescriptor wide = planar(64, 128, {80, 80}, 3);
  wide.batch = 8;
  ConvDescriptor doubles = wide;
  doubles.dtype = DType::f64;
  ConvDescriptor dynamic = wide;
  dynamic.dynamic = {"input"};
  const std::vector<std::pair<std::string, ConvDescriptor>> cases{{"sm_75", wide},
                                                                  {"sm_80", doubles},
                                                                  {"sm_89", stem(DType::f16, 224, 7)},
                                                                  {"sm_90a", dynamic},
                                                                  {"sm_100", planar(512, 64, {20, 20}, 3)},
                                                                  {"sm_120", wide}};
  for (const auto& [target, descriptor] : cases) {
    const Runtime runtime({.target = Target::named(target)});
    const Plan plan = Plan::select(runtime, forced(descriptor));
    CHECK_MESSAGE(plan.kernels().at(0).spill_bytes == 0, to_string(plan.sku()));
    CHECK(plan.workspace_size() == 0);
  }
}

TEST_CASE("direct_tiled stores 16 bytes at a time in both layouts") {
  const Runtime runtime({.target = Target::named("h100")});
  for (const ConvDescriptor& descriptor : {stem(DType::f16, 64, 3), planar(3, 32, {32, 32}, 3)}) {
    const std::string ptx = Plan::select(runtime, forced(descriptor)).ptx(0);
    CHECK(ptx.find("st.global.v4") != std::string::npos);
  }
}

TEST_CASE("direct_tiled works out the rest of a pinned tile, or says what is wrong with it") {
  ConvDescriptor d = planar(64, 96, {40, 40}, 3);
  for (const DType dtype : {DType::f16, DType::f32, DType::f64}) {
    d.dtype = dtype;
    for (const i64 channels : {16, 32, 64, 128}) {
      for (const i64 columns : {16, 32, 64, 128}) {
        const Tile tile = tile_on("h100", forced(d, {{"BLOCK_N", channels}, {"BLOCK_OW", columns}}));
        CHECK((tile.at("BLOCK_N") == channels && tile.at("BLOCK_OW") == columns));
      }
    }
  }
  const auto refuses = [&](std::string_view target, const Tile& tile, std::string_view reason) {
    return throws(ErrorKind::unsupported, reason, [&] { tile_on(target, forced(d, tile)); });
  };
  CHECK(refuses("a100", {{"SPLIT_K", 2}}, "sm_80"));
  CHECK(refuses("h100", {{"THREAD_N", 3}}, "powers of two"));
  CHECK(refuses("h100", {{"BLOCK_K", 8}, {"STAGES", 1}}, "STAGES must be at least 2"));
  CHECK(refuses("h100", {{"STAGES", 4000}}, "shared memory"));
  CHECK(refuses("h100", {{"BLOCK_N", 4096}, {"BLOCK_OW", 4096}}, "threads"));
}

TEST_CASE("direct_tiled splits a long reduction with few outputs, and needs few tiles for all batches") {
  ConvDescriptor d = forced(planar(512, 64, {20, 20}, 3));
  CHECK(tile_on("h100", d).at("SPLIT_K") > 1);
  std::set<Tile> tiles;
  for (d.batch = 1; d.batch <= 200; d.batch += 1 + d.batch / 8) tiles.insert(tile_on("h100", d));
  CHECK(tiles.size() <= 9);
}

}  // namespace kstamp::test
