#include "tests/conv/problems.hpp"
#include "plan/select.hpp"

#include <algorithm>
#include <cmath>

#include "ops/conv/geometry.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/views.hpp"
#include "tune/trial/trial.hpp"

namespace kstamp::test {
namespace {

using detail::Access;

i64 random_channels(Random& random, i64 most) {
  return random.one_in(2) && most >= 8 ? 8 * random.between(1, most / 8) : random.between(1, most);
}

void draw_spatial_axes(Random& random, const ConvFamily& family, ConvDescriptor& d) {
  const auto rank = random.among<std::size_t>({1, 2, 2, 2, 3});
  const auto most = static_cast<i64>(
      1.3 * std::pow(static_cast<double>(family.most_pixels), 1.0 / static_cast<double>(rank)));
  const bool pointwise = random.one_in(5);
  for (std::size_t axis = 0; axis < rank; ++axis) {
    const i64 kernel = pointwise   ? 1
                       : rank == 3 ? random.between(1, 3)
                                   : random.among<i64>({1, 2, 3, 3, 3, 4, 5});
    const i64 dilation = random.among<i64>({1, 1, 1, 2, 3});
    const i64 padding = pointwise ? 0 : random.between(0, 3);
    const i64 padding_end = pointwise || !random.one_in(3) ? padding : random.between(0, 3);
    const i64 least = std::max<i64>(1, dilation * (kernel - 1) + 1 - padding - padding_end);
    d.input.push_back(std::max(least, random.one_in(8) ? 1 : random.between(most / 3, most)));
    d.kernel.push_back(kernel);
    d.stride.push_back(pointwise ? 1 : random.among<i64>({1, 1, 1, 2, 2, 3}));
    d.padding.push_back(padding);
    d.padding_end.push_back(padding_end);
    d.dilation.push_back(dilation);
  }
}

std::vector<EpilogueStep> random_epilogue(Random& random) {
  std::vector<EpilogueStep> steps;
  for (const EpilogueStep& step : {bias, scale_shift, residual}) {
    if (random.one_in(2)) steps.push_back(step);
  }
  for (i64 left = random.among<i64>({0, 1, 1, 1, 2}); left > 0; --left) {
    const auto activation =
        random.among<EpilogueStep>({relu, relu6, leaky_relu(), leaky_relu(-0.3), silu, gelu, gelu_tanh,
                                    sigmoid, hardswish, expr("x * x / 4 - x")});
    steps.insert(steps.begin() + random.between(0, static_cast<i64>(steps.size())), activation);
  }
  return steps;
}

DType random_dtype(Random& random, DType input) {
  return input == DType::f64 && random.one_in(2) ? input
                                                 : random.among({DType::f16, DType::bf16, DType::f32});
}

detail::Choice random_choice(Random& random, const detail::Op& op, const Target& target) {
  std::optional<detail::Choice> chosen;
  i64 seen = 0;
  detail::for_each_choice(op, target, {}, [&](detail::Choice& choice) {
    if (chosen && choice.strategy != chosen->strategy) return true;
    if (random.one_in(++seen)) chosen = std::move(choice);
    return false;
  });
  return std::move(chosen).value();
}

detail::Sizes smaller_sizes(Random& random, const detail::Op& op) {
  using namespace detail::conv;
  const detail::Sizes bounds = op.signature().bounds();
  detail::Sizes sizes = bounds;
  const i64 least_batch = op.name() == "conv_backward_weight" && random.one_in(4) ? 0 : 1;
  sizes[batch_size] = random.between(std::min(bounds[batch_size], least_batch), bounds[batch_size]);
  for (std::size_t size = first_in_size; size < first_out_size; ++size) {
    if (op.signature().sizes()[size].slot < 0 || bounds[size] == 0) continue;
    // Goes back up until the filter fits.
    for (sizes[size] = random.between(1, bounds[size]);; ++sizes[size]) {
      try {
        op.derive(sizes);
        break;
      } catch (const detail::FieldError&) {
        REQUIRE(sizes[size] < bounds[size]);
      }
    }
  }
  return sizes;
}

template <class Descriptor>
Descriptor with_random_views(Random& random, Descriptor d) {
  d.tensors.clear();
  if (random.one_in(2)) return d;
  const Problem dense = d;
  for (const Argument& argument : dense.arguments()) {
    if (random.one_in(2)) d.tensors[argument.name] = random_view(random, argument);
  }
  return d;
}

template <class Gradient>
Gradient gradient_of(const ConvDescriptor& d) {
  Gradient gradient{d.dtype,  d.layout,  d.batch,       d.in_channels, d.out_channels, d.input, d.kernel,
                    d.stride, d.padding, d.padding_end, d.dilation,    d.groups,       d.math,  d.dynamic};
  gradient.strategy = d.strategy;
  gradient.tile = d.tile;
  return gradient;
}

}  // namespace

void randomise_epilogue_and_views(Random& random, ConvDescriptor& d) {
  d.epilogue = random_epilogue(random);
  d = with_random_views(random, d);
}

template <class Descriptor>
void randomise_expression(Random& random, Descriptor& d) {
  const auto declare = [&](const std::string& name, bool needs_broadcast) {
    EpilogueOperand& operand = d.operands[name];
    if (needs_broadcast || random.one_in(3)) operand.per = static_cast<Broadcast>(random.between(0, 3));
    if (random.one_in(2)) operand.dtype = random_dtype(random, d.dtype);
    return name;
  };
  const auto new_name = [&] { return text("t{}", d.operands.size()); };
  d.epilogue.clear();
  for (i64 left = random.between(1, 6); left > 0; --left) {
    const i64 choice = random.between(0, 9);
    if (choice < 4) {
      const EpilogueStep step = random.among({bias, residual, residual, gate, prelu});
      const std::string usual = step == prelu ? "slope" : step.name;
      d.epilogue.push_back(d.operands.contains(usual) ? step.of(declare(new_name(), false)) : step);
      if (d.epilogue.back() == step) declare(usual, false);
    } else if (choice == 4 && !d.operands.contains("scale")) {
      d.epilogue.push_back(scale_shift);
      for (const char* name : {"scale", "shift"}) declare(name, false);
    } else if (choice <= 5 && !d.operands.contains("gamma")) {
      d.epilogue.push_back(batch_norm(0.125));
      for (const char* name : {"gamma", "beta", "mean", "variance"}) declare(name, false);
    } else if (choice < 8) {
      d.epilogue.push_back(
          random.among({relu, silu, gelu, hardswish, mish, clamp(-1, 1.5), leaky_relu(0.2)}));
    } else {
      const std::string a = declare(new_name(), true);
      const std::string b = random.one_in(3) ? d.operands.begin()->first : declare(new_name(), true);
      d.epilogue.push_back(expr(random.among({text("x * {} - {}", a, b), text("(x - {}) / (2 + {})", b, a),
                                              text("(x < {0} ? {0} : x) + {1} * {1}", a, b)})));
    }
  }
  if (d.dtype != DType::f64 && random.one_in(2)) d.output_dtype = random_dtype(random, d.dtype);

  d.tensors.clear();
  if (random.one_in(2)) return;
  const Problem dense = d;
  for (const Argument& argument : dense.arguments()) {
    if (random.one_in(3)) d.tensors[argument.name] = random_view(random, argument);
  }
}

template void randomise_expression(Random&, ConvDescriptor&);
template void randomise_expression(Random&, ConvTransposeDescriptor&);
template void randomise_expression(Random&, LinearDescriptor&);

ConvBackwardDataDescriptor data_gradient(const ConvDescriptor& forward) {
  return gradient_of<ConvBackwardDataDescriptor>(forward);
}

ConvBackwardWeightDescriptor weight_gradient(const ConvDescriptor& forward) {
  return gradient_of<ConvBackwardWeightDescriptor>(forward);
}

ConvBackwardDataDescriptor random_data_gradient(Random& random, const ConvDescriptor& forward) {
  ConvBackwardDataDescriptor gradient = data_gradient(forward);
  gradient.bias = random.one_in(3);
  return with_random_views(random, gradient);
}

ConvBackwardWeightDescriptor random_weight_gradient(Random& random, const ConvDescriptor& forward) {
  return with_random_views(random, weight_gradient(forward));
}

ConvDescriptor random_conv(Random& random, const ConvFamily& family) {
  ConvDescriptor d{.dtype = random.among(family.dtypes), .layout = random.among(family.layouts)};
  if (d.dtype == DType::f32 && (family.tensor_cores || random.one_in(2))) d.math = Math::tf32;
  d.batch = random.between(1, 3);
  d.in_channels = random_channels(random, family.most_channels);
  d.out_channels = random_channels(random, family.most_channels);
  if (family.groups && random.one_in(3)) {
    d.groups = random.among<i64>({2, 3, 8, d.in_channels});
    d.in_channels = round_up(d.in_channels, d.groups);
    d.out_channels = random.one_in(2) ? d.in_channels : round_up(d.out_channels, d.groups);
  }
  draw_spatial_axes(random, family, d);
  if (random.one_in(5)) d.dynamic = {"input"};
  randomise_epilogue_and_views(random, d);
  return d;
}

bool forced_strategy_serves(const Problem& problem, const Target& target) {
  const detail::Op& op = Access::op(problem);
  return std::ranges::any_of(op.strategies(target), [&](const auto& strategy) {
    return strategy->name() == op.pins().strategy && strategy->refusal().empty();
  });
}

std::vector<double> checked_values(const Runtime& runtime, const Problem& problem,
                                   const std::map<std::string, std::vector<double>>& inputs) {
  const Plan plan = Plan::select(runtime, problem);
  const detail::Signature& signature = Access::op(problem).signature();
  detail::Checker checker(plan, {.edit_sample = [&](std::size_t slot, detail::Sample& sample) {
                            sample.values = inputs.at(signature.slot(slot).name);
                          }});
  const CheckResult result = checker.check(plan);
  CHECK_MESSAGE(result.passed, (to_string(plan.sku()) + ": " + result.message));
  std::vector<double> values;
  for (const Expected& expected : checker.expected(detail::conv::output_slot))
    values.push_back(expected.value);
  return values;
}

std::vector<Plan> check_convs(const Runtime& runtime, const std::vector<ConvDescriptor>& descriptors,
                              Tiles tiles, std::uint64_t seed) {
  return check_passes(runtime, {descriptors.begin(), descriptors.end()}, tiles, seed);
}

std::vector<Plan> check_passes(const Runtime& runtime, const std::vector<Problem>& problems, Tiles tiles,
                               std::uint64_t seed) {
  REQUIRE(!problems.empty());
  std::vector<std::optional<Plan>> selected(problems.size());
  in_parallel(problems.size(), [&](std::size_t i) {
    const Problem& problem = problems[i];
    Random random(seed + i);
    try {
      selected[i] = tiles == Tiles::first_choice
                        ? Plan::select(runtime, problem)
                        : detail::make_plan(runtime, problem,
                                            random_choice(random, Access::op(problem), runtime.target()));
      // Compiled here, on all cores, and not in the checks below.
      const detail::Step reference(Access::state(runtime),
                                   Access::op(problem).reference(selected[i]->precision_guarantee()));
    } catch (const Error& error) {
      fail(error.kind(), "{}\n{}", problem.to_json(), error.what());
    }
  });

  Random random(seed);
  std::vector<Plan> plans;
  for (std::size_t i = 0; i < problems.size(); ++i) {
    const Plan& plan = plans.emplace_back(selected[i].value());
    const detail::Op& op = Access::op(plan.problem());
    const std::string subject = text("{}\n{}", plan.problem().to_json(), to_string(plan.sku()));
    std::vector<detail::Sizes> calls{op.signature().bounds()};
    if (const auto smaller = smaller_sizes(random, op); smaller != calls[0]) calls.push_back(smaller);
    for (const detail::Sizes& sizes : calls) {
      try {
        const CheckResult result =
            detail::Checker(plan, {.seed = i, .sizes = sizes, .tight_inputs = random.one_in(2)}).check(plan);
        CHECK_MESSAGE(result.passed, text("{}\nbatch {}, input {} x {} x {}: {}", subject, sizes[0], sizes[1],
                                          sizes[2], sizes[3], result.message));
      } catch (const Error& error) {
        // A fault on a GPU spoils every later launch, so the first one ends the test.
        fail(error.kind(), "{}\n{}", subject, error.what());
      }
    }
  }
  return plans;
}

}  // namespace kstamp::test
