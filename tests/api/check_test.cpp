// The check itself: it must pass every right kernel, and be sharp enough to fail a wrong one.
#include "kstamp/kstamp.hpp"
#include "ops/embedding_bag/op.hpp"
#include "tests/support/backends.hpp"
#include "tune/trial/trial.hpp"

namespace kstamp::test {
namespace {

using detail::Access;

/// Of an op's first output, under a plan that passes.
std::vector<Expected> expected_of(const Runtime& runtime, const Problem& problem, std::size_t slot) {
  const Plan plan = Plan::select(runtime, problem);
  detail::Checker checker(plan);
  const CheckResult result = checker.check(plan);
  CHECK_MESSAGE(result.passed, text("{}\n{}", problem.to_json(), result.message));
  return checker.expected(slot);
}

}  // namespace

TEST_CASE("the kernels of the check compile") {
  const Runtime runtime({.target = Target::named("h100")});
  const std::vector<Problem> problems{
      ConvDescriptor{.input = {1}, .kernel = {1}, .epilogue = {expr("1 / x")}}, EmbeddingBagDescriptor{},
      AvgPoolDescriptor{.input = {1}, .kernel = {1}}, ResizeDescriptor{.input = {1}, .output = {1}}};
  std::vector<jit::KernelSpec> kernels = detail::TensorTools::kernels();
  for (const Problem& problem : problems) kernels.push_back(Access::op(problem).reference({}).kernel);
  for (const jit::KernelSpec& kernel : kernels)
    CHECK(Access::state(runtime).store->get(kernel, "sm_90a")->registers > 0);
}

KERNEL_TEST("an element that the reference did not write matches nothing") {
  const Plan plan =
      Plan::select(backend.runtime(), RoiPoolDescriptor{.input = {1}, .num_rois = 1, .pooled = {1}});
  const detail::Op& op = Access::op(plan.problem());
  const detail::TensorTools tools(Access::state(plan));
  const std::vector<detail::Buffer> buffers = tools.make_arguments(op, op.signature().bounds(), {}, false);
  const detail::Buffer& box = buffers[1];
  const jit::Memory unwritten = tools.device().allocate(5 * sizeof(Expected));
  tools.device().fill(unwritten.get(), 0xfe, 5 * sizeof(Expected));
  CHECK(tools.compare(box.tensor, reinterpret_cast<const Expected*>(unwritten.get())).wrong == 5);
}

KERNEL_TEST("the check would notice one row missing from a long bag") {
  const EmbeddingBagDescriptor bag{
      .num_embeddings = 20000, .embedding_dim = 4, .num_bags = 1, .total_indices = 20000};
  // A row's values are uniform in [-1, 1].
  for (const Expected& sum : expected_of(backend.runtime(), bag, detail::BagOp::output))
    CHECK(sum.slack < 0.5);
}

KERNEL_TEST("the check would notice a wrong mean of a large RoI") {
  const RoiAlignDescriptor roi{.channels = 4, .input = {300, 300}, .num_rois = 8, .pooled = {1}};
  // A mean of the whole image is about 0.002.
  for (const Expected& mean : expected_of(backend.runtime(), roi, 2)) CHECK(mean.slack < 1e-4);
}

KERNEL_TEST("the check excuses only the results that lie at an expression's pole or the end of its domain") {
  using Steps = std::vector<EpilogueStep>;
  for (const Steps& steps :
       {Steps{expr("logf(x)")}, Steps{expr("1 / x"), relu}, Steps{relu, expr("sqrtf(x)")}}) {
    const ConvDescriptor conv{.dtype = DType::f32,
                              .in_channels = 16,
                              .out_channels = 16,
                              .input = {39, 39},
                              .kernel = {3},
                              .math = Math::tf32,
                              .epilogue = steps};
    const std::vector<Expected> all = expected_of(backend.runtime(), conv, 6);
    const auto excused =
        std::count_if(all.begin(), all.end(), [](Expected e) { return e.slack == ANY_RESULT; });
    CHECK(excused < std::ssize(all) / 100);
  }
}

}  // namespace kstamp::test
