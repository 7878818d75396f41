// The workspace of the gradient that sorts, and the two parameters with which each of its kernels begins.
#pragma once

#include "ops/embedding_bag/gradient.hpp"
#include "templates/embedding_bag/backward/layout.cuh"

namespace kstamp::detail {

class SortWorkspace {
 public:
  /// `chunk` is the entries that a block adds up, and `sort_blocks` the most blocks in a pass of the sort.
  SortWorkspace(const BagGradient& gradient, i64 count_bytes, i64 chunk, i64 sort_blocks);

  i64 bytes() const { return size_; }

  /// Passes the tables and the workspace, and sets the grid to the sum of `blocks_of(extents, table)`. The
  /// entries that the kernel reads move `moves_left` more times.
  template <class BlocksOf>
  void bind(const Call& call, Binding& binding, BagGradient::Written written, int moves_left,
            const BlocksOf& blocks_of) const {
    gradient_.pass_tables(call, written, binding);
    if (!gradient_.is_list()) {
      binding.pass(whole(call, moves_left));
      return binding.set_grid(blocks_of(gradient_.extents(call, 0), 0));
    }
    SharedWorkspace<MAX_TABLES> shared{.whole = whole(call, moves_left), .ends = {}, .starts = {}};
    i64 blocks = 0;
    for (std::size_t table = 0; table < MAX_TABLES; ++table) {
      if (table < tables_.size()) {
        blocks += blocks_of(gradient_.extents(call, table), table);
        shared.starts[table] = tables_[table];
      }
      shared.ends[table] = static_cast<unsigned>(blocks);
    }
    binding.pass(shared);
    binding.set_grid(blocks);
  }

 private:
  /// A part that the problem does not need has no bytes, and a null address.
  enum Part {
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
    distinct,
    partials,
    part_count
  };

  void add(Part part, i64 part_bytes);
  BagWorkspace whole(const Call& call, int moves_left) const;

  const BagGradient& gradient_;
  std::vector<TableStarts> tables_;
  std::array<std::optional<i64>, part_count> starts_{};
  i64 size_ = 0;
};

/// Whether the indices are sorted. A table of no columns needs that only to list its rows.
inline bool sorts_indices(const BagGradient& gradient) {
  return gradient.wanted().sparse || (gradient.wanted().table && gradient.bags()[0].embedding_dim > 0);
}

/// Whether the gradient is divided by the bags' lengths. A lookup's mean is its sum.
inline bool divides_by_length(const EmbeddingBagDescriptor& bag) {
  return bag.mode == BagMode::mean && bag.offset != BagOffset::none;
}

/// Of the map of touched rows.
inline i64 map_words(i64 rows) { return rows / 32 + 1; }

}  // namespace kstamp::detail
