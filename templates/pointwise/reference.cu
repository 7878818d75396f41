// A pointwise op by its definition, in f64, over the descriptor's own axes. The only constants are those of
// expression/reference.cuh.
#include <expression/user_codes.cuh>

#include "expression/reference.cuh"
#include "pointwise/params.cuh"

// The input's index for an output index; -1 in a constant border.
__device__ inline i64 source_of(const IndexMap& map, int border, i64 index) {
  enum { constant, edge, reflect, wrap };
  const i64 scaled = index * map.step + map.offset;
  const i64 source = scaled >= 0 ? scaled / map.divisor : -((map.divisor - 1 - scaled) / map.divisor);
  const i64 last = map.extent - 1;
  if (source >= 0 && source <= last) return source;
  if (border == constant) return -1;
  if (border == edge || last == 0) return source < 0 ? 0 : last;
  if (border == wrap) return (source % map.extent + map.extent) % map.extent;
  // The mirror images run forwards and backwards in turn.
  const i64 distance = source < 0 ? -source : source;
  return distance / last % 2 == 0 ? distance % last : last - distance % last;
}

__device__ inline f64 rounded_to(DType dtype, f64 value) {
  const auto single = static_cast<f32>(value);
  if (dtype == DType::f16) return widen(narrow<f16>(single));
  if (dtype == DType::bf16) return widen(narrow<bf16>(single));
  return dtype == DType::f32 ? single : value;
}

extern "C" __global__ void pointwise_reference(const __grid_constant__ PointwiseLoops loops,
                                               const __grid_constant__ PointwiseReference r,
                                               const __grid_constant__ ReferenceEpilogue epilogue,
                                               const __grid_constant__ ReferenceOperands operands) {
  const auto dtype = static_cast<DType>(r.dtype);
  const auto output_dtype = static_cast<DType>(r.output_dtype);
  const bool is_double = dtype == DType::f64 || output_dtype == DType::f64;
  const f64 roundoff = unit_roundoff(is_double ? DType::f64 : DType::f32);
  for (i64 index = grid_thread(); index < loops.count; index += grid_threads()) {
    i64 at[pointwise_max_rank] = {};
    i64 rest = index;
    i64 offset = 0;
    bool inside = true;
#pragma unroll 1
    for (int axis = loops.rank - 1; axis >= 0; --axis) {
      at[axis] = rest % loops.extents[axis];
      rest /= loops.extents[axis];
      const i64 source = source_of(loops.maps[axis], loops.border, at[axis]);
      inside = inside && source >= 0;
      offset += source * r.input.strides[axis];
    }
    const f64 x = inside ? read_value(r.input.data, dtype, offset) : rounded_to(dtype, loops.fill);

    Expected& expected = static_cast<Expected*>(r.expected)[index];
    if (epilogue.step_count == 0) {
      // A cast to 16 bits goes through f32, as PyTorch's does.
      expected = {rounded_to(output_dtype, x),
                  dtype == DType::i64 && fabs(x) > 0x1p53 ? 0x1p-7 * fabs(x) : 0};
      continue;
    }
    const bool is_integer = dtype == DType::i32 || dtype == DType::i64;
    const f64 error = is_integer && fabs(x) * roundoff > 1 ? fabs(x) * roundoff : 0;
    expected = expected_result(epilogue, operands, at, {x, error}, roundoff, output_dtype);
    if (dtype == DType::f64 && output_dtype < DType::f32 && expected.slack != ANY_RESULT)
      expected.slack += unit_roundoff(DType::f32) * fabs(expected.value);
  }
}
