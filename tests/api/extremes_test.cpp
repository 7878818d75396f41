// Every op at the ends of its ranges: extents of 0, 1 and nearly 2^31, huge strides, and tiles pinned
// anywhere.
#include <cmath>

#include "kstamp/kstamp.hpp"
#include "plan/access.hpp"
#include "plan/select.hpp"
#include "plan/tiles.hpp"
#include "tests/conv/problems.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/throws.hpp"
#include "tests/support/views.hpp"

namespace kstamp::test {
namespace {

using detail::Access;

constexpr int problems_per_op = 400;

/// Mostly small, since the product of several large ones is no valid tensor.
i64 extreme(Random& random, i64 least) {
  if (!random.one_in(5)) return std::max(least, random.among<i64>({0, 1, 1, 1, 1, 1, 2, 3, 8, 16, 64}));
  return random.among<i64>({255, 257, 4096, 65537, 1 << 20, 1 << 30, max_int32 - (1 << 20)});
}

DType any_float(Random& random) { return random.among({DType::f16, DType::bf16, DType::f32, DType::f64}); }
Layout any_layout(Random& random) { return random.among({Layout::channels_last, Layout::channels_first}); }

ConvDescriptor extreme_conv(Random& random) {
  ConvDescriptor d{.dtype = any_float(random), .layout = any_layout(random), .batch = extreme(random, 1)};
  if (d.dtype == DType::f32 && !random.one_in(3)) d.math = Math::tf32;
  if (random.one_in(3)) d.groups = extreme(random, 1);
  d.in_channels = d.groups * extreme(random, 0);
  d.out_channels = random.one_in(2) ? d.in_channels : d.groups * extreme(random, 1);
  const auto usually = [&](i64 usual) { return random.one_in(3) ? extreme(random, usual) : usual; };
  for (i64 axis = random.between(1, 3); axis > 0; --axis) {
    const i64 kernel = usually(1);
    const i64 dilation = usually(1);
    const i64 input = extreme(random, 0);
    const i64 padding = usually(0);
    d.input.push_back(input);
    d.kernel.push_back(kernel);
    d.dilation.push_back(dilation);
    d.stride.push_back(usually(1));
    d.padding.push_back(padding);
    d.padding_end.push_back(std::max(usually(0), dilation * (kernel - 1) + 1 - input - padding));
  }
  if (random.one_in(4)) d.dynamic = {"input"};
  if (random.one_in(2)) d.epilogue = {bias, residual};
  return d;
}

LinearDescriptor extreme_linear(Random& random) {
  LinearDescriptor d{
      .dtype = any_float(random), .in_features = extreme(random, 0), .out_features = extreme(random, 1)};
  for (i64 axis = random.between(1, 4); axis > 0; --axis)
    d.rows.push_back(extreme(random, random.one_in(8) ? 0 : 1));
  if (random.one_in(2)) d.epilogue = {bias, residual};
  return d;
}

ConvTransposeDescriptor extreme_transposed(Random& random) {
  const ConvDescriptor c = extreme_conv(random);
  ConvTransposeDescriptor d{
      c.dtype, c.layout, c.batch, c.in_channels, c.out_channels, c.input, c.kernel,  c.stride,
      {},      {},       {},      c.dilation,    c.groups,       c.math,  c.epilogue};
  for (std::size_t axis = 0; axis < d.input.size(); ++axis) {
    d.input[axis] = std::max<i64>(d.input[axis], 1);
    if (random.one_in(2)) d.kernel[axis] = d.stride[axis];
    const i64 spare = (d.input[axis] - 1) * d.stride[axis];
    d.padding.push_back(std::min(c.padding[axis], spare / 2));
    d.output_padding.push_back(random.one_in(4) ? extreme(random, 0) : 0);
  }
  return d;
}

ConvBackwardDataDescriptor extreme_data_gradient(Random& random) {
  ConvBackwardDataDescriptor d = data_gradient(extreme_conv(random));
  d.bias = random.one_in(2);
  return d;
}

ConvBackwardWeightDescriptor extreme_weight_gradient(Random& random) {
  return weight_gradient(extreme_conv(random));
}

template <class Descriptor>
Descriptor extreme_bag(Random& random) {
  Descriptor d{.dtype = any_float(random),
               .num_embeddings = extreme(random, 0),
               .embedding_dim = extreme(random, 1),
               .num_bags = extreme(random, 1),
               .total_indices = extreme(random, 0) * (random.one_in(4) ? 1 << 17 : 1),
               .mode = random.among({BagMode::sum, BagMode::mean, BagMode::max})};
  d.argmax = d.mode == BagMode::max && random.one_in(2);
  if (random.one_in(5)) d.offset = BagOffset::none, d.total_indices = d.num_bags;
  return d;
}

EmbeddingBagBackwardDescriptor extreme_bag_gradient(Random& random) {
  auto d = extreme_bag<EmbeddingBagBackwardDescriptor>(random);
  // The workspace grows with this product, and no GPU holds one much larger.
  d.embedding_dim = std::min(d.embedding_dim, std::max<i64>((i64{1} << 34) / (d.total_indices + 1), 1));
  d.per_sample_weights = d.grad_per_sample_weights = d.mode == BagMode::sum && random.one_in(2);
  d.grad_table = !d.grad_per_sample_weights || random.one_in(2);
  return d;
}

template <class Descriptor>
Descriptor extreme_roi(Random& random) {
  return {.dtype = any_float(random),
          .layout = any_layout(random),
          .batch = extreme(random, 0),
          .channels = extreme(random, 1),
          .input = {extreme(random, 0), extreme(random, 0)},
          .num_rois = extreme(random, 1),
          .pooled = {extreme(random, 1), extreme(random, 1)}};
}

/// A block takes no more than a few planes, however small they are.
template <class Descriptor>
Descriptor extreme_roi_gradient(Random& random) {
  auto d = extreme_roi<Descriptor>(random);
  d.batch = std::min(d.batch, std::max<i64>((1 << 30) / d.channels, 1));
  return d;
}

/// Larger tensors are valid too, but no GPU holds them, so they or their grids may be refused.
bool fits_a_gpu(const Problem& problem) {
  const std::vector<Argument>& all = problem.arguments();
  return std::all_of(all.begin(), all.end(), [](const Argument& argument) {
    return std::max<i64>(detail::element_count(argument.shape), static_cast<i64>(argument.bytes)) < i64{1}
                                                                                                        << 36;
  });
}

/// What the driver would refuse, or nothing.
std::string launch_fault(const detail::Op& op, const detail::Choice& choice, const Runtime& runtime) {
  alignas(256) static std::byte unread;
  detail::Call call{.sizes = op.signature().bounds(), .workspace = &unread, .prepared = &unread};
  call.data.fill(&unread);
  if (!std::isfinite(choice.estimated_microseconds) || choice.estimated_microseconds < 0)
    return text("a cost of {}", choice.estimated_microseconds);
  for (const detail::Launch& launch : choice.recipe.launches) {
    const jit::LaunchShape& shape = launch.shape;
    if (shape.block.count() < 1 || shape.block.count() > 1024) return text("{} threads", shape.block.count());
    if (i64{shape.shared_bytes} > runtime.target().shared_per_block)
      return text("{} bytes of shared memory", shape.shared_bytes);
    detail::Binding binding(device_of(runtime), {});
    try {
      launch.bind(call, binding);
    } catch (const Error& error) {
      return error.what();
    }
    if (binding.grid().x % shape.cluster.x != 0) return "a grid of part of a cluster";
  }
  return {};
}

/// Forces the choice's strategy, and pins one of its constants to a value that it would hardly take.
template <class Descriptor>
void pin_oddly(Random& random, const detail::Choice& choice, Descriptor& descriptor) {
  descriptor.strategy = choice.strategy;
  const auto pin = std::next(choice.tile.begin(), random.between(0, std::ssize(choice.tile) - 1));
  descriptor.tile[pin->first] = random.among<i64>({1, 2, 3, 5, 7, 8, 16, 24, 48, 96, 255, 256, 1024, 4096});
}

template <class Descriptor>
void check_extremes(Descriptor (*draw)(Random&)) {
  const std::array runtimes{emulated("h100"), emulated("h100"), emulated("a100"), emulated("t4")};
  int planned = 0;
  for (std::uint64_t seed = 0; seed < problems_per_op; ++seed) {
    Random random(seed);
    const Runtime& runtime = runtimes[seed % runtimes.size()];
    Descriptor descriptor = draw(random);
    std::optional<Problem> problem;
    try {
      problem = descriptor;
      for (const Argument& argument : problem->arguments()) {
        if (random.one_in(5)) descriptor.tensors[argument.name] = random_view(random, argument);
      }
      problem = descriptor;
    } catch (const Error& error) {
      CHECK_MESSAGE(error.kind() == ErrorKind::invalid_problem, error.what());
      continue;
    }
    INFO(problem->to_json(), " for ", runtime.target().name);
    const detail::Op& op = Access::op(*problem);
    detail::Choice choice;
    try {
      choice = detail::first_choice(op, runtime.target());
    } catch (const Error& error) {
      CHECK_MESSAGE((error.kind() == ErrorKind::unsupported && !fits_a_gpu(*problem)),
                    std::string(error.what()));
    }
    if (!fits_a_gpu(*problem) || choice.tile.empty()) continue;
    CHECK(launch_fault(op, choice, runtime) == "");
    ++planned;

    // The tuner, a workspace cap or a demand for determinism may take any other strategy.
    const auto strategies = op.strategies(runtime.target());
    const std::string other(strategies[random.between(0, std::ssize(strategies) - 1)]->name());
    if (auto named = detail::named_choice(op, runtime.target(), other, {}); named.choice) {
      CAPTURE(other);
      choice = std::move(*named.choice);
      CHECK(launch_fault(op, choice, runtime) == "");
    }

    // A pin is either met, or refused by select.
    pin_oddly(random, choice, descriptor);
    const Problem pinned = descriptor;
    INFO(pinned.to_json());
    try {
      const detail::Choice met = detail::first_choice(Access::op(pinned), runtime.target());
      CHECK(std::includes(met.tile.begin(), met.tile.end(), descriptor.tile.begin(), descriptor.tile.end()));
      CHECK(launch_fault(Access::op(pinned), met, runtime) == "");
    } catch (const Error& error) {
      CHECK_MESSAGE(error.kind() == ErrorKind::unsupported, error.what());
    }
  }
  CHECK(planned > problems_per_op / 3);
}

}  // namespace

TEST_CASE("every valid convolution gets kernels that can be launched") { check_extremes(extreme_conv); }
TEST_CASE("every valid linear layer gets kernels that can be launched") { check_extremes(extreme_linear); }
TEST_CASE("every valid transposed convolution gets kernels that can be launched") {
  check_extremes(extreme_transposed);
}
TEST_CASE("every valid data gradient gets kernels that can be launched") {
  check_extremes(extreme_data_gradient);
}
TEST_CASE("every valid weight gradient gets kernels that can be launched") {
  check_extremes(extreme_weight_gradient);
}
TEST_CASE("every valid embedding bag gets kernels that can be launched") {
  check_extremes(extreme_bag<EmbeddingBagDescriptor>);
  check_extremes(extreme_bag_gradient);
}
TEST_CASE("every valid RoI problem gets kernels that can be launched") {
  check_extremes(extreme_roi<RoiPoolDescriptor>);
  check_extremes(extreme_roi<RoiAlignDescriptor>);
  check_extremes(extreme_roi_gradient<RoiPoolBackwardDescriptor>);
  check_extremes(extreme_roi_gradient<RoiAlignBackwardDescriptor>);
}

TEST_CASE("an enum value that has no name is refused, with its field") {
  const auto refused = [](std::string_view field, const auto& descriptor) {
    return throws(ErrorKind::invalid_problem, {field, "no name"}, [&] { return Problem(descriptor); });
  };
  for (const int value : {-1, 77}) {
    const auto dtype = static_cast<DType>(value);
    const auto layout = static_cast<Layout>(value);
    CHECK(refused("dtype", ConvDescriptor{.dtype = dtype}));
    CHECK(refused("layout", ConvDescriptor{.layout = layout}));
    CHECK(refused("math", ConvDescriptor{.math = static_cast<Math>(value)}));
    CHECK(refused("dtype", EmbeddingBagDescriptor{.dtype = dtype}));
    CHECK(refused("offset", EmbeddingBagDescriptor{.offset = static_cast<BagOffset>(value)}));
    CHECK(refused("mode", EmbeddingBagDescriptor{.mode = static_cast<BagMode>(value)}));
    CHECK(refused("dtype", RoiPoolDescriptor{.dtype = dtype}));
    CHECK(refused("layout", RoiAlignDescriptor{.layout = layout}));
  }
}

TEST_CASE("a target that describes no GPU is refused") {
  for (int Target::*member :
       {&Target::compute_capability, &Target::sm_count, &Target::shared_per_block, &Target::shared_per_sm}) {
    Target target = Target::named("h100");
    target.*member = 0;
    CHECK(throws(ErrorKind::invalid_problem, "Target::named", [&] { return Runtime({.target = target}); }));
  }
}

EMULATED_TEST("convolutions of few pixels and channels are right with any pins that select accepts") {
  constexpr std::uint64_t count = 40;
  const Runtime runtime = emulated();
  const std::vector<std::string> strategies{"", "", "", "direct_tiled", "gemm_async_mma", "gemm_tma_cmma"};
  std::vector<ConvDescriptor> pinned;
  for (std::uint64_t seed = 0; pinned.size() < count; ++seed) {
    Random random(seed);
    ConvDescriptor d = random_conv(
        random, {.most_channels = random.among<i64>({3, 40}), .most_pixels = random.among<i64>({8, 100})});
    d.strategy = random.among(strategies);
    const auto choose = [&] { return detail::first_choice(Access::op(d), runtime.target()); };
    try {
      for (i64 pins = random.between(1, 3); pins > 0; --pins) pin_oddly(random, choose(), d);
      choose();
      pinned.push_back(d);
    } catch (const Error& error) {
      REQUIRE(error.kind() == ErrorKind::unsupported);
    }
  }
  check_convs(runtime, pinned, Tiles::first_choice);
}

}  // namespace kstamp::test
