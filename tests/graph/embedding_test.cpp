// Embedding bags in a network.
#include "base/integer.hpp"
#include "tests/graph/builder.hpp"
#include "tests/graph/device_run.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/throws.hpp"

namespace kstamp::test {
namespace {

using Launches = std::vector<std::string>;

HostTensor integers(const Dims& shape, const Ints& values) {
  const auto bytes = std::as_bytes(std::span(values));
  return {DType::i64, shape, {bytes.begin(), bytes.end()}};
}

Name small_table(Network& network, const Name& name, i64 columns, const std::vector<float>& values) {
  return network.weight(name, DType::f32, {std::ssize(values) / columns, columns},
                        std::as_bytes(std::span(values)));
}

KERNEL_TEST("the bags of a concatenation are one launch, in any type") {
  Builder b;
  const Name pairs = b.network.input("pairs", DType::i64, {2, 2});
  const Name words = b.network.input("words", DType::i32, {3});
  const Name starts = b.network.input("starts", DType::i32, {2});
  const Name wide = small_table(b.network, "wide", 2, {1, 2, 10, 20, 100, 200});
  const Name narrow = small_table(b.network, "narrow", 1, {5, 6, 7});
  const Name first = b.add("EmbeddingBag", {wide, pairs});
  const Name second = b.add("EmbeddingBag", {narrow, pairs}, {{"padding_idx", -1}});
  const Name third = b.add("EmbeddingBag", {narrow, words, starts});
  b.network.output(b.network.add("Concat", {first, second, third}, {{"axis", 1}}, "y"));
  // The third has indices of another type.
  CHECK(launches_of(b.network) == Launches{"embedding_tables", "embedding_tables"});

  const HostTensors inputs{{"pairs", integers({2, 2}, {0, 2, 1, 1})},
                           {"words", integers({3}, {2, 0, 1})},
                           {"starts", integers({2}, {0, 1})}};
  const NetworkPlan plan = NetworkPlan::select(backend.runtime(), b.network);
  CHECK(floats_of(evaluate(plan, inputs).at("y")) == std::vector<float>{101, 202, 5, 7, 20, 40, 12, 11});
  const CheckResult result =
      check(NetworkPlan::select(backend.runtime(), b.network, {.dtype = DType::f16}), inputs);
  CHECK_MESSAGE(result.passed, result.message);
}

KERNEL_TEST("a recommender of more tables than a launch takes is right, and runs a smaller batch") {
  constexpr i64 tables = 34;
  Builder b;
  std::vector<Name> parts{b.linear(b.input({6, 13}), 8)};
  const Name features = b.network.input("features", DType::i64, {6, 2 * tables});
  for (i64 table = 0; table < tables; ++table) {
    const Name own = b.slice(features, 1, 2 * table, 2 * table + 2);
    parts.push_back(
        b.add("EmbeddingBag", {b.weight({9 + table, 8 + table % 2 * 8}), own}, {{"mode", "mean"}}));
  }
  b.network.output(b.linear(b.concat(parts), 4));
  CHECK(launches_of(b.network) ==
        Launches{"linear+bias", "embedding_tables", "embedding_tables", "linear+bias"});

  Ints indices;
  for (i64 i = 0; i < 6 * 2 * tables; ++i) indices.push_back(b.random.between(0, 8));
  const HostTensor given = integers({6, 2 * tables}, indices);
  const Runtime runtime = backend.runtime();
  const NetworkPlan plan = NetworkPlan::select(runtime, b.network);
  const CheckResult result = check(plan, {{"features", given}});
  CHECK_MESSAGE(result.passed, result.message);

  DeviceRun run(runtime, plan);
  run.staging.upload(run.tensors[1], given);
  run.run();
  std::vector<float> whole = floats_of(run.staging.download(run.tensors[2], DType::f32));
  whole.resize(2 * 4);
  run.staging.upload(run.tensors[2], host_tensor({6, 4}, std::vector<float>(6 * 4)));
  for (Tensor& tensor : run.tensors) tensor.shape[0] = 2;
  run.run();
  CHECK(floats_of(run.staging.download(run.tensors[2], DType::f32)) == whole);
}

TEST_CASE("bags keep launches of their own where their mode differs, or another node reads them") {
  const auto count = [](const std::string& middle_mode, bool reads_middle) {
    Builder b;
    const Name indices = b.network.input("indices", DType::i64, {4, 2});
    std::vector<Name> parts;
    for (const std::string& mode : Launches{"sum", "sum", middle_mode, "sum", "sum"})
      parts.push_back(
          b.reshape(b.add("EmbeddingBag", {b.weight({5, 8}), indices}, {{"mode", mode}}), {4, 1, 8}));
    b.network.output(b.concat(parts));
    if (reads_middle) b.network.output(b.add("Relu", {parts[2]}));
    return std::ranges::count(launches_of(b.network), "embedding_tables");
  };
  CHECK(count("sum", false) == 1);
  CHECK(count("max", false) == 3);
  CHECK(count("sum", true) == 3);
}

TEST_CASE("a wrong embedding bag is refused when it is added") {
  Builder b;
  const Name flat = b.network.input("flat", DType::i64, {4});
  const Name table = b.weight({5, 8});
  const auto is_refused = [&](std::string_view part, const std::vector<Name>& inputs,
                              const Attributes& attributes = {}) {
    return throws(ErrorKind::invalid_problem, part, [&] { b.add("EmbeddingBag", inputs, attributes); });
  };
  CHECK(is_refused("two axes and none", {table, flat}));
  CHECK(is_refused("must be integers", {table, b.input({4, 2})}));
  CHECK(is_refused("must be a matrix", {b.weight({5}), flat, flat}));
  CHECK(is_refused("5 rows", {table, flat, flat}, {{"padding_idx", 5}}));
  CHECK(is_refused("must be f32 [4]", {table, flat, flat, b.weight({3})}));
  CHECK(is_refused("mode sum", {table, flat, flat, b.weight({4})}, {{"mode", "mean"}}));
}

}  // namespace
}  // namespace kstamp::test
