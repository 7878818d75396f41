// Folding a batch-norm on the GPU, against the host's `fold_batch_norm` and against its reference.
#include "kstamp/batch_norm.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/throws.hpp"
#include "tune/trial/trial.hpp"

namespace kstamp::test {
namespace {

KERNEL_TEST("a plan folds a batch-norm as the host does") {
  const std::vector<double> inputs[] = {{2, -1, 0}, {0.5, 0, 7}, {1, -3, 2}, {3.75, 0, 9}};
  const Plan plan = Plan::select(backend.runtime(),
                                 FoldBatchNormDescriptor{.dtype = DType::f64, .channels = 3, .eps = 0.25});
  detail::Checker checker(
      plan, {.edit_sample = [&](std::size_t slot, detail::Sample& sample) { sample.values = inputs[slot]; }});
  CHECK(checker.check(plan).passed);
  const ScaleShift<double> folded = fold_batch_norm(inputs[0], inputs[1], inputs[2], inputs[3], 0.25);
  CHECK(folded.scale == std::vector<double>{1, -2, 0});
  for (std::size_t channel = 0; channel < 3; ++channel) {
    CHECK(checker.expected(4)[channel].value == folded.scale[channel]);
    CHECK(checker.expected(5)[channel].value == folded.shift[channel]);
  }
}

KERNEL_TEST("a batch-norm of any type and stride is folded") {
  std::vector<Problem> problems;
  for (const DType dtype : {DType::f16, DType::bf16, DType::f32}) {
    problems.emplace_back(FoldBatchNormDescriptor{.dtype = dtype, .channels = 1000});
    problems.emplace_back(
        FoldBatchNormDescriptor{.dtype = dtype,
                                .channels = 129,
                                .tensors = {{"mean", {.strides = {3}}}, {"shift", {.strides = {2}}}}});
  }
  check_all(backend.runtime(), problems);
}

TEST_CASE("a negative eps is refused") {
  CHECK(throws(ErrorKind::invalid_problem, "\"eps\" is -1",
               [] { static_cast<void>(Problem(FoldBatchNormDescriptor{.channels = 1, .eps = -1})); }));
}

}  // namespace
}  // namespace kstamp::test
