#include "ops/embedding_bag/backward_workspace.hpp"

namespace kstamp::detail {

SortWorkspace::SortWorkspace(const BagGradient& gradient, i64 count_bytes, i64 chunk, i64 sort_blocks)
    : gradient_(gradient) {
  const EmbeddingBagDescriptor& first = gradient.bags()[0];
  const i64 wide_bytes = bytes_of(accumulator_of(first.dtype));
  i64 stones = 0;
  i64 positions = 0;
  i64 words = 0;
  i64 partials_bytes = 0;
  for (const EmbeddingBagDescriptor& bag : gradient.bags()) {
    tables_.push_back({static_cast<unsigned>(stones), static_cast<unsigned>(words),
                       static_cast<unsigned>(partials_bytes / PARTIALS_UNIT)});
    positions = stones * LOCATE_THREADS + bag.total_indices;
    stones += ceil_div(bag.total_indices, LOCATE_THREADS) + 1;
    words += map_words(bag.num_embeddings);
    partials_bytes +=
        round_up(ceil_div(bag.total_indices, chunk) * 2 * bag.embedding_dim * wide_bytes, PARTIALS_UNIT);
  }

  const i64 tables = std::ssize(tables_);
  add(decreases, tables * SURVEY_BLOCKS * 4);
  add(overlap, tables * 4);
  add(milestones, stones * count_bytes);
  add(bags, positions * count_bytes);
  if (!sorts_indices(gradient)) return;
  if (divides_by_length(first)) add(counts, tables * first.num_bags * count_bytes);
  if (first.mode == BagMode::max) add(wins, positions * ceil_div(first.embedding_dim, 32) * 4);
  gradient.wanted().sparse ? add(distinct, tables * count_bytes) : add(touched, words * 4);
  add(sorted, positions * 2 * count_bytes);
  add(spare, positions * 2 * count_bytes);
  add(histograms, sort_blocks * DIGITS * count_bytes);
  add(partials, partials_bytes);
}

void SortWorkspace::add(Part part, i64 part_bytes) {
  if (part_bytes > 0) starts_[part] = size_;
  size_ += round_up(part_bytes, workspace_alignment);
}

BagWorkspace SortWorkspace::whole(const Call& call, int moves_left) const {
  const auto at = [&](Part part) -> void* {
    return starts_[part] ? call.workspace + *starts_[part] : nullptr;
  };
  const bool is_even = moves_left % 2 == 0;
  return {.decreases = at(decreases),
          .overlap = at(overlap),
          .milestones = at(milestones),
          .counts = at(counts),
          .bags = at(bags),
          .wins = at(wins),
          .touched = at(touched),
          .entries = at(is_even ? sorted : spare),
          .next_entries = at(is_even ? spare : sorted),
          .histograms = at(histograms),
          .distinct = at(distinct),
          .partials = at(partials)};
}

}  // namespace kstamp::detail
