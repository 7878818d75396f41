#include "ops/embedding_bag/gradient.hpp"

#include <algorithm>

#include "templates/embedding_bag/backward/layout.cuh"

namespace kstamp::detail {

void check_wanted(const EmbeddingBagDescriptor& bag, WantedGradients wanted) {
  if (wanted.weights && !bag.per_sample_weights) {
    reject_field("grad_per_sample_weights", "needs \"per_sample_weights\", which is off");
  }
  if (!wanted.table && !wanted.weights) {
    reject_field("grad_table",
                 "is off, and so is \"grad_per_sample_weights\". Ask for at least one gradient.");
  }
  if (wanted.sparse && !wanted.table) reject_field("sparse", "needs \"grad_table\", which is off");
  if (wanted.sparse && bag.mode == BagMode::max)
    reject_field("sparse", "needs the mode sum or mean, but \"mode\" is max");
}

Launch gradient_reference(const std::string& entry, WantedGradients wanted) {
  const jit::LaunchShape listing{.block = {LISTING_THREADS}, .shared_bytes = WINDOW_BYTES};
  return {{jit::Template::builtin("embedding_bag/backward/reference.cu"), entry, {}},
          wanted.sparse ? listing : jit::LaunchShape{.block = {loop_threads}},
          {}};
}

i64 reference_blocks(WantedGradients wanted, i64 rows, i64 dim, i64 total_indices) {
  constexpr i64 most_threads = i64{1} << 17;
  constexpr i64 rows_per_thread = 256;
  if (wanted.sparse) return 1;
  const i64 for_table = std::clamp<i64>(rows / rows_per_thread, 1, most_threads) * dim;
  return ceil_div(std::min(std::max(for_table, wanted.weights ? total_indices : 0), most_threads),
                  loop_threads);
}

}  // namespace kstamp::detail
