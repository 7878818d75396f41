// What is special to patch_wgmma: patches at an image's edges, and the layouts that it reads in place.
#include "base/integer.hpp"
#include "plan/access.hpp"
#include "plan/select.hpp"
#include "tests/conv/problems.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/throws.hpp"

namespace kstamp::test {
namespace {

ConvDescriptor layer() {
  return {.dtype = DType::f32,
          .layout = Layout::channels_first,
          .batch = 2,
          .in_channels = 32,
          .out_channels = 48,
          .input = {20, 20},
          .kernel = {3},
          .padding = {1},
          .math = Math::tf32,
          .strategy = "patch_wgmma"};
}

/// Any extents, in rows whose pitch is a multiple of 16 bytes.
ConvDescriptor random_layer(Random& random, i64 most_channels, i64 most_extent) {
  ConvDescriptor d = layer();
  d.batch = random.between(1, 3);
  d.in_channels = 4 * random.between(1, most_channels / 4);
  d.out_channels = random.between(1, most_channels);
  d.input = d.kernel = d.stride = d.padding = d.padding_end = d.dilation = {};
  const bool pointwise = random.one_in(3);
  for (i64 axes = random.one_in(5) ? 1 : 2; axes > 0; --axes) {
    d.kernel.push_back(pointwise ? 1 : random.among<i64>({1, 2, 3, 3}));
    d.stride.push_back(pointwise ? 1 : random.among<i64>({1, 1, 2, 3}));
    d.dilation.push_back(random.among<i64>({1, 1, 2}));
    d.padding.push_back(pointwise ? 0 : random.between(0, 5));
    d.padding_end.push_back(pointwise ? 0 : random.between(0, 2));
    d.input.push_back(random.between(5, most_extent));
  }
  if (random.one_in(2)) d.input[d.input.size() - 1] = round_up(d.input[d.input.size() - 1], 4);
  randomise_epilogue_and_views(random, d);
  d.tensors.erase("weight");
  d.tensors["input"] = {Problem(d).arguments()[0].preferred_strides};
  return d;
}

}  // namespace

HOPPER_TEST("patch_wgmma is right on random problems with random tiles") {
  Random random(4);
  std::vector<ConvDescriptor> problems;
  for (int left = backend.pick(14, 120); left > 0; --left) {
    problems.push_back(random_layer(random, backend.pick(72, 200), backend.pick(18, 90)));
  }
  for (const Plan& plan : check_convs(backend.runtime(), problems, Tiles::random))
    CHECK(plan.workspace_size() == 0);
}

HOPPER_TEST("patch_wgmma is right where a block takes many tiles, and on flattened volumes") {
  std::vector<ConvDescriptor> problems(3, layer());
  problems[0].input = {61, 72};
  problems[0].tile = {{"BLOCK_M", 64}, {"BLOCK_N", 16}, {"TEAMS", 2}, {"BLOCKS_PER_SM", 1}, {"STAGES", 3}};
  problems[1].tile = {{"BLOCK_OH", 3}, {"BLOCK_OW", 12}, {"SPLIT_K", 2}};
  problems[2].input = {3, 6, 14};
  problems[2].kernel = {1};
  problems[2].padding = {0};
  problems[2].epilogue = {residual};
  // Pixels in pairs, with a last tile of channels and of pixels that is not full.
  problems.push_back(problems[2]);
  problems[3].out_channels = 21;
  problems[3].input = {6, 22};
  const std::vector<Plan> plans = check_convs(backend.runtime(), problems, Tiles::first_choice);
  CHECK(plans[3].source(0).find("PAIRED = true") != std::string::npos);
}

TEST_CASE("patch_wgmma is chosen where it can read in place, and says why where it cannot") {
  const auto choose = [](const auto& change) {
    ConvDescriptor descriptor = layer();
    change(descriptor);
    return detail::first_choice(detail::Access::op(descriptor), Target::named("h100")).strategy;
  };
  const auto refuses = [&](std::string_view why, const auto& change) {
    return throws(ErrorKind::unsupported, {"patch_wgmma", why}, [&] { choose(change); });
  };
  CHECK(choose([](auto& d) { d.strategy = ""; }) == "patch_wgmma");
  const std::string copying = choose([](auto& d) { d.strategy = "", d.input = {14, 14}; });
  CHECK((copying != "patch_wgmma" && copying.ends_with("_wgmma")));
  CHECK(refuses("tf32", [](auto& d) { d.math = Math::exact; }));
  CHECK(refuses("16 bytes", [](auto& d) { d.input = {14, 14}; }));
  CHECK(refuses("channels-first", [](auto& d) { d.layout = Layout::channels_last; }));
  CHECK(refuses("filters", [](auto& d) { d.in_channels = 3; }));
  CHECK(refuses("has 25", [](auto& d) { d.kernel = {5}; }));
  CHECK(refuses("dynamic", [](auto& d) { d.dynamic = {"input"}; }));
  CHECK(refuses("two spatial axes", [](auto& d) { d.input = {4, 4, 4}; }));
  CHECK(refuses("patch", [](auto& d) { d.tile = {{"BLOCK_OW", 6}}; }));
}

}  // namespace kstamp::test
