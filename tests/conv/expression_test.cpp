// Epilogues over any tensors, broadcasts and types, through every forward strategy.
#include <algorithm>

#include "kstamp/kstamp.hpp"
#include "ops/conv/geometry.hpp"
#include "plan/cost_model.hpp"
#include "tests/conv/problems.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/throws.hpp"
#include "tune/trial/trial.hpp"

namespace kstamp::test {
namespace {

using detail::Access;

ConvDescriptor layer() {
  return {.batch = 2, .in_channels = 32, .out_channels = 32, .input = {8, 8}, .kernel = {3}, .padding = {1}};
}

std::vector<std::string> forward_strategies(const Target& target) {
  const Problem problem = layer();
  std::vector<std::string> names;
  for (const auto& strategy : Access::op(problem).strategies(target)) names.emplace_back(strategy->name());
  return names;
}

/// Gives the descriptor that strategy, and the channels, layout and filter that it needs.
ConvDescriptor shaped_for(const std::string& strategy, ConvDescriptor d) {
  d.strategy = strategy;
  if (strategy == "stem") d.in_channels = 3;
  if (strategy.starts_with("depthwise") || strategy.ends_with("grouped_mma"))
    d.groups = d.in_channels = d.out_channels;
  if (strategy == "stacked_wgmma") d.out_channels = std::min<i64>(d.out_channels, 32);
  if (strategy == "depthwise_planes" || strategy == "patch_wgmma" || strategy == "planar_wgmma" ||
      strategy.starts_with("packed_"))
    d.layout = Layout::channels_first;
  if (strategy.starts_with("unfolded_")) d.stride = d.kernel;
  if (strategy == "patch_wgmma") d.dtype = DType::f32, d.math = Math::tf32;
  if (strategy == "planar_wgmma" || strategy == "few_rows")
    d.kernel = d.stride = {1}, d.padding = d.padding_end = {0};
  return d;
}

/// `count` problems for each strategy that runs on the target.
std::vector<ConvDescriptor> random_problems(const Target& target, std::size_t count, std::uint64_t seed) {
  Random random(seed);
  std::vector<ConvDescriptor> all;
  for (const std::string& strategy : forward_strategies(target)) {
    if (!forced_strategy_serves(shaped_for(strategy, layer()), target)) continue;
    for (const std::size_t end = all.size() + count; all.size() < end;) {
      ConvDescriptor d = random_conv(
          random, {.tensor_cores = strategy != "direct_tiled", .groups = false, .most_pixels = 120});
      d = shaped_for(strategy, d);
      randomise_expression(random, d);
      if (forced_strategy_serves(d, target)) all.push_back(d);
    }
  }
  return all;
}

/// Sixteen tensors, whose broadcasts take turns.
ConvDescriptor with_most_operands(ConvDescriptor d, const std::vector<Broadcast>& broadcasts) {
  for (std::size_t i = 0; i < max_epilogue_operands; ++i) {
    d.epilogue.push_back((i % 3 == 2 ? gate : bias).of(text("t{}", i)));
    d.operands[text("t{}", i)].per = broadcasts[i % broadcasts.size()];
  }
  return d;
}

std::string with(std::string_view fields) {
  return text(R"({{"op": "conv", "dtype": "f16", "batch": 2, "in_channels": 8, "out_channels": 16, )"
              R"("input": [4, 6], "kernel": 1, {}}})",
              fields);
}

}  // namespace

KERNEL_TEST("random expressions are right under every strategy") {
  const Runtime runtime = backend.runtime();
  const std::vector<ConvDescriptor> problems = random_problems(runtime.target(), backend.pick(1, 24), 15);
  if (runtime.target().compute_capability == 90)
    CHECK(problems.size() == backend.pick(1, 24) * forward_strategies(runtime.target()).size());
  check_convs(runtime, problems, Tiles::random);
}

KERNEL_TEST("an epilogue may read sixteen tensors") {
  using enum Broadcast;
  const Runtime runtime = backend.runtime();
  std::vector<ConvDescriptor> problems;
  for (const std::string& strategy :
       backend.pick<std::vector<std::string>>({"gemm_tma_wgmma"}, forward_strategies(runtime.target()))) {
    const ConvDescriptor d = shaped_for(strategy, layer());
    if (!forced_strategy_serves(d, runtime.target())) continue;
    problems.push_back(with_most_operands(d, {scalar, element, channel, image_channel}));
    // These leave the output to TMA.
    problems.push_back(with_most_operands(d, {channel}));
    problems.back().operands["t4"] = {element, DType::bf16};
  }
  check_convs(runtime, problems, Tiles::first_choice);
}

HOPPER_TEST("a gate and a residual leave through TMA, from tiles that meet several images") {
  const Runtime runtime = backend.runtime();
  std::vector<ConvDescriptor> problems;
  const std::vector<Dims> images =
      backend.pick<std::vector<Dims>>({{5, 8}}, {{5, 8}, {8, 8}, {7, 7}, {14, 12}, {32, 32}});
  for (const char* strategy :
       {"swapped_wgmma", "gemm_tma_wgmma", "halo_wgmma", "planar_wgmma", "stacked_wgmma"}) {
    for (const Dims& image : images) {
      ConvDescriptor d = layer();
      d.batch = backend.pick(5, 37);
      d.out_channels = 72;
      d.input = image;
      d.epilogue = {bias, gate, residual, relu};
      d = shaped_for(strategy, d);
      if (!forced_strategy_serves(d, runtime.target())) continue;
      problems.push_back(d);
      d.epilogue = {gate};
      d.operands["gate"].dtype = DType::f32;
      problems.push_back(d);
    }
  }
  for (const ConvDescriptor& d : problems) {
    const Problem problem = d;
    const auto constants =
        detail::first_choice(Access::op(problem), runtime.target()).recipe.launches.back().kernel.constants;
    CHECK(std::get<bool>(std::ranges::find(constants, "STAGED_OUTPUT", &jit::Constant::name)->value));
  }
  check_convs(runtime, problems, Tiles::random);
}

TEST_CASE("every strategy has a tile for the largest epilogues") {
  const Target target = Target::named("h100");
  for (const std::string& strategy : forward_strategies(target)) {
    for (const Broadcast broadcast : {Broadcast::channel, Broadcast::image_channel, Broadcast::element}) {
      ConvDescriptor d = with_most_operands(shaped_for(strategy, layer()), {broadcast});
      d.output_dtype = DType::f32;
      const Problem problem = d;
      INFO(problem.to_json());
      CHECK_NOTHROW(detail::first_choice(Access::op(problem), target));
    }
  }
}

KERNEL_TEST("ConvArguments takes a second residual, which may be the output itself") {
  using namespace detail::conv;
  ConvDescriptor descriptor = layer();
  descriptor.epilogue = {gate, residual.of("skip")};
  const ConvPlan plan = ConvPlan::select(backend.runtime(), descriptor);
  const detail::Op& op = Access::op(plan.problem());
  const detail::TensorTools tools(Access::state(plan));
  const std::vector<detail::Buffer> buffers = tools.make_arguments(op, op.signature().bounds(), {}, false);
  ConvArguments arguments{
      .input = buffers[input_slot].tensor,
      .weight = buffers[weight_slot].tensor,
      .output = buffers[output_slot].tensor,
      .operands = {buffers[first_operand_slot].tensor, buffers[first_operand_slot + 1].tensor}};
  const auto result = [&] {
    plan.run(nullptr, {}, arguments);
    std::vector<std::uint16_t> bits(*arguments.output.bytes / 2);
    tools.device().download(bits.data(), arguments.output.data, 2 * bits.size());
    return bits;
  };
  const std::vector<std::uint16_t> apart = result();
  arguments.output = arguments.operands[1];
  CHECK(result() == apart);

  const auto refuses = [&](std::string_view part, const auto& change) {
    ConvArguments wrong = arguments;
    change(wrong);
    return throws(ErrorKind::invalid_problem, part, [&] { plan.run(nullptr, {}, wrong); });
  };
  CHECK(refuses("gate is the same memory as output", [](auto& a) { a.operands[0].data = a.output.data; }));
  CHECK(refuses("skip is missing", [](auto& a) { a.operands[1] = {}; }));
  CHECK(refuses("operands[2] was given", [](auto& a) { a.operands[2] = a.input; }));
}

TEST_CASE("a row's own tensors become arguments, and the row reads back") {
  const std::string fields =
      R"("epilogue": ["gate", "bias", {"residual": "skip"}, {"clamp": [-1, 2.5]}, "prelu", "mish", )"
      R"({"expr": "x * z + a"}], "operands": {"a": {"per": "scalar"}, "bias": {"dtype": "f32"}, )"
      R"("z": {"per": "channel", "dtype": "bf16"}}, "output_dtype": "f32")";
  const Problem problem = Problem::from_json(with(fields));
  std::vector<std::string> arguments;
  for (const Argument& argument : problem.arguments())
    arguments.push_back(text("{} {}{}", argument.name, to_string(argument.dtype), to_string(argument.shape)));
  CHECK(join(arguments, "; ") ==
        "input f16[2, 4, 6, 8]; weight f16[16, 1, 1, 8]; bias f32[16]; output f32[2, 4, 6, 16]; gate f16[2, "
        "16]; "
        "skip f16[2, 4, 6, 16]; slope f16[16]; z bf16[16]; a f16[1]");
  CHECK(problem.to_json().ends_with(fields + "}"));
  CHECK(Problem::from_json(with(R"("output_dtype": "half")")).to_json().find("output_dtype") ==
        std::string::npos);
}

TEST_CASE("a wrong expression is refused with its cause") {
  const std::pair<const char*, const char*> cases[] = {
      {R"("epilogue": ["residual", "residual"])", R"({"residual": "other"})"},
      {R"("epilogue": ["clamp"])", "with 2 numbers"},
      {R"("epilogue": [{"clamp": 1}])", "takes 2 numbers"},
      {R"("epilogue": [{"clamp": [2, 1]}])", "lower bound must come first"},
      {R"("epilogue": [{"scale_shift": "a"}])", "takes no value"},
      {R"("epilogue": [{"gate": "output"}])", "that name is taken"},
      {R"("epilogue": [{"gate": "new"}])", "that name is taken"},
      {R"("epilogue": [{"gate": "a; b"}])", "a lower-case letter"},
      {R"("epilogue": [{"gate": "a"}, {"bias": "a"}])", "broadcast it differently"},
      {R"("epilogue": [{"expr": "x * a"}], "operands": {"a": {"dtype": "f32"}})", R"(gives a no "per")"},
      {R"("epilogue": [{"expr": "x * ab"}], "operands": {"a": {"per": "channel"}})",
       "no step of the epilogue reads"},
      {R"("epilogue": ["gate"], "operands": {"gate": {"per": "chanel"}})", R"("channel"?)"},
      {R"("epilogue": ["gate"], "operands": {"gate": {"dtype": "f64"}})", "accumulates in f32"},
      {R"("output_dtype": "f64")", "accumulates in f32"},
      {R"("output_dtype": "i32")", "output_dtype"}};
  for (const auto& wrong : cases)
    CHECK(throws(ErrorKind::invalid_problem, wrong.second, [&] { Problem::from_json(with(wrong.first)); }));

  const auto refused = [](std::string_view part, const ConvDescriptor& d) {
    return throws(ErrorKind::invalid_problem, part, [&] { return Problem(d); });
  };
  ConvDescriptor many = with_most_operands(layer(), {Broadcast::channel});
  many.epilogue.back() = expr("x + t15 + one_more");
  many.operands["one_more"].per = Broadcast::scalar;
  CHECK(refused("reads 17 tensors, but may read at most 16", many));
  ConvDescriptor d = layer();
  d.epilogue = {{"rellu"}};
  CHECK(refused(R"("relu"?)", d));
  d.epilogue = {relu.of("a")};
  CHECK(refused("only a step that reads one tensor", d));
  d.epilogue = {};
  d.dtype = DType::f64;
  d.output_dtype = DType::f32;
  CHECK(refused("writes only f64", d));
  CHECK(throws(ErrorKind::invalid_problem, "no name", [] { size_of(static_cast<DType>(9)); }));
}

}  // namespace kstamp::test
