// A reduction as its kernels see it: a matrix of vectors, whose columns are the kept axes and whose rows are
// the reduced ones. templates/reduce/tile.cuh is the device side.
#pragma once

#include <optional>
#include <vector>

#include "plan/epilogue_op.hpp"
#include "plan/recipe.hpp"
#include "templates/reduce/params.cuh"

namespace kstamp::detail::reduce {

/// What any of the family's descriptors asks for.
struct Definition {
  std::string_view op;
  ReduceKind kind;
  DType dtype;
  Dims shape;
  /// The extents of the box of elements that share a statistic: 1 on a kept axis, the whole extent on a
  /// reduced one, and a group's channels on the channel axis of a group norm.
  Dims window;
  bool has_batch;  ///< Whether the first axis is kept, and so is an upper bound.
  std::size_t channel_axis;
  std::optional<Layout> layout{};
  double eps = 0;
  std::vector<EpilogueStep> epilogue{};
  EpilogueOperands operands{};
  std::optional<DType> output_dtype{};

  /// Whether each element has a result, or only each statistic.
  bool is_elementwise() const { return kind >= ReduceKind::softmax; }
  bool is_softmax() const { return kind == ReduceKind::softmax || kind == ReduceKind::log_softmax; }
  /// The batch of a call, whose one size it is.
  i64 batch_of(const Sizes& sizes) const { return has_batch ? sizes[0] : 1; }
};

/// Where the input, the output or an operand lies. Strides are in elements, the innermost axis first.
struct Placement {
  std::size_t slot = 0;
  DType dtype = DType::f16;
  i64 image_stride = 0;
  std::vector<i64> column_strides{}, row_strides{};
  i64 lanes = 1;  ///< Its elements for one vector of the input.
  i64 step = 0;   ///< From one of those to the next.
  i64 width = 1;  ///< How many of them are one aligned access.

  i64 element_bytes() const { return static_cast<i64>(size_of(dtype)); }
  i64 accesses() const { return step == 0 ? 1 : lanes / width; }
  bool by_column() const;
  bool by_row() const;
};

using ReduceParams = ReduceParamsWith<2 + max_epilogue_operands>;

/// The widest run of vectors that the kernels reduce as neighbouring columns. A wider group becomes rows.
inline constexpr i64 max_group_span = 32;

/// Most members are constants of templates/reduce/tile.cuh, which explains them.
struct Geometry {
  const Definition* definition = nullptr;
  const Expression* epilogue = nullptr;
  i64 batch = 1;  ///< The bound.
  std::vector<i64> column_extents{}, row_extents{};
  i64 image_columns = 1;
  i64 rows = 1;
  i64 vector = 1;
  bool along_rows = true;
  i64 sharing = 1;
  i64 span = 1;
  std::vector<Placement> tensors{};  ///< The input, the output, and the operands.

  const Placement& input() const { return tensors[0]; }
  const Placement& output() const { return tensors[1]; }
  std::span<const Placement> operands() const { return std::span(tensors).subspan(2); }

  i64 columns() const { return batch * image_columns; }
  /// Of one vector.
  i64 statistics() const { return vector / sharing; }
  /// The size of the kernels' `Statistic`.
  i64 statistic_bytes() const;

  std::vector<jit::Constant> constants() const;
  ReduceParams params(const Call& call, i64 parts) const;
};

/// `views` has the input, the output and the operands, with a stride for each of the definition's axes. The
/// geometry refers to `definition` and `epilogue`.
Geometry make_geometry(const Definition& definition, const Expression& epilogue,
                       std::span<const OperandViews::View> views);

}  // namespace kstamp::detail::reduce
