// An embedding bag's gradient by a stable sort of the indices: templates/embedding_bag/backward/.
#include <algorithm>
#include <bit>
#include <cmath>

#include "ops/embedding_bag/backward_op.hpp"
#include "templates/embedding_bag/backward/layout.cuh"

namespace kstamp::detail {
namespace {

using Backward = BagBackwardOp;
constexpr i64 warp_threads = 32;
constexpr int usual_threads = 128;
constexpr int usual_unroll = 8;
constexpr int usual_zeros = 16;

/// The sort's keys run up to `rows`, which stands for no row.
int passes_for(i64 rows) {
  return static_cast<int>(
      ceil_div(static_cast<i64>(std::bit_width(static_cast<std::uint64_t>(rows))), DIGIT_BITS));
}
i64 map_words(i64 rows) { return rows / 32 + 1; }

/// The parts of the workspace. One that the problem does not need has no bytes, and a null address.
class Parts {
 public:
  enum Name {
    decreases,
    overlap,
    milestones,
    counts,
    bags,
    wins,
    touched,
    sorted,
    spare,
    histograms,
    partials,
    names
  };

  void add(Name name, i64 bytes) {
    starts_[name] = bytes > 0 ? std::optional(size_) : std::nullopt;
    size_ += round_up(bytes, workspace_alignment);
  }
  i64 size() const { return size_; }
  void* at(const Call& call, Name name) const {
    return starts_[name] ? call.workspace + *starts_[name] : nullptr;
  }

  /// Where the entries lie while some passes are still to come.
  void* entries(const Call& call, int passes_left) const {
    return at(call, passes_left % 2 == 0 ? sorted : spare);
  }
  BagWorkspace workspace(const Call& call, int passes_left = 0) const {
    return {at(call, decreases), at(call, overlap), at(call, milestones), at(call, counts),
            at(call, bags),      at(call, wins),    at(call, touched),    entries(call, passes_left),
            at(call, partials)};
  }

 private:
  std::array<std::optional<i64>, names> starts_{};
  i64 size_ = 0;
};

/// What follows from a tile.
struct Block {
  i64 threads = 0;
  i64 lanes = 0;
  i64 span = 0;    ///< A group's entries,
  i64 chunk = 0;   ///< and a block's.
  i64 slices = 0;  ///< Blocks that share a row.
  i64 count_bytes = 0;
  i64 sums_bytes = 0;  ///< Of a piece's sums for each thread.
  i64 stage_bytes = 0;
  i64 sort_items = 0;
  i64 sort_bytes = 0;
};

class Sorted final : public Strategy {
 public:
  Sorted(const Backward& op, const Target& target)
      : op_(op),
        bag_(op.descriptor()),
        target_(target),
        has_table_(op.wanted().table && bag_.embedding_dim > 0),
        is_mean_(bag_.mode == BagMode::mean && !op.is_lookup()),
        is_max_(bag_.mode == BagMode::max),
        vector_(vector_in(Backward::grad_table, bag_.embedding_dim)),
        pieces_(std::max<i64>(bag_.embedding_dim / vector_, 1)) {}

  std::string_view name() const override { return "sorted"; }
  std::string refusal() const override {
    constexpr double most_bytes = 0x1p56;
    return real(bag_.total_indices) * real(bag_.embedding_dim) > most_bytes
               ? "would need more workspace than any GPU has"
               : "";
  }

  std::vector<TileAxis> axes() const override {
    std::vector<TileAxis> all{
        {"THREADS", {usual_threads, 256, 512}},
        {"LANES", {even_lanes(pieces_, warp_threads), even_lanes(pieces_, 4 * warp_threads)}},
        {"UNROLL", {usual_unroll, 4}},
        {"ROUNDS", {4, 1, 2, 8}},
        {"ZEROS", {usual_zeros, 4, 8, 32}},
        {"COUNT_BITS", {32, 64}}};
    if (all[lanes].values[0] == all[lanes].values[1]) all[lanes].values.pop_back();
    // The rest shape only the table's gradient.
    for (std::size_t axis = 0; axis < count_bits && !has_table_; ++axis) all[axis].values.resize(1);
    return all;
  }

