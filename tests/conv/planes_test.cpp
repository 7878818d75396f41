// What is special to depthwise_planes: its windows, its runs of channels, and when it is chosen.
#include "plan/access.hpp"
#include "plan/select.hpp"
#include "tests/conv/problems.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/throws.hpp"

namespace kstamp::test {
namespace {

/// With a stride of 1 it keeps its input's shape.
ConvDescriptor planes(DType dtype, i64 channels, Dims input, i64 kernel = 3, i64 stride = 1, Tile tile = {}) {
  return {.dtype = dtype,
          .layout = Layout::channels_first,
          .batch = 2,
          .in_channels = channels,
          .out_channels = channels,
          .input = input,
          .kernel = {kernel},
          .stride = {stride},
          .padding = {kernel / 2},
          .groups = channels,
          .strategy = "depthwise_planes",
          .tile = std::move(tile)};
}

detail::Choice choice_of(const Problem& problem) {
  return detail::first_choice(detail::Access::op(problem), Target::named("h100"));
}

}  // namespace

KERNEL_TEST("depthwise_planes is right on random problems with random tiles") {
  Random random(5);
  const ConvFamily family{.layouts = {Layout::channels_first},
                          .groups = false,
                          .most_channels = backend.pick(20, 150),
                          .most_pixels = backend.pick(200, 3000)};
  std::vector<ConvDescriptor> problems;
  while (std::ssize(problems) < backend.pick(14, 120)) {
    ConvDescriptor d = random_conv(random, family);
    d.strategy = "depthwise_planes";
    d.groups = d.in_channels;
    d.out_channels = d.groups * random.among<i64>({1, 1, 1, 1, 2, 3});
    // Rows that take wide accesses.
    if (random.one_in(2)) d.input[d.input.size() - 1] = round_up(d.input[d.input.size() - 1], 8);
    randomise_epilogue_and_views(random, d);
    const auto view = d.tensors.find("input");
    if (view == d.tensors.end() || view->second.strides[d.input.size() + 1] == 1) problems.push_back(d);
  }
  check_convs(backend.runtime(), problems, Tiles::random);
}

KERNEL_TEST("depthwise_planes is right on networks' planes, directly and through shared memory") {
  std::vector<ConvDescriptor> problems;
  for (const int stages : {1, 2}) {
    const Tile tile{{"STAGES", stages}};
    // The last run of channels is short.
    problems.push_back(planes(DType::f16, 136, {7, 7}, 3, 1, tile));
    problems.push_back(planes(DType::f32, 37, {14, 14}, 7, 1, tile));
    problems.push_back(planes(DType::bf16, 5, {56, 56}, 3, stages, tile));
    problems.back().epilogue = {scale_shift, residual, relu};
    if (backend.pick(true, false)) continue;
    for (const DType dtype : {DType::f16, DType::f32}) {
      for (const i64 extent : {7, 14, 28, 56}) {
        for (const i64 stride : {1, 2})
          problems.push_back(planes(dtype, 72, {extent, extent}, 5, stride, tile));
      }
    }
  }
  check_convs(backend.runtime(), problems, Tiles::first_choice);
}

KERNEL_TEST(
    "depthwise_planes is right with large filters, wide dilations, one column, and as a data gradient") {
  ConvDescriptor dilated = planes(DType::f16, 2, {133, 144});
  dilated.dilation = {65};
  check_passes(backend.runtime(),
               {dilated, planes(DType::f32, 4, {9, 1}), planes(DType::f16, 3, {16, 24}, 13),
                planes(DType::f32, 3, {1000}, 31), data_gradient(planes(DType::f32, 6, {12, 12}, 5))},
               Tiles::first_choice);
}

EMULATED_TEST("depthwise_planes is right without cp.async") {
  check_convs(emulated("t4"), {planes(DType::f32, 12, {9, 10}, 3, 1, {{"STAGES", 2}})}, Tiles::first_choice);
}

GPU_TEST("depthwise_planes is right past 2^31 elements") {
  const TensorLayout far_images{.strides = {(i64{1} << 31) + 64, 128, 16, 1}};
  const TensorLayout far_channels{.strides = {128, (i64{1} << 30) + 64, 16, 1}};
  ConvDescriptor direct = planes(DType::f16, 3, {8, 16});
  direct.tensors = {{"input", far_channels}, {"output", far_channels}};
  ConvDescriptor staged = planes(DType::f16, 3, {8, 16}, 3, 1, {{"STAGES", 2}});
  staged.tensors = {{"input", far_images}, {"output", far_images}};
  check_all(gpu(), std::vector<Problem>{direct, staged});
}

TEST_CASE("depthwise_planes compiles for every architecture with no spill") {
  std::vector<ConvDescriptor> problems{planes(DType::f16, 80, {48, 48}),
                                       planes(DType::f32, 320, {14, 14}, 7)};
  for (ConvDescriptor& problem : problems) {
    problem.batch = 64;
    problem.epilogue = {scale_shift, silu};
  }
  for (const char* target : {"sm_75", "sm_80", "sm_90a", "sm_120"}) {
    CAPTURE(target);
    for (const Plan& plan :
         select_all(Runtime({.target = Target::named(target)}), {problems.begin(), problems.end()})) {
      CHECK(plan.kernels()[0].spill_bytes == 0);
      CHECK(plan.workspace_size() == 0);
    }
  }
}

TEST_CASE("depthwise_planes is chosen unasked, and says why it cannot serve") {
  ConvDescriptor unforced = planes(DType::f16, 64, {40, 40});
  unforced.strategy = "";
  CHECK(choice_of(unforced).strategy == "depthwise_planes");
  CHECK(choice_of(data_gradient(unforced)).strategy == "depthwise_planes");

  const auto refuses = [](std::string_view why, const auto& change) {
    ConvDescriptor d = planes(DType::f16, 64, {40, 40});
    change(d);
    return throws(ErrorKind::unsupported, {"depthwise_planes", why}, [&] { choice_of(d); });
  };
  CHECK(refuses("a group has 2", [](auto& d) { d.groups = 32; }));
  CHECK(refuses("that is 64", [](auto& d) { d.layout = Layout::channels_last; }));
  CHECK(refuses("65 taps", [](auto& d) { d = planes(DType::f16, 64, {400}, 65); }));
  CHECK(refuses("3000 and 1", [](auto& d) { d.stride = {3000}; }));
  CHECK(refuses("at most 64", [](auto& d) { d.tile = {{"THREAD_OW", 100}}; }));
  CHECK(refuses("dense planes", [](auto& d) {
    d = planes(DType::f16, 4, {400, 400}, 3, 1, {{"STAGES", 2}});
  }));
}

}  // namespace kstamp::test
