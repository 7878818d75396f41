// The types that a reduction's constants name. Every kernel of this folder includes this first, with <...>.
#pragma once

#include "expression/operands.cuh"
#include "reduce/statistics.cuh"

// Extents or strides of some axes, the innermost first.
template <i64... VALUES>
struct PerAxis {
  static constexpr i64 PRODUCT = (i64{1} * ... * VALUES);
  static constexpr bool ALL_ZERO = (true && ... && (VALUES == 0));
};

// Where a tensor lies. INDEX counts in the launch's `tensors`. The elements of a vector are STEP apart, and
// WIDTH of them are one aligned access.
template <int INDEX_, class Type_, i64 STEP_, int WIDTH_, bool BY_IMAGE_, class ColumnStrides_,
          class RowStrides_>
struct View {
  using Type = Type_;
  using ColumnStrides = ColumnStrides_;
  using RowStrides = RowStrides_;
  static constexpr int INDEX = INDEX_;
  static constexpr i64 STEP = STEP_;
  static constexpr int WIDTH = WIDTH_;
  // Whether it differs between images, columns and rows.
  static constexpr bool BY_IMAGE = BY_IMAGE_;
  static constexpr bool BY_COLUMN = BY_IMAGE || !ColumnStrides::ALL_ZERO;
  static constexpr bool BY_ROW = !RowStrides::ALL_ZERO;
};

template <class... Views>
struct ViewList {
  static constexpr int COUNT = sizeof...(Views);
};