  bool worth_trying(const TileValues& tile) const override {
    return (tile[count_bits] == 32) == fits_32_bits();
  }

  double cost(TileValues& tile, Rejection reject) const override {
    if (tile[threads] % warp_threads != 0 || tile[threads] > 512) {
      return reject("THREADS must be a multiple of {}, and at most 512", warp_threads);
    }
    if (tile[lanes] > tile[threads]) return reject("LANES can be at most THREADS");
    if (tile[unroll] > 16) return reject("UNROLL can be at most 16");
    if (tile[zeros] > 32) return reject("ZEROS can be at most 32");
    if (tile[count_bits] != 32 && tile[count_bits] != 64) return reject("COUNT_BITS must be 32 or 64");
    if (tile[count_bits] == 32 && !fits_32_bits()) return reject("the sizes need a COUNT_BITS of 64");
    const Block block = block_of(tile);
    if (has_table_ && block.stage_bytes > target_.shared_per_block) {
      return reject("a block needs {} bytes of shared memory, but has {}", block.stage_bytes,
                    target_.shared_per_block);
    }
    // Untuned, the sizes choose only ROUNDS, so that a process needs few kernels.
    const TileValues usual{usual_threads, even_lanes(pieces_, warp_threads),
                           usual_unroll,  tile[rounds],
                           usual_zeros,   tile[count_bits]};
    const Block usual_block = block_of(usual);
    if (tile == usual) return estimate(tile, block);
    return 1.01 * std::max(estimate(tile, block), estimate(usual, usual_block));
  }

  Recipe recipe(const TileValues& tile) const override {
    const Block block = block_of(tile);
    const Parts parts = parts_of(block);
    Recipe recipe{.workspace_bytes = static_cast<std::size_t>(parts.size()),
                  .precision = fixed_order(bag_.dtype)};
    add_preparation(block, parts, recipe.launches);
    if (has_table_) {
      add_sort(block, parts, recipe.launches);
      add_rows(tile, block, parts, recipe.launches);
    }
    if (op_.wanted().weights) recipe.launches.push_back(weights_launch(block, parts));
    return recipe;
  }

 private:
  enum AxisName { threads, lanes, unroll, rounds, zeros, count_bits };
  using Constants = std::vector<jit::Constant>;

  i64 vector_in(Backward::SlotName slot, i64 limit) const {
    return vector_of(op_.signature().slot(slot), limit);
  }
  i64 wide_bytes() const { return bytes_of(accumulator_of(bag_.dtype)); }

  bool fits_32_bits() const {
    return std::max({bag_.num_embeddings, bag_.num_bags, bag_.total_indices}) < (i64{1} << 32) - 2;
  }

  Block block_of(const TileValues& tile) const {
    Block block{.threads = tile[threads], .lanes = tile[lanes], .span = i64{tile[unroll]} * tile[rounds]};
    block.chunk = block.threads / block.lanes * block.span;
    block.slices = ceil_div(pieces_, block.lanes);
    block.count_bytes = tile[count_bits] / 8;
    block.sums_bytes = block.threads * vector_ * wide_bytes();
    // Upper bounds on the sizes of the templates' `Stage` and `Shared`.
    block.stage_bytes = block.sums_bytes + block.chunk * (wide_bytes() + 3 * block.count_bytes) + 48;
    block.sort_items = 32 / block.count_bytes;
    block.sort_bytes =
        (2 * block.sort_items * SORT_THREADS + 2 * i64{DIGITS} + DIGITS / warp_threads) * block.count_bytes +
        SORT_THREADS / warp_threads * DIGITS * 2;
    return block;
  }

