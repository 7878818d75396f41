// What is special to stem: each way of reading a line, blocks that take many tiles, and what lies beside a
// window.
#include <algorithm>
#include <cmath>
#include <limits>

#include "base/integer.hpp"
#include "ops/conv/geometry.hpp"
#include "plan/access.hpp"
#include "plan/select.hpp"
#include "tests/conv/problems.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/throws.hpp"
#include "tune/trial/trial.hpp"

namespace kstamp::test {
namespace {

ConvDescriptor layer() {
  return {.batch = 2,
          .in_channels = 3,
          .out_channels = 64,
          .input = {24, 40},
          .kernel = {7},
          .stride = {2},
          .padding = {3},
          .epilogue = {scale_shift, relu},
          .strategy = "stem"};
}

ConvDescriptor random_layer(Random& random, i64 most_pixels) {
  const ConvFamily family{.dtypes = {DType::f16, DType::bf16, DType::f32},
                          .tensor_cores = true,
                          .groups = false,
                          .most_channels = 150,
                          .most_pixels = most_pixels};
  for (;;) {
    ConvDescriptor d = random_conv(random, family);
    const std::size_t width = d.input.size() - 1;
    d.strategy = "stem";
    d.in_channels = random.among<i64>({1, 2, 3, 3, 3, 4, random.between(5, 8)});
    if (random.one_in(2)) d.input[width] = round_up(d.input[width], 8);
    if (random.one_in(2)) d.stride[width] = 2, d.dilation[width] = 1;
    i64 terms = d.in_channels;
    for (std::size_t axis = 0; axis <= width; ++axis) terms *= d.kernel[axis];
    randomise_epilogue_and_views(random, d);
    if (terms <= 160) return d;
  }
}

}  // namespace

HOPPER_TEST("stem is right on random problems with random tiles") {
  Random random(11);
  std::vector<ConvDescriptor> problems;
  for (int left = backend.pick(12, 160); left > 0; --left)
    problems.push_back(random_layer(random, backend.pick(300, 6000)));
  for (const Plan& plan : check_convs(backend.runtime(), problems, Tiles::random))
    CHECK(plan.workspace_size() == 0);
}

HOPPER_TEST("stem is right on the first layers of networks, where a block takes many tiles") {
  std::vector<ConvDescriptor> problems(4, layer());
  problems[1].dtype = DType::bf16;
  problems[1].layout = Layout::channels_first;
  problems[1].epilogue = {bias, residual};
  for (ConvDescriptor* d : {&problems[2], &problems[3]}) {
    d->batch = backend.pick(3, 9);
    d->out_channels = 32;
    d->input = {backend.pick(190, 320), backend.pick(120, 320)};
    d->kernel = {3};
    d->padding = {1};
    d->epilogue = {scale_shift, silu};
  }
  problems[2].tile = {{"BLOCK_OW", 16}, {"BLOCK_OH", 4}, {"STAGES", 3}, {"BLOCKS_PER_SM", 1}};
  problems[3].tile = {{"BLOCK_OW", 32}, {"BLOCK_OH", 4}, {"STAGES", 2}, {"BLOCKS_PER_SM", 1}};
  problems[3].dtype = DType::f32;
  problems[3].math = Math::tf32;
  problems[3].layout = Layout::channels_first;
  check_convs(backend.runtime(), problems, Tiles::first_choice);
}

HOPPER_TEST("stem keeps an infinity from the windows beside it") {
  std::vector<Problem> problems;
  // Windows that start in the middle of a word, that end there, and that are read term by term.
  for (const auto& [stride, padding] : {std::pair{2, 3}, {2, 2}, {1, 3}}) {
    ConvDescriptor d = layer();
    d.stride = {stride};
    d.padding = {padding};
    d.epilogue = {scale_shift};
    problems.push_back(d);
  }
  std::vector<double> input(2 * 24 * 40 * 3, 0.5);
  const auto edit = [&](std::size_t slot, detail::Sample& sample) {
    if (slot == detail::conv::input_slot) sample.values = input;
  };
  // The first and the last channel, at an even and an odd column each, with no window in common.
  for (std::size_t i = 0; i < 4; ++i)
    input[(12 * 40 + 6 + 9 * i) * 3 + i / 2 * 2] = std::numeric_limits<double>::infinity();

  for (const Plan& plan : select_all(backend.runtime(), problems)) {
    CAPTURE(plan.problem().to_json());
    detail::Checker checker(plan, {.edit_sample = edit});
    const CheckResult result = checker.check(plan);
    CHECK_MESSAGE(result.passed, result.message);
    const auto& expected = checker.expected(detail::conv::output_slot);
    CHECK(std::any_of(expected.begin(), expected.end(), [](const auto& e) { return std::isinf(e.value); }));
  }
}

GPU_TEST("stem is right past 2^31 elements") {
  if (gpu().target().compute_capability != 90) return;
  std::vector<ConvDescriptor> problems(2, layer());
  const i64 far = (i64{1} << 31) + 64;
  problems[0].tensors = {{"input", {.strides = {far, 120, 3, 1}}},
                         {"output", {.strides = {1280, far / 8, 64, 1}}}};
  problems[1].tensors = {{"input", {.strides = {120, far / 8 / 2 + 4, 3, 1}}},
                         {"output", {.strides = {far, 1280, 64, 1}}}};
  check_all(gpu(), {problems.begin(), problems.end()});
}

TEST_CASE("stem is chosen for few channels, and says why where it cannot serve") {
  const auto choose = [](const auto& change, const char* target = "h100") {
    ConvDescriptor descriptor = layer();
    change(descriptor);
    return detail::first_choice(detail::Access::op(descriptor), Target::named(target)).strategy;
  };
  const auto refuses = [&](std::string_view why, const auto& change, const char* target = "h100") {
    return throws(ErrorKind::unsupported, {"stem", why}, [&] { choose(change, target); });
  };
  CHECK(choose([](auto& d) { d.strategy = ""; }) == "stem");
  CHECK(choose([](auto& d) { d.strategy = "", d.input = {24, 6}; }) != "stem");
  CHECK(refuses(
      "sm_90a", [](auto&) {}, "a100"));
  CHECK(refuses("tf32", [](auto& d) { d.dtype = DType::f32; }));
  CHECK(refuses("there are 9", [](auto& d) { d.in_channels = 9; }));
  CHECK(refuses("groups", [](auto& d) { d.in_channels = d.groups = 2; }));
  CHECK(refuses("256 taps", [](auto& d) { d.kernel = {16}; }));
  CHECK(refuses("strides", [](auto& d) { d.stride = {2000}; }));
  CHECK(refuses("BLOCK_OW", [](auto& d) { d.tile = {{"BLOCK_OW", 24}}; }));
  CHECK(refuses("shared memory", [](auto& d) { d.tile = {{"BLOCK_OW", 512}, {"BLOCK_OH", 64}}; }));
}

}  // namespace kstamp::test
