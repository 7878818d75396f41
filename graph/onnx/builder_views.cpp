// The operations of `Builder` that move elements and compute nothing.
#include "graph/onnx/builder.hpp"
#include "graph/onnx/limits.hpp"

namespace kstamp::graph::onnx {
namespace {

std::vector<Range> whole_ranges(const Dims& shape) {
  std::vector<Range> ranges;
  for (const i64 extent : shape) ranges.push_back({0, 1, extent});
  return ranges;
}

/// The offsets that read a dense tensor as it is.
Offsets plain_offsets(const Dims& shape) {
  const i64 rank = std::ssize(shape);
  return offsets_of({shape, filled(rank, 1), filled(rank, 0), filled(rank, 1)}, shape);
}

/// Cuts indices into evenly spaced runs.
std::vector<Range> runs_of(const List& indices) {
  std::vector<Range> runs;
  for (const i64 index : indices) {
    if (!runs.empty() && runs.back().count == 1) runs.back().step = index - runs.back().start;
    if (runs.empty() || index != runs.back().start + runs.back().count * runs.back().step)
      runs.push_back({index, 1, 0});
    ++runs.back().count;
  }
  return runs;
}

}  // namespace

Value Builder::reshape(const Value& x, const Dims& shape) {
  if (x->shape == shape) return x;
  expect(count_of(shape) == x->count(), "{} cannot be reshaped to {}", to_string(x->shape), to_string(shape));
  ValueState result = *x;
  result.shape = shape;
  result.node.reset();
  if (!x->is_fixed()) result.node = add_node(Reshape{shape}, {node_of(x)}, name_);
  return std::make_shared<const ValueState>(std::move(result));
}

Value Builder::permute(const Value& x, const Dims& order) {
  if (std::ranges::is_sorted(order)) return x;
  Dims shape;
  for (const i64 axis : order) shape.push_back(x->extent(axis));
  const auto fold = [&] {
    const Offsets plain = plain_offsets(x->shape);
    Offsets offsets;
    for (const i64 axis : order) offsets.push_back(plain[static_cast<std::size_t>(axis)]);
    return gather_elements(elements(x), offsets);
  };
  return make(x->type, shape, {x}, fold, [&] { return add_node(Permute{order}, {node_of(x)}, name_); });
}

Value Builder::slice(const Value& x, const std::vector<Range>& ranges) {
  Resample walk{{}, {}, {}, filled(x->rank(), 1)};
  for (const Range& range : ranges) {
    walk.shape.push_back(range.count);
    walk.step.push_back(range.count > 1 ? range.step : 1);
    walk.offset.push_back(range.start);
  }
  if (std::ranges::any_of(walk.step, [](i64 step) { return step < 1; })) return resample(x, walk);
  if (walk.shape == x->shape) return x;
  return make(
      x->type, walk.shape, {x}, [&] { return gather_elements(elements(x), offsets_of(walk, x->shape)); },
      [&] {
        return add_node(Slice{walk.offset, walk.step, walk.shape}, {node_of(x)}, name_);
      });
}

Value Builder::slice(const Value& x, i64 axis, const Range& range) {
  std::vector<Range> ranges = whole_ranges(x->shape);
  ranges[static_cast<std::size_t>(axis)] = range;
  return slice(x, ranges);
}

Value Builder::expand(const Value& x, const Dims& shape, bool to_batch) {
  const i64 rank = std::ssize(shape);
  Value source = reshape(x, with_rank(x->shape, rank));
  if (to_batch && !x->follows_batch &&
      (source->extent(0) != 1 || shape[0] != batch_ || !is_kernel_float(x->type))) {
    depend_on({0, BatchUse::other});
    to_batch = false;
  }
  if (source->shape == shape) return source;
  const auto emit = [&] { return add_node(Expand{shape}, {node_of(source)}, name_); };
  if (to_batch && count_of(shape) > 0) {
    return std::make_shared<const ValueState>(
        ValueState{.type = x->type, .shape = shape, .node = emit(), .follows_batch = true});
  }
  const Resample repeat{shape, filled(rank, 1), filled(rank, 0), filled(rank, 1), Border::edge};
  return make(
      x->type, shape, {source},
      [&] { return gather_elements(elements(source), offsets_of(repeat, source->shape)); }, emit);
}

Value Builder::resample(const Value& x, const Resample& resample) {
  if (resample.shape == x->shape && resample.step == resample.divisor &&
      resample.offset == filled(x->rank(), 0))
    return x;
  return make(
      x->type, resample.shape, {x},
      [&] { return gather_elements(elements(x), offsets_of(resample, x->shape), resample.fill); },
      [&] { return add_node(resample, {node_of(x)}, name_); });
}

Value Builder::gather(const Value& x, i64 axis, const List& indices) {
  const auto at = static_cast<std::size_t>(axis);
  Dims shape = x->shape;
  shape[at] = std::ssize(indices);
  const auto fold = [&] {
    Offsets offsets = plain_offsets(x->shape);
    List picked;
    for (const i64 index : indices) picked.push_back(offsets[at][static_cast<std::size_t>(index)]);
    offsets[at] = std::move(picked);
    return gather_elements(elements(x), offsets);
  };
  const auto emit = [&] {
    const std::vector<Range> runs = runs_of(indices);
    if (std::ssize(runs) > max_gather_slices) {
      refuse("its indices form {} evenly spaced runs, but the limit is {}", runs.size(), max_gather_slices);
    }
    Values parts;
    for (const Range& run : runs) parts.push_back(slice(x, axis, run));
    return node_of(concat(parts, axis));
  };
  return make(x->type, shape, {x}, fold, emit);
}

Value Builder::concat(const Values& parts, i64 axis) {
  const auto at = static_cast<std::size_t>(axis);
  const Value& first = parts[0];
  Dims shape = first->shape;
  shape[at] = 0;
  Values kept;
  for (const Value& part : parts) {
    expect(part->type == first->type, "its inputs are {} and {}, but must have one type",
           name_of(first->type), name_of(part->type));
    Dims other = part->shape;
    if (other.size() == shape.size()) other[at] = shape[at];
    if (other != shape) {
      fail(ErrorKind::invalid_problem, "{} and {} cannot be concatenated on axis {}", to_string(first->shape),
           to_string(part->shape), axis);
    }
    shape[at] += part->shape[at];
    if (count_of(shape) > 0 && part->count() > 0) kept.push_back(part);
  }
  if (kept.size() == 1) return kept[0];

  const auto fold = [&] {
    const i64 inner = dense_strides(shape)[at], row = shape[at] * inner;
    Numbers result(static_cast<std::size_t>(count_of(shape)));
    i64 start = 0;
    for (const Value& part : kept) {
      const i64 width = part->shape[at] * inner;
      i64 i = 0;
      for (const Number& number : elements(part)) {
        result[static_cast<std::size_t>(i / width * row + start + i % width)] = number;
        ++i;
      }
      start += width;
    }
    return result;
  };
  const auto emit = [&] {
    std::vector<Id> nodes;
    for (const Value& part : kept) {
      nodes.push_back(node_of(part));
      // Booleans are held in the type of the values that were compared.
      const DType dtype = graph_[nodes[0]].dtype;
      if (graph_[nodes.back()].dtype != dtype)
        nodes.back() = add_node(Pointwise{Function::identity, dtype}, {nodes.back()}, name_);
    }
    return add_node(Concat{at}, std::move(nodes), name_);
  };
  return make(first->type, shape, kept, fold, emit);
}

}  // namespace kstamp::graph::onnx
