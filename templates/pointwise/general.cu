// A pointwise op whose extents, strides and index maps all come with the launch, so that one compile serves
// every problem of the same types and epilogue.
//
// Constants: those of pointwise/element.cuh; THREADS; INPUTS, each a `Typed`; OUTPUT_T.
#include <pointwise/vocabulary.cuh>

#include "pointwise/element.cuh"
#include "pointwise/params.cuh"
#include "ptx/block.cuh"

using Tensors = PointwiseTensors<INPUTS::COUNT>;

template <class Input, class... Operands>
__device__ __forceinline__ void compute(const PointwiseLoops& loops, const Tensors& tensors, u64 index,
                                        Inputs<Input, Operands...>) {
  i64 output = 0;
  i64 offsets[INPUTS::COUNT] = {};
  bool inside = true;
#pragma unroll 1
  for (int axis = loops.rank - 1; axis >= 0; --axis) {
    const u64 outer = axis == 0 ? 0 : index / loops.extents[axis];
    const auto at = static_cast<i64>(index - outer * loops.extents[axis]);
    index = outer;
    i64 source = at;
    if ((loops.mapped >> axis & 1) != 0) {
      const IndexMap& map = loops.maps[axis];
      source = within(floor_div(at * map.step + map.offset, map.divisor), map.extent, loops.border);
      inside &= source >= 0;
    }
    output += at * tensors.output.strides[axis];
    offsets[0] += source * tensors.inputs[0].strides[axis];
    ((offsets[Operands::INDEX] += at * tensors.inputs[Operands::INDEX].strides[axis]), ...);
  }

  using T = typename Input::Type;
  const T x = inside ? static_cast<const T*>(tensors.inputs[0].data)[offsets[0]] : fill_as<T>(loops.fill);
  OUTPUT_T& result = static_cast<OUTPUT_T*>(tensors.output.data)[output];
  if constexpr (IS_EMPTY_EPILOGUE && is_same<T, OUTPUT_T>) {
    result = x;
  } else {
    result = narrow<OUTPUT_T>(static_cast<Accumulator<OUTPUT_T>>(
        evaluate<OUTPUT_T>(x, static_cast<const typename Operands::Type*>(
                                  tensors.inputs[Operands::INDEX].data)[offsets[Operands::INDEX]]...)));
  }
}

extern "C" __global__ void __launch_bounds__(THREADS)
    pointwise(const __grid_constant__ PointwiseLoops loops, const __grid_constant__ Tensors tensors) {
  wait_for_prior_kernel();
  release_next_kernel();
#pragma unroll 1
  for (i64 index = i64{blockIdx.x} * THREADS + threadIdx.x; index < loops.count;
       index += i64{gridDim.x} * THREADS)
    compute(loops, tensors, index, INPUTS{});
}
