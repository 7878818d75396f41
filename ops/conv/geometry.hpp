// A convolution as its strategies see it: always three spatial axes, and axes in one order whatever the
// layout.
#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <span>
#include <vector>

#include "kstamp/conv.hpp"
#include "plan/expression.hpp"
#include "plan/recipe.hpp"
#include "templates/conv/params.cuh"
#include "templates/expression/words.cuh"

namespace kstamp::detail::conv {

using ConvParams = ConvParamsWith<OperandWord, max_operand_words>;

/// As `ConvArguments::slots`. A gradient has other slots, but its bias is in the same one.
enum SlotIndex : int {
  input_slot,
  weight_slot,
  bias_slot,
  scale_slot,
  shift_slot,
  residual_slot,
  output_slot,
  first_operand_slot,
  mean_slot = first_operand_slot + max_epilogue_operands
};
static_assert(mean_slot < usual_slots);

/// The batch, then the input's and the output's depth, height and width.
enum SizeIndex : int { batch_size, first_in_size, first_out_size = first_in_size + 3 };
/// A weight's outer axis is its output channel.
enum OperandAxis : std::size_t { outer_axis, depth_axis, height_axis, width_axis, channel_axis };

/// Depth, height, width.
using Triple = std::array<i64, 3>;

inline i64 volume(const Triple& extents) { return extents[0] * extents[1] * extents[2]; }

/// Where the input, the weight, the output or a tensor of the epilogue lies. Arrays are indexed by
/// `OperandAxis`. An axis along which the tensor is broadcast has an extent of 1 and a stride of 0.
struct Operand {
  std::array<i64, 5> extent{};  ///< At the largest sizes, as `stride` is.
  std::array<i64, 5> stride{};  ///< In elements; 0 for a spatial axis of one element.
  /// In any call, a stride is `stride_multiple` times the dynamic extents that it follows: bit 0 for the
  /// depth, 1 for the height, 2 for the width.
  std::array<unsigned, 5> follows{};
  std::array<i64, 5> stride_multiple{};
  i64 align = 16;
  i64 element_bytes = 0;
  int slot = 0;              ///< Of the call.
  bool is_constant = false;  ///< Whether the prepare stage may read it.
  /// Set where layout correction has put it in the workspace.
  std::optional<std::size_t> workspace_offset{};
  bool is_prepared = false;  ///< Whether that offset counts from `Call::prepared` instead.
  /// Whether zeros fill each pixel's channels up to a multiple of 16 bytes.
  bool has_zero_fill = false;

  /// How many elements along `axis`, from a multiple of that many, are one aligned access of up to 16 bytes.
  i64 vector_width(std::size_t axis = channel_axis) const;
  /// The stride from each pixel to the next over rows and planes, and over the outer axis too if asked; 0
  /// where that is no one number.
  i64 pixel_stride(bool over_outer, bool dynamic) const;

  void* address(const Call& call) const {
    if (!workspace_offset) return call.data[slot];
    return (is_prepared ? call.prepared : call.workspace) + *workspace_offset;
  }
};

struct Geometry {
  DType dtype = DType::f16;  ///< Of the input and the weight.
  DType output_dtype = DType::f16;
  Math math = Math::exact;
  std::size_t rank = 2;
  bool dynamic = false;  ///< Whether `in` and `out`, like `batch`, are only upper bounds.
  i64 batch = 0;
  i64 in_channels = 0;
  i64 out_channels = 0;
  i64 groups = 1;
  Triple in{}, out{}, kernel{}, stride{}, padding{}, padding_end{}, dilation{};
  Operand input{}, weight{}, output{};
  Expression epilogue{};
  std::vector<Operand> operands{};  ///< Where each of `epilogue.operands()` lies.
  /// Where a call's sizes have the extents of `input` and of `output`.
  int in_sizes = first_in_size, out_sizes = first_out_size;
  /// What the input goes through first. Only the strategies of prologue.hpp are given one.
  Expression prologue{};
  std::vector<Operand> prologue_operands{};
  bool prologue_is_gate = false;  ///< Its one step is the product with a tensor.
  /// Set where `mean` is to get the output's spatial mean. Only the strategies of mean.hpp are given one.
  std::optional<DType> mean_dtype{};
  Operand mean{};

  bool has_prologue() const { return prologue.node_count() > 0; }
  i64 element_bytes() const { return static_cast<i64>(size_of(dtype)); }
  i64 taps() const { return volume(kernel); }
  i64 group_in() const { return in_channels / groups; }
  i64 group_out() const { return out_channels / groups; }
  /// Output pixels of the largest call.
  i64 pixels() const { return batch * volume(out); }
  /// Whether output pixel i reads input pixel i alone.
  bool maps_pixels_one_to_one() const {
    return taps() == 1 && stride == Triple{1, 1, 1} && padding == Triple{} && padding_end == Triple{};
  }

  i64 epilogue_nodes() const { return static_cast<i64>(epilogue.node_count()); }
  i64 channel_values() const { return static_cast<i64>(epilogue.channel_value_count()); }
  i64 channel_lanes() const { return static_cast<i64>(epilogue.channel_lanes()); }
  /// The epilogue's tensors that are loaded with each result: those of an image and channel, then those of an
  /// element.
  std::span<const Operand> pixel_operands() const {
    return std::span(operands).subspan(epilogue.channel_operands());
  }
  /// How many pixel operands a register estimate counts. The compiler loads any more in turns.
  i64 live_pixel_operands() const { return std::min<i64>(std::ssize(pixel_operands()), 3); }
  /// The epilogue's tensors that have the output's shape.
  std::span<const Operand> element_operands() const;
  /// Whether `holds(operand)` is true of the output, and of each of `element_operands()`.
  template <class Predicate>
  bool output_and_elements(const Predicate& holds) const {
    return holds(output) && std::ranges::all_of(element_operands(), holds);
  }
  /// The operand that a TMA store's buffer brings in, or null: see `types_allow_tma_store`.
  const Operand* staged_operand() const { return element_operands().empty() ? nullptr : &operands.back(); }
  /// Whether results can leave through a 16-bit buffer in shared memory. That buffer first holds the element
  /// operand, so there can be only one, of 16 bits. An operand of an image and channel may be held in
  /// registers for each image of a tile, so there can be only one of those too, and images must not be tiny.
  bool types_allow_tma_store() const;

  /// Floating-point operations, and the least bytes moved, of the largest call.
  double operations() const;
  double least_bytes() const;

  /// The constants that templates/conv/geometry.cuh lists.
  std::vector<jit::Constant> constants() const;
  /// The launch arguments of one call.
  ConvParams params(const Call& call) const;
};

/// The problem with its input and output exchanged: their operands, channels and extents. The weight and the
/// filter's steps stay as they are.
Geometry reversed(Geometry geometry);

/// The prologue as the epilogue of a copy: a problem whose `output` has the input's shape and lies where that
/// does.
Geometry prologue_as_copy(const Geometry& geometry);

/// For a `reversed` problem with no groups: its weight as one of that problem, with the channels exchanged.
Geometry with_weight_transposed(Geometry geometry);

/// Output pixels of one call.
inline i64 pixels_of(const ConvParams& params) {
  return params.batch * params.out[0] * params.out[1] * params.out[2];
}

}  // namespace kstamp::detail::conv
