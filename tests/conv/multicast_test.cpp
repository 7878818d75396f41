// Clusters whose blocks share their loads.
#include "plan/access.hpp"
#include "plan/cost_model.hpp"
#include "plan/tiles.hpp"
#include "tests/conv/problems.hpp"
#include "tests/support/backends.hpp"

namespace kstamp::test {

HOPPER_TEST("clusters that share their loads are right, over several rounds and with a spare tile") {
  std::vector<Problem> problems;
  for (const auto& [m, n] : {std::pair{2, 1}, {1, 2}, {2, 2}}) {
    ConvDescriptor d{.batch = backend.pick(3, 151),
                     .in_channels = 120,
                     .out_channels = 248,
                     .input = {10, 12},
                     .kernel = {1},
                     .strategy = "swapped_wgmma",
                     .tile = {{"BLOCK_M", 64},
                              {"BLOCK_N", 56},
                              {"TEAMS", m},
                              {"STAGES", 3},
                              {"CLUSTER_M", m},
                              {"CLUSTER_N", n}}};
    problems.insert(problems.end(), {d, data_gradient(d)});
    d.tile = {{"BLOCK_M", 64}, {"BLOCK_N", 64},  {"STAGES", 2},
              {"PARTS", 40},   {"CLUSTER_M", m}, {"CLUSTER_N", n}};
    d.strategy = "gemm_tma_wgmma";
    problems.emplace_back(weight_gradient(d));
    d.strategy = "planar_wgmma";
    d.layout = Layout::channels_first;
    problems.emplace_back(weight_gradient(d));
  }
  check_passes(backend.runtime(), problems, Tiles::first_choice);
}

TEST_CASE("a record or a pin that names no cluster gets none") {
  const Tile tile{{"BLOCK_M", 64}, {"BLOCK_N", 64}, {"CONSUMERS", 1}};
  const Problem problem = weight_gradient(
      {.batch = 32, .in_channels = 728, .out_channels = 728, .input = {26, 26}, .kernel = {1}, .tile = tile});
  const detail::Op& op = detail::Access::op(problem);
  const Target target = Target::named("h100");
  for (const detail::Choice& choice :
       {detail::named_choice(op, target, "gemm_tma_wgmma", tile).choice.value(),
        detail::first_choice(op, target)})
    CHECK(choice.tile.at("CLUSTER_M") * choice.tile.at("CLUSTER_N") == 1);
}

}  // namespace kstamp::test
