// Operators that reshape, reorder, cut and join tensors.
#include "graph/onnx/operators.hpp"

namespace kstamp::graph::onnx {
namespace {

Value reshape_op(Call& call) {
  const Value& x = call.in(0);
  bool to_batch = x->follows_batch;
  const Dims target = dims_of(call.read_shape(1, "shape", to_batch));
  const bool keeps_zero = call.flag("allowzero");
  Dims shape = target;
  std::optional<std::size_t> inferred;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    if (target[i] == 0 && !keeps_zero && i < x->shape.size()) shape[i] = x->shape[i];
    if (target[i] != -1) continue;
    expect(!inferred, "the shape {} has more than one -1", to_string(target));
    inferred = i;
    shape[i] = 1;
  }
  const i64 known = count_of(shape);
  if (inferred && known > 0) shape[*inferred] = x->count() / known;
  expect(count_of(shape) == x->count(), "{} cannot be reshaped to {}", to_string(x->shape),
         to_string(target));
  // In a smaller batch the model would keep this first extent, and shrink the inferred one.
  if (inferred && target[0] > 0 && !to_batch && call.builder.has_symbolic_batch && x->follows_batch &&
      x->rank() > 0 && x->extent(0) % call.builder.batch() == 0 && target[0] % call.builder.batch() == 0)
    call.builder.depend_on({0, BatchUse::other});
  return call.builder.reshape(x, shape);
}

Value flatten_op(Call& call) {
  const Value& x = call.in(0);
  const i64 given = call.integer("axis", 1), axis = given == x->rank() ? given : axis_in(given, x->rank());
  Dims shape{1, 1};
  for (i64 i = 0; i < x->rank(); ++i) shape[i < axis ? 0 : 1] *= x->extent(i);
  return call.builder.reshape(x, shape);
}

Value squeeze_op(Call& call) {
  const Value& x = call.in(0);
  const std::optional<List> given = call.list("axes", 1);
  List axes = axes_in(given.value_or(List{}), x->rank());
  for (const i64 axis : axes)
    expect(x->extent(axis) == 1, "axis {} of {} is not of extent 1", axis, to_string(x->shape));
  for (i64 axis = 0; !given && axis < x->rank(); ++axis) {
    if (x->extent(axis) == 1) axes.push_back(axis);
  }
  return call.builder.reshape(x, without_axes(x->shape, axes));
}

Value unsqueeze_op(Call& call) {
  const std::optional<List> axes = call.list("axes", 1);
  expect(axes.has_value(), "its axes are missing");
  return call.builder.reshape(call.in(0), with_new_axes(call.in(0)->shape, *axes));
}

Value transpose_op(Call& call) {
  const Value& x = call.in(0);
  List reversed = axes_from(0, x->rank());
  std::ranges::reverse(reversed);
  const List order = axes_in(call.integers("perm").value_or(reversed), x->rank());
  expect(std::ssize(order) == x->rank(), "its perm has {} axes, but its input has {}", order.size(),
         x->rank());
  return call.builder.permute(x, dims_of(order));
}

/// ONNX clamps the bounds, which are often the largest or least integer.
Range clamped_range(i64 start, i64 end, i64 step, i64 extent) {
  expect(step != 0, "a step is 0");
  if (extent == 0) return {};
  step = std::clamp(step, -extent, extent);
  if (start < 0) start += extent;
  if (end < 0) end += extent;
  const i64 last = step > 0 ? extent : extent - 1;
  start = std::clamp<i64>(start, 0, last);
  end = std::clamp<i64>(end, step > 0 ? 0 : -1, last);
  return {start, step, ceil_div(std::max<i64>(step > 0 ? end - start : start - end, 0), std::abs(step))};
}

Value slice_op(Call& call) {
  const Value& x = call.in(0);
  const List starts = call.read_integers(1, "starts"), ends = call.read_integers(2, "ends");
  const List axes =
      axes_in(call.has(3) ? call.read_integers(3, "axes") : axes_from(0, std::ssize(starts)), x->rank());
  const List steps = call.has(4) ? call.read_integers(4, "steps") : List(starts.size(), 1);
  expect(ends.size() == starts.size() && axes.size() == starts.size() && steps.size() == starts.size(),
         "it has {} starts, {} ends, {} axes and {} steps, but needs as many of each", starts.size(),
         ends.size(), axes.size(), steps.size());
  std::vector<Range> ranges;
  for (const i64 extent : x->shape) ranges.push_back({0, 1, extent});
  for (std::size_t i = 0; i < axes.size(); ++i)
    ranges[static_cast<std::size_t>(axes[i])] =
        clamped_range(starts[i], ends[i], steps[i], x->extent(axes[i]));
  return call.builder.slice(x, ranges);
}

Value split_op(Call& call) {
  const Value& x = call.in(0);
  const i64 axis = axis_in(call.integer("axis", 0), x->rank()), parts = std::ssize(call.wanted);
  expect(call.integer("num_outputs", parts) == parts, "its num_outputs is {}, but it has {} results",
         call.integer("num_outputs", parts), parts);
  List sizes = call.list("split", 1).value_or(List{});
  if (sizes.empty()) {
    const i64 size = ceil_div(x->extent(axis), parts);
    for (i64 i = 0; i < parts; ++i) sizes.push_back(std::clamp<i64>(x->extent(axis) - i * size, 0, size));
  }
  expect(std::ssize(sizes) == parts, "its split has {} sizes, but it has {} results", sizes.size(), parts);
  const Values results = split_along(call.builder, x, axis, sizes);
  call.more_results.assign(results.begin() + 1, results.end());
  return results[0];
}

Value concat_op(Call& call) {
  const i64 axis = axis_in(call.integer("axis"), call.in(0)->rank());
  Values parts;
  for (std::size_t i = 0; i < call.inputs.size(); ++i) parts.push_back(call.in(i));
  return call.builder.concat(parts, axis);
}

Value expand_op(Call& call) {
  const Value& x = call.in(0);
  bool to_batch = call.in(1)->count() >= x->rank();
  const Dims target = dims_of(call.read_shape(1, "shape", to_batch));
  return call.builder.expand(x, broadcast(x->shape, target), to_batch);
}

Value tile_op(Call& call) {
  const Value& x = call.in(0);
  const i64 rank = x->rank();
  bool to_batch = rank > 0 && x->extent(0) == 1;
  const Dims repeats = dims_of(call.read_shape(1, "repeats", to_batch));
  expect(repeats.size() == x->shape.size(), "it has {} repeats, but its input has {} axes", repeats.size(),
         rank);
  count_of(repeats);
  // Axes of extent 1 are repeated by a view, and the others by a copy.
  Dims copied = x->shape, shape = x->shape;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    count_of({shape[i], repeats[i]});
    shape[i] *= repeats[i];
    if (copied[i] != 1) copied[i] = shape[i];
  }
  const Resample wrapped{copied, filled(rank, 1), filled(rank, 0), filled(rank, 1), Border::wrap};
  return call.builder.expand(call.builder.resample(x, wrapped), shape, to_batch);
}

