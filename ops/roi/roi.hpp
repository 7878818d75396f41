// A checked RoI pool or RoI align, or the gradient of one, as the strategies see it.
#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "plan/op.hpp"

namespace kstamp::detail::roi {

enum SlotIndex : std::size_t { input_slot, rois_slot, output_slot, argmax_slot };
/// The gradients' slots. Their boxes are in `rois_slot` too.
inline constexpr std::size_t grad_output_slot = 0;
inline constexpr std::size_t given_argmax_slot = 2;
constexpr std::size_t grad_input_slot(bool is_pool) { return is_pool ? 3 : 2; }

/// Only a dynamic problem has the last two.
enum SizeIndex : int { batch_size, num_rois_size, height_size, width_size };

/// Stamped in place of an extent or a stride that each call passes.
inline constexpr i64 passed = -1;

inline constexpr i64 box_fields = 5;

/// One number for each axis of an image tensor, whatever its layout.
struct Axes {
  i64 n = 0;
  i64 c = 0;
  i64 h = 0;
  i64 w = 0;
};

/// A tensor in memory, at the problem's bounds. What its predicates say holds in every call.
struct View {
  Axes extents{};
  Axes strides{};
  i64 element_bytes = 4;
  i64 align = 16;
  bool is_dynamic = false;  ///< Whether a call may have a smaller height and width.
  /// In a call, a stride is its unit, times the height and the width where these two mark it with 1.
  Axes stride_units{};
  Axes follows_height{};
  Axes follows_width{};

  /// The height and the width are the call's; the other two stay at their bounds.
  Axes extents_at(const Sizes& sizes) const;
  Axes strides_at(const Sizes& sizes) const;
  /// With `passed` for each that changes from call to call.
  Axes stamped_extents() const;
  Axes stamped_strides() const;

  /// Whether the address and the strides of the axes longer than 1 are all multiples of `count` elements,
  /// but for the axes that `along` marks with 1.
  bool is_aligned(i64 count, Axes along) const;
  bool has_dense_channels() const { return extents.c == 1 || strides.c == 1; }
  bool has_dense_rows() const { return extents.w == 1 || strides.w == 1; }
  bool has_dense_planes() const { return has_dense_rows() && (extents.h == 1 || strides.h == extents.w); }
  /// Whether each image, or box, lies in one piece, channel after channel.
  bool has_dense_images() const {
    return has_dense_planes() && (extents.c == 1 || strides.c == extents.h * extents.w);
  }
  /// The most channels that one access can move, up to a power of two.
  i64 channel_vector(i64 most) const;
};

/// For a gradient, `input` is its grad_input and `output` its grad_output.
struct Shape {
  bool is_pool = true;
  bool has_argmax = false;
  DType dtype = DType::f32;
  View input{};
  View output{};
  View argmax{};  ///< All zeros where there is none.
  Dims roi_strides{};
  double spatial_scale = 1;
  i64 sampling_ratio = 0;  ///< 0 is adaptive.
  bool aligned = false;

  i64 bins() const { return output.extents.h * output.extents.w; }
  double outputs() const;
  double input_bytes() const;
  double output_bytes() const;
};

inline constexpr i64 widest_access = 16;
inline constexpr i64 warp_size = 32;
/// Bytes that an SM moves in a cycle while all SMs do.
inline constexpr double dram_rate = 12.5;
inline constexpr double launch_microseconds = 2;
inline constexpr double cycles_per_microsecond = 1700;

/// Along one axis of a typical box, for the cost models.
struct Footprint {
  double pixels = 0;       ///< That any of its bins reads.
  double bin_size = 0;     ///< In pixels.
  double bin_pixels = 0;   ///< That one bin reads.
  double bin_samples = 0;  ///< Of RoI align.
};

Footprint typical_footprint(const Shape& shape, i64 extent, i64 bins);

/// What templates/roi/geometry.cuh expects.
std::vector<jit::Constant> geometry_constants(const Shape& shape);
/// Those, with CHANNELS, ARGMAX and the outputs' strides.
std::vector<jit::Constant> shared_constants(const Shape& shape);
/// Adds `NAME_STRIDE_N` and its three siblings.
void add_strides(std::vector<jit::Constant>& constants, std::string_view name, const Axes& strides);
/// Passes an `Extents` of templates/roi/extents.cuh.
void pass_extents(Binding& binding, const Axes& extents);
/// Passes an `InputStrides` of templates/roi/input_strides.cuh.
void pass_strides(Binding& binding, const Axes& strides);

std::unique_ptr<Strategy> make_direct(const Shape& shape, const Target& target);
std::unique_ptr<Strategy> make_gather(const Shape& shape, const Target& target);
std::unique_ptr<Strategy> make_planes(const Shape& shape, const Target& target, bool ordered);
std::unique_ptr<Strategy> make_tiles(const Shape& shape, const Target& target);

/// What `gather` has to beat, where it must copy all features first.
double direct_microseconds(const Shape& shape, const Target& target);

/// For trials: boxes inside random images, with sides log-uniform from 32 pixels to the image's.
std::vector<double> random_boxes(const Shape& shape, const Sizes& sizes, std::uint64_t seed);

}  // namespace kstamp::detail::roi
