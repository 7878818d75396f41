// A pointwise op some of whose inputs are contiguous along another axis, ACROSS, than the output. A block
// copies a tile of each such input to shared memory along that axis, and then computes along the output's.
//
// Constants: those of pointwise/nest.cuh; THREADS; ACROSS; TILE_INNER and TILE_ACROSS, the tile's extents;
// and, for each input, STAGE_OFFSETS in bytes and STAGE_PITCHES in elements.
#include <pointwise/vocabulary.cuh>

#include "pointwise/nest.cuh"
#include "ptx/block.cuh"

__device__ __forceinline__ Position tile_origin() {
  u32 index = blockIdx.x;
  Position origin;
#pragma unroll
  for (int axis = INNER; axis >= 0; --axis) {
    const int side = axis == INNER ? TILE_INNER : axis == ACROSS ? TILE_ACROSS : 1;
    const auto tiles = static_cast<u32>(ceil_div(EXTENTS::at(axis), side));
    origin.at[axis] = static_cast<Index>(axis == 0 ? index : index % tiles) * side;
    index /= tiles;
  }
  return origin;
}

// An element's place in the tile.
struct Cell {
  u32 inner, across;

  __device__ __forceinline__ Position from(Position origin) const {
    origin.at[INNER] += inner;
    origin.at[ACROSS] += across;
    return origin;
  }

  // Whether it lies in both the tile and the output.
  __device__ __forceinline__ bool is_valid(const PointwiseParams& params, const Position& origin) const {
    const Position position = from(origin);
    return inner < TILE_INNER && across < TILE_ACROSS && position.at[INNER] < extent_of(params, INNER) &&
           position.at[ACROSS] < extent_of(params, ACROSS);
  }

  // Each group of VECTOR rows is padded, so that neighbouring threads read it from different banks.
  template <class Tensor>
  __device__ __forceinline__ typename Tensor::Type* staged() const {
    auto* tile =
        reinterpret_cast<typename Tensor::Type*>(dynamic_shared() + STAGE_OFFSETS::at(Tensor::INDEX));
    return tile + (inner / VECTOR * static_cast<u32>(STAGE_PITCHES::at(Tensor::INDEX)) +
                   inner % VECTOR * TILE_ACROSS + across);
  }
};

template <class Tensor>
__device__ __forceinline__ void stage(const PointwiseParams& params, const Position& origin) {
  if constexpr (Tensor::AXIS == ACROSS) {
    constexpr int WIDTH = Tensor::WIDTH;
    constexpr int PER_ROW = TILE_ACROSS / WIDTH;
    constexpr int ROUNDS = ceil_div(TILE_INNER * PER_ROW, THREADS);
    const auto cell_of = [](int round) {
      const u32 index = round * THREADS + threadIdx.x;
      return Cell{index / PER_ROW, index % PER_ROW * WIDTH};
    };
    FragmentOf<Tensor, WIDTH> loaded[ROUNDS];
#pragma unroll
    for (int round = 0; round < ROUNDS; ++round) {
      const Cell cell = cell_of(round);
      loaded[round] = load<Tensor, WIDTH>(params, cell.from(origin), cell.is_valid(params, origin));
    }
#pragma unroll
    for (int round = 0; round < ROUNDS; ++round) {
      const Cell cell = cell_of(round);
      if (cell.inner < TILE_INNER) loaded[round].store(cell.staged<Tensor>());
    }
  }
}

// VECTOR neighbours along the innermost axis, from the tile if the input is staged.
template <class Tensor>
__device__ __forceinline__ auto fetch(const PointwiseParams& params, const Position& origin, Cell cell) {
  if constexpr (Tensor::AXIS == ACROSS) {
    Fragment<typename Tensor::Type, VECTOR, 1> column;
    column.load(cell.staged<Tensor>(), VECTOR, TILE_ACROSS);
    return column;
  } else {
    return load<Tensor, VECTOR>(params, cell.from(origin), true);
  }
}

template <class... Tensors>
__device__ __forceinline__ void run(const PointwiseParams& params, Inputs<Tensors...>) {
  const Position origin = tile_origin();
  wait_for_prior_kernel();
  release_next_kernel();
  (stage<Tensors>(params, origin), ...);
  __syncthreads();

  constexpr int PER_COLUMN = TILE_INNER / VECTOR;
  constexpr int UNROLLED = larger(16 / VECTOR, 4);
#pragma unroll UNROLLED
  for (int round = 0; round < ceil_div(TILE_ACROSS * PER_COLUMN, THREADS); ++round) {
    const u32 index = round * THREADS + threadIdx.x;
    const Cell cell{index % PER_COLUMN * VECTOR, index / PER_COLUMN};
    if (cell.is_valid(params, origin))
      finish(params, cell.from(origin), fetch<Tensors>(params, origin, cell)...);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS)
    pointwise(const __grid_constant__ PointwiseParams params) {
  run(params, INPUTS{});
}