  Parts parts_of(const Block& block) const {
    const i64 total = bag_.total_indices;
    Parts parts;
    parts.add(Parts::decreases, i64{SURVEY_BLOCKS} * 4);
    parts.add(Parts::overlap, 4);
    parts.add(Parts::milestones, (ceil_div(total, LOCATE_THREADS) + 1) * block.count_bytes);
    parts.add(Parts::bags, total * block.count_bytes);
    if (!has_table_) return parts;
    if (is_mean_) parts.add(Parts::counts, bag_.num_bags * block.count_bytes);
    if (is_max_) parts.add(Parts::wins, total * ceil_div(bag_.embedding_dim, 32) * 4);
    parts.add(Parts::touched, map_words(bag_.num_embeddings) * 4);
    parts.add(Parts::sorted, total * 2 * block.count_bytes);
    parts.add(Parts::spare, total * 2 * block.count_bytes);
    parts.add(Parts::histograms, i64{target_.sm_count} * DIGITS * block.count_bytes);
    parts.add(Parts::partials, ceil_div(total, block.chunk) * 2 * bag_.embedding_dim * wide_bytes());
    return parts;
  }

  static Launch launch_of(const std::string& name, const Block& block, Constants constants, i64 block_threads,
                          i64 shared_bytes, std::function<void(const Call&, Binding&)> bind) {
    constants.push_back({"Count", jit::TypeName{block.count_bytes == 4 ? "u32" : "u64"}});
    return {{jit::Template::builtin(text("embedding_bag/backward/{}.cu", name)), name, std::move(constants)},
            {.block = {static_cast<std::uint32_t>(block_threads)},
             .shared_bytes = static_cast<std::uint32_t>(shared_bytes),
             .overlap_prior = true},
            std::move(bind)};
  }

  void add_preparation(const Block& block, const Parts& parts, std::vector<Launch>& launches) const {
    struct Survey {
      i64 offsets;
      i64 words;
      i64 blocks;
    };
    const auto survey_of = [is_lookup = op_.is_lookup(), has_table = has_table_](const Call& call) {
      const i64 offsets = is_lookup ? 0 : call.sizes[Backward::num_bags] + 1;
      const i64 words = has_table ? map_words(call.sizes[Backward::num_embeddings]) : 0;
      return Survey{offsets, words,
                    std::min<i64>(std::max(offsets, words) / SURVEY_THREADS + 1, SURVEY_BLOCKS)};
    };
    const jit::Constant offset{"Offset", type_of(op_.offset_dtype())};
    launches.push_back(launch_of("survey", block, {offset}, SURVEY_THREADS, 0,
                                 [&op = op_, parts, survey_of](const Call& call, Binding& binding) {
                                   const Survey survey = survey_of(call);
                                   binding.pass(op.operands(call));
                                   binding.pass(parts.workspace(call));
                                   binding.pass(survey.offsets);
                                   binding.pass(survey.words);
                                   binding.set_grid(survey.blocks);
                                 }));

    const Constants constants{offset,
                              {"Index", type_of(bag_.index)},
                              {"LOOKUP", op_.is_lookup()},
                              int_constant("ARGMAX_DIM", is_max_ ? bag_.embedding_dim : 0),
                              int_constant("ARGMAX_VECTOR", vector_in(Backward::argmax, bag_.embedding_dim))};
    launches.push_back(
        launch_of("locate", block, constants, LOCATE_THREADS, 0,
                  [&op = op_, parts, survey_of](const Call& call, Binding& binding) {
                    binding.pass(op.operands(call));
                    binding.pass(parts.workspace(call, passes_for(call.sizes[Backward::num_embeddings])));
                    binding.pass(static_cast<std::uint32_t>(survey_of(call).blocks));
                    binding.set_grid(ceil_div(call.sizes[Backward::total_indices], LOCATE_THREADS));
                  }));
  }

