// The gradients against their forward ops, and at the limits of their kernels.
#include <cmath>
#include <numeric>

#include "kstamp/roi.hpp"
#include "ops/roi/roi.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/random.hpp"
#include "tune/trial/trial.hpp"

namespace kstamp::test {
namespace {

using namespace detail::roi;
using Values = std::vector<double>;

Values random_values(Random& random, const Argument& argument) {
  Values values(static_cast<std::size_t>(detail::element_count(argument.shape)));
  for (double& value : values) value = 2 * random.unit() - 1;
  return values;
}

/// Holds the plan to its reference on these inputs, and returns the reference's outputs by slot.
std::vector<Values> checked_outputs(const Plan& plan, const std::vector<Values>& inputs) {
  const auto edit = [&](std::size_t slot, detail::Sample& sample) { sample.values = inputs[slot]; };
  detail::Checker checker(plan, {.edit_sample = edit});
  const CheckResult result = checker.check(plan);
  CHECK_MESSAGE(result.passed, text("{}: {}", to_string(plan.sku()), result.message));
  std::vector<Values> outputs(plan.arguments().size());
  for (std::size_t slot = inputs.size(); slot < outputs.size(); ++slot) {
    for (const Expected& expected : checker.expected(slot)) outputs[slot].push_back(expected.value);
  }
  return outputs;
}

double dot(const Values& a, const Values& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

/// Checks <forward(x), g> = <x, backward(g)>.
void check_adjoint(const Backend& backend, std::string_view op, std::string_view fields) {
  const auto problem = [&](std::string_view suffix) {
    return Problem::from_json(
        text(R"({{"op": "{}{}", "dtype": "f64", "batch": 2, "channels": 3, "input": [11, 19],)"
             R"( "num_rois": 20, "pooled": [3, 4], "spatial_scale": 0.5, {}}})",
             op, suffix, fields));
  };
  const std::vector<Plan> plans = select_all(backend.runtime(), {problem(""), problem("_backward")});
  Random random(5);
  const Values input = random_values(random, plans[0].arguments()[input_slot]);
  const Values grad_output = random_values(random, plans[0].arguments()[output_slot]);
  Values rois = random_values(random, plans[0].arguments()[rois_slot]);
  for (std::size_t i = 0; i < rois.size(); ++i)
    rois[i] = i % 5 == 0 ? rois[i] + 1.1 : 16 * rois[i] + (i % 5 < 3 ? 8 : 24);

  const std::vector<Values> forward = checked_outputs(plans[0], {input, rois});
  std::vector<Values> inputs{grad_output, rois};
  if (op == "roi_pool") inputs.push_back(forward[argmax_slot]);
  const double wanted = dot(forward[output_slot], grad_output);
  CHECK(wanted != 0);
  CHECK(dot(input, checked_outputs(plans[1], inputs).back()) == doctest::Approx(wanted).epsilon(1e-11));
}

KERNEL_TEST("RoI gradients are the adjoints of the forward ops") {
  check_adjoint(backend, "roi_pool", R"("layout": "channels_last")");
  check_adjoint(backend, "roi_align", R"("aligned": true)");
  if (backend.is_gpu) {
    check_adjoint(backend, "roi_pool", R"("layout": "channels_first")");
    check_adjoint(backend, "roi_align", R"("layout": "channels_last", "sampling_ratio": 3)");
  }
}

KERNEL_TEST("deterministic RoI gradients repeat bit for bit with 1,000 identical boxes") {
  constexpr i64 boxes = 1000;
  const auto edit = [](std::size_t slot, detail::Sample& sample) {
    const Values box{1, 1.5, 2, 4, 4.25};
    const Values winners{20, 20, 21, 29, 20, 30, 29, 29, 30};
    const Values& period = slot == rois_slot ? box : winners;
    for (std::size_t i = 0; i < sample.values.size(); ++i) sample.values[i] = period[i % period.size()];
  };
  const i64 channels = backend.pick(4, 256);
  const std::vector<Problem> problems{
      RoiPoolBackwardDescriptor{
          .batch = 2, .channels = channels, .input = {6, 9}, .num_rois = boxes, .pooled = {3}},
      RoiAlignBackwardDescriptor{
          .batch = 2, .channels = channels, .input = {6, 9}, .num_rois = boxes, .pooled = {3}}};
  for (const Plan& plan : select_all(backend.runtime(), problems, {.deterministic = true})) {
    // The check then compares the bits of two runs.
    REQUIRE(plan.precision_guarantee().bit_stable);
    detail::Checker checker(plan, {.edit_sample = edit});
    for (int repeat = 0; repeat < backend.pick(1, 10); ++repeat) {
      const CheckResult result = checker.check(plan);
      CHECK_MESSAGE(result.passed, text("{}: {}", to_string(plan.sku()), result.message));
    }
  }
}

KERNEL_TEST("RoI gradients are right with large planes, many bins, no bins, and pieces across channels") {
  check_all(
      backend.runtime(),
      {// More sums than fit in shared memory.
       RoiPoolBackwardDescriptor{.channels = 4,
                                 .input = {131, 127},
                                 .num_rois = 9,
                                 .pooled = {3},
                                 .tile = {{"BLOCK_C", 2}, {"WARPS", 2}, {"MATCH_BITS", 32}}},
       RoiPoolBackwardDescriptor{.batch = 2,
                                 .channels = 8,
                                 .input = {9, 8},
                                 .num_rois = 21,
                                 .pooled = {7},
                                 .tile = {{"BLOCK_C", 3}}},
       RoiPoolBackwardDescriptor{.dtype = DType::f16,
                                 .layout = Layout::channels_last,
                                 .channels = 12,
                                 .input = {5, 8},
                                 .num_rois = 9,
                                 .pooled = {2, 3},
                                 .tile = {{"BLOCK_C", 8}}},
       RoiPoolBackwardDescriptor{.channels = 2, .input = {3}, .num_rois = 2, .pooled = {0, 2}},
       RoiAlignBackwardDescriptor{.channels = 2, .input = {3}, .num_rois = 2, .pooled = {2, 0}},
       // More bins along each axis than a mask has bits.
       RoiAlignBackwardDescriptor{.channels = 2, .input = {12, 40}, .num_rois = 3, .pooled = {33, 70}}});
}

KERNEL_TEST("a trial's argmax lies in its bin, and is shared by bins as a forward op's is") {
  const Problem problem = RoiPoolBackwardDescriptor{
      .channels = 13, .input = {20, 30}, .num_rois = 40, .pooled = {7}, .spatial_scale = 0.125};
  const detail::Op& op = detail::Access::op(problem);
  const Values rois = op.sample(rois_slot, op.signature().bounds(), rois_slot).values;
  const Plan plan = Plan::select(backend.runtime(), problem);
  const detail::TensorTools tools(detail::Access::state(plan));
  const auto buffers = tools.make_arguments(op, op.signature().bounds(), {}, false);
  std::vector<std::int32_t> argmax(std::size_t{40} * 13 * 49);
  tools.device().download(argmax.data(), buffers[given_argmax_slot].tensor.data,
                          argmax.size() * sizeof argmax[0]);
  const auto is_in_bin = [](std::size_t pixel, std::size_t bin, double from, double to) {
    const double start = std::round(from / 8);
    const double size = (std::round(to / 8) - start + 1) / 7;
    const double offset = static_cast<double>(pixel) - start;
    return offset + 1 > static_cast<double>(bin) * size && offset < static_cast<double>(bin + 1) * size;
  };
  std::size_t inside = 0, empty = 0, shared = 0;
  for (std::size_t i = 0; i < argmax.size(); ++i) {
    if (argmax[i] == -1) {
      ++empty;
      continue;
    }
    const double* box = &rois[i / (std::size_t{13} * 49) * 5];
    const auto pixel = static_cast<std::size_t>(argmax[i]);
    inside +=
        is_in_bin(pixel / 30, i % 49 / 7, box[2], box[4]) && is_in_bin(pixel % 30, i % 7, box[1], box[3]);
    shared += i % 7 > 0 && argmax[i] == argmax[i - 1];
  }
  CHECK(inside + empty == argmax.size());
  CHECK(empty < argmax.size() / 20);
  CHECK(shared > argmax.size() / 10);
}

GPU_TEST("RoI gradients reach past 2^31 elements") {
  // The last image, the last box and the last channel each lie that far.
  constexpr i64 far = (i64{1} << 31) + 64;
  const auto far_apart = [](auto descriptor, bool far_channels) -> Problem {
    descriptor.dtype = DType::f16;
    descriptor.batch = descriptor.channels = 2;
    descriptor.input = {20, 30};
    descriptor.num_rois = 9;
    descriptor.pooled = {4};
    descriptor.tensors["grad_input"].strides = far_channels ? Dims{600, far, 30, 1} : Dims{far, 600, 30, 1};
    descriptor.tensors["grad_output"].strides = far_channels ? Dims{16, far, 4, 1} : Dims{far / 8, 16, 4, 1};
    return descriptor;
  };
  for (const bool far_channels : {false, true}) {
    check_all(gpu(),
              {far_apart(RoiPoolBackwardDescriptor{.strategy = "planes_atomic"}, far_channels),
               far_apart(RoiPoolBackwardDescriptor{.strategy = "planes_ordered",
                                                   .tensors = {{"argmax", {.strides = {far / 8, 16, 4, 1}}}}},
                         far_channels),
               far_apart(RoiAlignBackwardDescriptor{}, far_channels)});
  }
}

}  // namespace
}  // namespace kstamp::test
