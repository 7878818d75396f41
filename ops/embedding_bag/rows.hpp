// What the embedding bag's strategies share: the host's side of templates/embedding_bag/rows.cuh, and the
// memory system as their cost models see it.
#pragma once

#include "ops/embedding_bag/op.hpp"

namespace kstamp::detail {

/// From asking DRAM for a row to having it, under load.
inline constexpr double load_microseconds = 0.75;

class RowStrategy : public Strategy {
 protected:
  RowStrategy(const BagOp& op, const Target& target);

  /// A kernel of templates/embedding_bag/ with the constants of rows.cuh.
  jit::KernelSpec row_kernel(const std::string& name) const;
  /// Rejects a THREADS or UNROLL that neither kernel takes; else 0.
  static double check_block(int threads, int unroll, Rejection reject);

  /// The registers of a thread that has `unroll` loads in flight; with fewer it would spill.
  int registers(int unroll) const;
  /// An upper bound on the size of the template's `Partial`.
  i64 partial_bytes() const;
  /// How many blocks an SM's threads and registers hold.
  i64 blocks_per_sm(int threads, int unroll) const;
  /// The time of a kernel that moves `bytes`, and that would take `waiting` microseconds if DRAM had its
  /// latency but no limit to its bandwidth.
  double streaming_time(double bytes, double waiting) const;

  const BagOp& op_;
  const EmbeddingBagDescriptor& bag_;
  const Target& target_;
  i64 vector_;  ///< Columns in a piece.
  i64 piece_bytes_;
  i64 pieces_;  ///< In a row.
};

}  // namespace kstamp::detail
