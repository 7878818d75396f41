// Where a value lies: a buffer, an offset and strides.
#pragma once

#include <optional>

#include "graph/graph.hpp"

namespace kstamp::graph {

struct View {
  std::size_t buffer = 0;
  i64 offset = 0;  ///< In elements, as the strides are.
  DType dtype = DType::f32;
  Dims shape{};
  Dims strides{};
  bool is_batched = false;  ///< Its first extent shrinks with the batch.

  std::size_t byte_offset() const { return static_cast<std::size_t>(offset) * size_of(dtype); }
};

/// Element `i` of the result is `values[order[i]]`.
Dims permuted(const Dims& values, const Dims& order);
Dims inverse(const Dims& order);
/// The order that makes one axis the last, and leaves the others as they are.
Dims order_ending_with(std::size_t axis, std::size_t rank);

View permuted(View view, const Dims& order);
View sliced(View view, const Slice& slice);
/// `extent` indices of one axis, from `start` on.
View narrowed(View view, std::size_t axis, i64 start, i64 extent);
View expanded(View view, const Dims& shape);
/// Nothing if no strides can give the same elements that shape.
std::optional<View> reshaped(View view, const Dims& shape);

/// For two views of one shape.
bool are_same_elements(const View& a, const View& b);

}  // namespace kstamp::graph
