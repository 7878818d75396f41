// What needs no kernel to run: descriptors, arguments, the choice of kernels, and compiling them.
#include <limits>
#include <set>

#include "kstamp/roi.hpp"
#include "kstamp/workload.hpp"
#include "plan/cost_model.hpp"
#include "plan/plan_state.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/random.hpp"
#include "tests/support/repository.hpp"
#include "tests/support/throws.hpp"

namespace kstamp::test {
namespace {

const RoiPoolDescriptor pool{
    .batch = 2, .channels = 256, .input = {50, 84}, .num_rois = 1000, .pooled = {7, 7}};
const RoiAlignDescriptor align{
    .batch = 2, .channels = 256, .input = {50, 84}, .num_rois = 1000, .pooled = {7, 7}};

const RoiPoolBackwardDescriptor pool_backward{
    .batch = 2, .channels = 256, .input = {50, 84}, .num_rois = 1000, .pooled = {7, 7}};
const RoiAlignBackwardDescriptor align_backward{
    .batch = 2, .channels = 256, .input = {50, 84}, .num_rois = 1000, .pooled = {7, 7}};

detail::Choice choice_of(const Problem& problem, const Preference& preference = {}) {
  return detail::first_choice(detail::Access::op(problem), Target::named("h100"), preference);
}

template <class Descriptor, class Change>
Descriptor changed(Descriptor descriptor, Change change) {
  change(descriptor);
  return descriptor;
}

TEST_CASE("a wrong RoI descriptor names its field") {
  const auto refused = [](const auto& descriptor, std::string_view part, const auto& change) {
    return throws(ErrorKind::invalid_problem, part, [&] { choice_of(changed(descriptor, change)); });
  };
  CHECK(refused(pool, "\"dtype\" is i32", [](auto& d) { d.dtype = DType::i32; }));
  CHECK(refused(pool, "\"batch\" is -1", [](auto& d) { d.batch = -1; }));
  CHECK(refused(pool, "\"channels\" is -2", [](auto& d) { d.channels = -2; }));
  CHECK(refused(align, "\"num_rois\" is 4294967296", [](auto& d) { d.num_rois = i64{1} << 32; }));
  CHECK(refused(pool, "\"input\" is []", [](auto& d) { d.input = {}; }));
  CHECK(refused(align, "\"input\" is [1, 2, 3]", [](auto& d) { d.input = {1, 2, 3}; }));
  CHECK(refused(pool, "\"pooled\" is [7, -7]", [](auto& d) { d.pooled = {7, -7}; }));
  CHECK(refused(pool, "Set \"argmax\" to false", [](auto& d) { d.input = {50000, 50000}; }));
  CHECK(refused(align, "too large", [](auto& d) { d.input = {1 << 30, 1 << 30}; }));
  CHECK(refused(align, "\"sampling_ratio\" is 5000", [](auto& d) { d.sampling_ratio = 5000; }));
  CHECK(refused(align, "\"argmax\", which is no argument", [](auto& d) { d.tensors["argmax"] = {}; }));
  CHECK(refused(pool, "gather", [](auto& d) { d.strategy = "gahter"; }));
  for (const double scale : {0.0, -1.0, 1e-60, 1e60, std::numeric_limits<double>::quiet_NaN()}) {
    CHECK(refused(pool, "\"spatial_scale\"", [&](auto& d) { d.spatial_scale = scale; }));
  }
}

TEST_CASE("a RoI tile or strategy that cannot serve says why") {
  const auto refused = [](std::string_view part, const auto& change) {
    return throws(ErrorKind::unsupported, part, [&] { choice_of(changed(align, change)); });
  };
  CHECK(refused("power of two from 4 to 128", [](auto& d) { d.tile = {{"BLOCK_C", 24}}; }));
  CHECK(refused("UNROLL must be at most 4", [](auto& d) { d.tile = {{"UNROLL", 9}}; }));
  CHECK(refused("raise BINS_PER_THREAD", [](auto& d) {
    d.tile = {{"BLOCK_C", 128}, {"BINS_PER_THREAD", 1}};
  }));
  CHECK(refused("1, 2, 4 or 8", [](auto& d) { d.tile = {{"CHANNELS_PER_THREAD", 3}}; }));
  CHECK(refused("shared memory", [](auto& d) {
    d.input = {1, 40000};
    d.strategy = "gather";
  }));
}

TEST_CASE("RoI rows have torchvision's defaults, and read back as they were written") {
  const std::string fields =
      R"("dtype": "f32", "batch": 2, "channels": 256, "input": [50, 84], "num_rois": 1000, "pooled": 7)";
  const std::string defaults = R"("layout": "channels_first", "spatial_scale": 1, )";
  const auto read = [](const std::string& members) {
    return Problem::from_json("{" + members + "}").to_json();
  };
  CHECK(read(R"("op": "roi_pool", )" + fields) == Problem(pool).to_json());
  CHECK(read(R"("op": "roi_pool", "argmax": true, )" + defaults + fields) == Problem(pool).to_json());
  CHECK(read(R"("op": "roi_align", "sampling_ratio": -1, "aligned": false, )" + defaults + fields) ==
        Problem(align).to_json());

  const Problem unusual =
      RoiAlignDescriptor{DType::bf16, Layout::channels_last, 3, 5, {6, 7}, 8, {2, 4}, 0.1, 3, true};
  CHECK(Problem::from_json(unusual.to_json()).to_json() == unusual.to_json());
  CHECK(unusual.arguments()[1].dtype == DType::f32);
  CHECK(unusual.arguments()[2].shape == Dims{8, 2, 4, 5});
  const Problem bare = changed(pool, [](auto& d) { d.argmax = false; });
  CHECK(Problem::from_json(bare.to_json()).arguments().size() == 3);
}

TEST_CASE("a RoI gradient takes its forward row, and says what it cannot serve") {
  const auto backward_of = [](const Problem& forward) {
    std::string row = forward.to_json();
    row.insert(row.find(forward.op()) + forward.op().size(), "_backward");
    return Problem::from_json(row).to_json();
  };
  CHECK(backward_of(align) == Problem(align_backward).to_json());
  CHECK(backward_of(pool) == Problem(pool_backward).to_json());
  CHECK(backward_of(changed(pool, [](auto& d) { d.argmax = false; })) == Problem(pool_backward).to_json());

  const auto refused = [](ErrorKind kind, const auto& descriptor, std::string_view part, const auto& change) {
    return throws(kind, part, [&] { choice_of(changed(descriptor, change)); });
  };
  using enum ErrorKind;
  CHECK(refused(invalid_problem, pool_backward, "i32 argmax", [](auto& d) { d.input = {50000, 50000}; }));
  CHECK(refused(invalid_problem, align_backward, "\"input\", which is no argument",
                [](auto& d) { d.tensors["input"] = {}; }));
  CHECK(refused(unsupported, pool_backward, "SPREAD must be", [](auto& d) { d.tile = {{"SPREAD", 3}}; }));
  CHECK(refused(unsupported, pool_backward, "WARPS must be", [](auto& d) { d.tile = {{"WARPS", 33}}; }));
  CHECK(refused(unsupported, align_backward, "BLOCK_W must be", [](auto& d) { d.tile = {{"BLOCK_W", 64}}; }));
  CHECK(refused(unsupported, align_backward, "registers", [](auto& d) {
    d.tile = {{"BLOCK_H", 16}, {"CHANNELS_PER_THREAD", 16}};
  }));
}

TEST_CASE("every RoI gradient has a deterministic recipe, and no other claims to be one") {
  const auto check_sizes = [](auto descriptor) {
    for (const Dims& input : {Dims{1, 1}, Dims{50, 84}, Dims{40000, 40000}, Dims{1, 1 << 30}}) {
      for (const Dims& pooled : {Dims{0, 3}, Dims{7, 7}, Dims{1 << 15, 1 << 15}}) {
        descriptor.channels = 2;
        descriptor.input = input;
        descriptor.pooled = pooled;
        const detail::Choice choice = choice_of(descriptor, {.deterministic = true});
        CHECK(choice.recipe.precision.bit_stable);
        for (const detail::Launch& launch : choice.recipe.launches)
          CHECK(launch.shape.shared_bytes <= Target::named("h100").shared_per_block);
      }
    }
  };
  check_sizes(pool_backward);
  check_sizes(align_backward);
  CHECK(throws(ErrorKind::unsupported, "is not deterministic",
               [] { choice_of(pool_backward, {.strategy = "planes_atomic", .deterministic = true}); }));
}

TEST_CASE("a RoI plan refuses tensors that it cannot serve") {
  const auto plan = RoiPoolPlan::select(Runtime({.target = Target::named("h100")}), pool);
  alignas(16) static std::byte memory[32];  // Only its address is looked at.
  const Workspace workspace{memory, plan.workspace_size()};
  const RoiPoolArguments right{.input = {memory, DType::f32, {1, 256, 50, 84}},
                               .rois = {memory, DType::f32, {10, 5}},
                               .output = {memory, DType::f32, {10, 256, 7, 7}},
                               .argmax = {memory, DType::i32, {10, 256, 7, 7}}};
  CHECK(plan.can_implement(workspace, right));
  const auto refused = [&](ErrorKind kind, std::string_view part, const auto& change) {
    return throws(kind, part, [&] { plan.run(nullptr, workspace, changed(right, change)); });
  };
  using enum ErrorKind;
  CHECK(refused(invalid_problem, "rois must have shape [10, 5]", [](auto& a) { a.rois.shape = {10, 4}; }));
  CHECK(refused(invalid_problem, "rois must be f32", [](auto& a) { a.rois.dtype = DType::f64; }));
  CHECK(refused(invalid_problem, "Raise \"num_rois\"", [](auto& a) { a.rois.shape[0] = 1001; }));
  CHECK(refused(invalid_problem, "Raise \"batch\"", [](auto& a) { a.input.shape[0] = 3; }));
  CHECK(refused(invalid_problem, "output must have shape [10,", [](auto& a) { a.output.shape[0] = 9; }));
  CHECK(refused(invalid_problem, "argmax is missing", [](auto& a) { a.argmax = {}; }));
  CHECK(refused(unsupported, "tensors.input.align", [](auto& a) { a.input.data = memory + 4; }));
  CHECK(refused(buffer_too_small, "argmax needs 501760 bytes", [](auto& a) { a.argmax.bytes = 100; }));
  CHECK(throws(buffer_too_small, "workspace", [&] { plan.run(nullptr, {}, right); }));
}

TEST_CASE("RoI features are copied only where that pays and is allowed") {
  CHECK(choice_of(pool).recipe.workspace_bytes == 2 * 256 * 50 * 84 * sizeof(float));
  CHECK(choice_of(pool, {.max_workspace = 0}).strategy == "direct");
  CHECK(choice_of(changed(pool, [](auto& d) { d.num_rois = 2; })).strategy == "direct");
  const detail::Choice in_place =
      choice_of(changed(align, [](auto& d) { d.layout = Layout::channels_last; }));
  CHECK(in_place.strategy == "gather");
  CHECK(in_place.recipe.workspace_bytes == 0);
}

TEST_CASE("200 RoI requests that differ in batch and num_rois need at most 16 kernels") {
  const auto count_kernels = [](auto descriptor, Layout layout) {
    Random random(7);
    std::set<std::string> kernels;
    descriptor.layout = layout;
    for (int request = 0; request < 200; ++request) {
      descriptor.batch = random.between(1, 32);
      descriptor.num_rois = random.between(1, i64{1} << random.between(1, 14));
      for (const detail::Launch& launch : choice_of(descriptor).recipe.launches)
        kernels.insert(jit::describe(launch.kernel));
    }
    return kernels.size();
  };
  for (const Layout layout : {Layout::channels_first, Layout::channels_last}) {
    CHECK(count_kernels(pool, layout) <= 16);
    CHECK(count_kernels(align, layout) <= 16);
    CHECK(count_kernels(pool_backward, layout) <= 16);
    CHECK(count_kernels(align_backward, layout) <= 16);
  }
}

TEST_CASE("RoI kernels compile for every architecture with no spill") {
  std::vector<Problem> problems;
  for (const DType dtype : {DType::f16, DType::bf16, DType::f32, DType::f64}) {
    const auto vary = [&](auto& d) {
      d.dtype = dtype;
      if (dtype == DType::bf16) d.layout = Layout::channels_last;
    };
    problems.push_back(changed(pool, vary));
    problems.push_back(changed(align, vary));
  }
  problems.push_back(changed(pool, [](auto& d) { d.strategy = "direct"; }));
  problems.push_back(changed(align, [](auto& d) { d.strategy = "direct"; }));
  problems.push_back(pool_backward);
  problems.push_back(changed(pool_backward, [](auto& d) {
    d.dtype = DType::f64;
    d.strategy = "planes_ordered";
  }));
  problems.push_back(align_backward);
  const auto check_target = [](const char* name, const std::vector<Problem>& list) {
    for (const Plan& plan : select_all(Runtime({.target = Target::named(name)}), list)) {
      for (const KernelInfo& kernel : plan.kernels())
        CHECK_MESSAGE(kernel.spill_bytes == 0, to_string(plan.sku()));
    }
  };
  for (const char* name : {"sm_75", "sm_80", "sm_89", "sm_90a", "sm_100", "sm_120"})
    check_target(name, problems);

  problems.clear();
  for (const char* file : {"workloads/roi.jsonl", "workloads/roi_backward.jsonl"}) {
    for (const WorkloadRow& row : read_workload(repository_path(file))) problems.push_back(row.problem);
  }
  check_target("h100", problems);
}

TEST_CASE("the RoI references compile") {
  const Runtime runtime({.target = Target::named("h100")});
  for (const Problem& problem :
       {Problem(pool), Problem(align), Problem(pool_backward), Problem(align_backward)}) {
    CHECK(detail::Step(detail::Access::state(runtime), detail::Access::op(problem).reference({}))
              .info()
              .registers > 0);
  }
}

}  // namespace
}  // namespace kstamp::test
