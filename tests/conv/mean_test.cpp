// The spatial mean that a convolution writes beside its output.
#include "kstamp/kstamp.hpp"
#include "ops/conv/geometry.hpp"
#include "plan/cost_model.hpp"
#include "tests/conv/problems.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/throws.hpp"
#include "tests/support/views.hpp"
#include "tune/trial/trial.hpp"

namespace kstamp::test {
namespace {

ConvDescriptor with_mean(Random& random, ConvDescriptor d) {
  d.mean_dtype = d.dtype == DType::f64 ? d.dtype : random.among({d.dtype, DType::f32});
  const Problem dense = d;
  if (random.one_in(3)) d.tensors["output_mean"] = random_view(random, dense.arguments().back());
  return d;
}

ConvDescriptor depthwise(const Dims& image) {
  return {.batch = 3,
          .in_channels = 40,
          .out_channels = 40,
          .input = image,
          .kernel = {3},
          .padding = {1},
          .groups = 40,
          .epilogue = {bias, silu},
          .mean_dtype = DType::f16};
}

KERNEL_TEST("depthwise adds up its own results") {
  Random random(41);
  std::vector<ConvDescriptor> problems{depthwise({7, 7}), depthwise({9, 40})};
  // Phases of unequal height leave some strips empty.
  problems.push_back(depthwise({9, 5}));
  problems.back().dilation = problems.back().padding = {2};
  problems.back().tile = {{"BLOCK_OH", 1}};
  while (problems.size() < backend.pick<std::size_t>(10, 40)) {
    ConvDescriptor d = random_conv(random, {.layouts = {Layout::channels_last}, .groups = false});
    d.groups = d.out_channels = d.in_channels;
    d.strategy = "depthwise";
    randomise_epilogue_and_views(random, d);
    if (forced_strategy_serves(d, backend.runtime().target())) problems.push_back(with_mean(random, d));
  }
  check_convs(backend.runtime(), problems, Tiles::random);
}

KERNEL_TEST("any convolution writes its mean") {
  Random random(42);
  std::vector<ConvDescriptor> problems;
  for (int i = 0; i < backend.pick(6, 24); ++i) {
    problems.push_back(with_mean(random, random_conv(random, {.most_channels = 40, .most_pixels = 80})));
    if (i % 3 == 0) problems.back().prologue = {gate};
  }
  check_convs(backend.runtime(), problems, Tiles::first_choice);
}

KERNEL_TEST("the mean is that of the results after the epilogue") {
  const Problem problem = ConvDescriptor{.batch = 2,
                                         .in_channels = 1,
                                         .out_channels = 1,
                                         .input = {4},
                                         .kernel = {1},
                                         .epilogue = {relu},
                                         .mean_dtype = DType::f32};
  const Plan plan = Plan::select(backend.runtime(), problem);
  detail::Checker checker(plan, {.edit_sample = [](std::size_t slot, detail::Sample& sample) {
                            sample.values = slot == detail::conv::input_slot
                                                ? std::vector<double>{1, -1, 2, 3, -4, 0, 0, 1}
                                                : std::vector<double>{2};
                          }});
  CHECK(checker.check(plan).passed);
  const std::vector<Expected> means = checker.expected(detail::conv::mean_slot);
  CHECK(means[0].value == 3);
  CHECK(means[1].value == 0.5);
}

KERNEL_TEST("neither output may be the memory of a prologue's tensor, nor of the other") {
  using namespace detail::conv;
  ConvDescriptor d = depthwise({7, 7});
  d.epilogue = {};
  d.prologue = {gate};
  const ConvPlan plan = ConvPlan::select(backend.runtime(), d);
  const detail::Op& op = detail::Access::op(plan.problem());
  const detail::TensorTools tools(detail::Access::state(plan));
  const std::vector<detail::Buffer> buffers = tools.make_arguments(op, op.signature().bounds(), {}, false);
  const detail::Buffer memory = tools.make_workspace(plan.workspace_size());
  const ConvArguments arguments{.input = buffers[input_slot].tensor,
                                .weight = buffers[weight_slot].tensor,
                                .output = buffers[output_slot].tensor,
                                .operands = {buffers[first_operand_slot].tensor},
                                .output_mean = buffers[mean_slot].tensor};
  const auto refuses = [&](std::string_view part, const auto& change) {
    ConvArguments wrong = arguments;
    change(wrong);
    return throws(ErrorKind::invalid_problem, part,
                  [&] { plan.run(nullptr, memory.as_workspace(plan.workspace_size()), wrong); });
  };
  CHECK(refuses("output is the same memory as input_gate",
                [](auto& a) { a.operands[0].data = a.output.data; }));
  CHECK(refuses("output_mean is the same memory as input_gate",
                [](auto& a) { a.output_mean = a.operands[0]; }));
  CHECK(refuses("output_mean is the same memory as output",
                [](auto& a) { a.output_mean.data = a.output.data; }));
  CHECK(refuses("output_mean is missing", [](auto& a) { a.output_mean = {}; }));
}

TEST_CASE("a depthwise kernel whose blocks have whole images needs no other launch for the mean") {
  ConvDescriptor d = depthwise({7, 7});
  d.batch = 256;
  const Problem problem = d;
  CHECK(detail::first_choice(detail::Access::op(problem), Target::named("h100")).recipe.launches.size() == 1);
  CHECK(Problem::from_json(problem.to_json()).arguments().back().shape == Dims{256, 40});
}

TEST_CASE("a wrong mean is refused with its cause") {
  ConvDescriptor d = depthwise({7, 7});
  d.mean_dtype = DType::f64;
  CHECK(throws(ErrorKind::invalid_problem, "accumulates in f32", [&] { return Problem(d); }));
  d.mean_dtype = DType::f32;
  d.epilogue = {bias.of("output_mean")};
  CHECK(throws(ErrorKind::invalid_problem, "the epilogue names too", [&] { return Problem(d); }));
}

}  // namespace
}  // namespace kstamp::test
