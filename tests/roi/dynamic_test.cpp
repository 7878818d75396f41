// Plans whose height and width are upper bounds. random_test.cpp has the random ones.
#include "kstamp/roi.hpp"
#include "ops/roi/roi.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/throws.hpp"
#include "tune/trial/trial.hpp"

namespace kstamp::test {
namespace {

Problem dynamic_row(std::string_view op, std::string_view fields) {
  return Problem::from_json(
      text(R"({{"op": "{}", "batch": 2, "num_rois": 9, "pooled": [3, 2], "dynamic": ["input"], {}}})", op,
           fields));
}

void check_at(const Runtime& runtime, const std::vector<Problem>& problems,
              const std::vector<Dims>& extents) {
  for (const Plan& plan : select_all(runtime, problems)) {
    for (const Dims& plane : extents) {
      const detail::TrialOptions options{.sizes = detail::Sizes{2, 9, plane[0], plane[1]}};
      const CheckResult result = detail::Checker(plan, options).check(plan);
      CHECK_MESSAGE(result.passed, text("{}\n{} at {}: {}", plan.problem().to_json(), to_string(plan.sku()),
                                        to_string(plane), result.message));
    }
  }
}

TEST_CASE("only a dynamic RoI row has the field, and it names only the input") {
  RoiAlignDescriptor d{.channels = 4, .input = {8, 9}, .num_rois = 2, .pooled = {2}};
  CHECK(Problem(d).to_json().find("dynamic") == std::string::npos);
  d.dynamic = {"Input", "input"};
  const std::string row = Problem(d).to_json();
  CHECK(row.find(R"(["input"])") != std::string::npos);
  CHECK(Problem::from_json(row).to_json() == row);
  d.dynamic = {"pooled"};
  CHECK(throws(ErrorKind::invalid_problem, R"("dynamic" names "pooled")", [&] { return Problem(d); }));
}

EMULATED_TEST("a dynamic RoI plan refuses features past its bounds") {
  const auto plan = RoiAlignPlan::select(emulated(), {.channels = 4,
                                                      .input = {8, 9},
                                                      .num_rois = 2,
                                                      .pooled = {2},
                                                      .strategy = "direct",
                                                      .dynamic = {"input"}});
  alignas(16) static float memory[1];
  const auto run = [&](i64 height, i64 width) {
    plan.run(nullptr, {},
             {.input = {memory, DType::f32, {1, 4, height, width}},
              .rois = {memory, DType::f32, {2, 5}},
              .output = {memory, DType::f32, {2, 4, 2, 2}}});
  };
  CHECK(throws(ErrorKind::invalid_problem, R"(Raise "input")", [&] { run(9, 1); }));
  CHECK(throws(ErrorKind::invalid_problem, R"(Raise "input")", [&] { run(1, 10); }));
}

KERNEL_TEST("every RoI strategy runs features smaller than its bounds") {
  const std::pair<const char*, const char*> strategies[] = {{"roi_pool", "gather"},
                                                            {"roi_align", "gather"},
                                                            {"roi_pool", "direct"},
                                                            {"roi_align", "direct"},
                                                            {"roi_pool_backward", "planes_atomic"},
                                                            {"roi_pool_backward", "planes_ordered"},
                                                            {"roi_align_backward", "tiles"}};
  std::vector<Problem> problems;
  for (const auto& [op, strategy] : strategies) {
    for (const char* layout : {"channels_first", "channels_last"}) {
      problems.push_back(dynamic_row(
          op, text(R"("dtype": "f16", "channels": {}, "input": [16, 64], "layout": "{}", "strategy": "{}")",
                   backend.pick(8, 136), layout, strategy)));
    }
  }
  check_at(backend.runtime(), problems, {{16, 64}, {11, 37}, {1, 1}, {5, 1}, {1, 6}, {0, 3}, {3, 0}});
}

KERNEL_TEST("RoI pool's gradient has as many bands as the call's planes need") {
  std::vector<Problem> problems;
  for (const char* strategy : {"planes_atomic", "planes_ordered"}) {
    problems.push_back(dynamic_row(
        "roi_pool_backward",
        text(R"("dtype": "f64", "channels": 2, "input": [256, 256], "strategy": "{}")", strategy)));
  }
  check_at(backend.runtime(), problems, {{131, 203}, {7, 9}});
}

}  // namespace
}  // namespace kstamp::test
