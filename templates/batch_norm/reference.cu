// The folded batch-norm by its definition: the shift is the norm of 0, and the scale its slope. It takes no
// constants; it is a loop of all the grid's threads over the channels.
#include "batch_norm/vectors.cuh"
#include "check/values.cuh"

extern "C" __global__ void fold_batch_norm_reference(const __grid_constant__ NormVectors norm, DType dtype) {
  const DType result = dtype == DType::f64 ? DType::f64 : DType::f32;
  const f64 roundoff = 8 * unit_roundoff(DType::f64);
  for (i64 channel = grid_thread(); channel < norm.channels; channel += grid_threads()) {
    const auto read = [&](const NormVector& v) { return read_value(v.data, dtype, channel * v.stride); };
    const f64 deviation = sqrt(read(norm.variance) + norm.eps);
    const f64 slope = 1 / deviation * read(norm.gamma);
    const f64 centred = -read(norm.mean) / deviation * read(norm.gamma);
    static_cast<Expected*>(norm.scale.data)[channel] = rounded_once(result, slope, roundoff * fabs(slope));
    static_cast<Expected*>(norm.shift.data)[channel] =
        rounded_once(result, centred + read(norm.beta), roundoff * (fabs(centred) + fabs(read(norm.beta))));
  }
}
