// Linear interpolation against literal results, and against its reference on random problems.
#include "kstamp/resize.hpp"

#include <cmath>
#include <limits>

#include "tests/support/expected.hpp"
#include "tests/support/throws.hpp"
#include "tests/support/tiles.hpp"
#include "tests/support/views.hpp"

namespace kstamp::test {
namespace {

using Values = std::vector<double>;

KERNEL_TEST("resize samples at pixel centres, at aligned corners, or where it is told") {
  const auto resized = [&](ResizeDescriptor d, const Values& input) {
    d.channels = 1;
    return checked_values(backend.runtime(), d, input);
  };
  CHECK(resized({.input = {2, 2}, .output = {4, 4}}, {0, 4, 8, 12}) ==
        Values{0, 1, 3, 4, 2, 3, 5, 6, 6, 7, 9, 10, 8, 9, 11, 12});
  CHECK(resized({.input = {4}, .output = {2}}, {0, 2, 4, 8}) == Values{1, 6});
  CHECK(resized({.input = {3}, .output = {5}, .align_corners = true}, {0, 2, 8}) == Values{0, 1, 2, 5, 8});
  CHECK(resized({.input = {2}, .output = {6}, .offset = {-1}, .divisor = {4}}, {4, 8}) ==
        Values{4, 4, 5, 6, 7, 8});
  CHECK(resized({.input = {2, 2, 2}, .output = {1}}, {0, 1, 2, 3, 4, 5, 6, 7}) == Values{3.5});
  constexpr i64 large = i64{1} << 40;
  const Values wide =
      resized({.input = {2}, .output = {3}, .step = {large + 1}, .divisor = {2 * large}}, {0, 2});
  CHECK(wide[1] == doctest::Approx(1));

  constexpr double infinity = std::numeric_limits<double>::infinity();
  const Values special = resized({.input = {6}, .output = {3}}, {infinity, 1, infinity, -infinity, 1, 2});
  CHECK(special[0] == infinity);
  CHECK(std::isnan(special[1]));
  CHECK(special[2] == 1.5);
}

ResizeDescriptor random_resize(Random& random, i64 scale) {
  ResizeDescriptor d{.dtype = random.among({DType::f16, DType::f16, DType::bf16, DType::f32, DType::f64}),
                     .layout = random.among({Layout::channels_last, Layout::channels_first}),
                     .batch = random.between(1, 3),
                     .channels = random.among({1, 3, 8, 12, 21, 40})};
  const i64 rank = random.among({1, 2, 2, 2, 3});
  const bool is_given = random.one_in(4);
  d.align_corners = !is_given && random.one_in(3);
  for (i64 axis = 0; axis < rank; ++axis) {
    d.input.push_back(random.among({random.between(1, scale * 12 / rank), i64{4}}));
    d.output.push_back(
        random.among({2 * d.input[axis], 4 * d.input[axis], random.between(1, scale * 24 / rank)}));
    if (!is_given) continue;
    d.step.push_back(random.between(-2, 7));
    d.offset.push_back(random.between(-9, 9));
    d.divisor.push_back(random.between(1, 8));
  }
  const Problem dense = d;
  for (const Argument& argument : dense.arguments()) {
    if (random.one_in(2)) d.tensors[argument.name] = random_view(random, argument);
  }
  return d;
}

KERNEL_TEST("random resizes are right in every tile, and their rows read back") {
  Random random(1);
  std::vector<Problem> problems;
  for (int i = 0; i < backend.pick(12, 200); ++i) {
    ResizeDescriptor d = random_resize(random, backend.pick(1, 5));
    d.tile = random.among(tiles_of(d, "direct", backend.runtime().target()));
    problems.emplace_back(d);
    CHECK(Problem::from_json(problems.back().to_json()).to_json() == problems.back().to_json());
  }
  // Channels-last with a padded pitch, to dense channels-first.
  problems.emplace_back(
      ResizeDescriptor{.batch = 2,
                       .channels = 5,
                       .input = {4, 4},
                       .output = {32, 32},
                       .tensors = {{"input", {{128, 32, 8, 1}}}, {"output", {{5120, 32, 1, 1024}}}}});
  check_all(backend.runtime(), problems);
}

TEST_CASE("a wrong resize names its field") {
  const auto refuses = [](std::string_view words, const ResizeDescriptor& d) {
    return throws(ErrorKind::invalid_problem, words, [&] { static_cast<void>(Problem(d)); });
  };
  CHECK(refuses("\"output\" is missing", {.input = {4, 4}}));
  CHECK(refuses("must be at least 1", {.input = {4}, .output = {0}}));
  CHECK(refuses("nothing to read", {.input = {0}, .output = {4}}));
  CHECK(refuses("\"step\" is [1, 1]", {.input = {4}, .output = {4}, .step = {1, 1}}));
  CHECK(refuses("\"divisor\" is [0]", {.input = {4}, .output = {4}, .divisor = {0}}));
  CHECK(refuses("\"offset\" is too large", {.input = {4}, .output = {4}, .offset = {i64{1} << 62}}));
  CHECK(refuses("\"align_corners\" cannot go",
                {.input = {4}, .output = {4}, .align_corners = true, .step = {1}}));
}

}  // namespace
}  // namespace kstamp::test
