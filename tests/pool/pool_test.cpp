// Max and average pooling against literal results, and against their reference on random problems.
#include <cmath>
#include <limits>

#include "kstamp/pool.hpp"
#include "tests/support/expected.hpp"
#include "tests/support/throws.hpp"
#include "tests/support/tiles.hpp"
#include "tests/support/views.hpp"

namespace kstamp::test {
namespace {

using Values = std::vector<double>;
constexpr double infinity = std::numeric_limits<double>::infinity();

KERNEL_TEST("padding never wins, and ceil_mode keeps a last window that starts in the input") {
  MaxPoolDescriptor pool{.dtype = DType::f32, .channels = 1, .input = {5}, .kernel = {2}};
  CHECK(checked_values(backend.runtime(), pool, {-1, -2, -4, -3, -5}) == Values{-1, -3});
  pool.ceil_mode = true;
  CHECK(checked_values(backend.runtime(), pool, {-1, -2, -4, -3, -5}) == Values{-1, -3, -5});
  pool.padding = {1};
  CHECK(checked_values(backend.runtime(), pool, {-1, -2, -4, -3, -5}) == Values{-1, -2, -3});
}

KERNEL_TEST("a NaN wins its window, wherever it lies in it") {
  const double nan = std::numeric_limits<double>::quiet_NaN();
  for (const DType dtype : {DType::f16, DType::bf16, DType::f64}) {
    const MaxPoolDescriptor pool{.dtype = dtype, .channels = 2, .input = {4}, .kernel = {2}};
    const Values got =
        checked_values(backend.runtime(), pool, {nan, -infinity, 1, -infinity, 2, infinity, -nan, 3});
    CHECK(std::isnan(got[0]));
    CHECK(got[1] == -infinity);
    CHECK(std::isnan(got[2]));
    CHECK(got[3] == infinity);
  }
}

KERNEL_TEST("an average counts the padding if asked, and never what ceil_mode adds") {
  const auto averaged = [&](const AvgPoolDescriptor& pool) {
    return checked_values(backend.runtime(), pool, {6, 12, 18, 24});
  };
  AvgPoolDescriptor pool{
      .channels = 1, .input = {4}, .kernel = {3}, .stride = {2}, .padding = {1}, .ceil_mode = true};
  CHECK(averaged(pool) == Values{6, 18, 12});
  pool.count_include_pad = false;
  CHECK(averaged(pool) == Values{9, 18, 24});
  CHECK(averaged({.channels = 1, .input = {4}, .kernel = {3}, .stride = {1}, .padding_end = {2}}) ==
        Values{12, 18, 14, 8});
  CHECK(averaged({.channels = 1,
                  .input = {4},
                  .kernel = {2},
                  .stride = {1},
                  .padding = {2},
                  .padding_end = {0},
                  .dilation = {2},
                  .count_include_pad = false}) == Values{6, 12, 12, 18});
}

KERNEL_TEST("adaptive windows overlap where the extents do not divide") {
  const Values input{3, 9, 0, 6, 2};
  CHECK(checked_values(backend.runtime(), AvgPoolDescriptor{.channels = 1, .input = {5}, .adaptive = {3}},
                       input) == Values{6, 5, 4});
  CHECK(checked_values(backend.runtime(), MaxPoolDescriptor{.channels = 1, .input = {5}, .adaptive = {7}},
                       input) == Values{3, 9, 9, 0, 6, 6, 2});
}

template <class Descriptor>
Problem random_pool(Random& random, const Target& target, i64 scale) {
  Descriptor pool{.dtype = random.among({DType::f16, DType::f16, DType::bf16, DType::f32, DType::f64}),
                  .layout = random.among({Layout::channels_last, Layout::channels_first}),
                  .batch = random.between(1, 3),
                  .channels = random.among({1, 3, 4, 8, 12, 21, 40})};
  const i64 rank = random.among({1, 2, 2, 2, 3});
  const bool is_adaptive = random.one_in(4);
  for (i64 axis = 0; axis < rank; ++axis) {
    pool.input.push_back(random.between(1, scale * 24 / rank));
    if (is_adaptive) {
      pool.adaptive.push_back(random.between(1, 5));
      continue;
    }
    pool.kernel.push_back(random.between(1, 5));
    pool.stride.push_back(random.between(1, 3));
    pool.dilation.push_back(random.among({1, 1, 2}));
    const i64 reach = pool.dilation[axis] * (pool.kernel[axis] - 1) + 1;
    pool.padding.push_back(random.between(0, reach - 1));
    pool.padding_end.push_back(random.between(0, reach - 1));
    pool.input[axis] += reach;
  }
  pool.ceil_mode = !is_adaptive && random.one_in(2);
  if constexpr (std::is_same_v<Descriptor, AvgPoolDescriptor>) {
    pool.count_include_pad = random.one_in(2);
  } else if (!is_adaptive && random.one_in(3)) {
    pool.dynamic = {"input"};
  }
  const Problem dense = pool;
  for (const Argument& argument : dense.arguments()) {
    if (random.one_in(2)) pool.tensors[argument.name] = random_view(random, argument);
  }
  pool.tile = random.among(tiles_of(pool, "direct", target));
  return pool;
}

KERNEL_TEST("random pools are right in every tile, and their rows read back") {
  Random random(1);
  for (const char* target : {"h100", "sm_75"}) {
    const Runtime runtime = backend.runtime(target);
    std::vector<Problem> problems;
    for (int i = 0; i < backend.pick(4, 75); ++i) {
      problems.push_back(random_pool<MaxPoolDescriptor>(random, runtime.target(), backend.pick(1, 4)));
      problems.push_back(random_pool<AvgPoolDescriptor>(random, runtime.target(), backend.pick(1, 4)));
    }
    for (const Problem& problem : problems)
      CHECK(Problem::from_json(problem.to_json()).to_json() == problem.to_json());
    check_all(runtime, problems);
  }
}

TEST_CASE("a max pool's row has no field that it does not use, so that its tuning records apply") {
  CHECK(
      Problem(MaxPoolDescriptor{.channels = 8, .input = {9}, .kernel = {3}, .padding = {1}}).to_json() ==
      R"({"op": "max_pool", "dtype": "f16", "layout": "channels_last", "batch": 1, "channels": 8, "input": [9], )"
      R"("kernel": [3], "stride": [3], "padding": [1], "dilation": [1], "ceil_mode": false})");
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
  CHECK(refuses("less than the window", {.channels = 1, .input = {4}, .kernel = {3}, .padding = {3}}));
  CHECK(refuses("\"padding_end\" is [2]", {.channels = 1, .input = {4}, .kernel = {2}, .padding_end = {2}}));
  CHECK(refuses("\"kernel\" cannot go with", {.channels = 1, .input = {4}, .kernel = {2}, .adaptive = {2}}));
  CHECK(refuses("\"adaptive\" is [0]", {.channels = 1, .input = {4}, .adaptive = {0}}));
  CHECK(refuses("\"kernel\" spans 5", {.channels = 1, .input = {4}, .kernel = {5}}));
  CHECK(refuses("\"kernel\" is missing", {.channels = 1, .input = {4}}));
}

}  // namespace
}  // namespace kstamp::test
