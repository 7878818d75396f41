// Steps that a convolution's input goes through first.
#include <algorithm>

#include "kstamp/kstamp.hpp"
#include "plan/access.hpp"
#include "plan/cost_model.hpp"
#include "tests/conv/problems.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/throws.hpp"
#include "tests/support/views.hpp"

namespace kstamp::test {
namespace {

void randomise_prologue(Random& random, ConvDescriptor& d) {
  d.prologue = random.among<std::vector<EpilogueStep>>({{gate},
                                                        {scale_shift, relu},
                                                        {batch_norm(0.125), silu, gate},
                                                        {bias, prelu, scale_shift},
                                                        {expr("x * x + 0.5f")},
                                                        {gate, bias, expr("x / (2 + bias)")}});
}

ConvDescriptor random_product(Random& random, i64 most_batch) {
  ConvDescriptor d{
      .dtype = random.among({DType::f16, DType::bf16}),
      .batch = random.between(1, most_batch),
      .in_channels = random.among<i64>({8, 16, 24, 40, 48, 64, 72, 96, 136, 256, 520}),
      .out_channels = random.among<i64>({8, 20, 40, 64, 136}),
      .input = random.among<Dims>({{1}, {3, 3}, {7, 7}, {8, 8}, {2, 5, 9}, {16, 16}}),
      .kernel = {1},
      .stride = {random.one_in(5) ? 2 : 1},
      .epilogue = random.among<std::vector<EpilogueStep>>({{}, {bias, relu}, {bias, gate, residual}}),
      .strategy = "prologue_wgmma"};
  randomise_prologue(random, d);
  return d;
}

std::string with(std::string_view fields) {
  return text(R"({{"op": "conv", "dtype": "f16", "batch": 2, "in_channels": 8, "out_channels": 16, )"
              R"("input": [4, 6], "kernel": 1, {}}})",
              fields);
}

std::string chosen_strategy(const Problem& problem, const char* target) {
  return detail::first_choice(detail::Access::op(problem), Target::named(target)).strategy;
}

HOPPER_TEST("prologue_wgmma is right for random problems and tiles") {
  Random random(31);
  std::vector<ConvDescriptor> problems;
  for (int i = 0; i < backend.pick(12, 64); ++i)
    problems.push_back(random_product(random, backend.pick(3, 300)));
  for (const DType dtype : {DType::f16, DType::bf16}) {
    ConvDescriptor& gated = problems.emplace_back(random_product(random, 3));
    gated.dtype = dtype;
    gated.prologue = {gate};
  }
  check_convs(backend.runtime(), problems, Tiles::random);
}

HOPPER_TEST("prologue_wgmma leaves out what a prologue makes of channels that the input lacks") {
  std::vector<Problem> problems;
  for (const i64 features : {5, 24, 75, 100}) {
    problems.push_back(LinearDescriptor{.rows = {70},
                                        .in_features = features,
                                        .out_features = 16,
                                        .prologue = {expr("x == 0 ? 1e30f : x")},
                                        .strategy = "prologue_wgmma",
                                        .tensors = {{"input", {{round_up(features, 8), 1}}}}});
  }
  check_passes(backend.runtime(), problems, Tiles::random);
}

KERNEL_TEST("any convolution takes a prologue") {
  Random random(32);
  std::vector<ConvDescriptor> problems;
  for (int i = 0; i < backend.pick(10, 40); ++i) {
    ConvDescriptor d = random_conv(random, {.most_channels = 24, .most_pixels = 80});
    randomise_prologue(random, d);
    const Problem dense = d;
    for (const Argument& argument : dense.arguments()) {
      if (argument.name.starts_with("input_") && random.one_in(3))
        d.tensors[argument.name] = random_view(random, argument);
    }
    problems.push_back(d);
  }
  check_convs(backend.runtime(), problems, Tiles::first_choice);
}

KERNEL_TEST("padding stays zero after a prologue") {
  const ConvDescriptor d{.in_channels = 1,
                         .out_channels = 1,
                         .input = {3},
                         .kernel = {3},
                         .padding = {1},
                         .prologue = {scale_shift, relu}};
  // The input becomes 0, 3 and 5.
  CHECK(checked_values(
            backend.runtime(), d,
            {{"input", {-1, 1, 2}}, {"weight", {1, 10, 100}}, {"input_scale", {2}}, {"input_shift", {1}}}) ==
        std::vector<double>{300, 530, 53});
}

TEST_CASE("a prologue runs in the convolution's kernel where that is estimated to be faster") {
  ConvDescriptor d{.batch = 32,
                   .in_channels = 384,
                   .out_channels = 96,
                   .input = {40, 40},
                   .kernel = {1},
                   .prologue = {gate}};
  CHECK(chosen_strategy(d, "h100") == "prologue_wgmma");
  CHECK(chosen_strategy(d, "a100") != "prologue_wgmma");
  d.out_channels = 4096;
  d.prologue = {gelu};
  CHECK(chosen_strategy(d, "h100") != "prologue_wgmma");
}

TEST_CASE("a prologue's tensors follow the epilogue's, and its row reads back") {
  const std::string fields =
      R"("prologue": ["scale_shift", "gate"], "prologue_operands": {"gate": {"dtype": "f32"}}, "epilogue": ["gate"])";
  const Problem problem = Problem::from_json(with(fields));
  std::vector<std::string> arguments;
  for (const Argument& argument : problem.arguments())
    arguments.push_back(text("{} {}{}", argument.name, to_string(argument.dtype), to_string(argument.shape)));
  CHECK(join(arguments, "; ")
            .ends_with("gate f16[2, 16]; input_scale f32[8]; input_shift f32[8]; input_gate f32[2, 8]"));
  CHECK(problem.to_json().ends_with(fields + "}"));
  CHECK(to_string(detail::Access::op(problem).sku()).find(" prologue=scale_shift+gate gate ") !=
        std::string::npos);
}

TEST_CASE("a wrong prologue is refused with its cause") {
  const std::pair<const char*, const char*> cases[] = {
      {R"("prologue": ["residual"])", "reads residual for each element"},
      {R"("prologue": ["gate", "gate"])", R"("prologue" has gate twice)"},
      {R"("prologue": ["gate"], "epilogue": [{"bias": "input_gate"}])", "the epilogue names too"},
      {R"("prologue_operands": {"a": {"per": "channel"}})", "no step of the prologue reads"}};
  for (const auto& wrong : cases)
    CHECK(throws(ErrorKind::invalid_problem, wrong.second, [&] { Problem::from_json(with(wrong.first)); }));

  ConvDescriptor d{.in_channels = 8, .out_channels = 8, .input = {4}, .kernel = {1}, .prologue = {gate}};
  for (std::size_t i = 0; i < max_epilogue_operands; ++i) d.epilogue.push_back(bias.of(text("t{}", i)));
  CHECK(throws(ErrorKind::invalid_problem, "read 17 tensors", [&] { return Problem(d); }));
}

}  // namespace
}  // namespace kstamp::test
