#include "ops/reduce/geometry.hpp"

#include <algorithm>
#include <numeric>

namespace kstamp::detail::reduce {
namespace {

/// One axis, with its stride in each tensor.
struct StridedAxis {
  i64 extent;
  i64 window;
  std::vector<i64> strides;

  bool is_reduced() const { return window == extent; }
  /// Orders axes as they lie in the input. One that it is broadcast along is outermost.
  i64 depth() const { return strides[0] == 0 ? std::numeric_limits<i64>::max() : strides[0]; }
  /// The axis that counts runs of `length` elements of this one.
  StridedAxis in_runs_of(i64 length) const {
    StridedAxis runs{extent / length, 1, strides};
    for (i64& stride : runs.strides) stride *= length;
    return runs;
  }
};

using StridedAxes = std::vector<StridedAxis>;

/// The axes of more than one element, without the batch, the innermost first.
StridedAxes sorted_axes(const Definition& d, std::span<const OperandViews::View> views) {
  StridedAxes axes;
  for (std::size_t i = d.shape.size(); i-- > (d.has_batch ? 1 : 0);) {
    if (d.shape[i] <= 1) continue;
    StridedAxis axis{d.shape[i], d.window[i], {}};
    for (const OperandViews::View& view : views) {
      const bool has_one_element = !d.is_elementwise() && axis.is_reduced() && &view != views.data();
      axis.strides.push_back(has_one_element ? 0 : view.strides[i]);
    }
    axes.push_back(std::move(axis));
  }
  std::ranges::stable_sort(axes, {}, &StridedAxis::depth);
  return axes;
}

/// Joins each axis to the one before it where every tensor allows that. At least one axis is left.
StridedAxes joined(const StridedAxes& axes, std::size_t tensors) {
  StridedAxes fewer;
  for (const StridedAxis& axis : axes) {
    if (!fewer.empty() && fewer.back().in_runs_of(fewer.back().extent).strides == axis.strides) {
      fewer.back().extent *= axis.extent;
    } else {
      fewer.push_back(axis);
    }
  }
  if (fewer.empty()) fewer.push_back({1, 1, std::vector<i64>(tensors)});
  return fewer;
}

/// Sorts the axes into columns and rows, and says which of the two the vectors lie along.
struct Matrix {
  StridedAxes columns{}, rows{};
  bool along_rows = true;

  /// With `keeps_groups`, the channels of a group norm stay one axis of columns if they are innermost. Else
  /// its groups are columns, and the channels of one group are rows.
  Matrix(const StridedAxes& axes, std::size_t tensors, bool keeps_groups) {
    for (const StridedAxis& axis : axes) {
      const bool is_innermost = &axis == axes.data();
      if (axis.is_reduced()) {
        rows.push_back(axis);
      } else if (axis.window == 1 || (is_innermost && keeps_groups)) {
        columns.push_back(axis);
        along_rows = along_rows && !is_innermost;
      } else {
        rows.push_back({axis.window, axis.window, axis.strides});
        columns.push_back(axis.in_runs_of(axis.window));
      }
    }
    columns = joined(columns, tensors);
    rows = joined(rows, tensors);
  }

  StridedAxis& vector_axis() { return along_rows ? rows[0] : columns[0]; }

