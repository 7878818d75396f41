// An inference batch-norm as a scale and a shift, worked out in f64 and rounded once. A thread takes one
// channel.
//
// Constants: T, the type of the four inputs; THREADS.
#include <common/types.cuh>

#include "batch_norm/vectors.cuh"
#include "common/numeric.cuh"
#include "ptx/block.cuh"

extern "C" __global__ void __launch_bounds__(THREADS)
    fold_batch_norm(const __grid_constant__ NormVectors norm) {
  using Acc = Accumulator<T>;
  const i64 channel = i64{blockIdx.x} * THREADS + threadIdx.x;
  const auto read = [&](const NormVector& vector) -> f64 {
    return widen(static_cast<const T*>(vector.data)[channel * vector.stride]);
  };

  wait_for_prior_kernel();
  release_next_kernel();
  if (channel >= norm.channels) return;

  const f64 gamma = read(norm.gamma);
  const f64 beta = read(norm.beta);
  const f64 mean = read(norm.mean);
  const f64 scale = gamma / sqrt(read(norm.variance) + norm.eps);
  static_cast<Acc*>(norm.scale.data)[channel * norm.scale.stride] = static_cast<Acc>(scale);
  static_cast<Acc*>(norm.shift.data)[channel * norm.shift.stride] = static_cast<Acc>(beta - scale * mean);
}
