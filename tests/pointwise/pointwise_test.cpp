// The pointwise op against literal results, and against its reference on random problems.
#include "kstamp/pointwise.hpp"

#include <limits>
#include <numeric>

#include "tests/support/expected.hpp"
#include "tests/support/throws.hpp"
#include "tests/support/tiles.hpp"
#include "tests/support/views.hpp"

namespace kstamp::test {
namespace {

using Values = std::vector<double>;
constexpr double infinity = std::numeric_limits<double>::infinity();

KERNEL_TEST("index maps pad, crop, reverse and resize") {
  for (const char* strategy : {"direct", "general"}) {
    const auto mapped = [&](PointwiseDescriptor d) {
      d.input = {1, 3};
      d.strategy = strategy;
      return checked_values(backend.runtime(), d, {1, 2, 3});
    };
    const auto padded = [&](Border border) {
      return mapped({.shape = {1, 9}, .offset = {0, -4}, .border = border, .fill = -infinity});
    };
    CHECK(padded(Border::constant) ==
          Values{-infinity, -infinity, -infinity, -infinity, 1, 2, 3, -infinity, -infinity});
    CHECK(padded(Border::edge) == Values{1, 1, 1, 1, 1, 2, 3, 3, 3});
    CHECK(padded(Border::reflect) == Values{1, 2, 3, 2, 1, 2, 3, 2, 1});
    CHECK(padded(Border::wrap) == Values{3, 1, 2, 3, 1, 2, 3, 1, 2});
    CHECK(mapped({.shape = {1, 2}, .offset = {0, 1}}) == Values{2, 3});
    CHECK(mapped({.shape = {1, 3}, .step = {1, -1}, .offset = {0, 2}}) == Values{3, 2, 1});
    CHECK(mapped({.shape = {1, 7}}) == Values{1, 1, 1, 2, 2, 3, 3});
    CHECK(mapped({.shape = {1, 4}, .offset = {0, -1}, .divisor = {1, 2}, .fill = 5}) == Values{5, 1, 1, 2});
  }
}

KERNEL_TEST("operands broadcast over the first and the last axis, and integers are cast") {
  const PointwiseDescriptor d{.dtype = DType::i64,
                              .shape = {2, 2, 2},
                              .epilogue = {bias, gate, residual},
                              .output_dtype = DType::f32};
  Values values;
  for (const Expected& each : checked_results(backend.runtime(), d,
                                              {{"input", {0, 1, 2, 3, 4, 5, 6, 7}},
                                               {"bias", {10, 20}},
                                               {"gate", {1, 2, 3, 4}},
                                               {"residual", {0, 0, 0, 0, 0, 0, 0, 0.5}}}))
    values.push_back(each.value);
  CHECK(values == Values{10, 42, 12, 46, 42, 100, 48, 108.5});
}

KERNEL_TEST("a copy keeps every bit, and may work in place") {
  constexpr i64 side = 256;
  std::vector<std::uint16_t> all(side * side);
  std::iota(all.begin(), all.end(), 0);
  const std::size_t bytes = all.size() * sizeof all[0];
  const Runtime runtime = backend.runtime();
  jit::Device& device = device_of(runtime);
  const jit::Memory from = device.allocate(bytes);
  const jit::Memory to = device.allocate(bytes);
  device.upload(from.get(), all.data(), bytes);
  const Tensor input{from.get(), DType::f16, {side, side}, {1, side}};
  const Tensor output{to.get(), DType::f16, {side, side}};

  for (const char* strategy : {"direct", "transpose", "general"}) {
    device.fill(to.get(), 0, bytes);
    const auto plan = PointwisePlan::select(runtime, {.shape = {side, side}, .strategy = strategy},
                                            {.input = input, .output = output});
    plan.run(nullptr, {}, {.input = input, .output = output});
    PointwisePlan::select(runtime, {.shape = {side, side}})
        .run(nullptr, {}, {.input = output, .output = output});
    std::vector<std::uint16_t> copied(all.size());
    device.download(copied.data(), to.get(), bytes);
    CHECK(std::ranges::all_of(all, [&](i64 i) { return copied[i % side * side + i / side] == i; }));
    CHECK(throws(ErrorKind::invalid_problem, "same memory as input", [&] {
      plan.run(nullptr, {}, {.input = input, .output = {from.get(), DType::f16, {side, side}}});
    }));
  }
}

void add_random_maps(Random& random, PointwiseDescriptor& d) {
  d.input = d.shape;
  const bool is_resize = random.one_in(3);
  for (std::size_t axis = 0; axis < d.shape.size(); ++axis) {
    const bool moves = axis > 0 && random.one_in(2);
    if (moves) d.input[axis] = random.between(1, d.shape[axis] + 3);
    if (is_resize) continue;
    d.step.push_back(moves ? random.among({1, 1, 1, 2, -1}) : 1);
    d.offset.push_back(!moves ? 0 : d.step[axis] < 0 ? d.input[axis] - 1 : random.between(-3, 2));
    d.divisor.push_back(moves ? random.among({1, 1, 2, 3}) : 1);
  }
  d.border = random.among({Border::constant, Border::edge, Border::reflect, Border::wrap});
  d.fill = is_integer(d.dtype) ? -7 : random.among({0.0, 0.1, -infinity});
}

/// Dense, with one of the other axes innermost.
Dims transposed_strides(Random& random, const Dims& shape) {
  const auto inner = static_cast<std::size_t>(random.between(0, std::ssize(shape) - 2));
  Dims strides = shape;
  i64 stride = shape[inner];
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = axis == inner ? 1 : stride;
    stride *= axis == inner ? 1 : shape[axis];
  }
  return strides;
}

PointwiseDescriptor random_pointwise(Random& random, bool is_transposed, i64 most_elements) {
  using DType::f16, DType::bf16, DType::f32, DType::f64, DType::i32;
  PointwiseDescriptor d{.dtype = random.among({f16, f16, f16, bf16, f32, f32, f64, i32, DType::i64})};
  if (is_integer(d.dtype) || random.one_in(3)) d.output_dtype = random.among({f16, bf16, f32, f64});
  const auto rank = random.between(is_transposed ? 2 : 1, 6);
  while (d.shape.empty() || detail::element_count(d.shape) > most_elements) {
    d.shape = {};
    while (std::ssize(d.shape) < rank)
      d.shape.push_back(random.among({1, 2, 3, 3, 4, 7, 8, 8, 16, 21, 72, 130}));
  }
  if (random.one_in(3)) add_random_maps(random, d);
  d.epilogue = random.among<std::vector<EpilogueStep>>(
      {{}, {}, {residual, relu}, {scale_shift, silu}, {rank > 1 ? gate : bias}, {expr("x * a - b")}});
  if (!d.epilogue.empty() && d.epilogue[0].name == "expr")
    d.operands = {{"a", {Broadcast::element, f32}}, {"b", {Broadcast::scalar, bf16}}};

  const Problem dense = d;
  for (const Argument& argument : dense.arguments()) {
    if (is_transposed && rank > 1 && argument.shape.size() == d.shape.size() && random.one_in(2)) {
      d.tensors[argument.name].strides = transposed_strides(random, argument.shape);
    } else if (random.one_in(3)) {
      d.tensors[argument.name] = random_view(random, argument);
    }
  }
  return d;
}

KERNEL_TEST("random pointwise problems are right in every strategy, at their batch and a smaller one") {
  const Runtime runtime = backend.runtime();
  Random random(1);
  std::vector<Problem> problems;
  for (const std::string_view strategy : {"direct", "transpose", "general"}) {
    const std::size_t count = backend.pick(12, 200) / (strategy == "general" ? 3 : 1);
    for (const std::size_t end = problems.size() + count; problems.size() < end;) {
      PointwiseDescriptor d =
          random_pointwise(random, strategy == "transpose" || random.one_in(4), backend.pick(20000, 1000000));
      const std::vector<Tile> tiles = tiles_of(d, strategy, runtime.target());
      if (tiles.empty()) continue;
      d.strategy = strategy;
      if (random.one_in(2)) d.tile = random.among(tiles);
      problems.emplace_back(d);
      CHECK(Problem::from_json(problems.back().to_json()).to_json() == problems.back().to_json());
    }
  }
  for (const Plan& plan : check_all(runtime, problems)) {
    const i64 batch = plan.arguments()[0].shape[0];
    const CheckResult result = detail::Checker(plan, {.sizes = {{batch - batch / 3}}}).check(plan);
    CHECK_MESSAGE(result.passed, text("{}\n{}", plan.problem().to_json(), result.message));
  }
}

KERNEL_TEST("the layout changes of a network's inputs and outputs are right") {
  const i64 side = backend.pick(24, 224);
  const i64 area = side * side;
  const auto planar = [&](i64 channels) { return TensorLayout{{channels * area, side, 1, area}}; };
  const auto pitched = [&](i64 pitch) { return TensorLayout{{pitch * area, pitch * side, pitch, 1}}; };
  const auto to_half = [&](i64 channels, i64 pitch) {
    return PointwiseDescriptor{.dtype = DType::f32,
                               .shape = {2, side, side, channels},
                               .input = {2, side, side, 3},
                               .offset = {0, 0, 0, 0},
                               .output_dtype = DType::f16,
                               .tensors = {{"input", planar(3)}, {"output", pitched(pitch)}}};
  };
  const std::vector<Plan> plans = check_all(
      backend.runtime(),
      {to_half(3, 3), to_half(3, 8), to_half(8, 8),
       PointwiseDescriptor{.shape = {2, side, side, 3},
                           .tensors = {{"input", pitched(8)}, {"output", planar(3)}}},
       PointwiseDescriptor{
           .shape = {2, side, side, 72}, .epilogue = {residual}, .tensors = {{"output", planar(72)}}}});
  CHECK(plans[0].sku().strategy == "transpose");
  CHECK(plans[1].sku().strategy == "direct");
  CHECK(plans[4].sku().strategy == "transpose");
}

KERNEL_TEST("pointwise indices past 32 bits are right") {
  // The same doubling as a step of 1 and a divisor of 2, in numbers that have no common factor.
  constexpr i64 large = i64{1} << 40;
  const PointwiseDescriptor d{
      .shape = {1, 4}, .input = {1, 2}, .step = {1, large + 1}, .divisor = {1, 2 * large}};
  CHECK(checked_values(backend.runtime(), d, {1, 2}) == Values{1, 1, 2, 2});
  if (!backend.is_gpu) return;
  for (const char* strategy : {"direct", "transpose", "general"}) {
    check_all(backend.runtime(), {PointwiseDescriptor{.shape = {3, 64, 64},
                                                      .strategy = strategy,
                                                      .tensors = {{"input", {{(1 << 30) + 8, 1, 64}}}}}});
  }
}

TEST_CASE("one general kernel serves every shape, and one direct kernel every batch") {
  const auto kernel_of = [](const Problem& problem) {
    return jit::describe(
        detail::first_choice(detail::Access::op(problem), Target::named("h100")).recipe.launches[0].kernel);
  };
  CHECK(kernel_of(PointwiseDescriptor{.shape = {5}, .epilogue = {bias}, .strategy = "general"}) ==
        kernel_of(PointwiseDescriptor{.shape = {2, 9, 4},
                                      .input = {2, 3, 4},
                                      .epilogue = {bias},
                                      .strategy = "general",
                                      .tensors = {{"output", {{1, 8, 2}, 2}}}}));
  const auto at_batch = [&](i64 batch) {
    return kernel_of(
        PointwiseDescriptor{.shape = {batch, 7, 7, 64}, .epilogue = {gate}, .tile = {{"UNROLL", 2}}});
  };
  CHECK(at_batch(1) == at_batch(37));
}

TEST_CASE("a wrong pointwise problem names its field") {
  const auto refuses = [](std::string_view words, const PointwiseDescriptor& d) {
    return throws(ErrorKind::invalid_problem, words, [&] { static_cast<void>(Problem(d)); });
  };
  CHECK(refuses("\"shape\" is missing", {}));
  CHECK(refuses("at least 0", {.shape = {2, -1}}));
  CHECK(refuses("\"step\" is [1]", {.shape = {2, 2}, .step = {1}}));
  CHECK(refuses("at least 1", {.shape = {2, 2}, .divisor = {1, 0}}));
  CHECK(refuses("must start as", {.shape = {2, 2}, .input = {1, 2}}));
  CHECK(refuses("\"offset\" moves the first axis", {.shape = {2, 2}, .offset = {1, 0}}));
  CHECK(refuses("\"step\" is too large", {.shape = {2, 2}, .step = {1, std::numeric_limits<i64>::min()}}));
  CHECK(refuses("nothing to read", {.shape = {2, 2}, .input = {2, 0}}));
  CHECK(refuses("\"output_dtype\" is missing", {.dtype = DType::i32, .shape = {2}}));
  CHECK(
      refuses("no i32 value", {.dtype = DType::i32, .shape = {2}, .fill = 0.5, .output_dtype = DType::f32}));
  CHECK(refuses("only one axis", {.shape = {2}, .epilogue = {gate}}));
}

}  // namespace
}  // namespace kstamp::test
