// The linear layer, and the strategy for few rows.
#include <cmath>
#include <limits>

#include "kstamp/workload.hpp"
#include "plan/select.hpp"
#include "tests/conv/problems.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/repository.hpp"
#include "tests/support/throws.hpp"

namespace kstamp::test {
namespace {

using Values = std::vector<double>;

LinearDescriptor random_linear(Random& random, i64 most_rows, i64 most_features) {
  LinearDescriptor d{.dtype = random.among({DType::f16, DType::f16, DType::bf16, DType::f32, DType::f64})};
  if (d.dtype == DType::f32 && random.one_in(2)) d.math = Math::tf32;
  const i64 rank = random.among<i64>({1, 1, 2, 3, 4});
  const auto most = static_cast<i64>(std::ceil(std::pow(real(most_rows), 1 / real(rank))));
  for (i64 axis = 0; axis < rank; ++axis) d.rows.push_back(random.between(1, most));
  for (i64* features : {&d.in_features, &d.out_features})
    *features = round_up(random.between(1, most_features), random.among<i64>({1, 2, 8, 8}));
  randomise_expression(random, d);
  return d;
}

std::string strategy_for(const Problem& problem, std::string_view target = "h100") {
  return detail::first_choice(detail::Access::op(problem), Target::named(target), {}).strategy;
}

std::string signature_of(const Problem& problem) {
  std::vector<std::string> arguments;
  for (const Argument& argument : problem.arguments())
    arguments.push_back(
        text("{}{}{}", argument.name, to_string(argument.shape), argument.is_constant ? " constant" : ""));
  return join(arguments, "; ");
}

}  // namespace

KERNEL_TEST("a small linear layer gives the values worked out separately") {
  const Values input{1, 2, 3, 4, 5, 6};
  const Values weight{1, 10, 100, -1, 0, 2};
  CHECK(checked_values(
            backend.runtime(),
            LinearDescriptor{.rows = {2}, .in_features = 3, .out_features = 2, .epilogue = {bias, residual}},
            {{"input", input}, {"weight", weight}, {"bias", {0.5, -1}}, {"residual", {1, 2, 3, 4}}}) ==
        Values{322.5, 6, 657.5, 11});
  // The gate belongs to the first axis, and the weight lies transposed.
  CHECK(checked_values(backend.runtime(),
                       LinearDescriptor{.rows = {2, 1},
                                        .in_features = 3,
                                        .out_features = 2,
                                        .epilogue = {gate},
                                        .tensors = {{"weight", {.strides = {1, 2}}}}},
                       {{"input", input}, {"weight", weight}, {"gate", {1, 2, -1, 3}}}) ==
        Values{321, 10, -654, 24});
}

KERNEL_TEST("an infinity in few rows stays in its own row") {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  const LinearDescriptor layer{.rows = {3},
                               .in_features = 3,
                               .out_features = 1,
                               .strategy = "few_rows",
                               .tile = {{"THREAD_M", 2}, {"THREAD_N", 2}, {"LANES", 4}}};
  CHECK(checked_values(backend.runtime(), layer,
                       {{"input", {1, 2, 3, infinity, 0, 0, 0, 0, 1}}, {"weight", {1, 2, 4}}}) ==
        Values{17, infinity, 4});
}

KERNEL_TEST("whatever select picks for a linear layer is right on random problems") {
  Random random(61);
  for (const char* target : {"h100", "a100"}) {
    std::vector<Problem> problems;
    for (int left = backend.pick(2, 60); left > 0; --left)
      problems.emplace_back(random_linear(random, backend.pick(60, 3000), backend.pick(48, 400)));
    check_passes(backend.runtime(target), problems, Tiles::first_choice);
  }
}

KERNEL_TEST("the GEMM strategies run a linear layer with random tiles") {
  Random random(62);
  const Runtime runtime = backend.runtime();
  std::vector<Problem> problems;
  for (const char* strategy : {"gemm_tma_wgmma", "swapped_wgmma", "gemm_async_mma", "direct_tiled"}) {
    int left = backend.pick(1, 12);
    for (int draws = 0; draws < 200 && left > 0; ++draws) {
      LinearDescriptor d = random_linear(random, backend.pick(60, 3000), backend.pick(48, 400));
      d.strategy = strategy;
      if ((left == 1 && d.rows.size() > 1) || !forced_strategy_serves(d, runtime.target())) continue;
      problems.emplace_back(d);
      --left;
    }
    CHECK_MESSAGE((left == 0 || runtime.target().compute_capability != 90), strategy);
  }
  check_passes(runtime, problems, Tiles::random);
}

KERNEL_TEST("few_rows is right with random tiles") {
  Random random(63);
  std::vector<Problem> problems;
  for (int left = backend.pick(5, 100); left > 0; --left) {
    LinearDescriptor d =
        random_linear(random, backend.pick(9, 70), random.among({12, backend.pick(60, 2500)}));
    d.strategy = "few_rows";
    problems.emplace_back(d);
  }
  // Warps that share a reduction, over several rounds of loads; and nothing to sum.
  problems.emplace_back(LinearDescriptor{.rows = {3},
                                         .in_features = 1101,
                                         .out_features = 5,
                                         .epilogue = {bias},
                                         .strategy = "few_rows",
                                         .tile = {{"LANES", 64}}});
  problems.emplace_back(
      LinearDescriptor{.rows = {2}, .out_features = 5, .epilogue = {bias}, .strategy = "few_rows"});
  check_passes(backend.runtime(), problems, Tiles::random);
}

KERNEL_TEST("few_rows reads a data gradient's weights where they lie") {
  Random random(64);
  std::vector<Problem> problems;
  for (int left = backend.pick(4, 40); left > 0; --left) {
    problems.emplace_back(random_data_gradient(
        random, {.dtype = random.among({DType::f16, DType::f32, DType::f64}),
                 .batch = random.between(1, 5),
                 .in_channels = random.between(1, backend.pick(9, 200)) * random.among({1, 2, 8}),
                 .out_channels = random.between(8, backend.pick(70, 900)),
                 .input = {1, random.between(1, 2)},
                 .kernel = {1},
                 .strategy = "few_rows"}));
  }
  check_passes(backend.runtime(), problems, Tiles::random);
  const ConvBackwardDataDescriptor excitation{
      .dtype = DType::f32, .in_channels = 96, .out_channels = 40, .input = {1, 1}, .kernel = {1}};
  CHECK(check_all(backend.runtime(), {excitation})[0].workspace_size() == 0);
}

GPU_TEST("the linear layers of the workload, and ones past 2^31 elements, are right") {
  std::vector<Problem> problems{
      LinearDescriptor{.rows = {1 << 23}, .in_features = 8, .out_features = 264},
      LinearDescriptor{.rows = {1}, .in_features = 1 << 14, .out_features = (1 << 17) + 3}};
  for (const WorkloadRow& row : read_workload(repository_path("workloads/linear.jsonl")))
    problems.push_back(row.problem);
  check_all(gpu(), problems);
}

TEST_CASE("few_rows is chosen where the arithmetic is little") {
  const auto layer = [](Dims rows, i64 in_features, i64 out_features, DType dtype = DType::f16) {
    return LinearDescriptor{
        .dtype = dtype, .rows = rows, .in_features = in_features, .out_features = out_features};
  };
  CHECK(strategy_for(layer({1}, 2048, 1000)) == "few_rows");
  CHECK(strategy_for(layer({64}, 1152, 48)) == "few_rows");
  CHECK(strategy_for(layer({16}, 2048, 1000, DType::f32)) == "few_rows");
  CHECK(strategy_for(layer({16}, 2048, 1000), "a100") == "few_rows");
  CHECK(strategy_for(layer({64}, 2048, 1000)).ends_with("wgmma"));
  CHECK(strategy_for(layer({1, 56, 56}, 96, 384)).ends_with("wgmma"));
  CHECK(strategy_for(ConvDescriptor{
            .batch = 64, .in_channels = 6, .out_channels = 144, .input = {1, 1}, .kernel = {1}}) ==
        "few_rows");
}

TEST_CASE("few_rows compiles for every architecture without a spill") {
  std::vector<Problem> problems;
  for (const DType dtype : {DType::bf16, DType::f64}) {
    problems.emplace_back(LinearDescriptor{.dtype = dtype,
                                           .rows = {4},
                                           .in_features = 2048,
                                           .out_features = 1000,
                                           .epilogue = {bias, residual},
                                           .strategy = "few_rows"});
  }
  for (const char* target : {"sm_75", "sm_80", "sm_120"}) {
    for (const Plan& plan : select_all(Runtime({.target = Target::named(target)}), problems))
      CHECK_MESSAGE((plan.kernels()[0].registers > 0 && plan.kernels()[0].spill_bytes == 0),
                    to_string(plan.sku()));
  }
}

TEST_CASE("a linear layer's tensors have its own rank, and its row reads back") {
  const std::string row =
      R"({"op": "linear", "dtype": "f16", "rows": [4, 7], "in_features": 6, "out_features": 10, "math": "exact", )"
      R"("epilogue": ["bias", "gate", "residual"], "output_dtype": "f32"})";
  CHECK(Problem::from_json(row).to_json() == row);
  CHECK(
      signature_of(Problem::from_json(row)) ==
      "input[4, 7, 6]; weight[10, 6] constant; bias[10]; residual[4, 7, 10]; output[4, 7, 10]; gate[4, 10]");
  const Problem matrix = LinearDescriptor{.rows = {4}, .in_features = 6, .out_features = 10};
  CHECK(signature_of(matrix) == "input[4, 6]; weight[10, 6] constant; output[4, 10]");
  CHECK(matrix.arguments()[2].preferred_strides == Dims{16, 1});
}

TEST_CASE("a wrong linear layer is refused with its cause") {
  const auto refused = [](std::string_view why, const LinearDescriptor& d) {
    return throws(ErrorKind::invalid_problem, why, [&] { return Problem(d); });
  };
  CHECK(refused("\"rows\" is [], but must have one to four", {.in_features = 1, .out_features = 1}));
  CHECK(refused("one to four", {.rows = {1, 2, 3, 4, 5}, .in_features = 1, .out_features = 1}));
  CHECK(refused("\"rows\" is [2, -1]", {.rows = {2, -1}, .in_features = 1, .out_features = 1}));
  CHECK(refused("\"in_features\" is -3", {.rows = {2}, .in_features = -3, .out_features = 1}));
  CHECK(refused("\"out_features\" is 4294967296",
                {.rows = {2}, .in_features = 1, .out_features = i64{1} << 32}));
  CHECK(refused("too large", {.rows = {1 << 30, 1 << 30, 1 << 30}, .in_features = 1, .out_features = 1}));
  CHECK(refused("\"math\" is tf32", {.rows = {2}, .in_features = 1, .out_features = 1, .math = Math::tf32}));
  CHECK(throws(ErrorKind::unsupported, "only a 1x1 filter", [] {
    strategy_for(ConvDescriptor{
        .in_channels = 8, .out_channels = 8, .input = {4}, .kernel = {3}, .strategy = "few_rows"});
  }));
}

}  // namespace kstamp::test
