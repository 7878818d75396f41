// The tensors that a problem takes, and the check of real tensors against them.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "base/integer.hpp"
#include "kstamp/problem.hpp"

namespace kstamp::detail {

inline constexpr std::size_t max_slots = 226;
/// Only an op of many tables has more. Tensors take time to construct, so a call makes room for just these.
inline constexpr std::size_t usual_slots = 24;
inline constexpr std::size_t max_sizes = 66;

/// The extents that change from call to call, indexed by an enum of the op's own.
using Sizes = std::array<i64, max_sizes>;

/// One axis of an argument: a fixed extent, or one of the op's sizes.
struct Axis {
  i64 extent = 0;
  int size = -1;
};

constexpr Axis fixed(i64 extent) { return {extent, -1}; }
constexpr Axis sized(int size) { return {0, size}; }

/// One of the op's sizes. A call's value is `shape[axis] + offset` of the tensor in `slot`, at most `bound`.
/// With no slot, `Op::derive` works it out from the others.
struct SizeSpec {
  std::string_view name{};  ///< The descriptor's field.
  i64 bound = 0;
  int slot = -1;
  std::size_t axis = 0;
  i64 offset = 0;
};

/// A member of the op's arguments struct. One that this problem does not take has a name and nothing else.
struct Slot {
  std::string name{};
  bool used = false;
  Argument argument{};
  std::array<int, Dims::max_rank> size_of_axis{};  ///< -1 where the extent is fixed.
  /// An axis that lies tight on the next one does so in a smaller tensor too; any other keeps its stride.
  std::array<bool, Dims::max_rank> packed{};

  /// Whether the axis's stride follows a size, and so cannot be stamped.
  bool stride_varies(std::size_t axis) const;
  /// A number of elements that divides the axis's stride in every call.
  i64 stride_multiple(std::size_t axis) const;
};

/// The two stages of a plan with constant weights, as bits. A plan that was not prepared does both in each
/// run.
enum class Stage : unsigned { prepare = 1, run = 2, both = 3 };

constexpr bool overlap(Stage a, Stage b) {
  return (static_cast<unsigned>(a) & static_cast<unsigned>(b)) != 0;
}

/// One call, checked: the addresses by slot, and the sizes.
struct Call {
  std::array<void*, max_slots> data{};
  Sizes sizes{};
  std::byte* workspace = nullptr;  ///< Aligned to 256 bytes.
  std::byte* prepared = nullptr;   ///< Where the prepare stage writes; aligned to 256 bytes.
  Stage stage = Stage::both;
  /// Asks the launches to start at the last image. No result depends on that.
  bool backwards = false;
};

class Signature {
 public:
  /// A `constant` is an input of a fixed shape that `Plan::prepare` takes.
  enum Role { input, constant, output };

  /// Sizes and slots are added in the order of the op's enums, sizes first.
  void add_size(const SizeSpec& size) { sizes_.push_back(size); }
  void add(std::string_view name, Role role, DType dtype, const std::vector<Axis>& shape);
  void add_unused(std::string_view name);
  /// Ends the list, with the descriptor's `tensors`. Throws where those are wrong.
  void finish(const TensorLayouts& layouts);
  /// After `finish`: advises a pitch that makes `axis` a multiple of `bytes` long.
  void prefer_pitch(std::size_t slot, std::size_t axis, i64 bytes);

  const std::vector<SizeSpec>& sizes() const { return sizes_; }
  const std::vector<Slot>& slots() const { return slots_; }
  const Slot& slot(std::size_t index) const { return slots_[index]; }
  /// The used slots.
  const std::vector<Argument>& arguments() const { return arguments_; }

  /// Every size at its bound.
  Sizes bounds() const;
  Dims shape(std::size_t slot, const Sizes& sizes) const;
  Dims strides(std::size_t slot, const Sizes& sizes) const;

 private:
  std::vector<SizeSpec> sizes_;
  std::vector<Slot> slots_;
  std::vector<Argument> arguments_;
};

Dims dense_strides(const Dims& shape);
i64 element_count(const Dims& shape);
/// Elements from the first of a view to just past its last; 0 if it is empty.
i64 element_span(const Dims& shape, const Dims& strides);

}  // namespace kstamp::detail
