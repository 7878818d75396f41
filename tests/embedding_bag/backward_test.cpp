// The gradient: literal results, seeded random problems, hot rows and planning.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <limits>
#include <map>
#include <set>

#include "ops/embedding_bag/backward_op.hpp"
#include "plan/select.hpp"
#include "tests/harness/emulator.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/throws.hpp"
#include "tests/support/views.hpp"
#include "tune/trial/trial.hpp"

namespace kstamp::test {
namespace {

using Op = detail::BagBackwardOp;
using Bag = EmbeddingBagBackwardDescriptor;
using Values = std::vector<double>;
using Inputs = std::map<std::size_t, Values>;

constexpr double nan = std::numeric_limits<double>::quiet_NaN();

detail::TrialOptions given(const Inputs& inputs, std::optional<detail::Sizes> sizes = {}) {
  const auto give = [&inputs](std::size_t slot, detail::Sample& sample) {
    if (inputs.contains(slot)) sample.values = inputs.at(slot);
  };
  return {.sizes = sizes, .edit_sample = give, .tight_inputs = true};
}

/// Holds the plan to the reference, and returns the reference's values.
Values run(const Runtime& runtime, const Bag& bag, const Inputs& inputs, std::size_t slot = Op::grad_table,
           std::optional<detail::Sizes> sizes = {}) {
  const Plan plan = Plan::select(runtime, bag);
  detail::Checker checker(plan, given(inputs, sizes));
  const CheckResult result = checker.check(plan);
  CHECK_MESSAGE(result.passed, text("{}\n{}", plan.problem().to_json(), result.message));
  Values values;
  for (const Expected& expected : checker.expected(slot)) values.push_back(expected.value);
  return values;
}

Inputs bags_of(Values gradient, Values indices, Values offsets) {
  return {{Op::grad_output, std::move(gradient)},
          {Op::indices, std::move(indices)},
          {Op::offsets, std::move(offsets)}};
}

/// Four rows of one column. The tile makes such problems share kernels.
Bag column(BagMode mode, const Inputs& inputs) {
  return {.num_embeddings = 4,
          .embedding_dim = 1,
          .num_bags = std::ssize(inputs.at(Op::grad_output)),
          .total_indices = std::ssize(inputs.at(Op::indices)),
          .mode = mode,
          .tile = {{"THREADS", 32}, {"UNROLL", 2}, {"ROUNDS", 1}, {"ZEROS", 2}}};
}

KERNEL_TEST("a bag's gradient goes to each of its rows, and other rows get zeros") {
  const auto table = [&](BagMode mode, const Values& offsets, std::optional<i64> padding = {}) {
    const Inputs inputs = bags_of({6, 60}, {0, 2, 2, -1, 4, 0x1p32, 3, 0}, offsets);
    Bag bag = column(mode, inputs);
    bag.include_last_offset = offsets.size() == 3;
    bag.padding_idx = padding;
    bag.num_embeddings = 300;  // A negative padding counts from the end of the call's table.
    return run(backend.runtime(), bag, inputs, Op::grad_table, detail::Sizes{4, 8, 2});
  };
  CHECK(table(BagMode::sum, {0, 5}) == Values{66, 0, 12, 60});
  CHECK(table(BagMode::mean, {0, 5}) == Values{32, 0, 4, 30});
  CHECK(table(BagMode::mean, {0, 5}, -2) == Values{36, 0, 0, 30});
  CHECK(table(BagMode::sum, {1, 5, 7}) == Values{0, 0, 12, 60});
  CHECK(table(BagMode::sum, {-1e12, 1e12}) == Values{12, 0, 12, 6});
  CHECK(table(BagMode::sum, {5, 2, 2}) == Values{0, 0, 0, 0});
}

KERNEL_TEST("an index that lies in several bags gets the gradient of each") {
  Inputs inputs = bags_of({6, nan, 60}, {0, 1, -1, 1, 3}, {0, 4, 1});
  CHECK(run(backend.runtime(), column(BagMode::sum, inputs), inputs) == Values{6, 132, 0, 60});
  CHECK(run(backend.runtime(), column(BagMode::mean, inputs), inputs) == Values{2, 44, 0, 20});
  inputs[Op::argmax] = {1, -1, 1};
  CHECK(run(backend.runtime(), column(BagMode::max, inputs), inputs) == Values{0, 66, 0, 0});
}

KERNEL_TEST("a maximum's gradient goes once to its winner, if that is a row of its bag") {
  Inputs inputs = bags_of({1, 10, 100}, {2, 0, 2, 2, 1, 3}, {0, 3, 5});
  const auto table = [&](const Values& winners) {
    inputs[Op::argmax] = winners;
    Bag bag = column(BagMode::max, inputs);
    bag.padding_idx = 1;
    Bag binned = bag;
    binned.strategy = "binned";
    binned.tile = {};
    run(backend.runtime(), binned, inputs);
    return run(backend.runtime(), bag, inputs);
  };
  CHECK(table({2, 2, 3}) == Values{0, 0, 11, 100});
  CHECK(table({0, 1, -1}) == Values{1, 0, 0, 0});
  CHECK(table({3, 0x1p32 + 2, -0x1p63}) == Values{0, 0, 0, 0});
}

KERNEL_TEST("per-sample weights scale the table's gradient, and have their own") {
  Inputs inputs = bags_of({2, 10}, {1, 0, 7, 2, 0}, {1, 4});
  inputs[Op::per_sample_weights] = {nan, 3, nan, -0.5, 4};
  inputs[Op::table] = {1, 5, 9, nan};
  Bag bag = column(BagMode::sum, inputs);
  bag.per_sample_weights = bag.grad_per_sample_weights = true;
  CHECK(run(backend.runtime(), bag, inputs) == Values{46, 0, -1, 0});
  bag.grad_table = false;
  CHECK(run(backend.runtime(), bag, inputs, Op::grad_per_sample_weights) == Values{0, 2, 0, 18, 10});
}

KERNEL_TEST("a sparse gradient lists in order the rows that some bag reads, and no others") {
  const auto listed = [&](const Values& offsets, i64 rows) {
    // Row 3 is read only after the last bag, 1 is the padding, and -1 is no row.
    const Inputs inputs = bags_of({6, 60}, {2, real(rows - 1), 1, 2, -1, 0, 2, 3}, offsets);
    Bag bag = column(BagMode::sum, inputs);
    bag.num_embeddings = rows;
    bag.padding_idx = 1;
    bag.include_last_offset = bag.sparse = true;
    std::vector<Values> results;
    for (const std::size_t slot : {Op::grad_count, Op::grad_rows, Op::grad_table})
      results.push_back(run(backend.runtime(), bag, inputs, slot));
    return results;
  };
  CHECK(listed({0, 4, 7}, 5) == std::vector<Values>{{3}, {0, 2, 4, -1, -1}, {60, 72, 6, 0, 0}});
  CHECK(listed({1, 7, 3}, 5) == std::vector<Values>{{3}, {0, 2, 4, -1, -1}, {6, 12, 6, 0, 0}});
  CHECK(listed({2, 2, 3}, 5) == std::vector<Values>{{0}, Values(5, -1), Values(5, 0)});
  // No memory is in proportion to the table.
  const i64 many = 4'000'000'000;
  CHECK(listed({0, 4, 7}, many) ==
        std::vector<Values>{{3}, {0, 2, real(many - 1), -1, -1, -1, -1, -1}, {60, 72, 6, 0, 0, 0, 0, 0}});
}

KERNEL_TEST("an f16 table's gradient adds in f32") {
  const Inputs inputs = bags_of({4096, 1, -4096}, {1, 1, 1, 1, 1}, {0, 1, 4});
  Bag bag = column(BagMode::sum, inputs);
  bag.dtype = DType::f16;
  CHECK(run(backend.runtime(), bag, inputs) == Values{0, 3, 0, 0});
}

KERNEL_TEST("an embedding bag's gradients are right where a size is zero") {
  std::vector<Problem> problems;
  for (i64 Bag::*size : {&Bag::num_embeddings, &Bag::embedding_dim, &Bag::num_bags, &Bag::total_indices}) {
    Bag bag = column(BagMode::sum, bags_of({0, 0}, {0, 0, 0}, {}));
    bag.per_sample_weights = bag.grad_per_sample_weights = true;
    bag.*size = 0;
    problems.push_back(bag);
    bag.sparse = true;
    problems.push_back(bag);
  }
  check_all(backend.runtime(), problems);
}

/// What is stamped. `number` goes through the modes and types, so that a short table has them all.
Bag random_kind(std::uint64_t number, Random& random) {
  Bag bag{.dtype = std::array{DType::f32, DType::f16, DType::f64, DType::bf16}[number % 4],
          .index = random.among({DType::i32, DType::i64}),
          .offset = number % 7 == 6 ? BagOffset::none : random.among({BagOffset::i32, BagOffset::i64}),
          .embedding_dim =
              random.one_in(3) ? random.between(1, 40) : random.among<i64>({8, 16, 50, 64, 100, 300}),
          .mode = std::array{BagMode::sum, BagMode::mean, BagMode::max}[number % 3],
          .tile = {{"THREADS", random.among({32, 128, 256})},
                   {"UNROLL", random.among({1, 4, 8})},
                   {"ROUNDS", random.between(1, 3)},
                   {"ZEROS", random.among({1, 8, 32})},
                   {"COUNT_BITS", number % 5 == 4 ? 64 : 32}}};
  if (bag.tile["THREADS"] == 256) bag.tile["ROUNDS"] = 1;  // What fits any GPU's shared memory.
  bag.tile["LANES"] = random.among({2, 5, 16, 32});
  bag.per_sample_weights = bag.mode == BagMode::sum && number % 2 == 1;
  bag.grad_per_sample_weights = bag.per_sample_weights && number % 12 != 9;
  bag.grad_table = !bag.grad_per_sample_weights || number % 24 != 15;
  return bag;
}

void draw_sizes(Bag& bag, Random& random, i64 most_indices, i64 most_elements) {
  bag.num_embeddings =
      std::min(random.among<i64>({1, 7, 256, 3000, 70000}), most_elements / bag.embedding_dim);
  bag.total_indices = random.between(1, most_indices * 16 / (bag.embedding_dim + 16));
  bag.num_bags = 1 + bag.total_indices / random.among<i64>({1, 3, 20, 100, 2000});
  if (random.one_in(3)) bag.padding_idx = random.between(-bag.num_embeddings, bag.num_embeddings - 1);
  if (bag.offset == BagOffset::none) {
    bag.total_indices = bag.num_bags;
  } else {
    bag.include_last_offset = random.one_in(2);
  }
}

CheckResult check_randomly(const Plan& plan, std::uint64_t seed) {
  const auto& op = dynamic_cast<const Op&>(detail::Access::op(plan.problem()));
  Random random(~seed);
  detail::Sizes sizes = op.signature().bounds();
  if (random.one_in(3)) {
    for (const Op::Size size : {Op::num_embeddings, Op::total_indices, Op::num_bags}) {
      sizes[size] = random.one_in(8) ? 0 : random.between(1, sizes[size]);
    }
    // No tensor of such a call says how many rows the table has.
    if (op.signature().slot(Op::grad_rows).used && !op.signature().slot(Op::table).used)
      sizes[Op::num_embeddings] = op.signature().bounds()[Op::num_embeddings];
  }
  const auto spoil = [&](std::size_t slot, detail::Sample& sample) {
    if ((slot != Op::indices && slot != Op::offsets && slot != Op::argmax) || random.one_in(2)) return;
    const double huge = op.signature().slot(slot).argument.dtype == DType::i32 ? 0x1p31 : 0x1p63;
    const i64 limit = sizes[slot == Op::offsets ? Op::total_indices : Op::num_embeddings];
    const auto any = [&] { return real(random.between(-1, limit)); };
    if (slot == Op::indices && sample.values.empty()) {
      std::generate_n(std::back_inserter(sample.values), sizes[Op::total_indices], any);
    }
    const double hot = any();
    const i64 odds = slot == Op::offsets ? std::ssize(sample.values) / 3 + 1 : 3;
    for (double& value : sample.values) {
      if (random.one_in(odds)) value = random.among({-huge, huge - 1024, any(), hot, hot, hot});
    }
  };
  return detail::Checker(plan, {seed, sizes, spoil, random.one_in(2)}).check(plan);
}

KERNEL_TEST("random embedding bag gradients agree with the reference, and repeat bit for bit") {
  const std::uint64_t per_kind = 5;
  std::vector<Problem> problems;
  for (std::uint64_t seed = 0; seed < per_kind * backend.pick(7U, 60U); ++seed) {
    Random kind(seed / per_kind);
    Random random(seed + 1000);
    Bag bag = random_kind(seed / per_kind, kind);
    draw_sizes(bag, random, backend.pick(2500, 20000), backend.pick(20000, 2000000));
    bag.sparse = bag.grad_table && bag.mode != BagMode::max && seed % per_kind >= 3;
    const Problem dense = bag;
    for (const Argument& argument : dense.arguments()) {
      Random view(kind.next());
      if (view.one_in(3)) bag.tensors[argument.name] = random_view(view, argument);
    }
    problems.push_back(bag);
  }
  const std::vector<Plan> plans = select_all(backend.runtime(), problems, {.deterministic = true});
  for (std::size_t seed = 0; seed < plans.size(); ++seed) {
    INFO(text("seed {}: {}", seed, problems[seed].to_json()));
    CHECK(plans[seed].precision_guarantee().bit_stable);
    const CheckResult result = check_randomly(plans[seed], seed);
    CHECK_MESSAGE(result.passed, result.message);
  }
}

KERNEL_TEST("random gradients of a maximum agree with the reference when they are binned") {
  const std::uint64_t per_kind = 8;
  std::vector<Problem> problems;
  for (std::uint64_t seed = 0; seed < per_kind * backend.pick(3U, 24U); ++seed) {
    const std::uint64_t number = seed / per_kind;
    Random kind(number);
    Random random(seed + 2000);
    Bag bag{.dtype = number % 2 == 0 ? DType::f32 : DType::f64,
            .index = kind.among({DType::i32, DType::i64}),
            .offset = number % 5 == 2 ? BagOffset::none : kind.among({BagOffset::i32, BagOffset::i64}),
            .embedding_dim = std::array<i64, 7>{300, 33, 8, 128, 1, 64, 1030}[number % 7],
            .mode = BagMode::max,
            .strategy = "binned",
            .tile = {{"SLAB_KIB", std::array{16, 1, 4, 32}[number % 4]},
                     {"BIN_SLABS", std::array{16, 3, 1}[number % 3]}}};
    draw_sizes(bag, random, backend.pick(2500, 20000), backend.pick(60000, 2000000));
    const Problem dense = bag;
    for (const Argument& argument : dense.arguments()) {
      Random view(kind.next());
      if (view.one_in(3)) bag.tensors[argument.name] = random_view(view, argument);
    }
    problems.push_back(bag);
  }
  const std::vector<Plan> plans = select_all(backend.runtime(), problems);
  for (std::size_t seed = 0; seed < plans.size(); ++seed) {
    INFO(text("seed {}: {}", seed, problems[seed].to_json()));
    const CheckResult result = check_randomly(plans[seed], seed);
    CHECK_MESSAGE(result.passed, result.message);
  }
}

KERNEL_TEST("a row that wins more often than its bin has room gets every term") {
  const i64 bags = 3000;
  Inputs inputs = bags_of(Values(bags, 1), {}, {});
  for (i64 bag = 0; bag < bags; ++bag) {
    inputs[Op::offsets].push_back(real(bag));
    inputs[Op::indices].push_back(bag % 3 == 0 ? 5 : 199999);
  }
  inputs[Op::argmax] = inputs[Op::indices];
  Bag bag = column(BagMode::max, inputs);
  bag.num_embeddings = 200000;
  bag.strategy = "binned";
  bag.tile = {};
  const Values table = run(backend.runtime(), bag, inputs);
  CHECK(table[5] == 1000);
  CHECK(table.back() == 2000);
}

/// Half of the indices name one row, or with `zipf`, row r is named in proportion to 1 / (r + 1).
Inputs hot_indices(const Bag& bag, bool zipf) {
  Random random(1);
  Values indices;
  for (i64 i = 0; i < bag.total_indices; ++i) {
    const i64 uniform = random.one_in(2) ? bag.num_embeddings - 2 : random.between(0, bag.num_embeddings - 1);
    indices.push_back(zipf ? std::floor(std::pow(real(bag.num_embeddings), random.unit())) - 1
                           : real(uniform));
  }
  return {{Op::indices, indices}};
}

/// There each block of the sort takes several tiles even of a small problem.
Runtime emulated_with_two_sms() {
  Target target = Target::named("h100");
  target.sm_count = 2;
  Runtime runtime({.target = target});
  detail::Access::state(runtime).device = emulator::make_device(target);
  return runtime;
}

KERNEL_TEST("very hot rows get the right gradient") {
  // In f64 the slack is far below one term.
  Bag bag{.dtype = DType::f64,
          .num_embeddings = 70000,
          .embedding_dim = backend.pick(1, 48),
          .num_bags = 500,
          .total_indices = backend.pick(12000, 1500000),
          .tile = backend.pick(Tile{{"THREADS", 32}, {"UNROLL", 2}, {"ROUNDS", 1}}, Tile{})};
  for (const bool sparse : {false, true}) {
    bag.sparse = sparse;
    const Plan plan = Plan::select(backend.is_gpu ? gpu() : emulated_with_two_sms(), bag);
    for (const bool zipf : {false, true}) {
      const Inputs inputs = hot_indices(bag, zipf);
      const CheckResult result = detail::Checker(plan, given(inputs)).check(plan);
      CHECK_MESSAGE(result.passed, result.message);
    }
  }
}

GPU_TEST("very hot rows take little longer than uniform indices") {
  const Bag bag{.num_embeddings = 200000, .embedding_dim = 128, .num_bags = 16384, .total_indices = 524288};
  const Plan plan = Plan::select(gpu(), bag);
  const detail::TensorTools tools(detail::Access::state(plan));
  const detail::Op& op = detail::Access::op(plan.problem());
  const detail::Buffer workspace = tools.make_workspace(plan.workspace_size());
  const auto seconds = [&](const Inputs& inputs) {
    const auto buffers = tools.make_arguments(op, op.signature().bounds(), given(inputs), false);
    auto least = std::chrono::steady_clock::duration::max();
    for (int trial = 0; trial < 7; ++trial) {
      const auto start = std::chrono::steady_clock::now();
      for (int call = 0; call < 10; ++call) {
        plan.run(nullptr, {const_cast<void*>(workspace.tensor.data), plan.workspace_size()},
                 detail::tensors_of(buffers));
      }
      tools.device().wait();
      least = std::min(least, std::chrono::steady_clock::now() - start);
    }
    return std::chrono::duration<double>(least).count();
  };
  const double uniform = seconds({});
  for (const bool zipf : {false, true}) CHECK(seconds(hot_indices(bag, zipf)) < 2 * uniform);
}

GPU_TEST("an embedding bag's gradients past 2^31 elements") {
  // Each matrix gets there by its pitch.
  const TensorLayout rows{{1 << 20, 1}};
  const Bag bag{.dtype = DType::f16,
                .index = DType::i32,
                .num_embeddings = 3000,
                .embedding_dim = 128,
                .num_bags = 600,
                .total_indices = 4000,
                .per_sample_weights = true,
                .grad_per_sample_weights = true,
                .tensors = {{"grad_output", {{1 << 22, 1}}}, {"table", rows}, {"grad_table", rows}}};
  check_all(gpu(), {bag});
}

Bag usual() {
  return {.num_embeddings = 100000, .embedding_dim = 64, .num_bags = 4096, .total_indices = 100000};
}

detail::Choice choice_of(const Problem& problem, const Preference& preference = {}) {
  return detail::first_choice(detail::Access::op(problem), Target::named("h100"), preference);
}

TEST_CASE("a wrong descriptor of an embedding bag's gradient is refused, with its field") {
  const auto is_refused = [](ErrorKind kind, std::string_view part, void (*change)(Bag&)) {
    Bag bag = usual();
    change(bag);
    return throws(kind, part, [&] { choice_of(bag); });
  };
  constexpr ErrorKind invalid = ErrorKind::invalid_problem;
  CHECK(is_refused(invalid, "num_bags", [](Bag& bag) { bag.num_bags = -1; }));
  CHECK(is_refused(invalid, "needs \"per_sample_weights\"",
                   [](Bag& bag) { bag.grad_per_sample_weights = true; }));
  CHECK(is_refused(invalid, "at least one gradient", [](Bag& bag) { bag.grad_table = false; }));
  CHECK(is_refused(invalid, "sum or mean", [](Bag& bag) {
    bag.mode = BagMode::max;
    bag.sparse = true;
  }));
  CHECK(is_refused(invalid, "table", [](Bag& bag) { bag.tensors["table"] = {.align = 4}; }));
  CHECK(is_refused(ErrorKind::unsupported, "ZEROS", [](Bag& bag) { bag.tile = {{"ZEROS", 33}}; }));
  CHECK(is_refused(ErrorKind::unsupported, "COUNT_BITS", [](Bag& bag) {
    bag.num_embeddings = i64{1} << 32;
    bag.tile = {{"COUNT_BITS", 32}};
  }));
  CHECK(throws(ErrorKind::unsupported, "max_workspace", [] { choice_of(usual(), {.max_workspace = 0}); }));
}

TEST_CASE("an embedding bag's gradient reads back from its row, and counts in 64 bits where it must") {
  Bag bag = usual();
  bag.per_sample_weights = bag.grad_per_sample_weights = true;
  bag.grad_table = false;
  const std::string row = Problem(bag).to_json();
  CHECK(Problem::from_json(row).to_json() == row);
  CHECK(Problem::from_json(row).arguments().back().name == "grad_per_sample_weights");
  CHECK(choice_of(bag).tile.at("COUNT_BITS") == 32);
  bag.num_embeddings = i64{1} << 32;
  CHECK(choice_of(bag).tile.at("COUNT_BITS") == 64);
}

TEST_CASE("a maximum's gradient is binned unless it must be deterministic, or has 16 bits") {
  Bag bag = usual();
  bag.mode = BagMode::max;
  CHECK_FALSE(choice_of(bag).recipe.precision.deterministic);
  CHECK(choice_of(bag, {.deterministic = true}).recipe.precision.deterministic);
  bag.dtype = DType::f16;
  CHECK(choice_of(bag).recipe.precision.deterministic);
  bag.strategy = "binned";
  CHECK(throws(ErrorKind::unsupported, "only f32 and f64", [&] { choice_of(bag); }));
}

TEST_CASE("200 embedding bag gradients that differ only in their sizes need at most 16 kernels") {
  for (const i64 dim : {3, 16, 300}) {
    std::set<std::string> kernels;
    for (i64 request = 0; request < 200; ++request) {
      Bag bag = usual();
      bag.embedding_dim = dim;
      bag.num_embeddings = i64{100} << request % 17;
      bag.num_bags = (i64{1} << request % 20) + request / 20;
      bag.total_indices = (bag.num_bags << request / 20) + request;
      for (const detail::Launch& launch : choice_of(bag).recipe.launches)
        kernels.insert(jit::describe(launch.kernel));
    }
    CHECK(kernels.size() <= 16);
  }
}

TEST_CASE("embedding bag gradients compile for old and new architectures with no spill") {
  std::vector<Bag> bags(3, usual());
  bags[0].dtype = DType::bf16;
  bags[0].mode = bags[2].mode = BagMode::max;
  bags[1].per_sample_weights = bags[1].grad_per_sample_weights = true;
  for (const char* target : {"sm_75", "sm_90a", "sm_120"}) {
    for (const Plan& plan :
         select_all(Runtime({.target = Target::named(target)}), {bags.begin(), bags.end()})) {
      for (const KernelInfo& kernel : plan.kernels())
        CHECK_MESSAGE(kernel.spill_bytes == 0, to_string(plan.sku()));
    }
  }
}

}  // namespace
}  // namespace kstamp::test
