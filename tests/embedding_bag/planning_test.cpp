// Descriptors, arguments, selection and compilation: all that needs no launch.
#include <set>

#include "kstamp/embedding_bag.hpp"
#include "plan/access.hpp"
#include "plan/select.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/throws.hpp"

namespace kstamp::test {
namespace {

EmbeddingBagDescriptor usual() {
  return {.num_embeddings = 100000, .embedding_dim = 64, .num_bags = 4096, .total_indices = 100000};
}

/// The first choice's kernels, in words.
std::set<std::string> kernels_of(const Problem& problem) {
  const detail::Choice choice = detail::first_choice(detail::Access::op(problem), Target::named("h100"));
  std::set<std::string> kernels;
  for (const detail::Launch& launch : choice.recipe.launches) kernels.insert(jit::describe(launch.kernel));
  return kernels;
}

Thrown is_refused(ErrorKind kind, std::initializer_list<std::string_view> parts,
                  const std::function<void(EmbeddingBagDescriptor&)>& change) {
  EmbeddingBagDescriptor bag = usual();
  change(bag);
  return throws(kind, parts, [&] { kernels_of(bag); });
}

TEST_CASE("a wrong embedding bag descriptor is refused, with its field") {
  using Bag = EmbeddingBagDescriptor;
  constexpr ErrorKind invalid = ErrorKind::invalid_problem;
  CHECK(is_refused(invalid, {"dtype", "i32"}, [](Bag& bag) { bag.dtype = DType::i32; }));
  CHECK(is_refused(invalid, {"index", "f32"}, [](Bag& bag) { bag.index = DType::f32; }));
  CHECK(is_refused(invalid, {"num_embeddings", "-1"}, [](Bag& bag) { bag.num_embeddings = -1; }));
  CHECK(
      is_refused(invalid, {"embedding_dim", "at most"}, [](Bag& bag) { bag.embedding_dim = i64{1} << 31; }));
  CHECK(is_refused(invalid, {"num_bags", "negative"}, [](Bag& bag) { bag.num_bags = -2; }));
  CHECK(is_refused(invalid, {"total_indices", "negative"}, [](Bag& bag) { bag.total_indices = -2; }));
  CHECK(is_refused(invalid, {"padding_idx", "100000"}, [](Bag& bag) { bag.padding_idx = 100000; }));
  CHECK(is_refused(invalid, {"padding_idx", "-100001"}, [](Bag& bag) { bag.padding_idx = -100001; }));
  CHECK(is_refused(invalid, {"argmax", "sum"}, [](Bag& bag) { bag.argmax = true; }));
  CHECK(is_refused(invalid, {"per_sample_weights", "mean"}, [](Bag& bag) {
    bag.per_sample_weights = true;
    bag.mode = BagMode::mean;
  }));
  CHECK(is_refused(invalid, {"num_bags", "4096", "100000"}, [](Bag& bag) { bag.offset = BagOffset::none; }));
  CHECK(is_refused(invalid, {"include_last_offset", "none"}, [](Bag& bag) {
    bag.offset = BagOffset::none;
    bag.include_last_offset = true;
  }));

  constexpr ErrorKind unsupported = ErrorKind::unsupported;
  CHECK(is_refused(unsupported, {"lookup", "none"}, [](Bag& bag) { bag.strategy = "lookup"; }));
  CHECK(is_refused(unsupported, {"THREADS", "32"}, [](Bag& bag) { bag.tile = {{"THREADS", 100}}; }));
  CHECK(is_refused(unsupported, {"LANES"}, [](Bag& bag) { bag.tile = {{"LANES", 1000}}; }));
  CHECK(is_refused(unsupported, {"shared memory"}, [](Bag& bag) { bag.tile = {{"BAGS", 4096}}; }));
}

TEST_CASE("an embedding bag row is read, and written back") {
  const auto read = [](std::string_view fields) {
    return Problem::from_json(
        text(R"({{"op": "embedding_bag", "dtype": "bf16", "num_embeddings": 9, "embedding_dim": 4, {}}})",
             fields));
  };
  const auto arguments_of = [](const Problem& problem) {
    CHECK(Problem::from_json(problem.to_json()).to_json() == problem.to_json());
    std::vector<std::string> words;
    for (const Argument& argument : problem.arguments()) {
      words.push_back(text("{} {}{}", argument.name, to_string(argument.dtype), to_string(argument.shape)));
    }
    return join(words);
  };
  CHECK(arguments_of(read(R"("num_bags": 2, "total_indices": 7, "index": "i32", "mode": "MAX", "argmax": true,
                             "include_last_offset": true, "padding_idx": -1)")) ==
        "table bf16[9, 4], indices i32[7], offsets i32[3], output bf16[2, 4], argmax i32[2, 4]");
  for (const std::string_view size : {"num_bags", "total_indices"}) {
    CHECK(arguments_of(read(text(R"("offset": "none", "{}": 7, "per_sample_weights": true)", size))) ==
          "table bf16[9, 4], indices i64[7], per_sample_weights bf16[7], output bf16[7, 4]");
  }
  CHECK(throws(ErrorKind::invalid_problem, "must equal",
               [&] { read(R"("offset": "none", "num_bags": 0, "total_indices": 7)"); }));
}

TEST_CASE("wrong embedding bag arguments are told apart") {
  EmbeddingBagDescriptor bag = usual();
  bag.include_last_offset = true;
  const Runtime runtime({.target = Target::named("h100")});
  const auto plan = EmbeddingBagPlan::select(runtime, bag);
  alignas(16) static const char memory[32]{};  // Its address is checked, and never read.
  const EmbeddingBagArguments right{.table = {memory, DType::f32, {10, 64}},
                                    .indices = {memory, DType::i64, {20}},
                                    .offsets = {memory, DType::i64, {4}},
                                    .output = {memory, DType::f32, {3, 64}}};
  CHECK(plan.can_implement({}, right));

  using Arguments = EmbeddingBagArguments;
  const auto refuses = [&](ErrorKind kind, std::string_view part, void (*change)(Arguments&)) {
    Arguments arguments = right;
    change(arguments);
    CHECK(plan.can_implement({}, arguments).error == kind);
    return throws(kind, part, [&] { plan.run(nullptr, {}, arguments); });
  };
  constexpr ErrorKind invalid = ErrorKind::invalid_problem;
  CHECK(refuses(invalid, "output must have shape [3, 64]", [](Arguments& a) { a.output.shape = {4, 64}; }));
  CHECK(refuses(invalid, "offsets", [](Arguments& a) { a.offsets.shape = {0}; }));
  CHECK(refuses(invalid, "offsets is missing", [](Arguments& a) { a.offsets = {}; }));
  CHECK(refuses(invalid, "indices must be i64", [](Arguments& a) { a.indices.dtype = DType::i32; }));
  CHECK(refuses(invalid, "total_indices", [](Arguments& a) { a.indices.shape = {100001}; }));
  CHECK(refuses(invalid, "num_bags", [](Arguments& a) { a.offsets.shape = {4098}; }));
  CHECK(refuses(invalid, "argmax was given", [](Arguments& a) { a.argmax = a.output; }));
  CHECK(refuses(ErrorKind::unsupported, "table.strides", [](Arguments& a) { a.table.strides = {128, 1}; }));
  CHECK(refuses(ErrorKind::unsupported, "table.align", [](Arguments& a) { a.table.data = memory + 4; }));
  CHECK(refuses(ErrorKind::buffer_too_small, "160", [](Arguments& a) { a.indices.bytes = 159; }));
}

TEST_CASE("200 embedding bags that differ only in their sizes need at most 16 kernels") {
  for (const i64 dim : {3, 16, 300}) {
    std::set<std::string> kernels;
    for (i64 request = 0; request < 200; ++request) {
      EmbeddingBagDescriptor bag = usual();
      bag.embedding_dim = dim;
      bag.num_bags = (i64{1} << request % 20) + request / 20;
      bag.total_indices = (bag.num_bags << request / 20) + request;
      kernels.merge(kernels_of(bag));
    }
    CHECK(kernels.size() <= 16);
  }
}

TEST_CASE("a few long bags are split over blocks, unless no workspace is allowed") {
  EmbeddingBagDescriptor bag = usual();
  bag.num_bags = 2;
  const Problem problem = bag;
  const auto choose = [&](const Preference& preference) {
    return detail::first_choice(detail::Access::op(problem), Target::named("h100"), preference);
  };
  CHECK(choose({}).tile.at("SPLIT") > 1);
  CHECK(choose({.max_workspace = 0}).tile.at("SPLIT") == 1);
}

TEST_CASE("an embedding table is read in the widest vectors that its memory allows") {
  const auto same_kernel = [](const TensorLayout& a, const TensorLayout& b) {
    EmbeddingBagDescriptor first = usual();
    EmbeddingBagDescriptor second = usual();
    first.tensors["table"] = a;
    second.tensors["table"] = b;
    return kernels_of(first) == kernels_of(second);
  };
  CHECK(same_kernel({}, {{200, 1}}));
  CHECK(same_kernel({{}, 8}, {{66, 1}}));
  CHECK(same_kernel({{}, 4}, {{128, 2}}));
  CHECK_FALSE(same_kernel({}, {{}, 8}));
  CHECK_FALSE(same_kernel({{}, 8}, {{}, 4}));
}

TEST_CASE("embedding bags compile for every architecture with no spill") {
  std::vector<EmbeddingBagDescriptor> bags(4, usual());
  bags[0].dtype = DType::bf16;
  bags[0].mode = BagMode::mean;
  bags[1].dtype = DType::f16;
  bags[1].mode = BagMode::max;
  bags[1].argmax = true;
  bags[1].num_bags = 2;
  bags[2].dtype = DType::f64;
  bags[2].embedding_dim = 300;
  bags[2].per_sample_weights = true;
  bags[3].offset = BagOffset::none;
  bags[3].num_bags = bags[3].total_indices;
  for (const char* target : {"sm_75", "sm_80", "sm_89", "sm_90a", "sm_100", "sm_120"}) {
    for (const Plan& plan :
         select_all(Runtime({.target = Target::named(target)}), {bags.begin(), bags.end()})) {
      for (const KernelInfo& kernel : plan.kernels())
        CHECK_MESSAGE(kernel.spill_bytes == 0, to_string(plan.sku()));
      CHECK(plan.precision_guarantee().bit_stable);
    }
  }
}

}  // namespace
}  // namespace kstamp::test
