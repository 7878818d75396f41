// From a box to the pixels of its bins, one axis at a time. Each step is rounded where torchvision's CUDA
// kernels round it, since a last bit can move a bin's edge or change its number of samples.
//
// Constants: those of roi/extents.cuh; T; POOL (else align); POOLED_H, POOLED_W; SCALE; SAMPLING_RATIO (0 is
// adaptive); ALIGNED; ROI_STRIDE and FIELD_STRIDE of the boxes.
#pragma once

#include "common/numeric.cuh"
#include "roi/extents.cuh"

using Real = Accumulator<T>;

constexpr int BINS = POOLED_H * POOLED_W;
constexpr bool ADAPTIVE = !POOL && SAMPLING_RATIO == 0;

// Never fused with a product.
__device__ __forceinline__ f32 difference(f32 a, f32 b) { return __fsub_rn(a, b); }
__device__ __forceinline__ f64 difference(f64 a, f64 b) { return __dsub_rn(a, b); }

// Towards zero, and no further than an int reaches.
__device__ __forceinline__ int truncated(f32 value) { return __float2int_rz(value); }
__device__ __forceinline__ int truncated(f64 value) { return __double2int_rz(value); }

// A box along one axis, in feature pixels.
struct Side {
  Real from;
  Real to;
  int bins;
  int pixels;  // Of the image.

  __device__ bool is_usable() const {
    if constexpr (ADAPTIVE) {
      // Further out, f32 cannot tell one sample's position from the next.
      constexpr Real reach = 1 << 22;
      const Real last = static_cast<Real>(pixels) + reach;
      return (from >= -reach) & (from <= last) & (to >= -reach) & (to <= last);
    } else {
      return isfinite(from) & isfinite(to);
    }
  }
};

struct Box {
  int image;
  Side rows;
  Side columns;
};

// A bad box becomes one in an image of no pixels, so that its bins are empty.
__device__ __forceinline__ Box read_box(const Real* rois, i64 roi, int batch, Extents extents) {
  const Real* fields = rois + roi * ROI_STRIDE;
  const auto corner = [&](int field) {
    const Real coordinate = fields[field * FIELD_STRIDE];
    return ALIGNED ? fma(coordinate, SCALE, Real(-0.5)) : coordinate * SCALE;
  };
  const Real image = fields[0];
  const Side rows{corner(2), corner(4), POOLED_H, extents.height()};
  const Side columns{corner(1), corner(3), POOLED_W, extents.width()};
  // With no branch, so that all five loads are in flight together.
  const int index = truncated(image);
  const bool is_good = (image > -1) & (index < batch) & rows.is_usable() & columns.is_usable();
  if (is_good) return {index, rows, columns};
  return {0, {0, 0, POOLED_H, 0}, {0, 0, POOLED_W, 0}};
}

struct alignas(8) Span {
  int first;
  int count;
};

// The pixels of one of RoI pool's bins.
__device__ __forceinline__ Span pooled_span(const Side& side, int bin) {
  const i64 start = truncated(round(side.from));
  const i64 extent = larger<i64>(truncated(round(side.to)) - start + 1, 1);
  const Real size = static_cast<Real>(extent) / static_cast<Real>(side.bins);
  const auto clipped = [&](Real offset) {
    return static_cast<int>(smaller<i64>(larger<i64>(start + static_cast<i64>(offset), 0), side.pixels));
  };
  const int first = clipped(floor(static_cast<Real>(bin) * size));
  return {first, clipped(ceil(static_cast<Real>(bin + 1) * size)) - first};
}

// A pixel's share in a bin of RoI align, along one axis.
struct alignas(2 * sizeof(Real)) Tap {
  int pixel;
  Real weight;
};

// The samples of one of RoI align's bins.
class Samples {
 public:
  __device__ __forceinline__ Samples(const Side& side, int bin) : pixels_(side.pixels) {
    const Real extent = difference(side.to, side.from);
    size_ = (ALIGNED ? extent : larger<Real>(extent, 1)) / static_cast<Real>(side.bins);
    start_ = fma(static_cast<Real>(bin), size_, side.from);
    count_ = ADAPTIVE ? static_cast<int>(ceil(size_)) : SAMPLING_RATIO;
    if (ADAPTIVE && start_ < -1) skip_to_image();
  }

  // Calls `visit(low, high)` with the two taps of each sample that meets the image. The weights are divided
  // by the number of samples already.
  template <class Visit>
  __device__ __forceinline__ void for_each(Visit visit) const {
    if (pixels_ == 0) return;
    const Real share = 1 / static_cast<Real>(count_);
#pragma unroll 1
    for (int sample = first_; sample < count_; ++sample) {
      const Real at = position(sample);
      if (ADAPTIVE && at > static_cast<Real>(pixels_)) break;
      if (!(at >= -1 && at <= static_cast<Real>(pixels_))) continue;
      const Real inside = larger<Real>(at, 0);
      const int low = smaller(static_cast<int>(inside), pixels_ - 1);
      const int high = smaller(low + 1, pixels_ - 1);
      const Real fraction = low == high ? 0 : inside - static_cast<Real>(low);
      visit(Tap{low, (1 - fraction) * share}, Tap{high, fraction * share});
    }
  }

 private:
  __device__ __forceinline__ Real position(int sample) const {
    return start_ + (static_cast<Real>(sample) + Real(0.5)) * size_ / static_cast<Real>(count_);
  }

  // Adaptive samples ascend, and a large box has millions of them before the image.
  __device__ __forceinline__ void skip_to_image() {
    for (int end = count_; first_ < end;) {
      const int middle = first_ + (end - first_) / 2;
      if (position(middle) < -1) {
        first_ = middle + 1;
      } else {
        end = middle;
      }
    }
  }

  int pixels_;
  int first_ = 0;
  int count_;
  Real start_;
  Real size_;
};
