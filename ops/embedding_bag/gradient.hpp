// The gradient of one table or of many, as the strategy that sorts their indices sees it.
#pragma once

#include "ops/embedding_bag/problem.hpp"

namespace kstamp::detail {

/// The gradients that are wanted.
struct WantedGradients {
  bool table = true;
  bool weights = false;
  bool sparse = false;
};

/// Throws unless such bags have these gradients.
void check_wanted(const EmbeddingBagDescriptor& bag, WantedGradients wanted);

/// The launch of `entry` in the gradient's reference, with no `bind`.
Launch gradient_reference(const std::string& entry, WantedGradients wanted);
/// The blocks of that launch for a table of this size.
i64 reference_blocks(WantedGradients wanted, i64 rows, i64 dim, i64 total_indices);

class BagGradient {
 public:
  enum class Matrix { grad_output, argmax, table, grad_table };
  enum class Written { nothing, grad_table, grad_weights, grad_rows };

  /// Of one table in one call.
  struct Extents {
    i64 rows = 0;
    i64 indices = 0;
    i64 bags = 0;
  };

  virtual ~BagGradient() = default;

  /// Each table as a forward problem of its own.
  virtual std::span<const EmbeddingBagDescriptor> bags() const = 0;
  /// Whether the kernels take `ManyTables`, and not `OneTable`.
  virtual bool is_list() const = 0;
  virtual WantedGradients wanted() const = 0;
  /// As `vector_of`, for that matrix of every table.
  virtual i64 vector_in(Matrix matrix, i64 limit) const = 0;

  virtual Extents extents(const Call& call, std::size_t table) const = 0;
  /// Passes a kernel's first parameter.
  virtual void pass_tables(const Call& call, Written written, Binding& binding) const = 0;
  /// The tensor `grad_count`.
  virtual BagTensor row_counts(const Call& call) const = 0;
};

/// `bytes` is the least traffic of the problem.
std::unique_ptr<Strategy> sorted_strategy(const BagGradient& gradient, double bytes, const Target& target);

}  // namespace kstamp::detail