i64 index_in(i64 index, const Value& x, i64 axis) {
  const i64 extent = x->extent(axis);
  expect(index >= -extent && index < extent, "axis {} has {} elements, and no index {}", axis, extent, index);
  return index < 0 ? index + extent : index;
}

Value gather_op(Call& call) {
  const Value& x = call.in(0);
  const i64 axis = axis_in(call.integer("axis", 0), x->rank());
  List indices = call.read_integers(1, "indices");
  for (i64& index : indices) index = index_in(index, x, axis);
  List shape = list_of(without_axes(x->shape, {axis}));
  shape.insert(shape.begin() + axis, call.in(1)->shape.begin(), call.in(1)->shape.end());
  return call.builder.reshape(call.builder.gather(x, axis, indices), dims_of(shape));
}

/// By axis of the input, the coordinate of each point that a `GatherND` reads.
std::vector<List> coordinates_of_points(const Call& call, const Dims& points, i64 batch_axes, i64 depth) {
  const List indices = call.read_integers(1, "indices");
  const Dims strides = dense_strides(points);
  std::vector<List> coordinates(static_cast<std::size_t>(batch_axes + depth));
  for (std::size_t at = 0; at < coordinates.size(); ++at) {
    const auto axis = static_cast<i64>(at);
    for (i64 point = 0; point < std::ssize(indices) / depth; ++point) {
      const i64 index = axis < batch_axes
                            ? point / strides[at] % points[at]
                            : indices[static_cast<std::size_t>(point * depth + axis - batch_axes)];
      coordinates[at].push_back(index_in(index, call.in(0), axis));
    }
  }
  return coordinates;
}

