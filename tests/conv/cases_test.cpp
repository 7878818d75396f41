// Convolutions with known answers, which pin the reference too, and the cases that have broken other
// libraries.
#include <cmath>
#include <limits>

#include "ops/conv/geometry.hpp"
#include "tests/conv/problems.hpp"
#include "tests/support/backends.hpp"
#include "tune/trial/trial.hpp"

namespace kstamp::test {
namespace {

using namespace detail::conv;
using Values = std::vector<double>;

constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();
constexpr double infinity = std::numeric_limits<double>::infinity();

/// Checks the plan against the reference on these inputs, and returns the reference's values.
Values outputs(const Runtime& runtime, const ConvDescriptor& descriptor,
               const std::map<std::size_t, Values>& inputs) {
  const Plan plan = Plan::select(runtime, descriptor);
  detail::Checker checker(plan, {.edit_sample = [&](std::size_t slot, detail::Sample& sample) {
                            sample.values = inputs.at(slot);
                          }});
  const CheckResult result = checker.check(plan);
  CHECK_MESSAGE(result.passed, (to_string(plan.sku()) + ": " + result.message));
  Values values;
  for (const Expected& expected : checker.expected(output_slot)) values.push_back(expected.value);
  return values;
}

/// The problem under each strategy that takes it.
std::vector<ConvDescriptor> under_every_strategy(const Runtime& runtime,
                                                 const std::vector<ConvDescriptor>& descriptors) {
  std::vector<ConvDescriptor> all;
  for (const ConvDescriptor& descriptor : descriptors) {
    const Problem problem = descriptor;
    for (const auto& strategy : detail::Access::op(problem).strategies(runtime.target())) {
      if (!strategy->refusal().empty()) continue;
      all.push_back(descriptor);
      all.back().strategy = strategy->name();
    }
  }
  return all;
}

}  // namespace

KERNEL_TEST("small convolutions give the values worked out by hand") {
  const Runtime runtime = backend.runtime();
  CHECK(outputs(runtime,
                {.dtype = DType::f32,
                 .in_channels = 1,
                 .out_channels = 1,
                 .input = {4},
                 .kernel = {2},
                 .padding = {0},
                 .padding_end = {1}},
                {{input_slot, {1, 2, 3, 4}}, {weight_slot, {1, 1}}}) == Values{3, 5, 7, 4});

  // The filter is not flipped; the stride is down the rows, and the dilation along them.
  CHECK(outputs(runtime,
                {.in_channels = 1,
                 .out_channels = 1,
                 .input = {3, 3},
                 .kernel = {2, 2},
                 .stride = {2, 1},
                 .padding = {1, 0},
                 .dilation = {1, 2}},
                {{input_slot, {1, 2, 3, 4, 5, 6, 7, 8, 9}}, {weight_slot, {1, 10, 100, -1}}}) ==
        Values{97, 755});

  ConvDescriptor grouped{
      .dtype = DType::f64, .in_channels = 4, .out_channels = 2, .input = {2}, .kernel = {1}, .groups = 2};
  const std::map<std::size_t, Values> inputs{{input_slot, {1, 2, 3, 4, 5, 6, 7, 8}},
                                             {weight_slot, {1, 10, 100, 1000}}};
  CHECK(outputs(runtime, grouped, inputs) == Values{21, 4300, 65, 8700});
  grouped.layout = Layout::channels_first;
  CHECK(outputs(runtime, grouped, inputs) == Values{31, 42, 7500, 8600});

  // (2 * 3 + 1) * -2 + 5 + 4 = -5, and then the slope.
  CHECK(outputs(runtime,
                {.in_channels = 1,
                 .out_channels = 1,
                 .input = {1},
                 .kernel = {1},
                 .epilogue = {bias, scale_shift, residual, leaky_relu(0.25), expr("x * x")}},
                {{input_slot, {2}},
                 {weight_slot, {3}},
                 {bias_slot, {1}},
                 {scale_slot, {-2}},
                 {shift_slot, {5}},
                 {residual_slot, {4}}}) == Values{1.5625});
}

KERNEL_TEST("steps that read tensors give the values worked out by hand") {
  // Two images of two pixels, whose two channels are the input and its negative.
  const auto results = [&](std::vector<EpilogueStep> steps, EpilogueOperands operands,
                           std::map<std::size_t, Values> inputs, Layout layout = Layout::channels_last) {
    inputs.insert({{input_slot, {1, 2, 3, 4}}, {weight_slot, {1, -1}}});
    return outputs(backend.runtime(),
                   {.layout = layout,
                    .batch = 2,
                    .in_channels = 1,
                    .out_channels = 2,
                    .input = {2},
                    .kernel = {1},
                    .epilogue = std::move(steps),
                    .operands = std::move(operands)},
                   inputs);
  };
  constexpr std::size_t first = first_operand_slot;
  CHECK(results({gate}, {}, {{first, {2, 3, 5, 7}}}) == Values{2, -3, 4, -6, 15, -21, 20, -28});
  CHECK(results({gate}, {}, {{first, {2, 3, 5, 7}}}, Layout::channels_first) ==
        Values{2, 4, -3, -6, 15, 20, -21, -28});
  CHECK(results({prelu}, {}, {{first, {9, 0.5}}}) == Values{1, -0.5, 2, -1, 3, -1.5, 4, -2});
  CHECK(results({prelu}, {{"slope", {.per = Broadcast::scalar}}}, {{first, {0.25}}}) ==
        Values{1, -0.25, 2, -0.5, 3, -0.75, 4, -1});
  CHECK(results({residual, relu, residual.of("skip")}, {},
                {{residual_slot, {1, 2, 1, 1, 1, 5, 1, 1}}, {first, {10, 20, 30, 40, 50, 60, 70, 80}}}) ==
        Values{12, 21, 33, 40, 54, 62, 75, 80});
  // The tensors are arguments in the order of the code, and the bias serves both steps.
  CHECK(results({bias, expr("x * z - a * bias")},
                {{"a", {Broadcast::scalar}}, {"z", {Broadcast::image_channel, DType::f32}}},
                {{bias_slot, {1, 2}}, {first, {1, 10, 100, 2}}, {first + 1, {3}}}) ==
        Values{-1, 4, 0, -6, 397, -8, 497, -10});
}

KERNEL_TEST("an f16 convolution writes f32 that f16 could not hold") {
  // The check allows the roundings of f32, and 300 * 300 is past the largest f16.
  CHECK(outputs(backend.runtime(),
                {.in_channels = 1,
                 .out_channels = 1,
                 .input = {2},
                 .kernel = {1},
                 .epilogue = {bias},
                 .operands = {{"bias", {.dtype = DType::f32}}},
                 .output_dtype = DType::f32},
                {{input_slot, {300, 7}}, {weight_slot, {300}}, {bias_slot, {2048.25}}}) ==
        Values{92048.25, 4148.25});
}

KERNEL_TEST("each activation has its textbook values, keeps NaN and survives large numbers") {
  const Values x{-1, 2, 7, not_a_number, -60000, 60000, -12, -5, -3.5, -0.001, 0, 0.3};
  const std::vector<std::pair<EpilogueStep, Values>> table{
      {relu, {0, 2, 7}},
      {relu6, {0, 2, 6}},
      {leaky_relu(), {-0.01, 2, 7}},
      {silu, {-0.2689414213699951, 1.7615941559557646, 6.993622641639195}},
      {gelu, {-0.15865525393145707, 1.9544997361036416, 6.99999999999104}},
      {gelu_tanh, {-0.15880800939172324, 1.954597694087775, 7}},
      {sigmoid, {0.2689414213699951, 0.8807970779778823, 0.9990889488055994}},
      {hardswish, {-1.0 / 3, 5.0 / 3, 7}},
      {clamp(-0.5, 3), {-0.5, 2, 3}},
      {mish, {-0.30340146137410895, 1.9439589595339946, 6.999988379809741}}};
  std::vector<std::pair<ConvDescriptor, Values>> cases;
  std::vector<Problem> problems;
  for (const DType dtype : backend.pick<std::vector<DType>>(
           {DType::f16, DType::f64}, {DType::f16, DType::bf16, DType::f32, DType::f64})) {
    for (const auto& [step, wanted] : table) {
      cases.push_back({{.dtype = dtype,
                        .in_channels = 1,
                        .out_channels = 1,
                        .input = {std::ssize(x)},
                        .kernel = {1},
                        .epilogue = {step}},
                       wanted});
      problems.push_back(cases.back().first);
    }
  }
  select_all(backend.runtime(), problems);
  for (const auto& [descriptor, wanted] : cases) {
    const Values given = outputs(backend.runtime(), descriptor, {{input_slot, x}, {weight_slot, {1}}});
    for (std::size_t i = 0; i < wanted.size(); ++i)
      CHECK(given[i] == doctest::Approx(wanted[i]).epsilon(1e-12));
    CHECK(std::isnan(given[3]));
  }
}

KERNEL_TEST("each precision guarantee holds under every strategy") {
  const Runtime runtime = backend.runtime();
  const auto sum = [&](DType dtype, const Values& terms) {
    const ConvDescriptor dot{
        .dtype = dtype, .in_channels = std::ssize(terms), .out_channels = 1, .input = {1}, .kernel = {1}};
    const std::vector<ConvDescriptor> descriptors = under_every_strategy(runtime, {dot});
    for (const Plan& plan : select_all(runtime, {descriptors.begin(), descriptors.end()})) {
      const PrecisionGuarantee& promise = plan.precision_guarantee();
      CHECK((promise.operands == dtype && promise.math == Math::exact && promise.deterministic &&
             promise.bit_stable));
      CHECK(promise.accumulator == (dtype == DType::f64 ? DType::f64 : DType::f32));
    }
    Values result;
    for (const ConvDescriptor& descriptor : descriptors) {
      result = outputs(runtime, descriptor, {{input_slot, terms}, {weight_slot, Values(terms.size(), 1)}});
    }
    return result.at(0);
  };
  // Each of these sums is lost by a narrower accumulator, or by TF32 operands.
  Values wide(80, 0);
  wide[0] = 2048, wide[1] = 0.5, wide[79] = -2048;
  CHECK(sum(DType::f16, wide) == 0.5);
  CHECK(sum(DType::bf16, wide) == 0.5);
  CHECK(sum(DType::f32, {1 + 0x1p-14, -1}) == 0x1p-14);
  CHECK(sum(DType::f64, {1 + 0x1p-40, -1}) == 0x1p-40);
}

KERNEL_TEST("an infinity reaches only the outputs whose window holds it") {
  const ConvDescriptor descriptor{
      .in_channels = 8, .out_channels = 8, .input = {6, 5}, .kernel = {3}, .padding = {1}};
  Values input(6 * 5 * 8, 1);
  input[0] = infinity;
  const std::vector<ConvDescriptor> descriptors = under_every_strategy(backend.runtime(), {descriptor});
  select_all(backend.runtime(), {descriptors.begin(), descriptors.end()});
  for (const ConvDescriptor& forced : descriptors) {
    const Values values =
        outputs(backend.runtime(), forced, {{input_slot, input}, {weight_slot, Values(8 * 9 * 8, 1)}});
    CHECK(std::count(values.begin(), values.end(), infinity) == 4 * 8);
  }
}

KERNEL_TEST("the cases that have broken other libraries are right") {
  const std::vector<ConvDescriptor> cases{
      {.in_channels = 16, .out_channels = 16, .input = {140, 140}, .kernel = {3}, .dilation = {65}},
      {.in_channels = 104, .out_channels = 208, .input = {backend.pick(4, 64), 64}, .kernel = {1}},
      {.in_channels = 16,
       .out_channels = 16,
       .input = {9, 9},
       .kernel = {3},
       .tensors = {{"input", {.align = 2}}}},
      // A channel slice of a wider tensor, whose channels end within 16 bytes.
      {.batch = 2,
       .in_channels = 8,
       .out_channels = 19,
       .input = {5, 7},
       .kernel = {1},
       .tensors = {{"output", {{5 * 7 * 32, 7 * 32, 32, 1}}}}}};
  const Runtime runtime = backend.runtime();
  check_convs(runtime, backend.is_gpu ? under_every_strategy(runtime, cases) : cases, Tiles::first_choice);
}

KERNEL_TEST("a last tile spills neither into the next row nor into the next image") {
  std::vector<ConvDescriptor> cases;
  for (const std::int64_t pitch : {40, 48}) {
    cases.push_back({.dtype = DType::f32,
                     .layout = Layout::channels_first,
                     .batch = 2,
                     .in_channels = 3,
                     .out_channels = 24,
                     .input = {5, 40},
                     .kernel = {3},
                     .padding = {1},
                     .epilogue = {scale_shift, silu},
                     .strategy = "direct_tiled",
                     .tile = {{"BLOCK_N", 16}, {"BLOCK_OW", 16}},
                     .tensors = {{"output", {{24 * 5 * pitch, 5 * pitch, pitch, 1}}}}});
  }
  check_convs(backend.runtime(), cases, Tiles::first_choice);
}

KERNEL_TEST("empty tensors are a no-op, and an empty reduction is the epilogue of zero") {
  const Runtime runtime = backend.runtime();
  const std::vector<Plan> plans =
      check_convs(runtime,
                  {{.batch = 0, .in_channels = 8, .out_channels = 8, .input = {4, 4}, .kernel = {3}},
                   {.in_channels = 8, .out_channels = 0, .input = {4, 4}, .kernel = {3}},
                   {.in_channels = 0, .out_channels = 8, .input = {4, 4}, .kernel = {3}, .epilogue = {bias}},
                   {.in_channels = 8,
                    .out_channels = 8,
                    .input = {0, 4},
                    .kernel = {1},
                    .padding = {1},
                    .epilogue = {bias}}},
                  Tiles::first_choice);
  CHECK(plans[0].kernels().empty());
  CHECK(plans[1].kernels().empty());

  const Plan plan = Plan::select(
      runtime,
      ConvDescriptor{.batch = 4, .in_channels = 8, .out_channels = 8, .input = {4, 4}, .kernel = {3}});
  detail::Sizes none = detail::Access::op(plan.problem()).signature().bounds();
  none[batch_size] = 0;
  CHECK(detail::Checker(plan, {.sizes = none}).check(plan).passed);
}

GPU_TEST("convolutions past 2^31 elements are right") {
  const std::vector<ConvDescriptor> cases{{.layout = Layout::channels_first,
                                           .in_channels = 514,
                                           .out_channels = 1,
                                           .input = {2048, 2048},
                                           .kernel = {3},
                                           .padding = {1}},
                                          {.in_channels = 514,
                                           .out_channels = 1,
                                           .input = {2048, 2048},
                                           .kernel = {3},
                                           .stride = {4},
                                           .strategy = "direct_tiled"},
                                          {.batch = 2,
                                           .in_channels = 8,
                                           .out_channels = 264,
                                           .input = {2048, 2048},
                                           .kernel = {1},
                                           .epilogue = {residual}}};
  check_all(gpu(), {cases.begin(), cases.end()});
}

KERNEL_TEST("whatever select picks is right on random problems") {
  Random random(2);
  const ConvFamily family{.most_channels = backend.pick(48, 160), .most_pixels = backend.pick(100, 2000)};
  std::vector<ConvDescriptor> problems;
  for (int left = backend.pick(30, 200); left > 0; --left) problems.push_back(random_conv(random, family));
  check_convs(backend.runtime(), problems, Tiles::first_choice);
}

EMULATED_TEST("older and newer GPUs get right kernels too") {
  Random random(3);
  for (const char* target : {"t4", "a100", "rtx4090", "b200", "rtx5090"}) {
    std::vector<ConvDescriptor> problems;
    for (int left = 4; left > 0; --left)
      problems.push_back(random_conv(random, {.most_channels = 40, .most_pixels = 80}));
    check_convs(emulated(target), problems, Tiles::first_choice);
  }
}

}  // namespace kstamp::test
