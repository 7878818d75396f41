// The fields and the checks of each descriptor of the family.
#include <algorithm>
#include <cmath>

#include "kstamp/norm.hpp"
#include "kstamp/reduce.hpp"
#include "ops/reduce/op.hpp"
#include "plan/access.hpp"

namespace kstamp {
namespace detail {
namespace reduce {
namespace {

constexpr Spelling reduction_spellings[] = {{"sum", Reduction::sum},
                                            {"mean", Reduction::mean},
                                            {"max", Reduction::max},
                                            {"min", Reduction::min},
                                            {"sum_of_squares", Reduction::sum_of_squares}};

void list_fields(Fields& fields, ReduceDescriptor& d) {
  fields.dtype(d.dtype);
  fields.per_axis("shape", d.shape, Fields::required, 1);
  fields.per_axis("axes", d.axes, Fields::required, 1);
  fields.one_of("reduction", d.reduction, reduction_spellings, Fields::optional);
  list_epilogue_fields(fields, d);
}

void list_fields(Fields& fields, SoftmaxDescriptor& d) {
  fields.dtype(d.dtype);
  fields.per_axis("shape", d.shape, Fields::required, 1);
  fields.per_axis("axes", d.axes, Fields::required, 1);
  fields.flag("log", d.log);
  fields.common(d.strategy, d.tile, d.tensors);
}

void list_fields(Fields& fields, GroupNormDescriptor& d) {
  fields.dtype(d.dtype);
  fields.layout(d.layout, Fields::optional);
  fields.integer("batch", d.batch, Fields::optional);
  fields.integer("channels", d.channels, Fields::required);
  fields.per_axis("input", d.input, Fields::required, 1);
  fields.integer("groups", d.groups, Fields::optional);
  fields.number("eps", d.eps, Fields::optional);
  list_epilogue_fields(fields, d);
}

void list_fields(Fields& fields, LayerNormDescriptor& d) {
  fields.dtype(d.dtype);
  fields.per_axis("shape", d.shape, Fields::required, 1);
  fields.integer("axes", d.axes, Fields::optional);
  fields.flag("rms", d.rms);
  fields.number("eps", d.eps, Fields::optional);
  list_epilogue_fields(fields, d);
}

void check_dtype(DType dtype) {
  check_enum("dtype", dtype, dtype_table.back().dtype);
  if (is_integer(dtype) || dtype == DType::f64)
    reject_field("dtype", "is {}, but must be f16, bf16 or f32", to_string(dtype));
}

void check_extents(std::string_view field, const Dims& extents, std::size_t least, std::size_t most) {
  if (extents.size() < least || extents.size() > most)
    reject_field(field, "is {}, but must have {} to {} extents", to_string(extents), least, most);
  if (std::ranges::any_of(extents, [](i64 extent) { return extent < 0; }))
    reject_field(field, "is {}, but an extent cannot be negative", to_string(extents));
}

double checked_eps(double eps) {
  if (!(eps >= 0 && eps <= std::numeric_limits<float>::max()))
    reject_field("eps", "is {}, but must be a finite f32 value that is not negative", eps);
  return eps;
}

/// The definition of an op over `axes` of a checked `shape`. A negative axis counts from the end.
Definition over_axes(std::string_view op, ReduceKind kind, DType dtype, const Dims& shape, const Dims& axes) {
  check_dtype(dtype);
  const auto rank = static_cast<i64>(shape.size());
  Definition definition{op, kind, dtype, shape, {}, true, shape.size() - 1};
  for (i64 axis = 0; axis < rank; ++axis) definition.window.push_back(1);
  if (axes.empty())
    reject_field("axes", "is empty. Name at least one axis of the shape {}.", to_string(shape));
  std::array<bool, Dims::max_rank> is_named{};
  for (const i64 given : axes) {
    if (given < -rank || given >= rank) {
      reject_field("axes", "is {}, but an axis of the shape {} is {} to {}", to_string(axes),
                   to_string(shape), -rank, rank - 1);
    }
    const auto axis = static_cast<std::size_t>(given < 0 ? given + rank : given);
    if (is_named[axis]) reject_field("axes", "is {}, which names axis {} twice", to_string(axes), axis);
    if (shape[axis] == 0 && !definition.is_elementwise())
      reject_field("shape", "is {}, but axis {} is reduced, and so needs at least one element",
                   to_string(shape), axis);
    is_named[axis] = true;
    definition.window[axis] = std::max<i64>(shape[axis], 1);
  }
  definition.has_batch = !is_named[0];
  return definition;
}

template <class Descriptor>
Definition with_epilogue(Definition definition, const Descriptor& d) {
  definition.epilogue = d.epilogue;
  definition.operands = d.operands;
  definition.output_dtype = d.output_dtype;
  return definition;
}

Definition define(const ReduceDescriptor& d) {
  check_extents("shape", d.shape, 1, Dims::max_rank);
  check_enum("reduction", d.reduction, Reduction::sum_of_squares);
  constexpr ReduceKind kinds[] = {ReduceKind::sum, ReduceKind::mean, ReduceKind::max, ReduceKind::min,
                                  ReduceKind::sum_of_squares};
  return with_epilogue(over_axes("reduce", kinds[static_cast<int>(d.reduction)], d.dtype, d.shape, d.axes),
                       d);
}

Definition define(const SoftmaxDescriptor& d) {
  check_extents("shape", d.shape, 1, Dims::max_rank);
  return over_axes("softmax", d.log ? ReduceKind::log_softmax : ReduceKind::softmax, d.dtype, d.shape,
                   d.axes);
}

Definition define(const GroupNormDescriptor& d) {
  check_enum("layout", d.layout, Layout::channels_first);
  if (d.batch < 0) reject_field("batch", "is {}, but cannot be negative", d.batch);
  if (d.channels < 0) reject_field("channels", "is {}, but cannot be negative", d.channels);
  check_extents("input", d.input, 1, 3);
  if (d.groups < 1 || d.channels % d.groups != 0)
    reject_field("groups", "is {}, but must be positive, and divide the {} channels", d.groups, d.channels);

  const bool is_channels_first = d.layout == Layout::channels_first;
  Dims shape{d.batch};
  Dims spatial_axes;
  if (is_channels_first) shape.push_back(d.channels);
  for (const i64 extent : d.input) {
    spatial_axes.push_back(static_cast<i64>(shape.size()));
    shape.push_back(extent);
  }
  if (!is_channels_first) shape.push_back(d.channels);
  Definition definition = over_axes("group_norm", ReduceKind::norm, d.dtype, shape, spatial_axes);
  if (is_channels_first) definition.channel_axis = 1;
  definition.window[definition.channel_axis] = std::max<i64>(d.channels / d.groups, 1);
  definition.layout = d.layout;
  definition.eps = checked_eps(d.eps);
  return with_epilogue(std::move(definition), d);
}

Definition define(const LayerNormDescriptor& d) {
  check_extents("shape", d.shape, 2, Dims::max_rank);
  if (d.axes < 1 || d.axes >= static_cast<i64>(d.shape.size())) {
    reject_field("axes",
                 "is {}, but must be 1 to {}: it counts the last axes of {}, and the first is the batch",
                 d.axes, d.shape.size() - 1, to_string(d.shape));
  }
  Dims axes;
  for (i64 axis = -d.axes; axis < 0; ++axis) axes.push_back(axis);
  Definition definition =
      over_axes("layer_norm", d.rms ? ReduceKind::rms_norm : ReduceKind::norm, d.dtype, d.shape, axes);
  definition.eps = checked_eps(d.eps);
  return with_epilogue(std::move(definition), d);
}

template <class Descriptor>
class DescribedOp final : public ReductionOp {
 public:
  explicit DescribedOp(const Descriptor& d)
      : ReductionOp(define(d), {d.strategy, d.tile}, d.tensors), descriptor_(d) {
    // One problem has one row.
    if constexpr (requires { d.axes.size(); }) {
      const auto rank = static_cast<i64>(d.shape.size());
      descriptor_.axes = {};
      for (i64 axis = 0; axis < rank; ++axis) {
        if (std::ranges::count(d.axes, axis) + std::ranges::count(d.axes, axis - rank) > 0)
          descriptor_.axes.push_back(axis);
      }
    }
  }