  /// How many elements along the vector axis are one aligned access of a tensor.
  i64 width(std::size_t tensor, const OperandViews::View& view, i64 image_stride) {
    const StridedAxis& inner = vector_axis();
    if (inner.strides[tensor] != 1) return 1;
    i64 bits =
        (std::min<i64>(view.align, 16) / static_cast<i64>(size_of(view.dtype))) | inner.extent | image_stride;
    for (const StridedAxes* axes : {&columns, &rows}) {
      for (const StridedAxis& axis : *axes) bits |= &axis == &inner ? 0 : axis.strides[tensor];
    }
    return lowest_bit(bits);
  }
};

std::string per_axis(const std::vector<i64>& values) {
  std::vector<std::string> numbers;
  numbers.reserve(values.size());
  for (const i64 value : values) numbers.push_back(std::to_string(value));
  return text("PerAxis<{}>", join(numbers));
}

std::string statistic_type(const Definition& d) {
  switch (d.kind) {
  case ReduceKind::sum:
  case ReduceKind::mean: return text("Sum<{}>", d.kind == ReduceKind::mean);
  case ReduceKind::max:
  case ReduceKind::min: return text("Extreme<{}>", d.kind == ReduceKind::max);
  case ReduceKind::sum_of_squares: return "Squares<false>";
  case ReduceKind::norm: return "Moments";
  case ReduceKind::rms_norm: return "Squares<true>";
  default: return text("Exponentials<{}, {}>", d.kind == ReduceKind::log_softmax, size_of(d.dtype) == 2);
  }
}

bool has_stride(const std::vector<i64>& strides) {
  return std::ranges::any_of(strides, [](i64 stride) { return stride != 0; });
}

}  // namespace

bool Placement::by_column() const { return image_stride != 0 || has_stride(column_strides); }
bool Placement::by_row() const { return has_stride(row_strides); }

Geometry make_geometry(const Definition& definition, const Expression& epilogue,
                       std::span<const OperandViews::View> views) {
  const auto image_stride = [&](std::size_t tensor) {
    return definition.has_batch ? views[tensor].strides[0] : 0;
  };
  const StridedAxes axes = sorted_axes(definition, views);
  Geometry g{&definition, &epilogue, definition.has_batch ? definition.shape[0] : 1};

  const auto choose_vector = [&](Matrix& matrix) {
    g.along_rows = matrix.along_rows;
    g.vector = matrix.width(0, views[0], image_stride(0));
    const i64 group = matrix.along_rows ? g.vector : matrix.columns[0].window;
    g.sharing = std::gcd(g.vector, group);
    g.span = group / g.sharing;
  };
  Matrix matrix(axes, views.size(), true);
  choose_vector(matrix);
  if (g.span > max_group_span) {
    matrix = Matrix(axes, views.size(), false);
    choose_vector(matrix);
  }

  for (std::size_t i = 0; i < views.size(); ++i) {
    const i64 lanes = i == 0 || definition.is_elementwise() ? g.vector : g.statistics();
    g.tensors.push_back({.slot = views[i].slot,
                         .dtype = views[i].dtype,
                         .image_stride = image_stride(i),
                         .lanes = lanes,
                         .step = matrix.vector_axis().strides[i],
                         .width = std::min(lanes, matrix.width(i, views[i], image_stride(i)))});
  }
  matrix.vector_axis() = matrix.vector_axis().in_runs_of(g.vector);
  // An axis that is one vector long must not make an operand seem to differ along it.
  if (matrix.vector_axis().extent == 1) std::ranges::fill(matrix.vector_axis().strides, 0);
  for (const StridedAxis& axis : matrix.columns) {
    g.column_extents.push_back(axis.extent);
    g.image_columns *= axis.extent;
    for (std::size_t i = 0; i < views.size(); ++i) g.tensors[i].column_strides.push_back(axis.strides[i]);
  }
  for (const StridedAxis& axis : matrix.rows) {
    g.row_extents.push_back(axis.extent);
    g.rows *= axis.extent;
    for (std::size_t i = 0; i < views.size(); ++i) g.tensors[i].row_strides.push_back(axis.strides[i]);
  }
  return g;
}

i64 Geometry::statistic_bytes() const {
  return definition->kind == ReduceKind::norm ? 16 : definition->is_softmax() ? 8 : 4;
}

std::vector<jit::Constant> Geometry::constants() const {
  std::vector<std::string> views;
  views.reserve(tensors.size());
  for (const Placement& t : tensors) {
    views.push_back(text("View<{}, {}, {}, {}, {}, {}, {}>", views.size(), to_string(t.dtype), t.step,
                         t.width, t.image_stride != 0, per_axis(t.column_strides), per_axis(t.row_strides)));
  }
  std::vector<jit::Constant> all{
      {"Statistic", jit::TypeName{statistic_type(*definition)}},
      {"ELEMENTWISE", definition->is_elementwise()},
      {"COLUMN_EXTENTS", jit::TypeName{per_axis(column_extents)}},
      {"ROW_EXTENTS", jit::TypeName{per_axis(row_extents)}},
      int_constant("VECTOR", vector),
      {"ALONG_ROWS", along_rows},
      int_constant("SHARING", sharing),
      int_constant("SPAN", span),
      {"INPUT", jit::TypeName{views[0]}},
      {"OUTPUT", jit::TypeName{views[1]}},
      {"OPERANDS", jit::TypeName{text("ViewList<{}>", join({views.begin() + 2, views.end()}))}}};
  epilogue->stamp_code("EPILOGUE", all);
  return all;
}

ReduceParams Geometry::params(const Call& call, i64 parts) const {
  ReduceParams p{call.workspace,          definition->batch_of(call.sizes) * image_columns,
                 static_cast<int>(parts), static_cast<float>(definition->eps),
                 call.backwards,          {}};
  for (std::size_t i = 0; i < tensors.size(); ++i)
    p.tensors[i] = {call.data[tensors[i].slot], tensors[i].image_stride};
  return p;
}

}  // namespace kstamp::detail::reduce
