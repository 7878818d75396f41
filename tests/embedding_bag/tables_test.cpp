// Many tables and their gradients: literal results, seeded random problems and planning.
#include <map>
#include <set>

#include "ops/embedding_bag/tables_backward_op.hpp"
#include "ops/embedding_bag/tables_op.hpp"
#include "plan/select.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/throws.hpp"
#include "tests/support/views.hpp"
#include "tune/trial/trial.hpp"

namespace kstamp::test {
namespace {

using Tables = EmbeddingTablesDescriptor;
using Backward = EmbeddingTablesBackwardDescriptor;
using Values = std::vector<double>;
using Named = std::map<std::string, Values>;

/// Holds the plan to the reference, and returns the reference's outputs.
Named run(const Runtime& runtime, const Problem& problem, const Named& inputs) {
  const Plan plan = Plan::select(runtime, problem);
  const std::vector<detail::Slot>& slots = detail::Access::op(problem).signature().slots();
  const auto give = [&](std::size_t slot, detail::Sample& sample) {
    sample.values = inputs.at(slots[slot].name);
  };
  detail::Checker checker(plan, {.edit_sample = give, .tight_inputs = true});
  const CheckResult result = checker.check(plan);
  CHECK_MESSAGE(result.passed, text("{}\n{}", problem.to_json(), result.message));
  Named outputs;
  for (std::size_t slot = 0; slot < slots.size(); ++slot) {
    if (!slots[slot].argument.is_output) continue;
    for (const Expected& expected : checker.expected(slot))
      outputs[slots[slot].name].push_back(expected.value);
  }
  return outputs;
}

/// A table of two columns with offsets, and one of one column whose bags have two indices each.
template <class Descriptor>
Descriptor two_tables(BagMode mode) {
  return {.num_embeddings = {3, 4},
          .embedding_dim = {2, 1},
          .num_bags = 2,
          .total_indices = {4},
          .bag_length = {0, 2},
          .mode = mode,
          .padding_idx = {std::nullopt, -1}};
}

Named two_tables_inputs() {
  return {{"table0", {1, 2, 10, 20, 100, 200}},
          {"indices0", {0, 2, 7, 2}},
          {"offsets0", {0, 3}},
          {"per_sample_weights0", {1, 2, 3, 4}},
          {"table1", {5, 6, 7, 8}},
          {"indices1", {1, 3, 0, 1}},
          {"per_sample_weights1", {-1, -2, -3, -4}},
          {"grad_output", {2, 4, 6, 20, 40, 60}}};
}

KERNEL_TEST("the bags of many tables lie side by side") {
  const auto output = [&](const Tables& tables) {
    return run(backend.runtime(), tables, two_tables_inputs()).at("output");
  };
  CHECK(output(two_tables<Tables>(BagMode::sum)) == Values{101, 202, 6, 100, 200, 11});
  CHECK(output(two_tables<Tables>(BagMode::mean)) == Values{50.5, 101, 6, 100, 200, 5.5});
  CHECK(output(two_tables<Tables>(BagMode::max)) == Values{100, 200, 6, 100, 200, 6});
  auto weighted = two_tables<Tables>(BagMode::sum);
  weighted.per_sample_weights = true;
  CHECK(output(weighted) == Values{201, 402, -6, 400, 800, -39});
}

KERNEL_TEST("each of many tables gets the gradient of its own columns") {
  auto tables = two_tables<Backward>(BagMode::mean);
  CHECK(run(backend.runtime(), tables, two_tables_inputs()) ==
        Named{{"grad_table0", {1, 2, 0, 0, 21, 42}}, {"grad_table1", {30, 36, 0, 0}}});
  tables.mode = BagMode::sum;
  tables.per_sample_weights = tables.grad_per_sample_weights = tables.sparse = true;
  CHECK(run(backend.runtime(), tables, two_tables_inputs()) ==
        Named{{"grad_count", {2, 2}},
              {"grad_rows0", {0, 2, -1}},
              {"grad_table0", {2, 4, 84, 168, 0, 0}},
              {"grad_per_sample_weights0", {10, 1000, 0, 10000}},
              {"grad_rows1", {0, 1, -1, -1}},
              {"grad_table1", {-180, -246, 0, 0}},
              {"grad_per_sample_weights1", {36, 0, 300, 360}}});
}

/// `kind` draws what is stamped, so problems that share it mostly share kernels too. `random` draws the rest.
template <class Descriptor>
Descriptor random_tables(std::uint64_t number, Random& kind, Random& random, i64 most_indices,
                         i64 most_rows) {
  Descriptor tables{.dtype = std::array{DType::f16, DType::f32, DType::bf16, DType::f64}[number % 4],
                    .index = kind.among({DType::i32, DType::i64}),
                    .offset = kind.among({DType::i32, DType::i64}),
                    .num_bags = random.among<i64>({1, 5, 40, most_indices / 8}),
                    .mode = number % 3 == 1 ? BagMode::mean : BagMode::sum,
                    .per_sample_weights = number % 3 == 2,
                    .include_last_offset = random.one_in(2)};
  const i64 count = number % 5 == 3 ? 32 : kind.between(1, 6);
  const i64 unit = kind.among<i64>({1, 2, 8, 8});
  const i64 only_width = number % 4 == 2 ? unit * kind.between(1, 20) : 0;
  for (i64 table = 0; table < count; ++table) {
    const i64 width =
        only_width > 0 ? only_width : unit * kind.among<i64>({1, 2, 3, 8, 16, 37, count < 4 ? 150 : 5});
    const i64 rows = std::min(random.among<i64>({0, 1, 7, 300, 300, 70000}), most_rows / width);
    const i64 indices =
        random.one_in(10) ? 0 : random.between(1, most_indices * 32 / (width + 16) / (count + 1));
    tables.embedding_dim.push_back(width);
    tables.num_embeddings.push_back(rows);
    tables.total_indices.push_back(indices);
    tables.bag_length.push_back(random.one_in(3) ? 1 + indices / tables.num_bags : 0);
    tables.padding_idx.push_back(rows > 0 && random.one_in(3) ? std::optional(random.between(-rows, rows - 1))
                                                              : std::nullopt);
  }
  return tables;
}

template <class Descriptor>
Problem with_random_views(Descriptor tables, Random& kind, Random& random) {
  const Problem dense = tables;
  const bool strides_matrices = kind.one_in(3);
  for (const Argument& argument : dense.arguments()) {
    const bool is_stamped =
        argument.name.find("table") != std::string::npos || argument.name.ends_with("output");
    Random view((is_stamped ? kind : random).next());
    if (argument.bytes > 0 && (strides_matrices || !is_stamped) && view.one_in(3))
      tables.tensors[argument.name] = random_view(view, argument);
  }
  return tables;
}

/// Some calls are smaller than the plan's bounds, and have indices and offsets that are out of range or
/// order.
void check_randomly(const Runtime& runtime, const std::vector<Problem>& problems) {
  const std::vector<Plan> plans = select_all(runtime, problems);
  for (std::size_t seed = 0; seed < plans.size(); ++seed) {
    const auto& op = dynamic_cast<const detail::TablesProblem&>(detail::Access::op(problems[seed]));
    Random random(~seed);
    detail::Sizes sizes = op.signature().bounds();
    const bool shrinks = random.one_in(3);
    for (std::size_t i = 0; shrinks && i < op.signature().sizes().size(); ++i)
      sizes[i] = random.between(0, sizes[i]);
    op.derive(sizes);
    const auto spoil = [&](std::size_t slot, detail::Sample& sample) {
      const Argument& argument = op.signature().slot(slot).argument;
      if (!is_integer(argument.dtype) || random.one_in(2)) return;
      const bool is_offsets = argument.name.starts_with("offsets");
      if (is_offsets && sample.values.empty()) return;
      const double huge = argument.dtype == DType::i32 ? 0x1p31 : 0x1p63;
      const auto limit = static_cast<i64>(is_offsets ? sample.values.back() + 1 : sample.high);
      const auto any = [&] { return real(random.between(-1, limit)); };
      if (!is_offsets)
        std::generate_n(std::back_inserter(sample.values),
                        detail::element_count(op.signature().shape(slot, sizes)), any);
      const double hot = any();
      const i64 odds = is_offsets ? std::ssize(sample.values) / 2 + 1 : 3;
      for (double& value : sample.values) {
        if (random.one_in(odds)) value = random.among({-huge, huge - 1024, any(), hot, hot, hot});
      }
    };
    INFO(text("seed {}: {}", seed, problems[seed].to_json()));
    CHECK(plans[seed].precision_guarantee().bit_stable);
    const CheckResult result =
        detail::Checker(plans[seed], {seed, sizes, spoil, random.one_in(2)}).check(plans[seed]);
    CHECK_MESSAGE(result.passed, result.message);
  }
}

KERNEL_TEST("random lists of tables agree with the reference") {
  const std::uint64_t per_kind = 3;
  std::vector<Problem> problems;
  for (std::uint64_t seed = 0; seed < per_kind * backend.pick(8U, 48U); ++seed) {
    const std::uint64_t number = seed / per_kind;
    Random kind(number);
    Random random(seed + 1000);
    auto tables =
        random_tables<Tables>(number, kind, random, backend.pick(3000, 60000), backend.pick(8000, 1000000));
    if (number % 6 == 3) tables.mode = BagMode::max;
    if (number % 4 != 0) {
      tables.tile = {{"THREADS", kind.among({32, 128, 256})},
                     {"LANES", kind.among({3, 8, 32})},
                     {"UNROLL", kind.among({2, 4})},
                     {"ROUNDS", random.among({1, 8})}};
    }
    problems.push_back(with_random_views(tables, kind, random));
  }
  // With few SMs, even a small problem has several bags in a block.
  check_randomly(backend.runtime("sm_90a:2sm"), problems);
}

KERNEL_TEST("random gradients of many tables agree with the reference, dense and sparse") {
  const std::uint64_t per_kind = 4;
  std::vector<Problem> problems;
  for (std::uint64_t seed = 0; seed < per_kind * backend.pick(6U, 30U); ++seed) {
    const std::uint64_t number = seed / per_kind;
    Random kind(number + 100);
    Random random(seed + 2000);
    auto tables =
        random_tables<Backward>(number, kind, random, backend.pick(2500, 20000), backend.pick(6000, 1000000));
    tables.grad_per_sample_weights = tables.per_sample_weights;
    tables.grad_table = number % 12 != 8;
    tables.sparse = tables.grad_table && kind.one_in(2);
    tables.tile = {{"THREADS", kind.among({32, 128})},
                   {"LANES", kind.among({2, 5, 16})},
                   {"UNROLL", kind.among({1, 4, 8})},
                   {"ROUNDS", kind.between(1, 3)}};
    problems.push_back(with_random_views(tables, kind, random));
  }
  check_randomly(backend.runtime(), problems);
}

template <class Descriptor>
Descriptor usual(i64 count = 26) {
  return {.dtype = DType::f16,
          .tables = count,
          .num_embeddings = {100000},
          .embedding_dim = {128},
          .num_bags = 2048,
          .total_indices = {16384}};
}

KERNEL_TEST("untuned lists of tables are right, with indices that fill many blocks") {
  auto tables = usual<Tables>(backend.pick(3, 26));
  auto dense = usual<Backward>(backend.pick(3, 26));
  dense.num_embeddings = tables.num_embeddings = {backend.pick(700, 70000)};
  dense.embedding_dim = tables.embedding_dim = {backend.pick(8, 128)};
  dense.num_bags = tables.num_bags = backend.pick(300, 2048);
  dense.total_indices = tables.total_indices = {backend.pick(5000, 50000)};
  Backward sparse = dense;
  sparse.sparse = true;
  check_all(backend.runtime("sm_90a:6sm"), {tables, dense, sparse});
}

GPU_TEST("many tables past 2^31 elements") {
  // Each matrix gets there by its pitch.
  const TensorLayout rows{{1 << 20, 1}};
  const TensorLayout bags{{1 << 22, 1}};
  const auto shrunk = [](auto tables, TensorLayouts layouts) {
    tables.num_embeddings = {3000};
    tables.num_bags = 600;
    tables.tensors = std::move(layouts);
    return tables;
  };
  check_all(gpu(), {shrunk(usual<Tables>(2), {{"table1", rows}, {"output", bags}}),
                    shrunk(usual<Backward>(2), {{"grad_table1", rows}, {"grad_output", bags}})});
}

detail::Recipe recipe_of(const Problem& problem) {
  return detail::first_choice(detail::Access::op(problem), Target::named("h100")).recipe;
}

TEST_CASE("the launches of many tables do not grow with their number or their widths") {
  auto tables = usual<Tables>(32);
  auto backward = usual<Backward>(32);
  tables.embedding_dim.clear();
  for (i64 table = 0; table < 32; ++table) tables.embedding_dim.push_back(8 * (table + 1));
  backward.embedding_dim = tables.embedding_dim;
  CHECK(recipe_of(tables).launches.size() == 1);
  CHECK(recipe_of(tables).workspace_bytes == 0);
  CHECK(recipe_of(backward).launches.size() == recipe_of(usual<Backward>(1)).launches.size());
}

TEST_CASE("200 lists of tables that differ only in their sizes need at most 12 kernels") {
  std::set<std::string> kernels;
  for (i64 request = 0; request < 200; ++request) {
    auto tables = usual<Tables>(1 + request % 32);
    tables.num_embeddings = {i64{10} << request % 17};
    tables.num_bags = (i64{1} << request % 20) + request / 20;
    tables.total_indices = {(tables.num_bags << request / 20) + request};
    kernels.insert(jit::describe(recipe_of(tables).launches[0].kernel));
  }
  CHECK(kernels.size() <= 12);
}

TEST_CASE("a wrong descriptor of many tables is refused, with its field") {
  const auto is_refused = [](std::initializer_list<std::string_view> parts, void (*change)(Tables&)) {
    auto tables = usual<Tables>(3);
    change(tables);
    return throws(ErrorKind::invalid_problem, parts, [&] { recipe_of(tables); });
  };
  CHECK(is_refused({"tables", "33", "1 to 32"}, [](Tables& t) { t.tables = 33; }));
  CHECK(is_refused({"tables", "0"}, [](Tables& t) { t.tables = 0; }));
  CHECK(is_refused({"num_embeddings", "empty"}, [](Tables& t) { t.num_embeddings = {}; }));
  CHECK(is_refused({"embedding_dim", "2 values", "3 tables"}, [](Tables& t) { t.embedding_dim = {8, 8}; }));
  CHECK(is_refused({"embedding_dim", "0 for table 1"}, [](Tables& t) { t.embedding_dim = {8, 0, 8}; }));
  CHECK(is_refused({"embedding_dim", "adds up"}, [](Tables& t) { t.embedding_dim = {1 << 29}; }));
  CHECK(is_refused({"num_embeddings", "table 0"}, [](Tables& t) { t.num_embeddings = {i64{1} << 31}; }));
  CHECK(is_refused({"num_bags", "-1"}, [](Tables& t) { t.num_bags = -1; }));
  CHECK(is_refused({"total_indices", "missing"}, [](Tables& t) { t.total_indices = {}; }));
  CHECK(is_refused({"bag_length", "2^31"}, [](Tables& t) { t.bag_length = {1 << 20}; }));
  CHECK(is_refused({"padding_idx", "100000"}, [](Tables& t) { t.padding_idx = {0, 100000, 0}; }));
  CHECK(is_refused({"offset", "f32"}, [](Tables& t) { t.offset = DType::f32; }));
  CHECK(is_refused({"table3"}, [](Tables& t) { t.tensors["table3"] = {.align = 2}; }));
  CHECK(is_refused({"table2", "stride"}, [](Tables& t) { t.tensors["table2"] = {{i64{1} << 31, 1}}; }));

  auto backward = usual<Backward>();
  backward.mode = BagMode::max;
  CHECK(throws(ErrorKind::invalid_problem, "sum or mean", [&] { recipe_of(backward); }));
}

TEST_CASE("a row of many tables has one spelling, which reads back") {
  const auto read = [](std::string_view fields) {
    Problem problem = Problem::from_json(
        text(R"({{"op": "embedding_tables", "dtype": "f16", "num_bags": 5, {}}})", fields));
    CHECK(Problem::from_json(problem.to_json()).to_json() == problem.to_json());
    return problem;
  };
  CHECK(read(R"("num_embeddings": [9, 9], "embedding_dim": 4, "total_indices": [7, 7], "bag_length": 0)")
            .to_json() ==
        read(R"("tables": 2, "num_embeddings": 9, "embedding_dim": [4], "total_indices": 7)").to_json());
  CHECK(read(R"("num_embeddings": 9, "embedding_dim": 4, "bag_length": 3)").arguments().size() == 3);
  const Problem mixed = read(R"("num_embeddings": [9, 8], "embedding_dim": [4, 2], "total_indices": 7,
      "bag_length": [0, 3], "padding_idx": [null, -1], "include_last_offset": true)");
  std::vector<std::string> words;
  for (const Argument& argument : mixed.arguments())
    words.push_back(argument.name + to_string(argument.shape));
  CHECK(join(words) == "table0[9, 4], indices0[7], offsets0[6], table1[8, 2], indices1[5, 3], output[5, 6]");
}

TEST_CASE("wrong arguments of many tables are named by their table") {
  const auto plan = EmbeddingTablesPlan::select(Runtime({.target = Target::named("h100")}), usual<Tables>(2));
  alignas(16) static const char memory[16]{};  // Its address is checked, and never read.
  EmbeddingTablesArguments right{.output = {memory, DType::f16, {3, 256}}};
  right.tables[0] = right.tables[1] = {.table = {memory, DType::f16, {100000, 128}},
                                       .indices = {memory, DType::i64, {20}},
                                       .offsets = {memory, DType::i64, {3}}};
  right.tables[1].indices.shape = {7};
  CHECK(plan.can_implement({}, right));

  const auto refuses = [&](std::string_view part, void (*change)(EmbeddingTablesArguments&)) {
    EmbeddingTablesArguments arguments = right;
    change(arguments);
    return throws(ErrorKind::invalid_problem, part, [&] { plan.run(nullptr, {}, arguments); });
  };
  CHECK(refuses("offsets1 must have shape [3]", [](auto& a) { a.tables[1].offsets.shape = {4}; }));
  CHECK(refuses("table0 must have shape", [](auto& a) { a.tables[0].table.shape = {10, 128}; }));
  CHECK(refuses("total_indices", [](auto& a) { a.tables[1].indices.shape = {16385}; }));
  CHECK(refuses("indices1 is missing", [](auto& a) { a.tables[1].indices = {}; }));
  CHECK(refuses("table2 was given", [](auto& a) { a.tables[2] = a.tables[0]; }));
}

TEST_CASE("many tables and their gradients compile for old and new architectures with no spill") {
  auto mixed = usual<Tables>(3);
  mixed.embedding_dim = {16, 128, 48};
  mixed.mode = BagMode::mean;
  auto backward = usual<Backward>(3);
  backward.embedding_dim = mixed.embedding_dim;
  backward.per_sample_weights = backward.grad_per_sample_weights = backward.sparse = true;
  for (const char* target : {"sm_75", "sm_90a", "sm_120"}) {
    const Runtime runtime({.target = Target::named(target)});
    for (const Plan& plan : select_all(runtime, {usual<Tables>(), mixed, usual<Backward>(), backward})) {
      for (const KernelInfo& kernel : plan.kernels())
        CHECK_MESSAGE(kernel.spill_bytes == 0, text("{} of {}", kernel.template_name, to_string(plan.sku())));
    }
  }
}

}  // namespace
}  // namespace kstamp::test
