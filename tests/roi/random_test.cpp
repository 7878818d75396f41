// Seeded random problems against the references, with any strategy and tile.
#include <cmath>
#include <limits>

#include "kstamp/roi.hpp"
#include "ops/roi/roi.hpp"
#include "plan/select.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/views.hpp"
#include "tune/trial/trial.hpp"

namespace kstamp::test {
namespace {

using namespace detail::roi;
using detail::Access;

constexpr double nan = std::numeric_limits<double>::quiet_NaN();
constexpr double infinity = std::numeric_limits<double>::infinity();

i64 rarely_zero(Random& random, i64 most) { return random.one_in(50) ? 0 : random.between(1, most); }

template <class Descriptor>
void draw_own_fields(Random& random, Descriptor& d) {
  if constexpr (requires { d.argmax; }) {
    d.argmax = !random.one_in(4);
  } else {
    d.sampling_ratio = random.among<i64>({-1, 0, 0, 1, 2, 2, 3, 5});
    d.aligned = random.one_in(2);
  }
}

template <class Descriptor>
Descriptor random_descriptor(Random& random, const Backend& backend, bool is_dynamic) {
  Descriptor d{.dtype = random.among({DType::f16, DType::bf16, DType::f32, DType::f32, DType::f64}),
               .layout = random.among({Layout::channels_first, Layout::channels_last})};
  const i64 most_channels = backend.pick(40, 200);
  const i64 most_side = backend.pick(20, 70);
  d.batch = rarely_zero(random, 3);
  d.channels =
      random.one_in(2) ? 8 * random.between(1, most_channels / 8) : rarely_zero(random, most_channels);
  d.input = {rarely_zero(random, most_side), rarely_zero(random, most_side)};
  d.num_rois = rarely_zero(random, backend.pick(12, 60));
  const i64 most_bins = backend.pick<i64>(7, random.one_in(10) ? 30 : 14);
  d.pooled = {rarely_zero(random, most_bins), rarely_zero(random, most_bins)};
  d.spatial_scale = random.among({1.0, 0.25, 0.0625, 0.3, 1.0 / 7, 2.0});
  draw_own_fields(random, d);
  if (is_dynamic) d.dynamic = {"input"};
  if (random.one_in(3)) return d;
  const Problem dense = d;
  for (const Argument& argument : dense.arguments()) {
    if (random.one_in(2)) d.tensors[argument.name] = random_view(random, argument);
  }
  return d;
}

/// Moves boxes over the image's edges and onto half pixels, shrinks and inverts them, and spoils some.
void roughen_boxes(Random& random, double scale, std::vector<double>& fields) {
  for (double* box = fields.data(); box != fields.data() + fields.size(); box += 5) {
    double& corner = box[random.between(1, 4)];
    switch (random.between(0, 11)) {
    case 0: box[0] = random.among({-1.0, 3.0, 0.5, -0.5, 4e9, -4e9, nan, infinity}); break;
    case 1: corner = random.among({nan, infinity, -infinity, 3e38, -3e38, 1e10, -1e10}); break;
    case 2: corner = random.among({-1.0, 1.0}) * std::exp2(8 + 14 * random.unit()) / scale; break;
    case 3: std::swap(box[1], box[3]); break;
    case 4: box[4] = box[2] + random.unit() / scale; break;
    case 5:
      for (int i = 1; i < 5; ++i) box[i] = std::round(2 * box[i] * scale) / 2 / scale;
      break;
    case 6:
    case 7:
      for (int i = 1; i < 5; ++i) box[i] += (i < 3 ? -20 : 20) * random.unit() / scale;
      break;
    default: break;
    }
  }
}

/// Few distinct values, so that bins have ties, and some that never win.
std::vector<double> coarse_features(Random& random, i64 count) {
  std::vector<double> values(static_cast<std::size_t>(count));
  for (double& value : values) value = random.among({-2.0, -1.0, -1.0, 0.0, 0.0, 1.0, nan, -infinity});
  return values;
}

/// Values that no forward op could give: any pixel, often the one before again, and some that name none.
std::vector<double> wild_argmax(Random& random, i64 count, i64 pixels) {
  std::vector<double> values;
  for (i64 pixel = 0; std::ssize(values) < count;) {
    if (!random.one_in(3)) pixel = random.between(0, pixels);
    const i64 edge = random.among<i64>(
        {-1, -2, 0, pixels - 1, pixels, pixels + 1, std::numeric_limits<int>::min(), max_int32});
    values.push_back(static_cast<double>(random.one_in(8) ? edge : pixel));
  }
  return values;
}

/// Mostly `gather` of the forward strategies, since it has more ways to go wrong.
const char* random_strategy(Random& random, std::string_view op) {
  if (op == "roi_pool_backward") return random.among({"planes_atomic", "planes_ordered"});
  if (op == "roi_align_backward") return "tiles";
  return random.one_in(4) ? "direct" : "gather";
}

/// Any candidate of one strategy.
detail::Choice random_choice(Random& random, const detail::Op& op, const Target& target) {
  detail::Choice chosen;
  i64 seen = 0;
  detail::for_each_choice(op, target, {.strategy = random_strategy(random, op.name())},
                          [&](detail::Choice& choice) {
                            if (random.one_in(++seen)) chosen = std::move(choice);
                            return false;
                          });
  return chosen;
}

template <class Descriptor>
void check_random_problems(const Backend& backend, std::uint64_t seed, std::size_t count,
                           bool is_dynamic = false) {
  const Runtime runtime = backend.runtime();
  std::vector<Descriptor> descriptors(count);
  std::vector<std::optional<Plan>> plans(count);
  in_parallel(count, [&](std::size_t i) {
    Random random(seed + i);
    const Problem problem = descriptors[i] = random_descriptor<Descriptor>(random, backend, is_dynamic);
    try {
      plans[i] =
          detail::make_plan(runtime, problem, random_choice(random, Access::op(problem), runtime.target()));
    } catch (const Error& error) {
      fail(error.kind(), "{}\n{}", problem.to_json(), error.what());
    }
  });

  Random random(seed);
  for (std::size_t i = 0; i < count; ++i) {
    const Descriptor& d = descriptors[i];
    const Plan& plan = *plans[i];
    std::vector<detail::Sizes> calls{
        {d.batch, d.num_rois, d.input[0], d.input[1]},
        {random.between(d.batch / 2, d.batch), random.between(0, d.num_rois), d.input[0], d.input[1]}};
    if (is_dynamic) {
      const auto up_to = [&](i64 bound) { return random.between(std::min<i64>(bound, 1), bound); };
      calls[1][height_size] = up_to(d.input[0]);
      calls[1][width_size] = up_to(d.input[1]);
      calls.push_back({d.batch, d.num_rois, up_to(d.input[0]), up_to(d.input[1])});
      calls.push_back(calls.back());
      calls.back()[random.among({height_size, width_size})] = 0;
    }
    bool is_wild = i % 3 == 0;
    for (const detail::Sizes& sizes : calls) {
      const i64 pixels = sizes[height_size] * sizes[width_size];
      is_wild = !is_wild;
      INFO(text("{}\n{}\nbatch {}, {} boxes, {} x {}", plan.problem().to_json(), to_string(plan.sku()),
                sizes[0], sizes[1], sizes[2], sizes[3]));
      const auto edit = [&](std::size_t slot, detail::Sample& sample) {
        if (slot == rois_slot) {
          roughen_boxes(random, d.spatial_scale, sample.values);
        } else if (slot == given_argmax_slot) {
          // Each plan gets the op's own sample in every other call.
          if (is_wild)
            sample.values =
                wild_argmax(random, sizes[num_rois_size] * d.channels * d.pooled[0] * d.pooled[1], pixels);
        } else if (plan.problem().op() == "roi_pool" && random.one_in(4)) {
          sample.values = coarse_features(random, sizes[batch_size] * d.channels * pixels);
        }
      };
      const detail::TrialOptions options{
          .seed = i, .sizes = sizes, .edit_sample = edit, .tight_inputs = i % 2 == 0};
      const CheckResult result = detail::Checker(plan, options).check(plan);
      CHECK_MESSAGE(result.passed, result.message);
    }
  }
}

KERNEL_TEST("random RoI pools are right") {
  check_random_problems<RoiPoolDescriptor>(backend, 1000, backend.pick(20, 250));
}

KERNEL_TEST("random RoI aligns are right") {
  check_random_problems<RoiAlignDescriptor>(backend, 2000, backend.pick(20, 250));
}

KERNEL_TEST("random gradients of RoI pool are right") {
  check_random_problems<RoiPoolBackwardDescriptor>(backend, 3000, backend.pick(10, 160));
}

KERNEL_TEST("random gradients of RoI align are right") {
  check_random_problems<RoiAlignBackwardDescriptor>(backend, 4000, backend.pick(8, 120));
}

KERNEL_TEST("random dynamic RoI ops are right at smaller sizes, and with no pixels") {
  check_random_problems<RoiPoolDescriptor>(backend, 5000, backend.pick(8, 120), true);
  check_random_problems<RoiAlignDescriptor>(backend, 6000, backend.pick(8, 120), true);
  check_random_problems<RoiPoolBackwardDescriptor>(backend, 7000, backend.pick(5, 80), true);
  check_random_problems<RoiAlignBackwardDescriptor>(backend, 8000, backend.pick(5, 60), true);
}

KERNEL_TEST("RoI ops are right with whole slabs, many bins, and no pixels") {
  check_all(
      backend.runtime(),
      {RoiPoolDescriptor{
           .batch = 2, .channels = 64, .input = {10, 12}, .num_rois = 5, .pooled = {7}, .strategy = "gather"},
       RoiAlignDescriptor{
           .channels = 32, .input = {9, 14}, .num_rois = 3, .pooled = {14}, .strategy = "gather"},
       // More rows and columns of bins than a block has threads.
       RoiAlignDescriptor{.channels = 1,
                          .input = {5, 90},
                          .num_rois = 3,
                          .pooled = {1, 70},
                          .tile = {{"BINS_PER_THREAD", 7}}},
       // More taps than fit in shared memory.
       RoiAlignDescriptor{.channels = 2, .input = {1, 40000}, .num_rois = 3, .pooled = {1, 4}},
       RoiPoolDescriptor{.channels = 4, .input = {0, 3}, .num_rois = 2, .pooled = {2}},
       RoiAlignDescriptor{.channels = 4, .input = {3, 0}, .num_rois = 2, .pooled = {2}},
       RoiPoolDescriptor{
           .batch = 0, .channels = 4, .input = {3}, .num_rois = 2, .pooled = {2}, .strategy = "gather"}});
}

GPU_TEST("RoI ops reach past 2^31 elements") {
  // The second image's last channels, or its last rows, lie past 2^31 elements, as does the last box's
  // output.
  constexpr i64 channels = 64, side = 4400, boxes = 3;
  constexpr i64 box_stride = (i64{1} << 30) + 64;
  const std::vector<double> rois{1, 4300, 4310, 4399, 4399, 0, 10, 20, 90, 70, 1, 4380, 4350, 4420, 4405};
  const auto edit = [&](std::size_t slot, detail::Sample& sample) {
    if (slot == rois_slot) sample.values = rois;
  };
  const auto check_strategies = [&](auto descriptor) {
    std::vector<Problem> problems;
    for (const char* strategy : {"gather", "direct"}) {
      descriptor.strategy = strategy;
      problems.push_back(descriptor);
    }
    const std::vector<Plan> plans = select_all(gpu(), problems);
    detail::Checker checker(plans[0], {.edit_sample = edit});
    for (const Plan& plan : plans) {
      const CheckResult result = checker.check(plan);
      CHECK_MESSAGE(result.passed, text("{}: {}", to_string(plan.sku()), result.message));
    }
  };
  check_strategies(RoiPoolDescriptor{.dtype = DType::f16,
                                     .batch = 2,
                                     .channels = channels,
                                     .input = {side},
                                     .num_rois = boxes,
                                     .pooled = {7},
                                     .tensors = {{"output", {.strides = {box_stride, 49, 7, 1}}}}});
  check_strategies(
      RoiAlignDescriptor{.dtype = DType::f16,
                         .layout = Layout::channels_last,
                         .batch = 2,
                         .channels = channels,
                         .input = {side},
                         .num_rois = boxes,
                         .pooled = {7},
                         .sampling_ratio = 2,
                         .tensors = {{"output", {.strides = {box_stride, 7 * channels, channels, 1}}}}});
}

GPU_TEST("RoI ops reach past 2^32 elements within one image") {
  const auto with_far_rows = [](auto descriptor) -> Problem {
    descriptor.dtype = DType::f16;
    descriptor.layout = Layout::channels_last;
    descriptor.strategy = "gather";
    descriptor.tensors["input"].strides = {0, (i64{1} << 32) + 1, 3, 1};
    return descriptor;
  };
  check_all(
      gpu(),
      {with_far_rows(RoiPoolDescriptor{.channels = 3, .input = {2, 9}, .num_rois = 8, .pooled = {2}}),
       with_far_rows(RoiAlignDescriptor{.channels = 3, .input = {2, 9}, .num_rois = 8, .pooled = {2}})});
}

}  // namespace
}  // namespace kstamp::test
