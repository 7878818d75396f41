#include "graph/view.hpp"

namespace kstamp::graph {

Dims permuted(const Dims& values, const Dims& order) {
  Dims result;
  for (const i64 axis : order) result.push_back(values[static_cast<std::size_t>(axis)]);
  return result;
}

Dims inverse(const Dims& order) {
  Dims result = order;
  for (std::size_t i = 0; i < order.size(); ++i)
    result[static_cast<std::size_t>(order[i])] = static_cast<i64>(i);
  return result;
}

Dims order_ending_with(std::size_t axis, std::size_t rank) {
  Dims order;
  for (std::size_t i = 0; i < rank; ++i) {
    if (i != axis) order.push_back(static_cast<i64>(i));
  }
  if (axis < rank) order.push_back(static_cast<i64>(axis));
  return order;
}

View permuted(View view, const Dims& order) {
  view.shape = permuted(view.shape, order);
  view.strides = permuted(view.strides, order);
  return view;
}

View sliced(View view, const Slice& slice) {
  for (std::size_t axis = 0; axis < view.shape.size(); ++axis) {
    view = narrowed(view, axis, slice.start[axis], slice.shape[axis]);
    if (slice.shape[axis] > 1) view.strides[axis] *= slice.step[axis];
  }
  return view;
}

View narrowed(View view, std::size_t axis, i64 start, i64 extent) {
  view.offset += start * view.strides[axis];
  view.shape[axis] = extent;
  return view;
}

View expanded(View view, const Dims& shape) {
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (view.shape[axis] != shape[axis]) view.strides[axis] = 0;
  }
  view.shape = shape;
  return view;
}

std::optional<View> reshaped(View view, const Dims& shape) {
  // From the last axis on, each new axis is cut from a run of old axes that lie evenly spaced.
  Dims strides = shape;
  std::size_t unread = view.shape.size();
  i64 run = 1;
  i64 stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    while (run % shape[axis] != 0) {
      --unread;
      if (view.shape[unread] == 1) continue;
      if (run == 1) stride = view.strides[unread];
      if (view.strides[unread] != stride * run) return std::nullopt;
      run *= view.shape[unread];
    }
    strides[axis] = stride;
    stride *= shape[axis];
    run /= shape[axis];
  }
  view.shape = shape;
  view.strides = strides;
  return view;
}

bool are_same_elements(const View& a, const View& b) {
  for (std::size_t axis = 0; axis < a.shape.size(); ++axis) {
    if (a.shape[axis] > 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return a.buffer == b.buffer && a.offset == b.offset;
}

}  // namespace kstamp::graph
