// Seeded random reductions, softmaxes and norms, through every strategy and kind of tile.
#include "kstamp/norm.hpp"
#include "kstamp/reduce.hpp"
#include "plan/access.hpp"
#include "plan/cost_model.hpp"
#include "plan/tiles.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/views.hpp"

namespace kstamp::test {
namespace {

DType random_dtype(Random& random) { return random.among({DType::f16, DType::f16, DType::bf16, DType::f32}); }

/// At most about `most` elements.
Dims random_shape(Random& random, i64 least_rank, i64 most_rank, i64 most) {
  Dims shape;
  for (i64 rank = random.among({least_rank, least_rank + 1, random.between(least_rank, most_rank)}); rank > 0;
       --rank)
    shape.push_back(1);
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    const i64 extent = shape.size() > 3 && random.one_in(2)
                           ? random.between(1, 4)
                           : random.among<i64>({1, 3, 8, 12, 21, 49, 64, 96, 250, 1000, most / 2});
    shape[axis] = std::max<i64>(std::min(most, extent), 1);
    most /= shape[axis];
  }
  return shape;
}

Dims random_axes(Random& random, const Dims& shape) {
  Dims axes;
  while (axes.empty()) {
    for (i64 axis = 0; axis < std::ssize(shape); ++axis) {
      if (random.one_in(axis == 0 ? 4 : 2)) axes.push_back(axis);
    }
  }
  return axes;
}

template <class Descriptor>
void add_random_epilogue(Random& random, Descriptor& d, bool has_images_and_channels) {
  d.epilogue = random.among<std::vector<EpilogueStep>>({{},
                                                        {scale_shift},
                                                        {scale_shift, silu},
                                                        {bias, residual, relu},
                                                        {has_images_and_channels ? gate : prelu, gelu}});
  if (random.one_in(6)) {
    d.epilogue.push_back(bias.of("offset"));
    d.operands["offset"] = {.per = Broadcast::scalar, .dtype = random_dtype(random)};
  }
  if (random.one_in(5)) d.output_dtype = random_dtype(random);
}

/// With random views, and two times in three a random tile in place of the cost model's.
template <class Descriptor>
Problem scrambled(Random& random, Descriptor d, const Target& target) {
  const Problem dense = d;
  const bool has_views = random.one_in(2);
  for (const Argument& argument : dense.arguments()) {
    if (has_views && !random.one_in(3)) d.tensors[argument.name] = random_view(random, argument);
  }
  Problem unpinned = d;
  if (random.one_in(3)) return unpinned;
  const detail::Op& op = detail::Access::op(unpinned);
  const detail::StrategyList strategies = op.strategies(target);
  const detail::Strategy& strategy = *strategies[random.one_in(3) ? 1 : 0];
  d.strategy = strategy.name();
  do {
    for (const detail::TileAxis& axis : strategy.axes())
      d.tile[std::string(axis.name)] = random.one_in(3) ? axis.values[0] : random.among(axis.values);
  } while (d.tile["COLUMNS"] * d.tile["ROWS"] > 512 ||
           !detail::named_choice(op, target, d.strategy, d.tile).choice);
  return d;
}

void check_random(const Backend& backend, std::uint64_t seed,
                  const std::function<Problem(Random&, const Target&, i64)>& make) {
  Random random(seed);
  const Runtime runtime = backend.runtime();
  std::vector<Problem> problems;
  for (int i = 0; i < backend.pick(8, 150); ++i) {
    problems.push_back(make(random, runtime.target(), backend.pick<i64>(4000, i % 2 == 0 ? 4000 : 1000000)));
    CHECK(Problem::from_json(problems.back().to_json()).to_json() == problems.back().to_json());
  }
  check_all(runtime, problems);
}

KERNEL_TEST("random reductions are right") {
  check_random(backend, 1, [](Random& random, const Target& target, i64 most) {
    ReduceDescriptor d{.dtype = random_dtype(random),
                       .shape = random_shape(random, 1, 6, most),
                       .reduction = random.among({Reduction::sum, Reduction::mean, Reduction::max,
                                                  Reduction::min, Reduction::sum_of_squares})};
    d.axes = random_axes(random, d.shape);
    add_random_epilogue(random, d, d.shape.size() > 1);
    return scrambled(random, d, target);
  });
}

KERNEL_TEST("random softmaxes are right") {
  check_random(backend, 2, [](Random& random, const Target& target, i64 most) {
    SoftmaxDescriptor d{
        .dtype = random_dtype(random), .shape = random_shape(random, 1, 6, most), .log = random.one_in(3)};
    d.axes = random_axes(random, d.shape);
    return scrambled(random, d, target);
  });
}

KERNEL_TEST("random group norms are right") {
  check_random(backend, 3, [](Random& random, const Target& target, i64 most) {
    GroupNormDescriptor d{.dtype = random_dtype(random),
                          .layout = random.one_in(3) ? Layout::channels_first : Layout::channels_last,
                          .batch = random.between(1, 3),
                          .groups = random.among({1, 2, 3, 4, 8, 32})};
    d.channels = d.groups * random.among({1, 2, 3, 4, 8, 10, 16, 35, 40});
    d.input = random_shape(random, 1, 3, 2 * most / d.channels / d.batch);
    add_random_epilogue(random, d, true);
    return scrambled(random, d, target);
  });
}

KERNEL_TEST("random layer norms are right") {
  check_random(backend, 4, [](Random& random, const Target& target, i64 most) {
    LayerNormDescriptor d{
        .dtype = random_dtype(random), .shape = random_shape(random, 2, 6, most), .rms = random.one_in(3)};
    if (random.one_in(3)) d.axes = random.between(1, std::ssize(d.shape) - 1);
    add_random_epilogue(random, d, true);
    return scrambled(random, d, target);
  });
}

GPU_TEST("reductions reach past 2^31 elements") {
  constexpr i64 far = (i64{1} << 30) + 8;
  check_all(gpu(),
            {ReduceDescriptor{.shape = {3, 4096}, .axes = {0}, .tensors = {{"input", {.strides = {far, 1}}}}},
             LayerNormDescriptor{.shape = {3, 4096}, .tensors = {{"output", {.strides = {far, 1}}}}}});
}

}  // namespace
}  // namespace kstamp::test
