// The strategy of templates/pointwise/transpose.cu.
#include <algorithm>

#include "ops/pointwise/stamped.hpp"
#include "ops/pointwise/strategies.hpp"
#include "plan/streaming.hpp"

namespace kstamp::detail::pointwise {
namespace {

/// The side of equal tiles of about `most` elements that cover an axis: whole sectors, unless one tile does.
i64 tile_side(i64 extent, i64 most, i64 vector) {
  constexpr i64 sector = 16;
  if (extent <= most) return round_up(extent, vector);
  return round_up(ceil_div(extent, ceil_div(extent, most)), sector);
}

class Transpose final : public Strategy {
 public:
  Transpose(const Nest& nest, const Target& target)
      : nest_(nest), target_(target), across_(nest.inner()), load_axes_(nest.tensors.size(), nest.inner()) {
    // More would leave room for too few blocks. The rest are gathered.
    constexpr std::size_t most_staged = 4;
    for (std::size_t i = input_tensor; i < nest.tensors.size() && staged_.size() < most_staged; ++i) {
      if (std::abs(nest.axes.back().strides[i]) <= 1) continue;
      for (std::size_t axis = 0; axis < nest.inner() && staged_.empty(); ++axis) {
        if (nest.axes[axis].strides[i] == 1) across_ = axis;
      }
      if (nest.axes[across_].strides[i] != 1) continue;
      staged_.push_back(i);
      load_axes_[i] = across_;
    }
  }

  std::string_view name() const override { return "transpose"; }

  std::string refusal() const override {
    return staged_.empty() ? "needs an input that is contiguous along another axis than the output" : "";
  }

  /// `direct` coalesces as well where one vector is a whole row, or where a few warps cover the whole plane.
  bool recommended() const override {
    const i64 inner = nest_.extent(nest_.inner());
    return inner > natural_vector(nest_) && real(inner) * real(across_extent()) >= 512;
  }

  std::vector<TileAxis> axes() const override {
    return {{"THREADS", {256, 128}}, {"TILE_ELEMENTS", {4096, 2048, 1024}}};
  }

  double cost(TileValues& tile, Rejection reject) const override {
    if (!is_block_size(tile[threads_at])) return reject("THREADS must be a multiple of 32, and at most 1024");
    if (tile[elements_at] < 256 || tile[elements_at] > 64 * tile[threads_at])
      return reject("TILE_ELEMENTS must be at least 256, and at most 64 for each thread");
    const Shape shape = shape_of(tile);
    if (shape.shared_bytes > target_.shared_per_block)
      return reject("the tile needs {} bytes of shared memory", shape.shared_bytes);

    const double per_thread = real(shape.inner * shape.across) / tile[threads_at];
    double registers = 0;
    double per_element = 20.0 / natural_vector(nest_) + 2 * static_cast<double>(nest_.epilogue.node_count()) +
                         8 * nest_.epilogue.transcendental_cost();
    for (const std::size_t i : staged_) {
      const i64 width = nest_.vector_width(i, across_);
      registers += per_thread / real(width) * real(ceil_div(width * nest_.tensors[i].element_bytes(), 4));
      per_element += 2 + 12.0 / real(width);
    }
    return streaming_microseconds(
        {.bytes = nest_.bytes(),
         .threads = real(count_tiles(nest_, nest_.extent(0), across_, shape)) * tile[threads_at],
         .registers = 24 + registers,
         .instructions = 60 + per_thread * per_element},
        target_);
  }

  Recipe recipe(const TileValues& tile) const override {
    const Shape shape = shape_of(tile);
    Launch launch{
        {jit::Template::builtin("pointwise/transpose.cu"), "pointwise", nest_constants(nest_, load_axes_)},
        {.block = {static_cast<std::uint32_t>(tile[threads_at])},
         .shared_bytes = static_cast<std::uint32_t>(shape.shared_bytes),
         .overlap_prior = true},
        [&nest = nest_, across = across_, shape](const Call& call, Binding& binding) {
          const PointwiseParams params = nest_params(nest, call);
          binding.pass(params);
          binding.set_grid(count_tiles(nest, params.outer_extent, across, shape));
        }};
    launch.kernel.constants.insert(launch.kernel.constants.end(),
                                   {{"VECTOR", natural_vector(nest_)},
                                    int_constant("ACROSS", static_cast<i64>(across_)),
                                    int_constant("TILE_INNER", shape.inner),
                                    int_constant("TILE_ACROSS", shape.across),
                                    {"STAGE_OFFSETS", per_axis_type(shape.offsets)},
                                    {"STAGE_PITCHES", per_axis_type(shape.pitches)}});
    stamp_tile(tile, launch.kernel);
    return {.launches = {std::move(launch)}, .precision = nest_.precision()};
  }

 private:
  enum { threads_at, elements_at };

  /// A tile, and where each input's lies in shared memory.
  struct Shape {
    i64 inner = 0;
    i64 across = 0;
    std::vector<i64> offsets{};
    std::vector<i64> pitches{};
    i64 shared_bytes = 0;
  };

  static i64 count_tiles(const Nest& nest, i64 outer_extent, std::size_t across, const Shape& shape) {
    i64 count = 1;
    for (std::size_t axis = 0; axis < nest.axes.size(); ++axis) {
      const i64 side = axis == nest.inner() ? shape.inner : axis == across ? shape.across : 1;
      count *= ceil_div(axis == 0 ? outer_extent : nest.extent(axis), side);
    }
    return count;
  }

  /// The batch must not change the kernel, so axis 0 counts as long.
  i64 across_extent() const { return across_ == 0 ? i64{1} << 20 : nest_.extent(across_); }

  Shape shape_of(const TileValues& tile) const {
    const i64 elements = tile[elements_at];
    const i64 vector = natural_vector(nest_);
    const i64 inner_extent = nest_.extent(nest_.inner());
    i64 width = 1;
    for (const std::size_t i : staged_) width = std::max(width, nest_.vector_width(i, across_));

    // About square, unless one of the axes is short.
    Shape shape{.inner = tile_side(inner_extent, elements >= 2048 ? 64 : 32, vector)};
    const auto room = [&](i64 other) { return std::max<i64>(elements / other / 16, 1) * 16; };
    shape.across = tile_side(across_extent(), room(shape.inner), width);
    shape.inner = tile_side(inner_extent, room(shape.across), vector);

    shape.offsets.resize(nest_.tensors.size() - input_tensor);
    shape.pitches = shape.offsets;
    for (const std::size_t i : staged_) {
      const i64 bytes = nest_.tensors[i].element_bytes();
      // An odd number of accesses, each at least a bank wide.
      const i64 access = std::max(nest_.vector_width(i, across_), ceil_div(4, bytes));
      const i64 pitch = (ceil_div(vector * shape.across, access) | 1) * access;
      shape.offsets[i - input_tensor] = shape.shared_bytes;
      shape.pitches[i - input_tensor] = pitch;
      shape.shared_bytes += round_up(shape.inner / vector * pitch * bytes, 16);
    }
    return shape;
  }

  const Nest& nest_;
  const Target& target_;
  std::size_t across_;  ///< The axis along which the staged inputs are contiguous.
  std::vector<std::size_t> load_axes_;
  std::vector<std::size_t> staged_;
};

}  // namespace

std::unique_ptr<Strategy> make_transpose(const Nest& nest, const Target& target) {
  return std::make_unique<Transpose>(nest, target);
}

}  // namespace kstamp::detail::pointwise
