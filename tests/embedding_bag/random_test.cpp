// Seeded random problems against the reference.
#include <algorithm>
#include <limits>

#include "ops/embedding_bag/op.hpp"
#include "plan/select.hpp"
#include "tests/support/backends.hpp"
#include "tune/trial/trial.hpp"

namespace kstamp::test {
namespace {

using detail::BagOp;

class Dice {
 public:
  explicit Dice(std::uint64_t seed) : state_(seed * 0x9e3779b97f4a7c15ULL) {}

  /// From `low` to `high`, both included.
  i64 between(i64 low, i64 high) {
    state_ = state_ * 6364136223846793005ULL + 1442695040888963407ULL;
    return low + static_cast<i64>((state_ >> 33) % static_cast<std::uint64_t>(high - low + 1));
  }
  bool one_in(i64 count) { return between(1, count) == 1; }
  template <class T>
  T pick(const std::vector<T>& values) {
    return values[static_cast<std::size_t>(between(0, static_cast<i64>(values.size()) - 1))];
  }

 private:
  std::uint64_t state_;
};

TensorLayout random_matrix(Dice& dice, DType dtype, i64 rows, i64 columns) {
  const auto element = static_cast<i64>(size_of(dtype));
  switch (dice.between(0, 9)) {
  case 0: return {{columns + dice.between(1, 5), 1}};
  case 1: return {{columns + 16, 1}};
  case 2: return {{}, element << dice.between(0, 1)};
  case 3: return {{1, rows + dice.between(0, 3)}, element};
  case 4: return {{2 * columns + 1, 2}};
  default: return {};
  }
}

/// `kind` draws all that is stamped, so problems that share it mostly share a kernel too. `dice` draws the
/// rest.
EmbeddingBagDescriptor random_bag(Dice& kind, Dice& dice, i64 most_indices) {
  EmbeddingBagDescriptor bag{
      .dtype = kind.pick<DType>({DType::f16, DType::bf16, DType::f32, DType::f64}),
      .index = kind.pick<DType>({DType::i32, DType::i64}),
      .offset = kind.one_in(6) ? BagOffset::none : kind.pick<BagOffset>({BagOffset::i32, BagOffset::i64}),
      .num_embeddings = dice.pick<i64>({1, 7, 50, 300}),
      .embedding_dim =
          kind.one_in(3) ? kind.between(1, 40) : kind.pick<i64>({8, 16, 50, 64, 100, 128, 300, 1032}),
      .mode = kind.pick<BagMode>({BagMode::sum, BagMode::mean, BagMode::max})};
  bag.per_sample_weights = kind.one_in(2) && bag.mode == BagMode::sum;
  bag.argmax = kind.one_in(2) && bag.mode == BagMode::max;
  if (dice.one_in(3)) bag.padding_idx = dice.between(-bag.num_embeddings, bag.num_embeddings - 1);

  bag.total_indices = dice.between(1, most_indices * 16 / (bag.embedding_dim + 16));
  bag.num_bags = 1 + bag.total_indices / dice.pick<i64>({1, 3, 20, 100, 2000});
  if (bag.offset == BagOffset::none) {
    bag.total_indices = bag.num_bags;
  } else {
    bag.include_last_offset = dice.one_in(2);
  }

  const auto maybe_stride = [&](const std::string& name, DType dtype) {
    if (dice.one_in(3)) bag.tensors[name] = {{dice.between(1, 3)}, static_cast<i64>(size_of(dtype))};
  };
  maybe_stride("indices", bag.index);
  if (bag.offset != BagOffset::none)
    maybe_stride("offsets", bag.offset == BagOffset::i32 ? DType::i32 : DType::i64);
  if (bag.per_sample_weights) maybe_stride("per_sample_weights", bag.dtype);
  bag.tensors["table"] = random_matrix(kind, bag.dtype, bag.num_embeddings, bag.embedding_dim);
  bag.tensors["output"] = random_matrix(kind, bag.dtype, bag.num_bags, bag.embedding_dim);
  if (bag.argmax) bag.tensors["argmax"] = random_matrix(kind, bag.index, bag.num_bags, bag.embedding_dim);
  return bag;
}

/// Any of the candidates. Problems this small get one bag a block, so most are given more.
void pin_random_tile(EmbeddingBagDescriptor& bag, const Target& target, Dice& kind, Dice& dice) {
  std::vector<Tile> tiles;
  const Problem problem = bag;
  detail::for_each_choice(detail::Access::op(problem), target, {}, [&](const detail::Choice& choice) {
    tiles.push_back(choice.tile);
    for (const char* unstamped : {"BAGS", "ROUNDS", "SPLIT"}) tiles.back().erase(unstamped);
    return false;
  });
  std::sort(tiles.begin(), tiles.end());
  tiles.erase(std::unique(tiles.begin(), tiles.end()), tiles.end());
  bag.tile = kind.pick(tiles);
  if (bag.offset == BagOffset::none) return;
  if (dice.one_in(4)) bag.tile["SPLIT"] = dice.between(2, bag.num_bags < 50 ? 20 : 3);
  constexpr i64 most_partials = 400;  // What fits beside the rest in any GPU's shared memory.
  if (bag.tile.at("THREADS") <= 256 || !bag.argmax) {
    bag.tile["BAGS"] = std::min(dice.pick<i64>({1, 2, 5, 16, 300}), most_partials / bag.tile.at("LANES"));
  }
}

void spoil_indices(detail::Sample& sample, i64 count, i64 rows, double huge, Dice& dice) {
  for (i64 i = 0; i < count; ++i) {
    const auto row = static_cast<double>(dice.between(-1, rows));
    sample.values.push_back(dice.one_in(8) ? dice.pick<double>({-huge, huge - 1024, row + huge / 2}) : row);
  }
}

void spoil_offsets(detail::Sample& sample, i64 total, double huge, Dice& dice) {
  if (sample.values.empty()) return;
  for (i64 left = dice.between(1, 4); left > 0; --left) {
    const auto at = static_cast<std::size_t>(dice.between(0, static_cast<i64>(sample.values.size()) - 1));
    sample.values[at] =
        dice.pick<double>({-huge, huge - 1024, -1, static_cast<double>(dice.between(0, total + 1))});
  }
}

/// Few distinct values, so that maxima tie, and NaN and infinities among them.
void spoil_table(detail::Sample& sample, i64 count, Dice& dice) {
  using Limits = std::numeric_limits<double>;
  const std::vector<double> values{-2, -1, 0, 1, 1, 2, -Limits::infinity(), Limits::quiet_NaN()};
  for (i64 i = 0; i < count; ++i) sample.values.push_back(dice.pick(values));
}

CheckResult check_randomly(const Plan& plan, std::uint64_t seed) {
  const auto& op = dynamic_cast<const BagOp&>(detail::Access::op(plan.problem()));
  const EmbeddingBagDescriptor& bag = op.descriptor();
  Dice dice(~seed);
  detail::Sizes sizes = op.signature().bounds();
  if (dice.one_in(3)) {
    for (const BagOp::Size size : {BagOp::num_embeddings, BagOp::total_indices, BagOp::num_bags}) {
      sizes[size] = dice.one_in(6) ? 0 : dice.between(1, sizes[size]);
    }
  }
  const auto huge = [](DType dtype) { return dtype == DType::i32 ? 0x1p31 : 0x1p63; };
  const auto spoil = [&](std::size_t slot, detail::Sample& sample) {
    const i64 rows = sizes[BagOp::num_embeddings];
    const i64 total = sizes[BagOp::total_indices];
    if (dice.one_in(2)) return;
    if (slot == BagOp::indices) spoil_indices(sample, total, rows, huge(bag.index), dice);
    if (slot == BagOp::offsets) spoil_offsets(sample, total, huge(op.offset_dtype()), dice);
    if (slot == BagOp::table && bag.mode == BagMode::max) spoil_table(sample, rows * bag.embedding_dim, dice);
  };
  return detail::Checker(plan, {seed, sizes, spoil, dice.one_in(2)}).check(plan);
}

KERNEL_TEST("random embedding bags agree with the reference") {
  const Runtime runtime = backend.runtime();
  const std::uint64_t count = backend.pick(32U, 300U);
  const std::uint64_t per_kind = backend.pick(2U, 4U);
  std::vector<Problem> problems;
  for (std::uint64_t seed = 0; seed < count; ++seed) {
    Dice kind(count + seed / per_kind);
    Dice dice(seed);
    EmbeddingBagDescriptor bag = random_bag(kind, dice, backend.pick(4000, 40000));
    pin_random_tile(bag, runtime.target(), kind, dice);
    problems.push_back(bag);
  }
  const std::vector<Plan> plans = select_all(runtime, problems);
  for (std::size_t seed = 0; seed < plans.size(); ++seed) {
    INFO(text("seed {}: {}", seed, problems[seed].to_json()));
    const CheckResult result = check_randomly(plans[seed], seed);
    CHECK_MESSAGE(result.passed, result.message);
  }
}

KERNEL_TEST("untuned embedding bags are right for short and long bags, and for empty tensors") {
  const i64 total = backend.pick(6000, 200000);
  const auto bag = [](i64 rows, i64 dim, i64 bags, i64 indices) {
    return EmbeddingBagDescriptor{
        .num_embeddings = rows, .embedding_dim = dim, .num_bags = bags, .total_indices = indices};
  };
  check_all(backend.runtime(),
            {bag(999, 8, total, total), bag(999, 8, total / 20, total), bag(999, 8, 40, total),
             bag(999, 8, 2, 8 * total), bag(0, 8, 3, 5), bag(5, 8, 3, 0), bag(5, 0, 3, 5)});
}

}  // namespace
}  // namespace kstamp::test
