// Max pooling against literal results, and against its reference on random problems.
#include <cmath>
#include <limits>

#include "kstamp/pool.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/random.hpp"
#include "tests/support/throws.hpp"
#include "tune/trial/trial.hpp"

namespace kstamp::test {
namespace {

using Values = std::vector<double>;
constexpr double infinity = std::numeric_limits<double>::infinity();

/// What the reference wants, after the kernel was held to it.
Values pooled(const Runtime& runtime, const MaxPoolDescriptor& pool, const Values& input) {
  const Plan plan = Plan::select(runtime, pool);
  detail::Checker checker(plan, {.edit_sample = [&](std::size_t, detail::Sample& s) { s.values = input; }});
  const CheckResult result = checker.check(plan);
  CHECK_MESSAGE(result.passed, result.message);
  Values values;
  for (const Expected& expected : checker.expected(1)) values.push_back(expected.value);
  return values;
}

KERNEL_TEST("padding never wins, and ceil_mode keeps a last window that starts in the input") {
  MaxPoolDescriptor pool{.dtype = DType::f32, .channels = 1, .input = {5}, .kernel = {2}};
  CHECK(pooled(backend.runtime(), pool, {-1, -2, -4, -3, -5}) == Values{-1, -3});
  pool.ceil_mode = true;
  CHECK(pooled(backend.runtime(), pool, {-1, -2, -4, -3, -5}) == Values{-1, -3, -5});
  pool.padding = {1};
  CHECK(pooled(backend.runtime(), pool, {-1, -2, -4, -3, -5}) == Values{-1, -2, -3});
}

KERNEL_TEST("a NaN wins its window, wherever it lies in it") {
  const double nan = std::numeric_limits<double>::quiet_NaN();
  for (const DType dtype : {DType::f16, DType::bf16, DType::f64}) {
    const MaxPoolDescriptor pool{.dtype = dtype, .channels = 2, .input = {4}, .kernel = {2}};
    const Values got = pooled(backend.runtime(), pool, {nan, -infinity, 1, -infinity, 2, infinity, -nan, 3});
    CHECK(std::isnan(got[0]));
    CHECK(got[1] == -infinity);
    CHECK(std::isnan(got[2]));
    CHECK(got[3] == infinity);
  }
}

MaxPoolDescriptor random_pool(Random& random) {
  MaxPoolDescriptor pool{.dtype = random.among({DType::f16, DType::bf16, DType::f32, DType::f64}),
                         .layout = random.among({Layout::channels_last, Layout::channels_first}),
                         .batch = random.between(1, 3),
                         .channels = random.among({1, 3, 4, 8, 12, 40}),
                         .ceil_mode = random.one_in(2)};
  const i64 rank = random.between(1, 3);
  for (i64 axis = 0; axis < rank; ++axis) {
    pool.kernel.push_back(random.between(1, 4));
    pool.stride.push_back(random.between(1, 3));
    pool.dilation.push_back(random.among({1, 1, 2}));
    pool.padding.push_back(random.between(0, pool.kernel[axis] / 2));
    pool.input.push_back(pool.dilation[axis] * pool.kernel[axis] + random.between(0, 20 / rank));
  }
  if (random.one_in(3)) pool.dynamic = {"input"};
  // Every other element of a wider tensor, or one that is off its alignment.
  const Argument view = Problem(pool).arguments()[random.between(0, 1)];
  if (random.one_in(3)) {
    for (const i64 stride : view.strides) pool.tensors[view.name].strides.push_back(2 * stride);
  } else if (random.one_in(2)) {
    pool.tensors[view.name].align = static_cast<i64>(size_of(pool.dtype));
  }
  return pool;
}

KERNEL_TEST("random max pools are right, and their rows read back") {
  Random random(1);
  std::vector<Problem> problems;
  for (int i = 0; i < backend.pick(10, 200); ++i) {
    problems.emplace_back(random_pool(random));
    CHECK(Problem::from_json(problems.back().to_json()).to_json() == problems.back().to_json());
  }
  check_all(backend.runtime(), problems);
}

KERNEL_TEST("a dynamic max pool runs smaller images") {
  for (const Layout layout : {Layout::channels_last, Layout::channels_first}) {
    const Plan plan = Plan::select(backend.runtime(), MaxPoolDescriptor{.layout = layout,
                                                                        .batch = 4,
                                                                        .channels = 8,
                                                                        .input = {16, 16},
                                                                        .kernel = {3},
                                                                        .stride = {2},
                                                                        .ceil_mode = true,
                                                                        .dynamic = {"input"}});
    for (const i64 side : {2, 7, 10}) {
      const CheckResult result = detail::Checker(plan, {.sizes = {{3, 1, side, side + 1}}}).check(plan);
      CHECK_MESSAGE(result.passed, result.message);
    }
  }
}

TEST_CASE("a wrong max pool names its field") {
  const auto refuses = [](std::string_view words, const MaxPoolDescriptor& pool) {
    return throws(ErrorKind::invalid_problem, words, [&] { static_cast<void>(Problem(pool)); });
  };
  CHECK(refuses("\"channels\" is -1", {.channels = -1, .input = {4}, .kernel = {2}}));
  CHECK(refuses("half of the window", {.channels = 1, .input = {4}, .kernel = {3}, .padding = {2}}));
  CHECK(refuses("\"kernel\" spans 5", {.channels = 1, .input = {4}, .kernel = {5}}));
  CHECK(refuses("\"kernel\" is missing", {.channels = 1, .input = {4}}));
}

}  // namespace
}  // namespace kstamp::test
