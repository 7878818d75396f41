// Convolutions, matrix products, pools and RoI operators.
#include "graph/onnx/operators.hpp"

namespace kstamp::graph::onnx {
namespace {

i64 spatial_axes(const Value& x) {
  expect(x->rank() >= 3, "its input is {}, but needs a batch, channels and spatial axes",
         to_string(x->shape));
  if (x->rank() > 5) refuse("its input {} has more than three spatial axes", to_string(x->shape));
  if (x->count() == 0 || std::ranges::max(x->shape) > max_int32)
    refuse("its input is {}, but extents must be from 1 to {}", to_string(x->shape), max_int32);
  return x->rank() - 2;
}

void check_values(std::string_view name, const List& list, i64 count, i64 least) {
  expect(std::ssize(list) == count, "its {} has {} values, but needs {}", name, list.size(), count);
  for (const i64 value : list)
    expect(value >= least && value <= max_int32, "its {} holds {}, which is not from {} to {}", name, value,
           least, max_int32);
}

/// An attribute whose values are all `least` by default.
List list_attribute(const Call& call, std::string_view name, i64 count, i64 least) {
  List list = call.integers(name).value_or(List(static_cast<std::size_t>(count), least));
  check_values(name, list, count, least);
  return list;
}

i64 window_reach(const Window& window, std::size_t axis) {
  return window.dilation[axis] * (window.kernel[axis] - 1) + 1;
}

bool pads_to_same(const Call& call) { return call.string("auto_pad", "NOTSET").starts_with("SAME"); }

/// An odd total leaves the extra pixel at the end for SAME_UPPER, and otherwise at the start.
void share_padding(const Call& call, Window& window, std::size_t axis, i64 total) {
  window.padding[axis] = call.string("auto_pad", "NOTSET") == "SAME_UPPER" ? total / 2 : total - total / 2;
  window.padding_end[axis] = total - window.padding[axis];
}

/// With the pads as the attribute gives them.
Window stated_window(const Call& call, const List& kernel) {
  const i64 rank = spatial_axes(call.floats(0));
  check_values("kernel", kernel, rank, 1);
  const List pads = list_attribute(call, "pads", 2 * rank, 0);
  expect(call.string("auto_pad", "NOTSET") == "NOTSET" || std::ranges::max(pads) == 0,
         "it has both pads and auto_pad");
  return {dims_of(kernel), dims_of(list_attribute(call, "strides", rank, 1)),
          dims_of({pads.begin(), pads.begin() + rank}), dims_of({pads.begin() + rank, pads.end()}),
          dims_of(list_attribute(call, "dilations", rank, 1))};
}

Window sliding_window(const Call& call, const List& kernel) {
  Window window = stated_window(call, kernel);
  for (std::size_t i = 0; pads_to_same(call) && i < kernel.size(); ++i) {
    const i64 extent = call.in(0)->shape[2 + i], last = (extent - 1) / window.stride[i] * window.stride[i];
    share_padding(call, window, i, std::max<i64>(last + window_reach(window, i) - extent, 0));
  }
  return window;
}

List filter_kernel(const Call& call) {
  call.same_types();
  const Dims &image = call.in(0)->shape, &weight = call.in(1)->shape;
  spatial_axes(call.in(0));
  expect(weight.size() == image.size(), "the weight {} does not fit the input {}", to_string(weight),
         to_string(image));
  List kernel(weight.begin() + 2, weight.end());
  expect(call.integers("kernel_shape").value_or(kernel) == kernel,
         "its kernel_shape is not that of the weight {}", to_string(weight));
  return kernel;
}

Value with_bias(const Call& call, const Value& y) {
  if (!call.has(2)) return y;
  return call.builder.apply(Function::add, {y, per_channel(call.builder, call.in(2), y, "bias")});
}

Value conv_op(Call& call) {
  const Conv conv{sliding_window(call, filter_kernel(call)), call.integer("group", 1)};
  return with_bias(call, call.builder.add(conv, {call.in(0), call.in(1)}));
}

Value conv_transpose_op(Call& call) {
  const Value& x = call.in(0);
  const i64 rank = spatial_axes(x);
  ConvTranspose op{stated_window(call, filter_kernel(call)),
                   dims_of(list_attribute(call, "output_padding", rank, 0)), call.integer("group", 1)};
  std::optional<List> output = call.integers("output_shape");
  if (output) {
    if (std::ssize(*output) == x->rank()) output->erase(output->begin(), output->begin() + 2);
    check_values("output_shape", *output, rank, 1);
  }
  Window& window = op.window;
  for (std::size_t i = 0; (output || pads_to_same(call)) && i < window.kernel.size(); ++i) {
    const i64 extent = x->shape[2 + i], wanted = output ? (*output)[i] : extent * window.stride[i];
    const i64 total =
        (extent - 1) * window.stride[i] - wanted + window_reach(window, i) + op.output_padding[i];
    share_padding(call, window, i, std::max<i64>(total, 0));
    op.output_padding[i] -= std::min<i64>(total, 0);
  }
  return with_bias(call, call.builder.add(op, {x, call.in(1)}));
}

Value last_axes_swapped(Builder& b, const Value& x) {
  List order = axes_from(0, x->rank());
  if (order.size() >= 2) std::swap(order.back(), order[order.size() - 2]);
  return b.permute(x, dims_of(order));
}

/// `x` has any number of row axes, and `weight` is `[out_features, in_features]`.
Value linear_of(Builder& b, const Value& x, const Value& weight) {
  expect(x->rank() >= 1 && x->extent(x->rank() - 1) == weight->extent(1),
         "rows of {} do not fit a matrix of {} by {}", to_string(x->shape), weight->extent(1),
         weight->extent(0));
  Dims rows = x->shape, result = x->shape;
  result[result.size() - 1] = weight->extent(0);
  if (x->rank() == 1) rows = with_rank(rows, 2);
  if (x->rank() == 6) rows = {rows[0], rows[1] * rows[2], rows[3], rows[4], rows[5]};
  return b.reshape(b.add(Linear{}, {b.reshape(x, rows), weight}), result);
}

Value gemm_op(Call& call) {
  Builder& b = call.builder;
  call.same_types();
  const Value &left = call.floats(0), &right = call.in(1);
  expect(right->rank() == 2, "its second input is {}, but must be a matrix", to_string(right->shape));
  Value y = linear_of(b, call.flag("transA") ? last_axes_swapped(b, left) : left,
                      call.flag("transB") ? right : last_axes_swapped(b, right));
  const double alpha = call.real("alpha", 1), beta = call.real("beta", 1);
  if (alpha != 1) y = b.apply(Function::mul, {y, alpha});
  if (!call.has(2) || beta == 0) return y;
  Value bias = call.in(2);
  expect(broadcast(y->shape, bias->shape) == y->shape, "the bias {} does not broadcast to {}",
         to_string(bias->shape), to_string(y->shape));
  if (beta != 1) bias = b.apply(Function::mul, {bias, beta});
  return b.apply(Function::add, {y, bias});
}

Value mat_mul_op(Call& call) {
  Builder& b = call.builder;
  call.same_types();
  const Value &left = call.floats(0), &right = call.in(1);
  const i64 rank = right->rank();
  expect(left->rank() >= 1 && rank >= 1, "its inputs must have an axis each");
  const i64 depth = right->extent(std::max<i64>(rank - 2, 0)),
            columns = rank == 1 ? 1 : right->extent(rank - 1);
  expect(left->extent(left->rank() - 1) == depth, "{} cannot be multiplied by {}", to_string(left->shape),
         to_string(right->shape));

  const auto stack_of = [](const Value& x) { return without_axes(x->shape, {x->rank() - 2, x->rank() - 1}); };
  Dims shape = broadcast(stack_of(left), stack_of(right));
  if (left->rank() > 1) shape.push_back(left->extent(left->rank() - 2));
  if (rank > 1) shape.push_back(columns);
  if (count_of(stack_of(right)) == 1)
    return b.reshape(linear_of(b, left, last_axes_swapped(b, b.reshape(right, {depth, columns}))), shape);
  if (columns != 1)
    throw ShapedRefusal("its second input is a stack of matrices, as in attention, but must be one matrix",
                        left->type, shape);
  // A stack of vectors, as in global context blocks, makes weighted sums.
  const Value row = b.reshape(right, with_new_axes(without_axes(right->shape, {rank - 1}), {-2}));
  const Value products = b.apply(Function::mul, {b.cast(left, Type::f32), row});
  return b.cast(b.reshape(b.add(Reduce{{products->rank() - 1}, Reduction::sum}, {products}), shape),
                left->type);
}

Pool pool_of(const Call& call, bool is_max) {
  const std::optional<List> kernel = call.integers("kernel_shape");
  expect(kernel.has_value(), "its attribute \"kernel_shape\" is missing");
  // With auto_pad, ONNX's formulas give one output size for both values of ceil_mode.
  const bool ceil_mode = call.flag("ceil_mode") && call.string("auto_pad", "NOTSET") == "NOTSET";
  return {is_max, sliding_window(call, *kernel), ceil_mode};
}

/// How far the last window reaches past the padding, as it may with ceil_mode.
i64 overhang(const Pool& pool, const Value& x, std::size_t axis) {
  const Window& w = pool.window;
  const i64 end = x->shape[2 + axis] + w.padding[axis],
            room = end + w.padding_end[axis] - window_reach(w, axis);
  const i64 last = -floor_div(-room, w.stride[axis]) * w.stride[axis];
  return pool.ceil_mode && last >= 0 && last < end ? last - room : 0;
}

Value max_pool_op(Call& call) {
  if (call.wants(1)) refuse("its Indices are read, but only the maxima are supported");
  return call.builder.add(pool_of(call, true), {call.in(0)});
}

Value average_pool_op(Call& call) {
  Pool pool = pool_of(call, false);
  pool.count_include_pad = call.flag("count_include_pad");
  // ONNX's reference counts the overhang, and PyTorch does not. PyTorch decides for the pools that it has.
  const bool is_dilated = std::ranges::max(pool.window.dilation) > 1;
  for (std::size_t i = 0; i < pool.window.kernel.size(); ++i) {
    if (is_dilated && pool.count_include_pad && overhang(pool, call.in(0), i) > 0)
      refuse(
          "a dilated window passes the padding with count_include_pad, and runtimes disagree on its divisor");
  }
  return call.builder.add(pool, {call.in(0)});
}

Value lp_pool_op(Call& call) {
  Builder& b = call.builder;
  const Value& x = call.in(0);
  const double p = real(call.integer("p", 2));
  expect(p > 0, "its p is {}, but must be positive", p);
  Pool pool = pool_of(call, false);
  Window& w = pool.window;
  double taps = 1;
  for (std::size_t i = 0; i < w.kernel.size(); ++i) {
    taps *= real(w.kernel[i]);
    // The mean must divide every window by all its taps.
    w.padding_end[i] += overhang(pool, x, i);
  }
  const Value mean = b.add(pool, {power(b, b.apply(Function::abs, {b.cast(x, Type::f32)}), p)});
  return b.cast(power(b, b.apply(Function::mul, {mean, taps}), 1 / p), x->type);
}

Value lrn_op(Call& call) {
  Builder& b = call.builder;
  const Value& x = call.floats(0);
  const i64 size = call.integer("size");
  check_values("size", {size}, 1, 1);
  expect(x->rank() >= 2, "its input is {}, but needs a batch and channels", to_string(x->shape));
  // The channels become the rows of an image with one channel, which is pooled.
  const Dims image{x->extent(0), 1, x->extent(1), count_of(without_axes(x->shape, {0, 1}))};
  const Window window{{size, 1}, {1, 1}, {(size - 1) / 2, 0}, {size / 2, 0}, {1, 1}};
  const Value mean = b.add(Pool{false, window}, {b.reshape(power(b, b.cast(x, Type::f32), 2), image)});
  const Value scaled = b.apply(Function::mul, {b.reshape(mean, x->shape), call.real("alpha", 1e-4)});
  const Value base = b.apply(Function::add, {scaled, call.real("bias", 1)});
  return b.apply(Function::div, {x, power(b, base, call.real("beta", 0.75))});
}

Value roi_align_op(Call& call) {
  Builder& b = call.builder;
  const Value &boxes = call.floats(1), &images = call.in(2);
  expect(boxes->rank() == 2 && boxes->extent(1) == 4 && images->shape == Dims{boxes->extent(0)},
         "its rois and batch_indices are {} and {}, but must be [R, 4] and [R]", to_string(boxes->shape),
         to_string(images->shape));
  const Value column = b.cast(b.reshape(images, {boxes->extent(0), 1}), Type::f32);
  const i64 samples = call.integer("sampling_ratio", 0);
  check_values("sampling_ratio", {std::max<i64>(samples, 0)}, 1, 0);
  const std::string_view mode =
      call.string("coordinate_transformation_mode", call.opset < 16 ? "output_half_pixel" : "half_pixel");
  const Roi roi{true,
                {call.integer("output_height", 1), call.integer("output_width", 1)},
                call.real("spatial_scale", 1),
                samples > 0 ? samples : -1,
                mode == "half_pixel"};
  return b.add(roi, {call.floats(0), b.concat({column, b.cast(boxes, Type::f32)}, 1)});
}

Value max_roi_pool_op(Call& call) {
  const List pooled = call.integers("pooled_shape").value_or(List{});
  check_values("pooled_shape", pooled, 2, 1);
  const Roi roi{false, dims_of(pooled), call.real("spatial_scale", 1)};
  return call.builder.add(roi, {call.floats(0), call.builder.cast(call.floats(1), Type::f32)});
}

/// As PyTorch's function, since ONNX has no such operator. Inputs: the table, indices, offsets and weights.
Value embedding_bag_op(Call& call) {
  const std::string_view mode = call.string("mode", "sum");
  EmbeddingBags bags{.tables = {{call.has(2)}},
                     .mode = mode == "sum"    ? BagMode::sum
                             : mode == "mean" ? BagMode::mean
                                              : BagMode::max,
                     .has_weights = call.has(3),
                     .include_last_offset = call.flag("include_last_offset")};
  if (call.find("padding_idx") != nullptr) bags.tables[0].padding_idx = call.integer("padding_idx");
  Values inputs{call.floats(0), call.in(1)};
  if (call.has(2)) inputs.push_back(call.in(2));
  if (call.has(3)) inputs.push_back(call.floats(3));
  return call.builder.add(bags, inputs);
}

#define KSTAMP_WINDOW "auto_pad=NOTSET|SAME_UPPER|SAME_LOWER|VALID dilations kernel_shape pads strides "
// MaxPool's `storage_order` concerns only its Indices.
constexpr Operator layer_table[] = {
    {"AveragePool", 1, KSTAMP_WINDOW "ceil_mode count_include_pad", average_pool_op},
    {"Conv", 3, KSTAMP_WINDOW "group", conv_op},
    {"ConvTranspose", 3, KSTAMP_WINDOW "group output_padding output_shape", conv_transpose_op},
    {"EmbeddingBag", 4, "include_last_offset mode=sum|mean|max padding_idx", embedding_bag_op},
    {"Gemm", 3, "alpha beta transA transB", gemm_op},
    {"LRN", 1, "alpha beta bias size", lrn_op},
    {"LpPool", 1, KSTAMP_WINDOW "ceil_mode p", lp_pool_op},
    {"MatMul", 2, "", mat_mul_op},
    {"MaxPool", 1, KSTAMP_WINDOW "ceil_mode storage_order", max_pool_op},
    {"MaxRoiPool", 2, "pooled_shape spatial_scale", max_roi_pool_op},
    {"RoiAlign", 3,
     "coordinate_transformation_mode=half_pixel|output_half_pixel mode=avg output_height output_width "
     "sampling_ratio spatial_scale",
     roi_align_op},
};
#undef KSTAMP_WINDOW

}  // namespace

Value per_channel(Builder& builder, const Value& vector, const Value& x, std::string_view role) {
  const i64 channels = x->rank() >= 2 ? x->extent(1) : 1;
  expect(vector->shape == Dims{channels}, "its {} is {}, but must be [{}]", role, to_string(vector->shape),
         channels);
  Dims shape = filled(x->rank(), 1);
  if (x->rank() >= 2) shape[1] = channels;
  return builder.reshape(vector, shape);
}

std::span<const Operator> layer_operators() { return layer_table; }

}  // namespace kstamp::graph::onnx