  /// A call with fewer rows than the bound may skip the last passes.
  void add_sort(const Block& block, const Parts& parts, std::vector<Launch>& launches) const {
    for (int pass = 0; pass < passes_for(bag_.num_embeddings); ++pass) {
      // Every block reads the counts of all, so there is at most one for each SM.
      const auto bind = [parts, pass, most_blocks = i64{target_.sm_count}](const Call& call,
                                                                           Binding& binding) {
        constexpr i64 grain = 1024;
        const i64 total = call.sizes[Backward::total_indices];
        const i64 share = std::max(round_up(ceil_div(total, most_blocks), grain), grain);
        const int left = passes_for(call.sizes[Backward::num_embeddings]) - pass;
        binding.pass(SortPass{.from = parts.entries(call, left),
                              .to = parts.entries(call, left - 1),
                              .histograms = parts.at(call, Parts::histograms),
                              .touched = left == 1 ? parts.at(call, Parts::touched) : nullptr,
                              .total = total,
                              .share = share,
                              .shift = pass * DIGIT_BITS});
        binding.set_grid(left > 0 ? ceil_div(total, share) : 0);
      };
      launches.push_back(
          launch_of("count_digits", block, {}, SORT_THREADS, DIGITS * block.count_bytes, bind));
      launches.push_back(launch_of(
          "place_digits", block,
          {int_constant("SORT_ITEMS", block.sort_items), int_constant("SHARED_BYTES", block.sort_bytes)},
          SORT_THREADS, block.sort_bytes, bind));
    }
  }

  void add_rows(const TileValues& tile, const Block& block, const Parts& parts,
                std::vector<Launch>& launches) const {
    const Constants chunks{{"T", type_of(bag_.dtype)},
                           int_constant("DIM", bag_.embedding_dim),
                           int_constant("VECTOR", vector_),
                           int_constant("SPAN", block.span)};
    const auto chunks_in = [chunk = block.chunk](const Call& call) {
      return call.sizes[Backward::num_embeddings] == 0 ? 0
                                                       : ceil_div(call.sizes[Backward::total_indices], chunk);
    };
    const auto pass_operands = [&op = op_, parts](const Call& call, Binding& binding) {
      binding.pass(op.operands(call));
      binding.pass(op.gradients(call).table);
      binding.pass(parts.workspace(call));
    };

    // Sums take longer than zeros, so the GPU's last wave has none.
    const i64 last_wave = blocks_per_sm(tile, block) * target_.sm_count;
    const auto bind_rows = [=, pieces = pieces_, per_block = block.threads * tile[zeros]](const Call& call,
                                                                                          Binding& binding) {
      const i64 sum_blocks = chunks_in(call) * block.slices;
      const i64 blocks = sum_blocks + ceil_div(call.sizes[Backward::num_embeddings] * pieces, per_block);
      pass_operands(call, binding);
      binding.pass(static_cast<std::uint32_t>(sum_blocks));
      binding.pass(static_cast<std::uint32_t>(std::max({blocks - last_wave, sum_blocks, i64{1}})));
      binding.set_grid(blocks);
    };
    Constants rows = chunks;
    rows.insert(rows.end(), {{"Index", type_of(bag_.index)},
                             {"Offset", type_of(op_.offset_dtype())},
                             {"MEAN", is_mean_},
                             {"MAX", is_max_},
                             {"WEIGHTED", bag_.per_sample_weights},
                             int_constant("GRAD_VECTOR", vector_in(Backward::grad_output, vector_)),
                             int_constant("SHARED_BYTES", block.stage_bytes)});
    launches.push_back(launch_of("write_rows", block, rows, block.threads, block.stage_bytes, bind_rows));
    stamp_tile(tile, launches.back().kernel);

    Constants join = chunks;
    join.insert(join.end(), {int_constant("THREADS", block.threads), int_constant("LANES", block.lanes)});
    launches.push_back(launch_of("join_chunks", block, join, block.threads, block.sums_bytes,
                                 [=](const Call& call, Binding& binding) {
                                   pass_operands(call, binding);
                                   binding.set_grid(std::max<i64>(chunks_in(call) - 1, 0) * block.slices);
                                 }));
  }

