// The gradient of one table or many by a stable sort of each one's indices:
// templates/embedding_bag/backward/.
#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "ops/embedding_bag/backward_workspace.hpp"

namespace kstamp::detail {
namespace {

using Extents = BagGradient::Extents;
using Matrix = BagGradient::Matrix;
using Written = BagGradient::Written;
constexpr i64 warp_threads = 32;
constexpr int usual_threads = 128;
constexpr int usual_unroll = 8;
constexpr int usual_zeros = 16;

/// The sort's keys run up to `rows`, which stands for no row.
int passes_for(i64 rows) {
  return static_cast<int>(
      ceil_div(static_cast<i64>(std::bit_width(static_cast<std::uint64_t>(rows))), DIGIT_BITS));
}

/// The most rows of any table, and the indices of all.
Extents whole_call(const BagGradient& gradient, const Call& call) {
  Extents whole;
  for (std::size_t table = 0; table < gradient.bags().size(); ++table) {
    const Extents own = gradient.extents(call, table);
    whole = {std::max(whole.rows, own.rows), whole.indices + own.indices, own.bags};
  }
  return whole;
}

/// The entries of a block, so that there are at most `blocks`, and one more for each table after the first.
i64 share_for(i64 entries, i64 blocks) {
  constexpr i64 grain = 1024;
  return std::max(round_up(ceil_div(entries, blocks), grain), grain);
}

/// What follows from a tile.
struct Block {
  i64 threads = 0;
  i64 lanes = 0;
  i64 span = 0;   ///< A group's entries,
  i64 chunk = 0;  ///< and a block's.
  i64 count_bytes = 0;
  i64 sums_bytes = 0;  ///< Of a piece's sums for each thread.
  i64 stage_bytes = 0;
  i64 sort_items = 0;
  i64 sort_bytes = 0;
};

class Sorted final : public Strategy {
 public:
  Sorted(const BagGradient& gradient, double bytes, const Target& target)
      : gradient_(gradient),
        bags_(gradient.bags()),
        bag_(bags_[0]),
        target_(target),
        bytes_(bytes),
        is_sparse_(gradient.wanted().sparse),
        has_table_(gradient.wanted().table && bag_.embedding_dim > 0),
        is_max_(bag_.mode == BagMode::max) {
    std::vector<i64> dims;
    for (const EmbeddingBagDescriptor& bag : bags_) {
      dims.push_back(bag.embedding_dim);
      dim_divisor_ = std::gcd(dim_divisor_, bag.embedding_dim);
      most_rows_ = std::max(most_rows_, bag.num_embeddings);
    }
    std::ranges::sort(dims);
    stamped_dim_ = dims.front() == dims.back() ? dims.front() : 0;
    median_dim_ = dims[dims.size() / 2];
    vector_ = gradient.vector_in(Matrix::grad_table, dim_divisor_);
    pieces_ = std::max<i64>(median_dim_ / vector_, 1);
  }

  std::string_view name() const override { return "sorted"; }
  std::string refusal() const override {
    double terms = 0;
    for (const EmbeddingBagDescriptor& bag : bags_)
      terms += real(bag.total_indices) * real(bag.embedding_dim);
    return terms > 0x1p56 ? "would need more workspace than any GPU has" : "";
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
    // The kernels find a table's partial sums by a 32-bit number.
    if (gradient_.is_list() && workspace_of(block).bytes() >= i64{PARTIALS_UNIT} << 32)
      return reject("it would need more workspace than any GPU has");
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
    const SortWorkspace workspace = workspace_of(block);
    Recipe recipe{.workspace_bytes = static_cast<std::size_t>(workspace.bytes()),
                  .precision = fixed_order(bag_.dtype)};
    add_preparation(block, workspace, recipe.launches);
    if (sorts_indices(gradient_)) add_sort(block, workspace, recipe.launches);
    if (is_sparse_) add_numbering(block, workspace, recipe.launches);
    if (has_table_) add_rows(tile, block, workspace, recipe.launches);
    if (gradient_.wanted().weights) recipe.launches.push_back(weights_launch(block, workspace));
    return recipe;
  }

 private:
  enum AxisName { threads, lanes, unroll, rounds, zeros, count_bits };
  using Constants = std::vector<jit::Constant>;

  i64 wide_bytes() const { return bytes_of(accumulator_of(bag_.dtype)); }