  void write(Fields& fields) const override {
    Descriptor copy = descriptor_;
    list_fields(fields, copy);
  }

  std::vector<std::unique_ptr<Op>> at_round_sizes(Rounding /*rounding*/) const override {
    std::vector<std::unique_ptr<Op>> ops;
    if (const std::optional<i64> batch = round_batch()) {
      Descriptor rounded = descriptor_;
      if constexpr (requires { rounded.batch; }) {
        rounded.batch = *batch;
      } else {
        rounded.shape[0] = *batch;
      }
      ops.push_back(std::make_unique<DescribedOp>(rounded));
    }
    return ops;
  }

 private:
  Descriptor descriptor_;
};

template <class Descriptor>
Problem problem_of(const Descriptor& descriptor) {
  return Access::problem(std::make_shared<DescribedOp<Descriptor>>(descriptor));
}

}  // namespace
}  // namespace reduce

Problem read_reduce(Fields& fields, const std::function<void()>& done) {
  return read_descriptor<ReduceDescriptor, reduce::list_fields>(fields, done);
}

Problem read_softmax(Fields& fields, const std::function<void()>& done) {
  return read_descriptor<SoftmaxDescriptor, reduce::list_fields>(fields, done);
}

Problem read_group_norm(Fields& fields, const std::function<void()>& done) {
  return read_descriptor<GroupNormDescriptor, reduce::list_fields>(fields, done);
}

Problem read_layer_norm(Fields& fields, const std::function<void()>& done) {
  return read_descriptor<LayerNormDescriptor, reduce::list_fields>(fields, done);
}

}  // namespace detail

ReduceDescriptor::operator Problem() const { return detail::reduce::problem_of(*this); }
SoftmaxDescriptor::operator Problem() const { return detail::reduce::problem_of(*this); }
GroupNormDescriptor::operator Problem() const { return detail::reduce::problem_of(*this); }
LayerNormDescriptor::operator Problem() const { return detail::reduce::problem_of(*this); }

}  // namespace kstamp
