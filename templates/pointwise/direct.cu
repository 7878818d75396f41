// A pointwise op straight from global memory. Neighbouring threads take neighbouring vectors of the output,
// and each starts the loads of UNROLL vectors before it uses any.
//
// Constants: those of pointwise/nest.cuh; THREADS; UNROLL.
#include <pointwise/vocabulary.cuh>

#include "common/direction.cuh"
#include "pointwise/nest.cuh"
#include "ptx/block.cuh"

// The position of the output's `index`-th vector. Past the last, axis 0 is out of range.
__device__ __forceinline__ Position position_of(Unsigned index) {
  Position position;
#pragma unroll
  for (int axis = INNER; axis > 0; --axis) {
    const auto steps = static_cast<Unsigned>(ceil_div(EXTENTS::at(axis), axis == INNER ? VECTOR : 1));
    position.at[axis] = static_cast<Index>(index % steps);
    index /= steps;
  }
  position.at[0] = static_cast<Index>(index);
  position.at[INNER] *= VECTOR;
  return position;
}

// A base class for each input, since two inputs may have one type of fragment.
template <class Tensor>
struct Loaded {
  FragmentOf<Tensor, VECTOR> fragments[UNROLL];
};
template <class... Tensors>
struct AllLoaded : Loaded<Tensors>... {};

template <class... Tensors>
__device__ __forceinline__ void run(const PointwiseParams& params, Inputs<Tensors...>) {
  const Unsigned block = block_in_direction(params.backwards);
  Position positions[UNROLL];
#pragma unroll
  for (int i = 0; i < UNROLL; ++i) positions[i] = position_of((block * UNROLL + i) * THREADS + threadIdx.x);
  const auto is_valid = [&](int i) { return positions[i].at[0] < extent_of(params, 0); };

  wait_for_prior_kernel();
  release_next_kernel();

  AllLoaded<Tensors...> all;
#pragma unroll
  for (int i = 0; i < UNROLL; ++i) {
    ((static_cast<Loaded<Tensors>&>(all).fragments[i] =
          load<Tensors, VECTOR>(params, positions[i], is_valid(i))),
     ...);
  }
#pragma unroll
  for (int i = 0; i < UNROLL; ++i) {
    if (is_valid(i)) finish(params, positions[i], static_cast<Loaded<Tensors>&>(all).fragments[i]...);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS)
    pointwise(const __grid_constant__ PointwiseParams params) {
  run(params, INPUTS{});
}