  Launch weights_launch(const Block& block, const Parts& parts) const {
    constexpr i64 pieces_per_lane = 4;
    const i64 vector = vector_in(Backward::table, vector_in(Backward::grad_output, bag_.embedding_dim));
    const i64 wanted =
        std::clamp<i64>(ceil_div(bag_.embedding_dim / vector, pieces_per_lane), 2, warp_threads);
    const auto dot_lanes = static_cast<i64>(std::bit_ceil(static_cast<std::uint64_t>(wanted)));
    const Constants constants{{"T", type_of(bag_.dtype)},
                              {"Index", type_of(bag_.index)},
                              {"Offset", type_of(op_.offset_dtype())},
                              int_constant("DIM", bag_.embedding_dim),
                              int_constant("VECTOR", vector),
                              int_constant("DOT_LANES", dot_lanes)};
    return launch_of(
        "write_weights", block, constants, WEIGHTS_THREADS, 0,
        [&op = op_, parts, dot_lanes](const Call& call, Binding& binding) {
          binding.pass(op.operands(call));
          binding.pass(op.gradients(call).weights);
          binding.pass(parts.workspace(call));
          binding.set_grid(ceil_div(call.sizes[Backward::total_indices], WEIGHTS_THREADS / dot_lanes));
        });
  }

  i64 blocks_per_sm(const TileValues& tile, const Block& block) const {
    constexpr i64 registers_per_sm = 65536;
    const i64 registers = 32 + i64{tile[unroll]} * (is_max_ ? 6 : 5);
    const i64 by_memory = target_.shared_per_sm / (block.stage_bytes + 1024);
    return std::max<i64>(std::min(registers_per_sm / registers / block.threads, by_memory), 1);
  }

  /// Only the writing of the rows depends on the tile. It is bound by DRAM, or by its blocks' waits.
  double estimate(const TileValues& tile, const Block& block) const {
    constexpr double launch_microseconds = 3;
    constexpr double wait_microseconds = 1;
    constexpr double sm_bytes_per_microsecond = 22e3;
    const double sms = target_.sm_count;
    const double resident = real(blocks_per_sm(tile, block)) * sms;
    const double sum_blocks = real(ceil_div(bag_.total_indices, block.chunk)) * real(block.slices);
    const double zero_blocks = real(bag_.num_embeddings) * real(pieces_) / real(block.threads * tile[zeros]);
    const double sum_time =
        (3 * real(ceil_div(block.chunk, block.threads)) + tile[rounds]) * wait_microseconds;
    const double waiting =
        std::max((sum_blocks * sum_time + zero_blocks * 2 * wait_microseconds) / resident, sum_time);
    const double moving = op_.work().bytes / (sm_bytes_per_microsecond * sms);
    // The GPU drains while the last blocks store, and each chunk costs a block of the last kernel.
    const double draining = 0.3 * resident *
                            real(block.threads * tile[zeros] * vector_ * bytes_of(bag_.dtype)) /
                            (sm_bytes_per_microsecond * sms);
    const double joining = sum_blocks / resident * wait_microseconds;
    return (4 + 2 * passes_for(bag_.num_embeddings)) * launch_microseconds +
           std::cbrt(moving * moving * moving + waiting * waiting * waiting) + draining + joining;
  }

  const Backward& op_;
  const EmbeddingBagDescriptor& bag_;
  const Target& target_;
  bool has_table_;
  bool is_mean_;  ///< A lookup's mean is its sum.
  bool is_max_;
  i64 vector_;  ///< Columns in a piece of the table's gradient.
  i64 pieces_;  ///< In a row.
};

}  // namespace

std::unique_ptr<Strategy> sorted_strategy(const BagBackwardOp& op, const Target& target) {
  return std::make_unique<Sorted>(op, target);
}

}  // namespace kstamp::detail
