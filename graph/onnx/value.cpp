#include "graph/onnx/value.hpp"

namespace kstamp::graph::onnx {

i64 ValueState::count() const { return count_of(shape); }

Dims dims_of(const List& list) {
  if (list.size() > Dims::max_rank)
    refuse("it needs a value with {} axes, but the limit is {}", list.size(), Dims::max_rank);
  Dims dims;
  for (const i64 value : list) dims.push_back(value);
  return dims;
}

Dims filled(i64 rank, i64 value) { return dims_of(List(static_cast<std::size_t>(rank), value)); }

i64 count_of(const Dims& shape) {
  i64 count = 1;
  for (const i64 extent : shape) {
    if (extent < 0) fail(ErrorKind::invalid_problem, "the shape {} has a negative extent", to_string(shape));
    if (extent > (i64{1} << 48) / count) refuse("the shape {} has more than 2^48 elements", to_string(shape));
    count *= std::max<i64>(extent, 1);
  }
  return std::ranges::count(shape, 0) > 0 ? 0 : count;
}

Dims with_rank(const Dims& shape, i64 rank) {
  Dims result = filled(rank - std::ssize(shape), 1);
  for (const i64 extent : shape) result.push_back(extent);
  return result;
}

Dims broadcast(const Dims& a, const Dims& b) {
  const i64 rank = std::max(std::ssize(a), std::ssize(b));
  Dims result = with_rank(a, rank);
  const Dims other = with_rank(b, rank);
  for (std::size_t i = 0; i < result.size(); ++i) {
    if (result[i] == 1) result[i] = other[i];
    if (other[i] != 1 && other[i] != result[i])
      fail(ErrorKind::invalid_problem, "{} and {} do not broadcast", to_string(a), to_string(b));
  }
  return result;
}

}  // namespace kstamp::graph::onnx
