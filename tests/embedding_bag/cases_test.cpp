// Literal results. Each kernel must agree with the reference, and the reference with the values given here.
#include <cmath>
#include <limits>
#include <map>

#include "ops/embedding_bag/op.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/throws.hpp"
#include "tune/trial/trial.hpp"

namespace kstamp::test {
namespace {

using detail::BagOp;
using Values = std::vector<double>;
using Inputs = std::map<std::size_t, Values>;

constexpr double nan = std::numeric_limits<double>::quiet_NaN();
constexpr double infinity = std::numeric_limits<double>::infinity();

struct Results {
  Values output;
  Values argmax;
};

Results run(const Runtime& runtime, const EmbeddingBagDescriptor& bag, const Inputs& inputs,
            std::optional<detail::Sizes> sizes = {}) {
  const Plan plan = Plan::select(runtime, bag);
  const auto give = [&](std::size_t slot, detail::Sample& sample) {
    if (inputs.contains(slot)) sample.values = inputs.at(slot);
  };
  detail::Checker checker(plan, {.sizes = sizes, .edit_sample = give, .tight_inputs = true});
  const CheckResult result = checker.check(plan);
  CHECK_MESSAGE(result.passed, text("{}\n{}", plan.problem().to_json(), result.message));

  const auto values_of = [&](std::size_t slot) {
    Values values;
    for (const Expected& expected : checker.expected(slot)) values.push_back(expected.value);
    return values;
  };
  return {values_of(BagOp::output), bag.argmax ? values_of(BagOp::argmax) : Values()};
}

/// One column. The tile makes such problems share kernels, and cuts bags every two indices.
EmbeddingBagDescriptor column(BagMode mode, const Inputs& inputs) {
  const auto count = [&](std::size_t slot) { return static_cast<i64>(inputs.at(slot).size()); };
  return {.num_embeddings = count(BagOp::table),
          .embedding_dim = 1,
          .num_bags = count(BagOp::offsets),
          .total_indices = count(BagOp::indices),
          .mode = mode,
          .argmax = mode == BagMode::max,
          .tile = {{"THREADS", 32}, {"UNROLL", 2}, {"BAGS", 8}}};
}

Inputs bags_of(Values table, Values indices, Values offsets) {
  return {{BagOp::table, std::move(table)},
          {BagOp::indices, std::move(indices)},
          {BagOp::offsets, std::move(offsets)}};
}

KERNEL_TEST("the last offset ends the last bag in every mode") {
  const Inputs inputs = bags_of({1, 5, 9}, {0, 1, 2}, {0, 2});
  for (const auto& [mode, wanted] :
       {std::pair{BagMode::sum, 6.0}, {BagMode::mean, 3.0}, {BagMode::max, 5.0}}) {
    EmbeddingBagDescriptor bag = column(mode, inputs);
    CHECK(run(backend.runtime(), bag, inputs).output == Values{wanted, 9});
    bag.include_last_offset = true;
    bag.num_bags = 1;
    CHECK(run(backend.runtime(), bag, inputs).output == Values{wanted});
  }
}

KERNEL_TEST("bag offsets are clamped, and a decreasing pair is an empty bag") {
  const auto sums = [&](const Values& offsets) {
    const Inputs inputs = bags_of({1, 5, 9}, {0, 1, 2}, offsets);
    return run(backend.runtime(), column(BagMode::sum, inputs), inputs).output;
  };
  CHECK(sums({-1e12, -1e12, -1e12}) == Values{0, 0, 15});
  CHECK(sums({1e12, 1e12}) == Values{0, 0});
  CHECK(sums({-0x1p63, 0x1p62, -0x1p63}) == Values{15, 0, 15});
  CHECK(sums({1, 3, 0, 2, 1}) == Values{14, 0, 6, 0, 14});
}

KERNEL_TEST("no bags with some indices is a no-op") {
  const Inputs inputs = bags_of({1, 5, 9}, {0, 1, 2}, {});
  EmbeddingBagDescriptor bag = column(BagMode::sum, inputs);
  CHECK(Plan::select(backend.runtime(), bag).kernels().empty());
  CHECK(run(backend.runtime(), bag, inputs).output.empty());
  bag.num_bags = 4;
  CHECK(run(backend.runtime(), bag, inputs, detail::Sizes{3, 3, 0}).output.empty());
}

KERNEL_TEST("padding and bad indices are skipped, and not counted in the mean") {
  const Inputs inputs = bags_of({1, 5, 9}, {0, 1, -1, 3, 0x1p32, 2, 1, 1, -0x1p63}, {0, 6});
  for (const i64 padding : {1, -2}) {
    EmbeddingBagDescriptor bag = column(BagMode::mean, inputs);
    bag.padding_idx = padding;
    CHECK(run(backend.runtime(), bag, inputs).output == Values{5, 0});
    // A negative one counts from the end of the call's table, not of the bound.
    bag.num_embeddings = 100;
    CHECK(run(backend.runtime(), bag, inputs, detail::Sizes{3, 9, 2}).output == Values{5, 0});
  }
}

KERNEL_TEST("per-sample weights scale rows, and a skipped index's weight is ignored") {
  Inputs inputs = bags_of({1, 5, 9}, {0, 7, 2, 1}, {0, 3});
  inputs[BagOp::per_sample_weights] = {2, nan, -0.5, 3};
  EmbeddingBagDescriptor bag = column(BagMode::sum, inputs);
  bag.per_sample_weights = true;
  CHECK(run(backend.runtime(), bag, inputs).output == Values{-2.5, 15});

  bag.offset = BagOffset::none;
  bag.num_bags = bag.total_indices;
  bag.tile = {};
  CHECK(run(backend.runtime(), bag, inputs).output == Values{2, 0, -4.5, 15});
}

KERNEL_TEST("a bag's max keeps the first of equal values, and a NaN only from its first row") {
  const auto maximum = [&](const Values& indices) {
    const Inputs inputs = bags_of({-3, -1, -1, nan, -infinity, -infinity}, indices, {0});
    const Results results = run(backend.runtime(), column(BagMode::max, inputs), inputs);
    return text("{} from {}", std::isnan(results.output[0]) ? nan : results.output[0], results.argmax[0]);
  };
  CHECK(maximum({0, 2, 1, 1}) == "-1 from 2");
  CHECK(maximum({1, 2}) == "-1 from 1");
  CHECK(maximum({3, 0, 1}) == "nan from 3");
  CHECK(maximum({-1, -1, -1, 3, 1}) == "nan from 3");
  CHECK(maximum({0, 0, 3, 1, 3}) == "-1 from 1");
  CHECK(maximum({5, 3, 4, 4}) == "-inf from 5");
  CHECK(maximum({-1, 6}) == "0 from -1");
}

KERNEL_TEST("bags of three f16 columns, from a table that is a column slice") {
  const Inputs inputs = bags_of({1, 2, 3, 10, 20, 30, 100, 200, 300}, {2, 0, 1}, {0, 2});
  for (const TensorLayout& table : {TensorLayout{}, {{8, 1}, 2}, {{1, 3}}}) {
    const EmbeddingBagDescriptor bag{.dtype = DType::f16,
                                     .num_embeddings = 3,
                                     .embedding_dim = 3,
                                     .num_bags = 2,
                                     .total_indices = 3,
                                     .tensors = {{"table", table}}};
    CHECK(run(backend.runtime(), bag, inputs).output == Values{101, 202, 303, 10, 20, 30});
  }
}

KERNEL_TEST("f16 bags add in f32, and f64 bags in f64") {
  // In the table's own type, or the next narrower, the small terms would be lost.
  for (const auto& [dtype, large] : {std::pair{DType::f16, 4096.0}, {DType::f64, 0x1p40}}) {
    const Inputs inputs = bags_of({large, 1, -large}, {0, 1, 1, 1, 2}, {0});
    EmbeddingBagDescriptor bag = column(BagMode::sum, inputs);
    bag.dtype = dtype;
    CHECK(run(backend.runtime(), bag, inputs).output == Values{3});
  }
}

// A GPU's context does not survive the assertion.
EMULATED_TEST("out_of_range: trap fails on an index that names no row, and on no other") {
  for (const BagOffset offset : {BagOffset::i64, BagOffset::none}) {
    Inputs inputs = bags_of({1, 5, 9}, {0, 1, 2}, {0, 1, 2});
    const EmbeddingBagDescriptor bag{.offset = offset,
                                     .num_embeddings = 3,
                                     .embedding_dim = 1,
                                     .num_bags = 3,
                                     .total_indices = 3,
                                     .padding_idx = 1,
                                     .out_of_range = OutOfRange::trap};
    CHECK(run(emulated(), bag, inputs).output == Values{1, 0, 9});
    for (const double index : {3, -1}) {
      inputs[BagOp::indices][2] = index;
      CHECK(throws(ErrorKind::driver, "out of range", [&] { run(emulated(), bag, inputs); }));
    }
  }
}

GPU_TEST("an embedding table and output past 2^31 elements") {
  // A third of the rows lie past 2^31 elements; the output gets there by its pitch.
  EmbeddingBagDescriptor bag{.dtype = DType::f16,
                             .index = DType::i32,
                             .num_embeddings = 3 << 23,
                             .embedding_dim = 128,
                             .num_bags = 600,
                             .total_indices = 20000,
                             .tensors = {{"output", {{1 << 22, 1}}}}};
  EmbeddingBagDescriptor lookup = bag;
  lookup.offset = BagOffset::none;
  lookup.total_indices = lookup.num_bags;
  check_all(gpu(), {bag, lookup});
}

}  // namespace
}  // namespace kstamp::test
