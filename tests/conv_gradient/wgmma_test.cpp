// The gradients on TMA and wgmma: phases, parts, folded stems, and TMA's limits.
#include "kstamp/workload.hpp"
#include "plan/access.hpp"
#include "plan/select.hpp"
#include "tests/conv/problems.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/repository.hpp"
#include "tests/support/throws.hpp"
#include "tune/trial/trial.hpp"

namespace kstamp::test {
namespace {

ConvDescriptor forced(ConvDescriptor descriptor) {
  descriptor.strategy = "gemm_tma_wgmma";
  return descriptor;
}

template <class Gradient>
std::vector<Problem> random_gradients(const Backend& backend, std::uint64_t seed, const Gradient& gradient) {
  Random random(seed);
  const ConvFamily family{.dtypes = {DType::f16, DType::bf16, DType::f32},
                          .tensor_cores = true,
                          .groups = false,
                          .most_channels = backend.pick(72, 280),
                          .most_pixels = backend.pick(120, 3000)};
  std::vector<Problem> problems;
  for (int left = backend.pick(12, 80); left > 0; --left)
    problems.push_back(gradient(random, forced(random_conv(random, family))));
  return problems;
}

}  // namespace

HOPPER_TEST("the data gradient on wgmma is right on random problems with random tiles") {
  check_passes(backend.runtime(), random_gradients(backend, 1, random_data_gradient), Tiles::random);
}

HOPPER_TEST("the weight gradient on wgmma is right on random problems with random tiles") {
  check_passes(backend.runtime(), random_gradients(backend, 2, random_weight_gradient), Tiles::random);
}

HOPPER_TEST("the data gradient on wgmma is right where phases have unequal taps, or none") {
  const auto with = [&](Dims kernel, Dims stride, Dims padding, Dims dilation, Tile tile) -> Problem {
    return data_gradient(forced({.batch = backend.pick(1, 40),
                                 .in_channels = 32,
                                 .out_channels = 24,
                                 .input = {35, 33},
                                 .kernel = kernel,
                                 .stride = stride,
                                 .padding = padding,
                                 .dilation = dilation,
                                 .tile = std::move(tile)}));
  };
  const Tile teams{{"BLOCK_M", 64}, {"TEAMS", 2}, {"STAGES", 2}};
  const std::vector<Plan> plans =
      check_passes(backend.runtime(),
                   {with({3}, {2}, {1}, {1}, teams), with({1}, {2}, {0}, {1}, teams),
                    with({3, 2}, {3, 4}, {7, 0}, {3, 2}, teams), with({9}, {9}, {0}, {1}, {}),
                    with({3}, {1}, {1}, {1}, {{"SPLIT_K", 4}})},
                   Tiles::first_choice);
  for (const Plan& plan : plans) CHECK(plan.workspace_size() == 0);
}

HOPPER_TEST("a TF32 data gradient of stride 1 can read its filter in place") {
  Random random(4);
  const ConvFamily family{.dtypes = {DType::f32},
                          .tensor_cores = true,
                          .groups = false,
                          .most_channels = backend.pick(140, 600),
                          .most_pixels = backend.pick(120, 3000)};
  std::vector<Problem> problems;
  while (std::ssize(problems) < backend.pick(6, 60)) {
    ConvDescriptor d = random_conv(random, family);
    d.stride = {1};
    d.strategy = "flipped_wgmma";
    const Problem problem = random_data_gradient(random, d);
    if (forced_strategy_serves(problem, Target::named("h100"))) problems.push_back(problem);
  }
  check_passes(backend.runtime(), problems, Tiles::random);

  const ConvDescriptor deep{.dtype = DType::f32,
                            .batch = 3,
                            .in_channels = 1000,
                            .out_channels = 1200,
                            .input = {3, 3},
                            .kernel = {1},
                            .math = Math::tf32};
  const Plan plan = check_passes(backend.runtime(), {data_gradient(deep)}, Tiles::first_choice)[0];
  CHECK(plan.kernels().size() == 1);
  CHECK(plan.workspace_size() == 0);
}

HOPPER_TEST("the weight gradient on wgmma is right in parts, in clusters, and for a stem") {
  const auto with = [&](i64 channels, Dims kernel, Tile tile) -> Problem {
    return weight_gradient(forced({.batch = backend.pick(3, 50),
                                   .in_channels = channels,
                                   .out_channels = 72,
                                   .input = {37, 41},
                                   .kernel = kernel,
                                   .stride = {2},
                                   .padding = {1},
                                   .tile = std::move(tile)}));
  };
  const std::vector<Plan> plans =
      check_passes(backend.runtime(),
                   {with(64, {1, 3}, {{"PARTS", 1}, {"BLOCK_N", 128}}), with(40, {2}, {{"PARTS", 3}}),
                    with(32, {1}, {{"PARTS", 200}, {"SPLIT_K", 2}}), with(3, {5}, {})},
                   Tiles::first_choice);
  CHECK(plans[0].workspace_size() == 0);
  for (const Plan& plan : plans) CHECK(plan.precision_guarantee().bit_stable);
}

HOPPER_TEST("a channels-first 1x1 weight gradient reads its operands in place") {
  Random random(3);
  std::vector<Problem> problems;
  while (std::ssize(problems) < backend.pick(6, 48)) {
    const DType dtype = std::array{DType::f16, DType::bf16, DType::f32}[problems.size() % 3];
    const Problem problem = random_weight_gradient(
        random, {.dtype = dtype,
                 .layout = Layout::channels_first,
                 .batch = random.between(1, backend.pick(4, 40)),
                 .in_channels = random.between(1, backend.pick(90, 600)),
                 .out_channels = random.between(1, backend.pick(90, 600)),
                 .input = {random.between(1, backend.pick(9, 30)), 4 * random.between(1, 6)},
                 .kernel = {1},
                 .math = dtype == DType::f32 ? Math::tf32 : Math::exact,
                 .strategy = "planar_wgmma"});
    if (forced_strategy_serves(problem, Target::named("h100"))) problems.push_back(problem);
  }
  for (const Plan& plan : check_passes(backend.runtime(), problems, Tiles::random))
    CHECK(plan.kernels()[0].template_name == "conv_gradient/weight_planar.cu");
}

// Cutting operands off, as the tensor cores do, gives a bias that only terms of one sign show.
HOPPER_TEST("every TF32 pass rounds its operands to nearest") {
  std::vector<Problem> problems;
  for (const Layout layout : {Layout::channels_last, Layout::channels_first}) {
    for (const auto& [kernel, stride] : {std::pair<i64, i64>{1, 1}, {1, 2}, {2, 2}, {3, 2}}) {
      const ConvDescriptor d{.dtype = DType::f32,
                             .layout = layout,
                             .batch = 2,
                             .in_channels = 32,
                             .out_channels = 64,
                             .input = {8, 8},
                             .kernel = {kernel},
                             .stride = {stride},
                             .math = Math::tf32};
      problems.insert(problems.end(), {data_gradient(forced(d)), weight_gradient(d)});
      if (backend.is_gpu) problems.insert(problems.end(), {d, data_gradient(d), weight_gradient(forced(d))});
    }
  }
  for (const Plan& plan : select_all(backend.runtime(), problems)) {
    const auto positive = [](std::size_t, detail::Sample& sample) { sample = {1, 1.5}; };
    const CheckResult result = detail::Checker(plan, {.edit_sample = positive}).check(plan);
    CHECK_MESSAGE(result.passed, (to_string(plan.sku()) + ": " + result.message));
  }
}

TEST_CASE("Hopper takes every gradient of ResNet-50 to wgmma, and copies only the stem's input") {
  for (const WorkloadRow& row : read_workload(repository_path("workloads/resnet50_backward.jsonl"))) {
    CAPTURE(row.name);
    const detail::Choice choice =
        detail::first_choice(detail::Access::op(row.problem), Target::named("h100"));
    CHECK(choice.strategy.ends_with("_wgmma"));
    const bool is_stem = row.problem.arguments()[0].shape[3] == 3;
    CHECK((choice.recipe.launches[0].kernel.entry == "conv_repack") == is_stem);
  }
}

TEST_CASE("the gradients on wgmma say why they cannot serve") {
  const auto refuses = [](std::string_view why, const Problem& problem, std::string_view target = "h100") {
    return throws(ErrorKind::unsupported, {"gemm_tma_wgmma", why},
                  [&] { detail::first_choice(detail::Access::op(problem), Target::named(target)); });
  };
  const auto changed = [&](const auto& change) {
    ConvDescriptor d = forced({.in_channels = 16, .out_channels = 16, .input = {300, 300}, .kernel = {3}});
    change(d);
    return d;
  };
  for (const auto& [why, d] : std::vector<std::pair<std::string, ConvDescriptor>>{
           {"\"groups\" is 2", changed([](auto& d) { d.groups = 2; })},
           {"-128 to 127", changed([](auto& d) { d.dilation = {65}; })},
           {"-128 to 127", changed([](auto& d) { d.padding = {140}; })},
           {"multiple of 16", changed([](auto& d) {
              d.tile = {{"BLOCK_N", 7}};
            })}}) {
    CHECK(refuses(why, data_gradient(d)));
    CHECK(refuses(why, weight_gradient(d)));
  }
  CHECK(refuses("sm_80", data_gradient(changed([](auto&) {})), "a100"));
  CHECK(refuses("tf32", weight_gradient(changed([](auto& d) { d.dtype = DType::f32; }))));
  CHECK(refuses("at most 4096", data_gradient(changed([](auto& d) { d.stride = {65}; }))));
}

TEST_CASE("a forward wgmma family that cannot serve a data gradient says why") {
  const auto refuses = [](std::string_view why, const ConvDescriptor& d) {
    return throws(ErrorKind::unsupported, {d.strategy, why},
                  [&] { detail::first_choice(detail::Access::op(data_gradient(d)), Target::named("h100")); });
  };
  const ConvDescriptor plain{.in_channels = 16, .out_channels = 16, .input = {30, 30}, .kernel = {3}};
  for (const char* strategy : {"halo_wgmma", "swapped_wgmma", "planar_wgmma", "stacked_wgmma"}) {
    ConvDescriptor strided = plain, grouped = plain, exact = plain;
    strided.strategy = grouped.strategy = exact.strategy = strategy;
    strided.stride = {2};
    grouped.groups = 4;
    CHECK(refuses("stride of 1", strided));
    CHECK(refuses("\"groups\" is 4", grouped));
    for (const DType dtype : {DType::f32, DType::f64}) {
      exact.dtype = dtype;
      CHECK(refuses("tensor cores", exact));
    }
  }
}

}  // namespace kstamp::test
