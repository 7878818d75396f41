// Packing filters, against values worked out by hand and against its reference.
#include "kstamp/pack.hpp"

#include "tests/support/backends.hpp"
#include "tests/support/throws.hpp"
#include "tests/support/views.hpp"
#include "tune/trial/trial.hpp"

namespace kstamp::test {
namespace {

KERNEL_TEST("filters follow each other, in rows that zeros pad to 16 bytes") {
  const Plan plan =
      Plan::select(backend.runtime(), PackDescriptor{.dtype = DType::f32,
                                                     .shapes = {{1, 2, 3}, {1, 1, 1}},
                                                     .tensors = {{"input0", {.strides = {6, 1, 2}}}}});
  const std::vector<double> inputs[] = {{}, {1, 2, 3, 4, 5, 6}, {7}};
  detail::Checker checker(
      plan, {.edit_sample = [&](std::size_t slot, detail::Sample& sample) { sample.values = inputs[slot]; }});
  CHECK(checker.check(plan).passed);
  std::vector<double> packed;
  for (const auto& element : checker.expected(0)) packed.push_back(element.value);
  CHECK(packed == std::vector<double>{1, 2, 3, 0, 4, 5, 6, 0, 7, 0, 0, 0});
}

KERNEL_TEST("random filters of any type and strides are packed") {
  Random random(1);
  std::vector<Problem> problems;
  for (int i = 0; i < backend.pick(6, 60); ++i) {
    PackDescriptor d{.dtype = random.among({DType::f16, DType::bf16, DType::f32})};
    if (random.one_in(2)) d.output_dtype = random.among({DType::f16, DType::bf16, DType::f32});
    d.shapes.resize(i == 0 ? max_packed_inputs : static_cast<std::size_t>(random.between(1, 5)));
    for (Dims& shape : d.shapes)
      shape = {random.between(1, backend.pick(5, 200)), random.between(1, 9), random.between(1, 70)};
    const Problem dense = d;
    for (const Argument& argument : dense.arguments()) {
      if (!argument.is_output) d.tensors[argument.name] = random_view(random, argument);
    }
    problems.emplace_back(d);
    CHECK(Problem::from_json(problems.back().to_json()).to_json() == problems.back().to_json());
  }
  check_all(backend.runtime(), problems);
}

TEST_CASE("a wrong pack is refused, by its field") {
  const auto refuses = [](std::string_view part, const PackDescriptor& d) {
    return throws(ErrorKind::invalid_problem, part, [&] { return Problem(d); });
  };
  CHECK(refuses("has 0 shapes", {}));
  CHECK(refuses("[filters, taps, channels]", {.shapes = {{4, 9}}}));
  CHECK(refuses("2^31", {.shapes = {{1 << 20, 1 << 20, 1}}}));
  CHECK(refuses("is f64", {.dtype = DType::f64, .shapes = {{1, 1, 1}}}));
  CHECK(refuses("must be dense", {.shapes = {{1, 1, 1}}, .tensors = {{"output", {.align = 2}}}}));
}

}  // namespace
}  // namespace kstamp::test
