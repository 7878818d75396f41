// Reductions, softmax and norms against values worked out another way, and their refusals.
#include <cmath>
#include <limits>

#include "kstamp/norm.hpp"
#include "kstamp/reduce.hpp"
#include "kstamp/workload.hpp"
#include "plan/access.hpp"
#include "plan/cost_model.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/expected.hpp"
#include "tests/support/random.hpp"
#include "tests/support/repository.hpp"
#include "tests/support/throws.hpp"
#include "tune/trial/trial.hpp"

namespace kstamp::test {
namespace {

using Values = std::vector<double>;
constexpr double inf = std::numeric_limits<double>::infinity();
constexpr double nan = std::numeric_limits<double>::quiet_NaN();

void check_values(const std::vector<Expected>& got, const Values& wanted) {
  REQUIRE(got.size() == wanted.size());
  for (std::size_t i = 0; i < got.size(); ++i) {
    const bool agrees = std::isnan(wanted[i])
                            ? std::isnan(got[i].value)
                            : got[i].value == wanted[i] || std::abs(got[i].value - wanted[i]) < 1e-9;
    CHECK_MESSAGE(agrees, "element ", i, " is ", got[i].value, ", not ", wanted[i]);
  }
}

KERNEL_TEST("reductions give what their definitions do, and keep NaN") {
  const auto reduced = [&](Reduction reduction, const Dims& axes, const Values& input) {
    return checked_results(
        backend.runtime(),
        ReduceDescriptor{.dtype = DType::f32, .shape = {2, 2, 2}, .axes = axes, .reduction = reduction},
        {{"input", input}});
  };
  const Values counting{1, 2, 3, 4, 5, 6, 7, 8};
  check_values(reduced(Reduction::sum, {-1, 0}, counting), {14, 22});
  check_values(reduced(Reduction::mean, {1}, counting), {2, 3, 6, 7});
  check_values(reduced(Reduction::mean, {1}, {inf, inf, 1, -inf, nan, 0, 1, 1}), {inf, nan, nan, 0.5});
  check_values(reduced(Reduction::max, {2}, {nan, 1, 1, nan, -inf, -inf, -3, -2}), {nan, nan, -inf, -2});
  check_values(reduced(Reduction::min, {2}, {nan, 1, 1, nan, inf, inf, 3, 2}), {nan, nan, inf, 2});
}

KERNEL_TEST("softmax survives large values, and treats infinities as PyTorch does") {
  const Values input{1000, 1000, 999, -inf, 0, -inf, -inf, -inf, -inf, inf, 1, 2, 1, nan, -inf};
  const double sum = 2 + std::exp(-1.0);
  SoftmaxDescriptor softmax{.shape = {5, 3}, .axes = {1}};
  const auto then_nan = [](Values values) {
    values.resize(15, nan);
    return values;
  };
  check_values(checked_results(backend.runtime(), softmax, {{"input", input}}),
               then_nan({1 / sum, 1 / sum, 1 - 2 / sum, 0, 1, 0}));
  softmax.log = true;
  check_values(checked_results(backend.runtime(), softmax, {{"input", input}}),
               then_nan({-std::log(sum), -std::log(sum), -1 - std::log(sum), -inf, 0, -inf}));
}

KERNEL_TEST("a softmax's part that holds only minus infinity adds nothing") {
  Values input(512, -inf);
  input[300] = input[301] = -200;
  Values wanted(512, 0);
  wanted[300] = wanted[301] = 0.5;
  const SoftmaxDescriptor softmax{.dtype = DType::f32,
                                  .shape = {1, 512},
                                  .axes = {1},
                                  .strategy = "split",
                                  .tile = {{"COLUMNS", 1}, {"ROWS", 32}, {"ITEMS", 1}}};
  check_values(checked_results(backend.runtime(), softmax, {{"input", input}}), wanted);
}

KERNEL_TEST("norms give what their definitions do") {
  // The groups hold 1, 1, 3, 3 and 0, 8, 8, 0.
  GroupNormDescriptor group{
      .dtype = DType::f32, .channels = 4, .input = {2}, .groups = 2, .eps = 0, .epilogue = {scale_shift}};
  NamedValues tensors{{"input", {1, 1, 0, 8, 3, 3, 8, 0}}, {"scale", {1, 2, 3, 4}}, {"shift", {0, 0, 0, 10}}};
  check_values(checked_results(backend.runtime(), group, tensors), {-1, -2, -3, 14, 1, 2, 3, 6});
  group.layout = Layout::channels_first;
  tensors["input"] = {1, 3, 1, 3, 0, 8, 8, 0};
  check_values(checked_results(backend.runtime(), group, tensors), {-1, 1, -2, 2, -3, 3, 14, 6});

  LayerNormDescriptor layer{.dtype = DType::f32, .shape = {3, 2, 2}, .axes = 2, .eps = 3};
  const Values input{0, 0, 2, 2, 1000.1, 1000.1, 1000.1, 1000.1, 1, inf, 1, 1};
  check_values(checked_results(backend.runtime(), layer, {{"input", input}}),
               {-0.5, -0.5, 0.5, 0.5, 0, 0, 0, 0, nan, nan, nan, nan});
  layer.rms = true;
  check_values(
      checked_results(backend.runtime(), layer, {{"input", {0, 0, 0, 2, 1, 1, -1, 1, 1, inf, 1, 1}}}),
      {0, 0, 0, 1, 0.5, 0.5, -0.5, 0.5, 0, nan, 0, 0});
}

KERNEL_TEST(
    "a norm survives a mean of 1000 with a deviation of 0.1, where plain sums of squares fail the check") {
  const i64 pixels = backend.pick(1000, 200000);
  Random random(1);
  Values input(static_cast<std::size_t>(pixels) * 8);
  for (double& value : input) value = static_cast<float>(1000 + real(random.between(-1732, 1732)) * 1e-4);

  // Of the first group, with the best sums that f32 can hold.
  double sum = 0;
  double squares = 0;
  for (std::size_t i = 0; i < input.size(); ++i) {
    sum += i % 8 < 4 ? input[i] : 0;
    squares += i % 8 < 4 ? input[i] * input[i] : 0;
  }
  const auto mean = static_cast<float>(sum / real(4 * pixels));
  const float variance = static_cast<float>(squares / real(4 * pixels)) - mean * mean;
  const double plain = (input[0] - mean) / std::sqrt(std::max(variance, 0.0F) + 1e-5);

  GroupNormDescriptor norm{.dtype = DType::f32, .channels = 8, .input = {pixels}, .groups = 2};
  for (const char* strategy : {"fused", "split"}) {
    norm.strategy = strategy;
    const Expected first = checked_results(backend.runtime(), norm, {{"input", input}})[0];
    CHECK(first.slack < 2e-4);
    CHECK(std::abs(plain - first.value) > 100 * first.slack);
    // A first element far from the mean spoils sums that are shifted by it.
    Values with_outlier = input;
    with_outlier[0] = 0;
    checked_results(backend.runtime(), norm, {{"input", with_outlier}});
  }
  const LayerNormDescriptor layer{.dtype = DType::f32, .shape = {pixels / 25, 200}};
  CHECK(checked_results(backend.runtime(), layer, {{"input", input}})[0].slack < 1e-5);
}

KERNEL_TEST("a reduction's plan runs any smaller batch") {
  const std::vector<Problem> problems{
      ReduceDescriptor{.shape = {5, 7, 7, 24}, .axes = {1, 2}, .epilogue = {gate}},
      GroupNormDescriptor{.batch = 5, .channels = 16, .input = {300}, .groups = 4, .strategy = "split"}};
  for (const Plan& plan : select_all(backend.runtime(), problems)) {
    for (const i64 batch : {0, 1, 3}) {
      const CheckResult result = detail::Checker(plan, {.sizes = {{batch}}}).check(plan);
      CHECK_MESSAGE(result.passed, result.message);
    }
  }
}

KERNEL_TEST("a norm works in place, and a reduction refuses to") {
  const Runtime runtime = backend.runtime();
  jit::Device& device = device_of(runtime);
  // Each row is 1, 3, 1, 3, ..., and does not fit the registers of this tile.
  std::vector<float> values(std::size_t{3} * 1000);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = i % 2 == 0 ? 1 : 3;
  const std::size_t bytes = values.size() * sizeof(float);
  const jit::Memory memory = device.allocate(bytes);
  device.upload(memory.get(), values.data(), bytes);
  const Tensor tensor{memory.get(), DType::f32, {3, 1000}};
  LayerNormPlan::select(runtime, {.dtype = DType::f32,
                                  .shape = {3, 1000},
                                  .eps = 0,
                                  .tile = {{"COLUMNS", 2}, {"ROWS", 64}, {"ITEMS", 1}, {"CLUSTER", 1}}})
      .run(nullptr, {}, {.input = tensor, .output = tensor});
  device.download(values.data(), memory.get(), bytes);
  double worst = 0;
  for (std::size_t i = 0; i < values.size(); ++i) worst += std::abs(values[i] - (i % 2 == 0 ? -1.0 : 1.0));
  CHECK(worst < 0.01);

  const auto sum = ReducePlan::select(runtime, {.dtype = DType::f32, .shape = {3, 1000}, .axes = {1}});
  CHECK(throws(ErrorKind::invalid_problem, "output is the same memory as input", [&] {
    sum.run(nullptr, {}, {.input = tensor, .output = {memory.get(), DType::f32, {3, 1}}});
  }));
}

TEST_CASE("a wrong reduction or norm names its field") {
  const auto refuses = [](std::string_view words, const auto& descriptor) {
    return throws(ErrorKind::invalid_problem, words, [&] { static_cast<void>(Problem(descriptor)); });
  };
  CHECK(
      refuses("must be f16, bf16 or f32", ReduceDescriptor{.dtype = DType::f64, .shape = {4}, .axes = {0}}));
  CHECK(refuses("\"shape\" is [], but must have 1 to 6", ReduceDescriptor{.axes = {0}}));
  CHECK(refuses("cannot be negative", ReduceDescriptor{.shape = {4, -1}, .axes = {0}}));
  CHECK(refuses("at least one element", ReduceDescriptor{.shape = {4, 0}, .axes = {1}}));
  CHECK(refuses("too large", ReduceDescriptor{.shape = {i64{1} << 40, i64{1} << 40}, .axes = {1}}));
  CHECK(refuses("\"axes\" is empty", SoftmaxDescriptor{.shape = {4}}));
  CHECK(refuses("is -2 to 1", SoftmaxDescriptor{.shape = {4, 4}, .axes = {2}}));
  CHECK(refuses("names axis 1 twice", SoftmaxDescriptor{.shape = {4, 4}, .axes = {1, -1}}));
  CHECK(refuses("divide the 6 channels", GroupNormDescriptor{.channels = 6, .input = {4}, .groups = 4}));
  CHECK(refuses("\"input\" is []", GroupNormDescriptor{.channels = 6}));
  CHECK(refuses("\"eps\" is -1", GroupNormDescriptor{.channels = 6, .input = {4}, .eps = -1}));
  CHECK(refuses("the first is the batch", LayerNormDescriptor{.shape = {4, 4}, .axes = 2}));
  CHECK(refuses("\"output_dtype\" is f64", LayerNormDescriptor{.shape = {4, 4}, .output_dtype = DType::f64}));

  const auto refuses_tile = [](std::string_view words, const Tile& tile) {
    const Problem norm = GroupNormDescriptor{.channels = 40, .input = {64}, .groups = 4, .tile = tile};
    return throws(ErrorKind::unsupported, words,
                  [&] { detail::first_choice(detail::Access::op(norm), Target::named("a100")); });
  };
  CHECK(refuses_tile("multiple of 5", {{"COLUMNS", 4}, {"ROWS", 32}}));
  CHECK(refuses_tile("needs the clusters", {{"CLUSTER", 2}}));
}

TEST_CASE("the order and the sign of axes do not change a reduction's row") {
  CHECK(Problem(ReduceDescriptor{.shape = {2, 3, 4}, .axes = {-1, 1}}).to_json() ==
        Problem(ReduceDescriptor{.shape = {2, 3, 4}, .axes = {1, 2}}).to_json());
}

TEST_CASE("the batch is stamped into no kernel of a reduction") {
  for (const char* strategy : {"fused", "split"}) {
    const auto sources = [&](i64 batch, const Tile& tile) {
      const Problem norm = GroupNormDescriptor{.batch = batch,
                                               .channels = 64,
                                               .input = {64, 64},
                                               .groups = 8,
                                               .epilogue = {residual},
                                               .strategy = strategy,
                                               .tile = tile};
      const detail::Choice choice = detail::first_choice(detail::Access::op(norm), Target::named("h100"));
      std::string all;
      for (const detail::Launch& launch : choice.recipe.launches) all += jit::describe(launch.kernel);
      return std::pair(all, choice.tile);
    };
    const auto [of_one, tile] = sources(1, {});
    CHECK(sources(37, tile).first == of_one);
  }
}

GPU_TEST("the workloads of reductions and norms are right") {
  std::vector<Problem> problems;
  for (const char* file : {"workloads/reduce.jsonl", "workloads/norm.jsonl"}) {
    for (const WorkloadRow& row : read_workload(repository_path(file))) problems.push_back(row.problem);
  }
  check_all(gpu(), problems);
}

}  // namespace
}  // namespace kstamp::test
