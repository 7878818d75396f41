// Packing by its definition. It takes no constants; it is a loop of all the grid's threads over each input's
// padded elements.
#include "check/values.cuh"
#include "pack/params.cuh"

extern "C" __global__ void pack_reference(const __grid_constant__ PackParams params, DType dtype,
                                          DType output_dtype, int width) {
  i64 start = 0;
  for (int which = 0; which < params.count; ++which) {
    const PackedInput& input = params.inputs[which];
    const i64 pitch = i64{input.row_vectors} * width;
    const i64 end = i64{input.end} * width;
    for (i64 i = grid_thread(); start + i < end; i += grid_threads()) {
      const i64 at = i / pitch / input.taps * input.filter_stride +
                     i / pitch % input.taps * input.tap_stride + i % pitch * input.channel_stride;
      const f64 value = i % pitch < input.channels ? read_value(input.data, dtype, at) : 0;
      static_cast<Expected*>(params.output)[start + i] =
          dtype == output_dtype ? Expected{value, 0} : rounded_once(output_dtype, value, 0);
    }
    start = end;
  }
}