/// Whether the first coordinate is the same within each row of `width` points, and the others in every row.
bool forms_grid(const std::vector<List>& coordinates, std::size_t width) {
  for (std::size_t at = 0; at < coordinates.size(); ++at) {
    const List& list = coordinates[at];
    for (std::size_t i = 0; i < list.size(); ++i) {
      if (list[i] != list[at == 0 ? i - i % width : i % width]) return false;
    }
  }
  return true;
}

/// Points that form a grid, as the windows of an adaptive pool do, are gathered along one axis at a time,
/// which takes far fewer slices.
Value gather_nd_op(Call& call) {
  Builder& b = call.builder;
  Value x = call.in(0);
  const Value& indices = call.in(1);
  const i64 batch_axes = call.integer("batch_dims", 0);
  const i64 depth = indices->rank() > 0 ? indices->extent(indices->rank() - 1) : 0;
  expect(batch_axes >= 0 && batch_axes < indices->rank() && depth >= 1 && depth <= x->rank() - batch_axes &&
             std::equal(x->shape.begin(), x->shape.begin() + batch_axes, indices->shape.begin()),
         "the indices {} do not fit the input {} with {} batch axes", to_string(indices->shape),
         to_string(x->shape), batch_axes);
  const Dims points = without_axes(indices->shape, {indices->rank() - 1});
  List shape = list_of(points);
  shape.insert(shape.end(), x->shape.begin() + batch_axes + depth, x->shape.end());
  if (count_of(dims_of(shape)) == 0) return Builder::constant(x->type, dims_of(shape), Numbers{});

  std::vector<List> left = coordinates_of_points(call, points, batch_axes, depth);
  const Dims widths = dense_strides(points);
  i64 axis = 0;
  for (; left.size() > 1; left.erase(left.begin())) {
    const auto* width = std::ranges::find_if(widths, [&](i64 each) {
      return each <= std::ssize(left[0]) && forms_grid(left, static_cast<std::size_t>(each));
    });
    if (width != widths.end()) {
      List rows;
      for (std::size_t i = 0; i < left[0].size(); i += static_cast<std::size_t>(*width))
        rows.push_back(left[0][i]);
      x = b.gather(x, axis++, rows);
      for (List& list : left) list.resize(static_cast<std::size_t>(*width));
    } else {
      for (std::size_t i = 0; i < left[0].size(); ++i) left[1][i] += left[0][i] * x->extent(axis + 1);
      Dims merged = without_axes(x->shape, {axis});
      merged[static_cast<std::size_t>(axis)] *= x->extent(axis);
      x = b.reshape(x, merged);
    }
  }
  return b.reshape(b.gather(x, axis, left[0]), dims_of(shape));
}

i64 block_size(const Call& call) {
  const i64 block = call.integer("blocksize");
  expect(call.in(0)->rank() == 4, "its input is {}, but must be [N, C, H, W]", to_string(call.in(0)->shape));
  expect(block >= 1 && block <= 1 << 14, "its blocksize is {}, but must be from 1 to {}", block, 1 << 14);
  return block;
}

