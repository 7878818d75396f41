// Arithmetic and indexing on the host, for the values that shapes are computed from.
#pragma once

#include <span>

#include "graph/onnx/value.hpp"

namespace kstamp::graph::onnx {

/// One element of a `Pointwise` whose result has `type`. `batch` is the batch that is being translated.
Number evaluate(Function function, std::span<const Number> inputs, Type type, i64 batch);

/// For each index along an axis of a result, the offset that it adds in the source, or -1 for none.
using Offsets = std::vector<List>;

/// The result in row-major order. It holds `fill` wherever an axis has no offset.
Numbers gather_elements(const Numbers& source, const Offsets& offsets, Real fill = 0);

Dims dense_strides(const Dims& shape);

/// The offsets that read a dense tensor of `shape` as the `Resample` does.
Offsets offsets_of(const Resample& resample, const Dims& shape);

/// Rounds toward minus infinity. The divisor is positive.
constexpr i64 floor_div(i64 value, i64 divisor) { return value / divisor - (value % divisor < 0 ? 1 : 0); }

}  // namespace kstamp::graph::onnx
