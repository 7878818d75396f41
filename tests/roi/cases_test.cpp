// Results worked out from the definitions. Each must be what the reference wants and what every strategy
// gives.
#include <cmath>
#include <limits>

#include "kstamp/roi.hpp"
#include "ops/roi/roi.hpp"
#include "tests/support/backends.hpp"
#include "tune/trial/trial.hpp"

namespace kstamp::test {
namespace {

using namespace detail::roi;
using Values = std::vector<double>;

constexpr double nan = std::numeric_limits<double>::quiet_NaN();
constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double lowest = -std::numeric_limits<float>::max();

struct Case {
  Values input;
  Values rois;
  Values output;
  Values argmax{};
};

Values ramp(int count) {
  Values values;
  for (int i = 0; i < count; ++i) values.push_back(i);
  return values;
}

void check_values(const std::vector<Expected>& expected, const Values& wanted, double tolerance) {
  REQUIRE(expected.size() == wanted.size());
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    const double value = expected[i].value;
    const bool agrees = value == wanted[i] ||
                        std::abs(value - wanted[i]) <= tolerance * std::abs(wanted[i]) ||
                        (std::isnan(value) && std::isnan(wanted[i]));
    CHECK_MESSAGE(agrees, text("element {} is {}, not {}", i, value, wanted[i]));
  }
}

/// For one channel; each case may have fewer boxes than the plan takes.
template <class Descriptor>
void check_cases(const Backend& backend, Descriptor descriptor, const std::vector<Case>& cases) {
  descriptor.channels = 1;
  descriptor.num_rois = 16;
  std::vector<Problem> problems;
  for (const char* strategy : {"gather", "direct"}) {
    descriptor.strategy = strategy;
    problems.push_back(descriptor);
  }
  const std::vector<Plan> plans = select_all(backend.runtime(), problems);
  for (const Case& given : cases) {
    const auto edit = [&](std::size_t slot, detail::Sample& sample) {
      sample.values = slot == input_slot ? given.input : given.rois;
    };
    const detail::Sizes sizes{descriptor.batch, static_cast<i64>(given.rois.size() / 5)};
    detail::Checker checker(plans[0], {.sizes = sizes, .edit_sample = edit});
    INFO(text("case {} of {}", &given - cases.data(), problems[0].to_json()));
    for (const Plan& plan : plans) {
      const CheckResult result = checker.check(plan);
      CHECK_MESSAGE(result.passed, text("{}: {}", plan.sku().strategy, result.message));
    }
    check_values(checker.expected(output_slot), given.output, given.argmax.empty() ? 1e-6 : 0);
    if (!given.argmax.empty()) check_values(checker.expected(argmax_slot), given.argmax, 0);
  }
}

const Values bad_boxes{
    5,        0,    0,         3,        3,    // No such image,
    1,        0,    0,         3,        3,    //
    -1,       0,    0,         3,        3,    //
    nan,      0,    0,         3,        3,    //
    infinity, 0,    0,         3,        3,    //
    1e30,     0,    0,         3,        3,    //
    0,        nan,  nan,       nan,      nan,  // corners that are not finite,
    0,        0,    nan,       3,        3,    //
    0,        0,    0,         infinity, 3,    //
    0,        0,    -infinity, 3,        3,    //
    0,        9,    9,         12,       12,   // and boxes outside the image.
    0,        1e30, 0,         2e30,     3,    //
};

KERNEL_TEST("RoI pool takes each bin's first maximum") {
  Values ties(16, 1);
  ties[1] = ties[4] = ties[10] = ties[15] = 2;
  const Values whole{0, 0, 0, 3, 3};
  check_cases(backend, RoiPoolDescriptor{.input = {4, 4}, .pooled = {2, 2}},
              {
                  {ramp(16), whole, {5, 7, 13, 15}, {5, 7, 13, 15}},
                  {ties, whole, {2, 1, 1, 2}, {1, 2, 8, 10}},
                  // Three pixels in two bins: both have the middle one.
                  {ramp(16), {0, 0, 0, 2, 2}, {5, 6, 9, 10}, {5, 6, 9, 10}},
                  // Halves round away from zero: columns -1 to 1, and row 3.
                  {ramp(16), {0, -0.5, 2.5, 0.5, 2.5}, {12, 13, 12, 13}, {12, 13, 12, 13}},
                  // An inverted box is its first pixel.
                  {ramp(16), {0, 2, 1, 0, 0}, {6, 6, 6, 6}, {6, 6, 6, 6}},
                  {ramp(16), {0, 2, 2, 5, 5}, {15, 0, 0, 0}, {15, -1, -1, -1}},
                  {ramp(16), {0, 0, 0, 1e30, 1e30}, {15, 0, 0, 0}, {15, -1, -1, -1}},
                  // The image index is truncated.
                  {ramp(16), {-0.5, 0, 0, 3, 3}, {5, 7, 13, 15}, {5, 7, 13, 15}},
                  {ramp(16), bad_boxes, Values(48, 0), Values(48, -1)},
              });
}

KERNEL_TEST("NaN and -inf never win in RoI pool") {
  const Values input{nan, -3, nan, nan, nan, -infinity, -infinity, infinity};
  for (const DType dtype : {DType::f32, DType::f64, DType::f16, DType::bf16}) {
    const double start = size_of(dtype) == 2 ? -infinity : lowest;
    check_cases(backend, RoiPoolDescriptor{.dtype = dtype, .input = {1, 8}, .pooled = {1, 4}},
                {{input, {0, 0, 0, 7, 0}, {-3, start, start, infinity}, {1, -1, -1, 7}}});
  }
}

KERNEL_TEST("RoI pool keeps all bits of an f64, and starts at -FLT_MAX there too") {
  const Values input{1, 1 + 0x1p-40, 1 + 0x1p-52, 1, -1e300, -1e300, 1e300, 1e301};
  check_cases(backend, RoiPoolDescriptor{.dtype = DType::f64, .input = {1, 8}, .pooled = {1, 4}},
              {{input, {0, 0, 0, 7, 0}, {1 + 0x1p-40, 1 + 0x1p-52, lowest, 1e301}, {1, 2, -1, 7}}});
}

KERNEL_TEST("RoI pool finds a bin's edges in the boxes' type") {
  // In f32, 7 * (57 / 7) is a little over 57, so the last bin has one pixel more.
  for (const DType dtype : {DType::f32, DType::f16, DType::f64}) {
    const Values last_pixels{8, 16, 24, 32, 40, 48, dtype == DType::f64 ? 56.0 : 57.0};
    check_cases(backend,
                RoiPoolDescriptor{.dtype = dtype, .input = {1, 60}, .pooled = {1, 7}, .spatial_scale = 0.25},
                {{ramp(60), {0, 0, 0, 224, 0}, last_pixels, last_pixels}});
  }
}

// Interpolating the ramp at (y, x) gives 4 y + x.
KERNEL_TEST("aligned RoI align shifts a box and does not widen it") {
  Values holed = ramp(16);
  holed[0] = nan;
  check_cases(backend,
              RoiAlignDescriptor{.input = {4, 4}, .pooled = {1, 2}, .sampling_ratio = 2, .aligned = true},
              {
                  {ramp(16), {0, 1, 1, 1.25, 1.25}, {3.0625, 3.1875}},
                  {ramp(16), {0, 0, 0, 4, 4}, {6.5, 8.5}},
                  {ramp(16), {0, 4, 4, 0, 0}, {8.5, 6.5}},
                  // Columns -2, -1, 0 and 1 of row 1: the first is outside, but counts.
                  {ramp(16), {0, -2, 1.5, 2, 1.5}, {2, 4.5}},
                  // Columns 2, 3, 4 and 5: the third is the last one inside.
                  {ramp(16), {0, 2, 1.5, 6, 1.5}, {6.5, 3.5}},
                  {holed, {0, 0, 0, 4, 4}, {nan, 8.5}},
                  {ramp(16), {0, -3e38, -3e38, 3e38, 3e38}, {0, 0}},
                  {ramp(16), bad_boxes, Values(24, 0)},
              });
}

KERNEL_TEST("unaligned RoI align widens a box to one pixel") {
  check_cases(backend, RoiAlignDescriptor{.input = {4, 4}, .pooled = {1, 2}},
              {
                  {ramp(16), {0, 1, 1, 1.25, 1.25}, {7.25, 7.75}},
                  {ramp(16), {0, 1, 1, 0, 0}, {7.25, 7.75}},
                  {ramp(16), bad_boxes, Values(24, 0)},
              });
}

KERNEL_TEST("adaptive RoI align takes about one sample a pixel, and skips those outside the image") {
  Values spike(16, 0);
  spike[5] = 1;
  constexpr double far = 1 << 20;
  check_cases(backend, RoiAlignDescriptor{.input = {4, 4}, .pooled = {1, 1}, .aligned = true},
              {
                  {spike, {0, 0, 0, 3, 3}, {1.0 / 9}},
                  // Three samples 0.75 apart, at -0.125, 0.625 and 1.375, on row 1.
                  {spike, {0, 0, 1, 2.25, 2}, {1.25 / 3}},
                  // No samples at all.
                  {ramp(16), {0, 2, 2, 2, 2, 0, 3, 3, 1, 1, 0, 3, 1, 1, 3}, {0, 0, 0}},
                  // 2^42 samples, of which those at -1 to 4 along both axes meet the image.
                  {Values(16, 1), {0, -far, -far, far, far}, {36 / (4 * far * far)}},
                  {ramp(16), {0, -1e9, -1e9, 1e9, 1e9, 0, 0, 0, 1e30, 1e30, 0, -3e38, 0, 3e38, 3}, {0, 0, 0}},
              });
}

struct GradientCase {
  Values grad_output;
  Values rois;
  Values grad_input;
  Values argmax{};
};

/// As `check_cases`, with the first choice and the first deterministic one.
template <class Descriptor>
void check_gradients(const Backend& backend, Descriptor descriptor, const std::vector<GradientCase>& cases) {
  descriptor.channels = 1;
  descriptor.num_rois = 4096;
  const Runtime runtime = backend.runtime();
  const std::vector<Plan> plans{Plan::select(runtime, descriptor),
                                Plan::select(runtime, descriptor, {.deterministic = true})};
  for (const GradientCase& given : cases) {
    const auto edit = [&](std::size_t slot, detail::Sample& sample) {
      sample.values = slot == grad_output_slot ? given.grad_output
                      : slot == rois_slot      ? given.rois
                                               : given.argmax;
    };
    const detail::Sizes sizes{descriptor.batch, static_cast<i64>(given.rois.size() / 5)};
    detail::Checker checker(plans[0], {.sizes = sizes, .edit_sample = edit});
    INFO(text("case {} of {}", &given - cases.data(), plans[0].problem().to_json()));
    for (const Plan& plan : plans) {
      const CheckResult result = checker.check(plan);
      CHECK_MESSAGE(result.passed, text("{}: {}", plan.sku().strategy, result.message));
    }
    check_values(checker.expected(plans[0].arguments().size() - 1), given.grad_input, 1e-6);
  }
}

KERNEL_TEST("RoI pool's gradient goes to the pixels that argmax names, in f32 until it is written") {
  const Values whole{0, 0, 0, 2, 1};
  check_gradients(
      backend, RoiPoolBackwardDescriptor{.dtype = DType::bf16, .input = {2, 3}, .pooled = {2, 2}},
      {
          {{1, 2, 4, 8}, whole, {1, 0, 2, 0, 12, 0}, {0, 2, 4, 4}},
          {{1, 2, 4, 8}, whole, {0, 6, 0, 0, 0, 9}, {5, 1, 1, 5}},
          {{nan, 2, infinity, 8}, whole, {0, 0, 2, infinity, 8, 0}, {-1, 2, 3, 4}},
          {{1, 2, 4, 8}, whole, Values(6, 0), {6, -2, 0x1p31 - 1, -0x1p31}},
          // In bf16, 256 + 1 is 256.
          {{256, 1, 1, 1, 1, 1, 1, 0}, {0, 0, 0, 0, 0, 0, 0, 0, 0, 0}, {262, 0, 0, 0, 0, 0}, Values(8, 0)},
          // Only the last two of these boxes count: they miss the image, but are not bad.
          {Values(48, 1), bad_boxes, {0, 8, 0, 0, 0, 0}, Values(48, 1)},
          {{}, {}, Values(6, 0), {}},
      });
}

KERNEL_TEST("RoI align's gradient spreads each bin over its samples' pixels") {
  constexpr double far = 1 << 20;
  check_gradients(
      backend,
      RoiAlignBackwardDescriptor{.input = {2, 4}, .pooled = {1, 2}, .sampling_ratio = 2, .aligned = true},
      {
          // Columns 0, 1, 2 and 3 of both rows, forwards and backwards.
          {{4, 8}, {0, 0, 0, 4, 2}, {1, 1, 2, 2, 1, 1, 2, 2}},
          {{4, 8}, {0, 4, 2, 0, 0}, {2, 2, 1, 1, 2, 2, 1, 1}},
          {{infinity, 8}, {0, 0, 0, 4, 2}, {infinity, infinity, 2, 2, infinity, infinity, 2, 2}},
          // All samples at row 0.25 and column 1.5.
          {{3, 5}, {0, 2, 0.75, 2, 0.75}, {0, 3, 3, 0, 0, 1, 1, 0}},
          // Columns -2, -1, 0 and 1 of row 1, then columns 2, 3, 4 and 5 of row 0.
          {{2, 4, 8, 16}, {0, -2, 1.5, 2, 1.5, 0, 2, 0.5, 6, 0.5}, {0, 0, 4, 12, 3, 2, 0, 0}},
          {Values(24, nan), bad_boxes, Values(8, 0)},
          {{}, {}, Values(8, 0)},
      });
  constexpr double share = 1 / (4 * far * far);
  check_gradients(backend, RoiAlignBackwardDescriptor{.input = {1, 3}, .pooled = {1, 1}},
                  {
                      // Widened to one pixel, with its sample at column 1.5.
                      {{2}, {0, 1, 0, 1, 0}, {0, 1, 1}},
                      // Of 2^42 samples, those at rows -0.5 and 0.5 and columns -0.5 to 2.5 meet the image.
                      {{1}, {0, -far, -far, far, far}, {3 * share, 2 * share, 3 * share}},
                      {Values(12, nan), bad_boxes, Values(3, 0)},
                  });
}

}  // namespace
}  // namespace kstamp::test