Value depth_to_space_op(Call& call) {
  Builder& b = call.builder;
  const i64 block = block_size(call);
  const Value& x = call.in(0);
  const i64 n = x->extent(0), c = x->extent(1) / (block * block), h = x->extent(2), w = x->extent(3);
  expect(c * block * block == x->extent(1), "{} channels are no whole blocks of {} by {}", x->extent(1),
         block, block);
  const Value moved = call.string("mode", "DCR") == "DCR"
                          ? b.permute(b.reshape(x, {n, block, block, c, h, w}), {0, 3, 4, 1, 5, 2})
                          : b.permute(b.reshape(x, {n, c, block, block, h, w}), {0, 1, 4, 2, 5, 3});
  return b.reshape(moved, {n, c, h * block, w * block});
}

Value space_to_depth_op(Call& call) {
  Builder& b = call.builder;
  const i64 block = block_size(call);
  const Value& x = call.in(0);
  const i64 n = x->extent(0), c = x->extent(1), h = x->extent(2) / block, w = x->extent(3) / block;
  expect(h * block == x->extent(2) && w * block == x->extent(3),
         "the image {} is no whole blocks of {} by {}", to_string(x->shape), block, block);
  const Dims order = call.string("mode", "DCR") == "DCR" ? Dims{0, 3, 5, 1, 2, 4} : Dims{0, 1, 3, 5, 2, 4};
  const Value moved = b.permute(b.reshape(x, {n, c, h, block, w, block}), order);
  return b.reshape(moved, {n, c * block * block, h, w});
}

constexpr Operator view_table[] = {
    {"Concat", any_number, "axis", concat_op},
    {"DepthToSpace", 1, "blocksize mode=DCR|CRD", depth_to_space_op},
    {"Expand", 2, "", expand_op},
    {"Flatten", 1, "axis", flatten_op},
    {"Gather", 2, "axis", gather_op},
    {"GatherND", 2, "batch_dims", gather_nd_op},
    {"Reshape", 2, "allowzero", reshape_op},
    {"Slice", 5, "", slice_op},
    {"SpaceToDepth", 1, "blocksize mode=DCR|CRD", space_to_depth_op},
    {"Split", 2, "axis num_outputs split", split_op},
    {"Squeeze", 2, "axes", squeeze_op},
    {"Tile", 2, "", tile_op},
    {"Transpose", 1, "perm", transpose_op},
    {"Unsqueeze", 2, "axes", unsqueeze_op},
};

}  // namespace

Dims without_axes(const Dims& shape, const List& axes) {
  Dims result;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    if (std::ranges::count(axes, static_cast<i64>(i)) == 0) result.push_back(shape[i]);
  }
  return result;
}

Dims with_new_axes(const Dims& shape, const List& axes) {
  Dims result = filled(std::ssize(shape) + std::ssize(axes), 1);
  const List added = axes_in(axes, std::ssize(result));
  for (std::size_t i = 0, next = 0; i < result.size(); ++i) {
    if (std::ranges::count(added, static_cast<i64>(i)) == 0) result[i] = shape[next++];
  }
  return result;
}

Values split_along(Builder& builder, const Value& x, i64 axis, const List& sizes) {
  const i64 extent = x->extent(axis);
  Values parts;
  i64 start = 0;
  for (const i64 size : sizes) {
    expect(size >= 0 && size <= extent - start, "its part of {} from {} leaves an axis of {}", size, start,
           extent);
    parts.push_back(builder.slice(x, axis, {start, 1, size}));
    start += size;
  }
  expect(start == extent, "its parts add up to {}, but the axis has {}", start, extent);
  return parts;
}

std::span<const Operator> view_operators() { return view_table; }

}  // namespace kstamp::graph::onnx