  bool fits_32_bits() const {
    return std::ranges::all_of(bags_, [](const EmbeddingBagDescriptor& bag) {
      return std::max({bag.num_embeddings, bag.num_bags, bag.total_indices}) < (i64{1} << 32) - 2;
    });
  }

  Block block_of(const TileValues& tile) const {
    Block block{.threads = tile[threads], .lanes = tile[lanes], .span = i64{tile[unroll]} * tile[rounds]};
    block.chunk = block.threads / block.lanes * block.span;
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

  /// Every block of the sort reads the counts of all, and takes most of an SM. Each table's last may be
  /// short.
  i64 full_sort_blocks() const {
    return std::max(target_.sm_count - (std::ssize(bags_) - 1), ceil_div(i64{target_.sm_count}, 2));
  }

  SortWorkspace workspace_of(const Block& block) const {
    return {gradient_, block.count_bytes, block.chunk, full_sort_blocks() + std::ssize(bags_) - 1};
  }

  Launch launch_of(const std::string& name, const Block& block, Constants constants, i64 block_threads,
                   i64 shared_bytes, std::function<void(const Call&, Binding&)> bind) const {
    constants.push_back({"Count", jit::TypeName{block.count_bytes == 4 ? "u32" : "u64"}});
    constants.push_back({"MANY", gradient_.is_list()});
    return {{jit::Template::builtin(text("embedding_bag/backward/{}.cu", name)), name, std::move(constants)},
            {.block = {static_cast<std::uint32_t>(block_threads)},
             .shared_bytes = static_cast<std::uint32_t>(shared_bytes),
             .overlap_prior = true},
            std::move(bind)};
  }

  /// The entries move in each pass of the sort, and once more if their rows are numbered.
  int moves_after_sort() const { return is_sparse_ ? 1 : 0; }

  void add_preparation(const Block& block, const SortWorkspace& workspace,
                       std::vector<Launch>& launches) const {
    constexpr i64 least_survey_blocks = 32;
    const bool is_lookup = bag_.offset == BagOffset::none;
    const auto offsets_in = [is_lookup](const Extents& whole) { return is_lookup ? 0 : whole.bags + 1; };
    const auto survey_blocks =
        [offsets_in, has_map = has_table_ && !is_sparse_,
         most = std::max(SURVEY_BLOCKS / std::ssize(bags_), least_survey_blocks)](const Extents& whole) {
          return std::min(
              std::max(offsets_in(whole), has_map ? map_words(whole.rows) : 0) / SURVEY_THREADS + 1, most);
        };
    const jit::Constant offset{"Offset", type_of(offset_dtype_of(bag_))};
    const auto bind_survey = [=, &gradient = gradient_](const Call& call, Binding& binding) {
      const Extents whole = whole_call(gradient, call);
      workspace.bind(call, binding, Written::nothing, 0,
                     [&](const Extents&, std::size_t) { return survey_blocks(whole); });
      binding.pass(offsets_in(whole));
    };
    launches.push_back(launch_of("survey", block, {offset}, SURVEY_THREADS, 0, bind_survey));

    const Constants constants{
        offset,
        {"Index", type_of(bag_.index)},
        {"LOOKUP", is_lookup},
        {"SPARSE", is_sparse_},
        int_constant("ARGMAX_DIM", is_max_ ? bag_.embedding_dim : 0),
        int_constant("ARGMAX_VECTOR", gradient_.vector_in(Matrix::argmax, dim_divisor_))};
    const auto bind_locate = [=, &gradient = gradient_, later = moves_after_sort()](const Call& call,
                                                                                    Binding& binding) {
      const Extents whole = whole_call(gradient, call);
      workspace.bind(call, binding, Written::nothing, passes_for(whole.rows) + later,
                     [](const Extents& own, std::size_t) { return ceil_div(own.indices, LOCATE_THREADS); });
      binding.pass(static_cast<std::uint32_t>(survey_blocks(whole)));
    };
    launches.push_back(launch_of("locate", block, constants, LOCATE_THREADS, 0, bind_locate));
  }

  /// A call with fewer rows than the bound may skip the last passes.
  void add_sort(const Block& block, const SortWorkspace& workspace, std::vector<Launch>& launches) const {
    for (int pass = 0; pass < passes_for(most_rows_); ++pass) {
      const auto bind = [workspace, pass, &gradient = gradient_, blocks = full_sort_blocks(),
                         later = moves_after_sort()](const Call& call, Binding& binding) {
        const Extents whole = whole_call(gradient, call);
        const i64 share = share_for(whole.indices, blocks);
        const int left = passes_for(whole.rows) - pass;
        workspace.bind(call, binding, Written::nothing, left + later, [&](const Extents& own, std::size_t) {
          return left > 0 ? ceil_div(own.indices, share) : 0;
        });
        binding.pass(SortPass{.share = share,
                              .shift = pass * DIGIT_BITS,
                              .marks_rows = left == 1 && !gradient.wanted().sparse});
      };
      launches.push_back(
          launch_of("count_digits", block, {}, SORT_THREADS, DIGITS * block.count_bytes, bind));
      launches.push_back(launch_of(
          "place_digits", block,
          {int_constant("SORT_ITEMS", block.sort_items), int_constant("SHARED_BYTES", block.sort_bytes)},
          SORT_THREADS, block.sort_bytes, bind));
    }
  }

  void add_numbering(const Block& block, const SortWorkspace& workspace,
                     std::vector<Launch>& launches) const {
    // A block leaves one count where one of the sort leaves DIGITS, so there is room for more of them.
    constexpr i64 blocks_per_sort_block = 8;
    const auto bind_count = [workspace, &gradient = gradient_,
                             blocks = blocks_per_sort_block * full_sort_blocks()](const Call& call,
                                                                                  Binding& binding) {
      const i64 share = share_for(whole_call(gradient, call).indices, blocks);
      // A table with no indices still has its count written.
      workspace.bind(call, binding, Written::grad_rows, 1, [&](const Extents& own, std::size_t) {
        return std::max<i64>(ceil_div(own.indices, share), 1);
      });
      binding.pass(share);
    };
    const auto bind_number = [bind_count, &gradient = gradient_](const Call& call, Binding& binding) {
      bind_count(call, binding);
      binding.pass(gradient.row_counts(call));
    };
    const i64 shared_bytes = (2 + NUMBER_THREADS / warp_threads) * block.count_bytes;
    launches.push_back(launch_of("count_rows", block, {}, NUMBER_THREADS, block.count_bytes, bind_count));
    launches.push_back(launch_of("number_rows", block, {int_constant("SHARED_BYTES", shared_bytes)},
                                 NUMBER_THREADS, shared_bytes, bind_number));
  }

  /// The blocks that write one table's gradient.
  struct RowBlocks {
    i64 chunks = 0;
    i64 slices = 0;  ///< Blocks that share a chunk.
    i64 zeroing = 0;
  };

  std::function<RowBlocks(const Extents&, std::size_t)> row_blocks(const TileValues& tile,
                                                                   const Block& block) const {
    return [bags = bags_, block, vector = vector_, is_sparse = is_sparse_,
            per_block = block.threads * tile[zeros]](const Extents& own, std::size_t table) {
      const i64 pieces = bags[table].embedding_dim / vector;
      const i64 rows = is_sparse ? std::min(own.rows, own.indices) : own.rows;
      return RowBlocks{own.rows == 0 ? 0 : ceil_div(own.indices, block.chunk), ceil_div(pieces, block.lanes),
                       ceil_div(rows * pieces, per_block)};
    };
  }

  void add_rows(const TileValues& tile, const Block& block, const SortWorkspace& workspace,
                std::vector<Launch>& launches) const {
    const Constants chunks{{"T", type_of(bag_.dtype)},
                           int_constant("DIM", stamped_dim_),
                           int_constant("VECTOR", vector_),
                           int_constant("SPAN", block.span)};
    const auto blocks_of = row_blocks(tile, block);
    const auto last_wave = static_cast<std::uint32_t>(blocks_per_sm(tile, block) * target_.sm_count);
    const auto bind_rows = [=](const Call& call, Binding& binding) {
      workspace.bind(call, binding, Written::grad_table, 0, [&](const Extents& own, std::size_t table) {
        const RowBlocks blocks = blocks_of(own, table);
        return blocks.chunks * blocks.slices + blocks.zeroing;
      });
      binding.pass(last_wave);
    };
    Constants rows = chunks;
    rows.insert(rows.end(), {{"Index", type_of(bag_.index)},
                             {"Offset", type_of(offset_dtype_of(bag_))},
                             {"MEAN", divides_by_length(bag_)},
                             {"MAX", is_max_},
                             {"WEIGHTED", bag_.per_sample_weights},
                             {"SPARSE", is_sparse_},
                             int_constant("GRAD_VECTOR", gradient_.vector_in(Matrix::grad_output, vector_)),
                             int_constant("SHARED_BYTES", block.stage_bytes)});
    launches.push_back(launch_of("write_rows", block, rows, block.threads, block.stage_bytes, bind_rows));
    stamp_tile(tile, launches.back().kernel);

    const auto bind_join = [=](const Call& call, Binding& binding) {
      workspace.bind(call, binding, Written::grad_table, 0, [&](const Extents& own, std::size_t table) {
        const RowBlocks blocks = blocks_of(own, table);
        return std::max<i64>(blocks.chunks - 1, 0) * blocks.slices;
      });
    };
    Constants join = chunks;
    join.insert(join.end(), {int_constant("THREADS", block.threads), int_constant("LANES", block.lanes)});
    launches.push_back(launch_of("join_chunks", block, join, block.threads, block.sums_bytes, bind_join));
  }

  Launch weights_launch(const Block& block, const SortWorkspace& workspace) const {
    constexpr i64 pieces_per_lane = 4;
    const i64 vector =
        gradient_.vector_in(Matrix::table, gradient_.vector_in(Matrix::grad_output, dim_divisor_));
    const i64 wanted = std::clamp<i64>(ceil_div(median_dim_ / vector, pieces_per_lane), 2, warp_threads);
    const auto dot_lanes = static_cast<i64>(std::bit_ceil(static_cast<std::uint64_t>(wanted)));
    const Constants constants{{"T", type_of(bag_.dtype)},
                              {"Index", type_of(bag_.index)},
                              {"Offset", type_of(offset_dtype_of(bag_))},
                              int_constant("DIM", stamped_dim_),
                              int_constant("VECTOR", vector),
                              int_constant("DOT_LANES", dot_lanes)};
    const auto bind = [workspace, dot_lanes](const Call& call, Binding& binding) {
      workspace.bind(call, binding, Written::grad_weights, 0, [&](const Extents& own, std::size_t) {
        return ceil_div(own.indices, WEIGHTS_THREADS / dot_lanes);
      });
    };
    return launch_of("write_weights", block, constants, WEIGHTS_THREADS, 0, bind);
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
    double sum_blocks = 0;
    double zero_blocks = 0;
    for (const EmbeddingBagDescriptor& bag : bags_) {
      const i64 pieces = std::max<i64>(bag.embedding_dim / vector_, 1);
      const i64 rows = is_sparse_ ? std::min(bag.num_embeddings, bag.total_indices) : bag.num_embeddings;
      sum_blocks += real(ceil_div(bag.total_indices, block.chunk)) * real(ceil_div(pieces, block.lanes));
      zero_blocks += real(rows) * real(pieces) / real(block.threads * tile[zeros]);
    }
    const double sum_time =
        (3 * real(ceil_div(block.chunk, block.threads)) + tile[rounds]) * wait_microseconds;
    const double waiting =
        std::max((sum_blocks * sum_time + zero_blocks * 2 * wait_microseconds) / resident, sum_time);
    const double moving = bytes_ / (sm_bytes_per_microsecond * sms);
    // The GPU drains while the last blocks store, and each chunk costs a block of the last kernel.
    const double draining = 0.3 * resident *
                            real(block.threads * tile[zeros] * vector_ * bytes_of(bag_.dtype)) /
                            (sm_bytes_per_microsecond * sms);
    const double joining = sum_blocks / resident * wait_microseconds;
    return (4 + 2 * (passes_for(most_rows_) + moves_after_sort())) * launch_microseconds +
           std::cbrt(moving * moving * moving + waiting * waiting * waiting) + draining + joining;
  }

  const BagGradient& gradient_;
  std::span<const EmbeddingBagDescriptor> bags_;
  const EmbeddingBagDescriptor& bag_;  ///< For what all tables have in common.
  const Target& target_;
  double bytes_;
  bool is_sparse_;
  bool has_table_;
  bool is_max_;
  i64 most_rows_ = 0;
  i64 stamped_dim_ = 0;  ///< 0 where the widths differ.
  i64 median_dim_ = 0;
  i64 dim_divisor_ = 0;  ///< Of every width.
  i64 vector_ = 1;       ///< Columns in a piece of a table's gradient.
  i64 pieces_ = 1;       ///< In a row of the median width.
};

}  // namespace

std::unique_ptr<Strategy> sorted_strategy(const BagGradient& gradient, double bytes, const Target& target) {
  return std::make_unique<Sorted>(gradient, bytes, target);
}

}  // namespace kstamp::detail
