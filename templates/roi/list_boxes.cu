// Sorts the boxes' numbers by image, keeps their order within one, and drops the bad boxes.
//
// Constants: those of roi/geometry.cuh; THREADS.
//
// Block i lists image i's boxes in `boxes`, and says where in `lists[i]`.
#include <common/types.cuh>

#include "ptx/block.cuh"
#include "roi/block_rank.cuh"
#include "roi/geometry.cuh"

extern "C" __global__ void __launch_bounds__(THREADS)
    roi_list_boxes(const Real* rois, Span* lists, int* boxes, int batch, int num_rois, Extents extents) {
  release_next_kernel();
  wait_for_prior_kernel();
  const int image = blockIdx.x;
  const auto image_of = [&](i64 roi) {
    if (roi >= num_rois) return batch;
    const Box box = read_box(rois, roi, batch, extents);
    return box.rows.pixels > 0 ? box.image : batch;
  };

  Span list{0, 0};
  for (i64 first = 0; image > 0 && first < num_rois; first += THREADS) {
    list.first += __syncthreads_count(image_of(first + threadIdx.x) < image);
  }
  for (i64 first = 0; first < num_rois; first += THREADS) {
    const i64 roi = first + threadIdx.x;
    const bool is_here = image_of(roi) == image;
    const Rank rank = rank_in_block(is_here, reinterpret_cast<int*>(dynamic_shared()));
    if (is_here) boxes[list.first + list.count + rank.before] = static_cast<int>(roi);
    list.count += rank.total;
    __syncthreads();
  }
  if (threadIdx.x == 0) lists[image] = list;
}
