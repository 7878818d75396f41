// What the embedding bag's strategies share: the host's side of templates/embedding_bag/rows.cuh, and the
// memory system as their cost models see it.
#pragma once

#include "ops/embedding_bag/op.hpp"

namespace kstamp::detail {

/// From asking DRAM for a row to having it, under load.
inline constexpr double load_microseconds = 0.75;

/// The columns in one access to each matrix. Those of the outputs divide the table's.
struct RowVectors {
  i64 table = 1;
  i64 output = 1;
  i64 argmax = 1;
};

RowVectors vectors_of(const BagOp& op);

/// How a kernel reads one table's rows.
class RowReading {
 public:
  RowReading(const EmbeddingBagDescriptor& bag, RowVectors vectors, const Target& target);

  /// A kernel of templates/embedding_bag/ with the constants of rows.cuh. DIM is by default the table's.
  jit::KernelSpec row_kernel(const std::string& name, std::optional<i64> dim = {}) const;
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

  i64 pieces() const { return pieces_; }

 protected:
  const EmbeddingBagDescriptor& bag_;
  const Target& target_;
  RowVectors vectors_;
  i64 vector_;  ///< Columns in a piece.
  i64 piece_bytes_;
  i64 pieces_;  ///< In a row.
};

}  // namespace kstamp::detail
