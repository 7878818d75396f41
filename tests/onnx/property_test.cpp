// Seeded damage to a model, seeded nonsense in every operator, and the host's numbers.
#include <doctest/doctest.h>

#include <bit>
#include <cmath>
#include <cstring>

#include "graph/onnx/operators.hpp"
#include "tests/onnx/properties.hpp"
#include "tests/onnx/writer.hpp"
#include "tests/support/random.hpp"

namespace kstamp::test::onnx {
namespace {

std::string small_model() {
  const std::string branch = node("Relu", {"up"}, {"r"}) + output("r");
  return model(input("x", {"n", "2", "6", "6"}) + floats("w", {4, 2, 1, 1}) + floats("b", {4}) +
               floats("s", {4}, {1, 1, 2, 1.5}) + integers("0", {0}) + integers("-1", {-1}) +
               integers("pads", {0, 0, 1, 1, 0, 0, 1, -1}) +
               node("Conv", {"x", "w", "b"}, {"c"}, {{"strides", Ints{2, 1}}, {"auto_pad", "SAME_UPPER"}}) +
               node("Pad", {"c", "pads"}, {"p"}, {{"mode", "reflect"}}) +
               node("Resize", {"p", "", "s"}, {"up"}) + node("Less", {"-1", "0"}, {"yes"}) +
               node("If", {"yes"}, {"i"}, {},
                    graph_attribute("then_branch", branch) + graph_attribute("else_branch", branch)) +
               node("Shape", {"i"}, {"shape"}) + node("Gather", {"shape", "0"}, {"n"}) +
               node("Concat", {"n", "-1"}, {"to"}, {{"axis", 0}}) + node("Reshape", {"i", "to"}, {"y"}) +
               output("y"));
}

TEST_CASE("no part of a model is taken for the whole") {
  const std::string whole = small_model();
  REQUIRE(model_is_taken(whole));
  for (std::size_t size = 0; size < whole.size(); ++size) CHECK(!model_is_taken(whole.substr(0, size)));
}

TEST_CASE("a damaged model is refused or makes a sound graph") {
  const std::string whole = small_model();
  Random random(1);
  int taken = 0;
  for (int round = 0; round < 5000; ++round) {
    std::string bytes = whole;
    for (i64 changes = random.between(1, 3); changes > 0; --changes) {
      char& byte = bytes[random.next() % bytes.size()];
      byte = static_cast<char>(random.among<i64>({random.between(0, 255), byte + 1, byte - 1, 0, 255}));
    }
    taken += model_is_taken(bytes) ? 1 : 0;
  }
  CHECK(taken > 100);
  CHECK(taken < 2500);
}

i64 any_integer(Random& random) {
  return random.one_in(8)
             ? random.among<i64>({INT64_MIN, INT64_MAX, max_int32, -max_int32, i64{1} << 32, 1 << 20})
             : random.between(-1, 3);
}

Ints any_integers(Random& random) {
  Ints values(random.among<std::size_t>({0, 1, 1, 2, 2, 2, 3, 4, 4, 8}));
  for (i64& value : values) value = any_integer(random);
  return values;
}

std::string any_value(Random& random, const std::string& name, bool is_first) {
  const Ints dims = random.among<Ints>({{},
                                        {1},
                                        {2},
                                        {4},
                                        {2, 2},
                                        {2, 4},
                                        {0, 2},
                                        {2, 2, 3},
                                        {2, 2, 1, 1},
                                        {2, 2, 4, 4},
                                        {2, 2, 4, 4},
                                        {1, 2, 1, 2, 1, 2}});
  switch (random.between(is_first ? 0 : 2, is_first ? 4 : 7)) {
  case 0:
  case 1:
  case 2: {
    Strings shape;
    for (const i64 extent : dims)
      shape.push_back(std::to_string(random.one_in(30) ? any_integer(random) : extent));
    return input(name, shape, random.one_in(10) ? Type::i64 : Type::f32);
  }
  case 3: return floats(name, dims);
  case 5: return integer(name, any_integer(random));
  case 6: return floats(name, {4}, {1, 1, random.among({0.F, 0.3F, 1e6F, 1e30F, NAN}), 2});
  default: return integers(name, any_integers(random));
  }
}

Attributes any_attributes(Random& random, const graph::onnx::Operator& op) {
  Attributes attributes;
  for (const std::string_view entry : split(op.attributes, ' ')) {
    if (!random.one_in(entry == "kernel_shape" || entry == "axis" ? 1 : 3)) continue;
    const std::vector<std::string_view> parts = split(entry, '=');
    Attribute& value = attributes[std::string(parts[0])] = any_integer(random);
    if (entry.ends_with("s") || entry.ends_with("shape") || entry == "perm" || entry == "split")
      value = any_integers(random);
    if (entry == "axis" || entry == "keepdims" || entry == "antialias" || entry == "num_groups")
      value = any_integer(random);
    if (parts.size() > 1) value = std::string(random.among(split(parts[1], '|')));
  }
  return attributes;
}

TEST_CASE("an operator with any inputs and attributes is refused or makes a sound graph") {
  Random random(2);
  int taken = 0;
  for (const std::string& name : graph::onnx::operator_names()) {
    const graph::onnx::Operator& op = graph::onnx::find_operator(name, {});
    const int rounds = op.attributes.empty() && op.most_inputs == 1 ? 10 : 300;
    for (int round = 0; round < rounds; ++round) {
      std::string graph = node("Cast", {"y"}, {"z"}, {{"to", 1}}) + output("z");
      Strings inputs(std::min(op.most_inputs, static_cast<std::size_t>(random.between(1, 6))));
      for (std::size_t i = 0; i < inputs.size(); ++i) {
        if (i > 0 && random.one_in(6)) continue;
        inputs[i] = std::to_string(i);
        graph += any_value(random, inputs[i], i == 0);
      }
      CAPTURE(name);
      CAPTURE(round);
      taken += model_is_taken(model(graph + node(name, inputs, {"y"}, any_attributes(random, op)))) ? 1 : 0;
    }
  }
  CHECK(taken > 2000);
}

TEST_CASE("the host rounds and stores floats as the processor does") {
  using graph::onnx::Real;
  Random random(3);
  for (int round = 0; round < 20'000; ++round) {
    const double value = std::ldexp(static_cast<double>(random.between(-(1 << 26), 1 << 26)),
                                    static_cast<int>(random.between(-180, 100)));
    float stored = 0;
    store_element(Type::f32, value, reinterpret_cast<std::byte*>(&stored));
    REQUIRE(std::bit_cast<std::uint32_t>(stored) == std::bit_cast<std::uint32_t>(static_cast<float>(value)));
    REQUIRE(load_element(Type::f32, reinterpret_cast<const std::byte*>(&stored)) == stored);
  }
  for (const Type type : {Type::f16, Type::bf16}) {
    for (std::uint32_t bits = 0; bits <= 0xffff; ++bits) {
      const Real value = load_element(type, reinterpret_cast<const std::byte*>(&bits));
      std::uint32_t again = 0;
      store_element(type, value, reinterpret_cast<std::byte*>(&again));
      REQUIRE((again == bits || std::isnan(value)));
    }
  }
  CHECK(round_to(Type::f16, 65519) == 65504);
  CHECK(std::isinf(round_to(Type::f16, 65520)));
  CHECK(round_to(Type::f16, 2049) == 2048);
  CHECK(round_to(Type::f16, 0x1.8p-24) == 0x1p-23);
  CHECK(wrap_to(Type::i8, 200) == -56);
  CHECK(wrap_to(Type::u16, -1) == 65535);
}

}  // namespace
}  // namespace kstamp::test::onnx
