// What is special to planes_wgmma: any view of the input, the phases of a stride, and crews that take turns.
#include "api/access.hpp"
#include "api/select.hpp"
#include "tests/conv/problems.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/throws.hpp"

namespace kstamp::test {
namespace {

ConvDescriptor layer() {
  return {.dtype = DType::f32,
          .layout = Layout::channels_first,
          .batch = 2,
          .in_channels = 36,
          .out_channels = 72,
          .input = {14, 14},
          .kernel = {3},
          .padding = {1},
          .math = Math::tf32,
          .strategy = "planes_wgmma"};
}

ConvDescriptor random_layer(Random& random, i64 most_channels, i64 most_extent) {
  ConvDescriptor d = layer();
  d.batch = random.between(1, 3);
  d.in_channels = 4 * random.between(1, most_channels / 4);
  d.out_channels = random.between(1, most_channels);
  d.input = d.kernel = d.stride = d.padding = d.padding_end = d.dilation = {};
  for (i64 axes = random.one_in(5) ? 1 : 2; axes > 0; --axes) {
    d.kernel.push_back(random.among<i64>({axes == 2 ? 1 : 2, 2, 3, 3, 3, 5}));
    d.stride.push_back(random.among<i64>({1, 1, 2}));
    d.dilation.push_back(random.among<i64>({1, 1, 2}));
    d.padding.push_back(random.between(0, 5));
    d.padding_end.push_back(random.between(0, 2));
    d.input.push_back(random.between(9, most_extent));
  }
  randomise_epilogue_and_views(random, d);
  d.tensors.erase("weight");
  return d;
}

}  // namespace

HOPPER_TEST("planes_wgmma is right on random problems with random tiles") {
  Random random(5);
  std::vector<ConvDescriptor> problems;
  for (int left = backend.pick(9, 120); left > 0; --left)
    problems.push_back(random_layer(random, backend.pick(80, 200), backend.pick(18, 90)));
  for (const Plan& plan : check_convs(backend.runtime(), problems, Tiles::random))
    CHECK(plan.workspace_size() == 0);
}

HOPPER_TEST("planes_wgmma is right where a block takes many tiles, shares one, or loads in batches") {
  std::vector<ConvDescriptor> problems(4, layer());
  problems[0].input = {backend.pick(41, 131), 39};
  problems[0].out_channels = 24;
  problems[0].tile = {{"BLOCK_M", 64}, {"BLOCK_N", 24},      {"BLOCK_K", 16},
                      {"TEAMS", 2},    {"BLOCKS_PER_SM", 1}, {"CREWS", 4}};
  problems[1].input = {backend.pick(41, 131), 39};
  problems[1].in_channels = 20;
  problems[1].out_channels = 8;
  problems[1].tile = {{"BLOCK_N", 24},      {"BLOCK_OW", 8}, {"TEAMS", 1}, {"SPLIT_K", 1},
                      {"BLOCKS_PER_SM", 1}, {"CREWS", 2},    {"STAGES", 3}};
  problems[2].tile = {{"BLOCK_N", 104}, {"BLOCK_OH", 7}, {"BLOCK_OW", 14}, {"SPLIT_K", 4}};
  problems[3].input = {27, 30};
  problems[3].in_channels = 12;
  problems[3].stride = {2};
  problems[3].tile = {{"BLOCK_M", 128}, {"BLOCK_N", 144}, {"CREW_WARPS", 1}};
  check_convs(backend.runtime(), problems, Tiles::first_choice);
}

TEST_CASE("planes_wgmma says why it cannot serve") {
  const auto refuses = [](std::string_view why, const auto& change) {
    ConvDescriptor d = layer();
    change(d);
    return throws(ErrorKind::unsupported, {"planes_wgmma", why},
                  [&] { detail::first_choice(detail::Access::op(d), Target::named("h100")); });
  };
  CHECK(refuses("tf32", [](auto& d) { d.math = Math::exact; }));
  CHECK(refuses("filters", [](auto& d) { d.layout = Layout::channels_last; }));
  CHECK(refuses("has 49", [](auto& d) { d.kernel = {7}; }));
  CHECK(refuses("stride of 1 or 2", [](auto& d) { d.stride = {3}; }));
  CHECK(refuses("dynamic", [](auto& d) { d.dynamic = {"input"}; }));
  CHECK(refuses("BLOCK_K", [](auto& d) { d.tile = {{"BLOCK_K", 32}}; }));
  CHECK(refuses("CREW_WARPS", [](auto& d) { d.tile = {{"CREW_WARPS", 3}}; }));
  CHECK(refuses("at least CREWS", [](auto& d) { d.tile = {{"CREWS", 4}, {"STAGES", 3}}; }));
}

}  // namespace kstamp::test
