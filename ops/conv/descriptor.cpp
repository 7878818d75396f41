#include "ops/conv/descriptor.hpp"

#include <algorithm>
#include <bit>

#include "base/json.hpp"
#include "plan/epilogue_op.hpp"

namespace kstamp::detail::conv {
namespace {

void check_range(std::string_view field, i64 value, i64 least, const std::string& shown) {
  if (value < least) reject_field(field, "is {}, but must be at least {}", shown, least);
  if (value > max_extent) reject_field(field, "is {}, but must be at most {}", shown, max_extent);
}

Triple to_triple(const Dims& values, i64 filler) {
  Triple triple{filler, filler, filler};
  std::copy(values.begin(), values.end(), triple.end() - values.size());
  return triple;
}

/// The axes of an image or weight tensor, in its layout's order.
std::vector<Axis> in_layout(Layout layout, Axis outer, std::vector<Axis> spatial, i64 channels) {
  spatial.insert(layout == Layout::channels_last ? spatial.end() : spatial.begin(), fixed(channels));
  spatial.insert(spatial.begin(), outer);
  return spatial;
}

/// The slot of the argument of that name, or else of its gradient; -1 if there is neither.
int slot_named(const Signature& signature, const std::string& name) {
  const std::vector<Slot>& slots = signature.slots();
  for (const std::string& wanted : {name, "grad_" + name}) {
    const auto found =
        std::ranges::find_if(slots, [&](const Slot& slot) { return slot.used && slot.name == wanted; });
    if (found != slots.end()) return static_cast<int>(found - slots.begin());
  }
  return -1;
}

/// Where the argument of that name, or its gradient, lies.
Operand make_operand(const Signature& signature, const std::string& name, Layout layout, std::size_t rank) {
  Operand operand{.extent = {1, 1, 1, 1, 1}};
  const int index = slot_named(signature, name);
  if (index < 0) return operand;
  operand.slot = index;
  const Slot& slot = signature.slot(static_cast<std::size_t>(index));
  const Argument& argument = slot.argument;
  operand.align = argument.align;
  operand.is_constant = argument.is_constant;
  operand.element_bytes = static_cast<i64>(size_of(argument.dtype));
  const std::size_t first_spatial = layout == Layout::channels_last ? 1 : 2;
  const auto own_axis = [&](std::size_t axis) -> std::size_t {
    // A broadcast tensor is [1], [K] or [N, K], and a linear layer's tensors may be matrices.
    if (argument.shape.size() <= 2 && axis + 1 == argument.shape.size()) return channel_axis;
    if (axis == 0) return outer_axis;
    const bool is_spatial = axis >= first_spatial && axis < first_spatial + rank;
    return is_spatial ? width_axis + 1 + axis - first_spatial - rank : channel_axis;
  };
  for (std::size_t axis = 0; axis < argument.shape.size(); ++axis) {
    const std::size_t own = own_axis(axis);
    operand.extent[own] = argument.shape[axis];
    if (own != outer_axis && own != channel_axis && argument.shape[axis] == 1) continue;
    operand.stride[own] = argument.strides[axis];
    operand.stride_multiple[own] = slot.stride_multiple(axis);
    for (std::size_t inner = axis + 1; inner < argument.shape.size() && slot.packed[inner - 1]; ++inner) {
      if (slot.size_of_axis[inner] >= 0) operand.follows[own] |= 1U << (own_axis(inner) - depth_axis);
    }
  }
  return operand;
}

void add_arguments(const ConvDescriptor& d, const Geometry& g, const Epilogue& epilogue,
                   const Epilogue& prologue, Pass pass, Signature& signature) {
  const std::size_t first_axis = 3 - d.input.size();
  const std::size_t first_spatial = d.layout == Layout::channels_last ? 1 : 2;
  // Several inputs can give one output, so sizes are read from the input, even where it is what is written.
  constexpr int grad_input_slot = 3;
  const int sizing_slot = pass == Pass::data_gradient ? grad_input_slot : input_slot;
  signature.add_size({pass == Pass::linear ? "rows" : "batch", g.batch, sizing_slot, 0});
  for (std::size_t axis = 0; axis < 3; ++axis) {
    const bool from_tensor = g.dynamic && axis >= first_axis;
    signature.add_size(
        {"input", g.in[axis], from_tensor ? sizing_slot : -1, first_spatial + axis - first_axis});
  }
  for (std::size_t axis = 0; axis < 3; ++axis) signature.add_size({"output", g.out[axis]});

  std::vector<Axis> in;
  std::vector<Axis> out;
  std::vector<Axis> taps;
  for (std::size_t axis = first_axis; axis < 3; ++axis) {
    in.push_back(g.dynamic ? sized(first_in_size + static_cast<int>(axis)) : fixed(g.in[axis]));
    out.push_back(g.dynamic ? sized(first_out_size + static_cast<int>(axis)) : fixed(g.out[axis]));
    if (pass != Pass::linear) taps.push_back(fixed(g.kernel[axis]));
  }
  const std::vector<Axis> output_shape = in_layout(d.layout, sized(batch_size), out, g.out_channels);
  const std::vector<Axis> input_shape = in_layout(d.layout, sized(batch_size), in, g.in_channels);
  const std::vector<Axis> weight_shape = pass == Pass::transposed
                                             ? in_layout(d.layout, fixed(g.in_channels), taps, g.group_out())
                                             : in_layout(d.layout, fixed(g.out_channels), taps, g.group_in());
  if (pass == Pass::forward || pass == Pass::linear || pass == Pass::transposed) {
    signature.add("input", Signature::input, g.dtype, input_shape);
    signature.add("weight", Signature::constant, g.dtype, weight_shape);
    add_result_slots(signature, epilogue, g.output_dtype, output_shape,
                     d.layout == Layout::channels_last ? output_shape.size() - 1 : 1, prologue.tensors(),
                     g.in_channels);
    d.mean_dtype ? signature.add("output_mean", Signature::output, *d.mean_dtype,
                                 {sized(batch_size), fixed(g.out_channels)})
                 : signature.add_unused("output_mean");
  } else if (pass == Pass::data_gradient) {
    signature.add("grad_output", Signature::input, g.dtype, output_shape);
    signature.add("weight", Signature::constant, g.dtype, weight_shape);
    // The launch that flips the filter copies the bias too.
    d.epilogue.empty() ? signature.add_unused("bias")
                       : signature.add("bias", Signature::constant, g.dtype, {fixed(g.in_channels)});
    signature.add("grad_input", Signature::output, g.dtype, input_shape);
  } else if (pass == Pass::pooling) {
    signature.add("input", Signature::input, g.dtype, input_shape);
    signature.add("output", Signature::output, g.dtype, output_shape);
  } else {
    signature.add("input", Signature::input, g.dtype, input_shape);
    signature.add("grad_output", Signature::input, g.dtype, output_shape);
    signature.add("grad_weight", Signature::output, g.dtype, weight_shape);
  }
  signature.finish(d.tensors);

  // A channels-first filter row is too short for a pitch to help, as is a group's share of the channels.
  const bool helps_weight = d.layout == Layout::channels_last && g.groups == 1;
  for (std::size_t i = 0; i < signature.slots().size(); ++i) {
    const Slot& slot = signature.slot(i);
    const std::size_t axes = slot.argument.shape.size();
    if (axes > (pass == Pass::linear ? 1 : 2) && (helps_weight || !slot.name.ends_with("weight")))
      signature.prefer_pitch(i, axes - 1, 16);
  }
}

void check_prologue(const Epilogue& prologue, const Epilogue& epilogue) {
  for (const ExpressionOperand& tensor : prologue.tensors()) {
    if (tensor.broadcast == Broadcast::element) {
      reject_field("prologue",
                   "reads {} for each element, but its tensors are per scalar, channel or image_channel. Run "
                   "a pointwise op first.",
                   tensor.name);
    }
    if (std::ranges::count(epilogue.tensors(), prologue_argument(tensor.name), &ExpressionOperand::name) >
        0) {
      reject_field("prologue", "reads {} as the argument {}, which the epilogue names too. Rename one.",
                   tensor.name, prologue_argument(tensor.name));
    }
  }
  if (const std::size_t count = prologue.tensors().size() + epilogue.tensors().size();
      count > max_epilogue_operands)
    reject_field("prologue", "and the epilogue read {} tensors, but may read at most {}", count,
                 max_epilogue_operands);
}

i64 output_extent(const Geometry& g, std::size_t axis, i64 input_extent) {
  const i64 padded = input_extent + g.padding[axis] + g.padding_end[axis];
  const i64 reach = g.dilation[axis] * (g.kernel[axis] - 1) + 1;
  if (reach > padded) {
    reject_field("kernel", "spans {} along spatial axis {}, which is larger than the padded input's {}",
                 reach, axis + g.rank - 3, padded);
  }
  return (padded - reach) / g.stride[axis] + 1;
}

i64 transposed_extent(const Geometry& g, std::size_t axis) {
  const i64 reached = (g.in[axis] - 1) * g.stride[axis] + g.dilation[axis] * (g.kernel[axis] - 1) + 1;
  const i64 uncropped = reached + std::max<i64>(-g.padding_end[axis], 0);
  if (uncropped > max_extent) {
    reject_field("input", "grows to {} along spatial axis {}, but an extent must be at most {}", uncropped,
                 axis + g.rank - 3, max_extent);
  }
  const i64 extent = reached - g.padding[axis] - g.padding_end[axis];
  if (extent < 1) {
    reject_field("padding", "crops the output to {} along spatial axis {}, but it must leave at least 1",
                 extent, axis + g.rank - 3);
  }
  return extent;
}

}  // namespace

void check_count(std::string_view field, i64 value, i64 least) {
  check_range(field, value, least, std::to_string(value));
}

void spell_out(std::string_view field, Dims& values, const Dims& fallback, std::size_t rank, i64 least) {
  if (values.empty()) values = fallback;
  if (values.empty()) reject_field(field, "is missing: give one value for each spatial axis");
  for (const i64 value : values) {
    if (value < least || value > max_extent) check_range(field, value, least, to_string(values));
  }
  if (values.size() != 1 && values.size() != rank) {
    const bool has_both_ends = field == "padding" && values.size() == 2 * rank;
    reject_field(field, "is {}, but \"input\" has {} spatial {}{}", to_string(values), rank,
                 rank == 1 ? "axis" : "axes",
                 has_both_ends
                     ? ". Give the zeros before each axis as \"padding\", and those after as \"padding_end\"."
                     : "");
  }
  while (values.size() < rank) values.push_back(values[0]);
}

void list_shape_fields(Fields& fields, ConvDescriptor& d) {
  list_window_fields(fields, d);
  fields.words("dynamic", d.dynamic);
}

ConvDescriptor normalised(ConvDescriptor d) {
  check_float_dtype(d.dtype);
  check_enum("layout", d.layout, Layout::channels_first);
  check_enum("math", d.math, Math::tf32);
  if (d.math == Math::tf32 && d.dtype != DType::f32) {
    reject_field("math", "is tf32, which is for f32 tensors, but \"dtype\" is {}", to_string(d.dtype));
  }
  check_count("batch", d.batch, 0);
  check_count("in_channels", d.in_channels, 0);
  check_count("out_channels", d.out_channels, 0);
  check_count("groups", d.groups, 1);
  if (d.in_channels % d.groups != 0 || d.out_channels % d.groups != 0) {
    reject_field("groups", "is {}, but must divide both the {} input and the {} output channels", d.groups,
                 d.in_channels, d.out_channels);
  }

  const std::size_t rank = d.input.size();
  if (rank < 1 || rank > 3) {
    reject_field("input", "is {}, but must have one to three spatial extents{}", to_string(d.input),
                 rank > 3 ? ". The other axes are \"batch\" and \"in_channels\"." : "");
  }
  spell_out("input", d.input, {}, rank, 0);
  spell_out("kernel", d.kernel, {}, rank, 1);
  spell_out("stride", d.stride, {1}, rank, 1);
  spell_out("padding", d.padding, {0}, rank, 0);
  spell_out("padding_end", d.padding_end, d.padding, rank, 0);
  spell_out("dilation", d.dilation, {1}, rank, 1);
  double reduction = static_cast<double>(std::max<i64>(d.in_channels / d.groups, 1));
  for (std::size_t axis = 0; axis < rank; ++axis) {
    const i64 padded = d.input[axis] + d.padding[axis] + d.padding_end[axis];
    if (padded > max_extent)
      reject_field("padding", "makes an extent of {}, but it must be at most {}", padded, max_extent);
    reduction *= static_cast<double>(d.kernel[axis]);
  }
  if (reduction > max_extent) {
    reject_field("kernel", "is {}, so one filter has {} weights, but it may have at most {}",
                 to_string(d.kernel), reduction, max_extent);
  }

  for (const std::string& field : d.dynamic) {
    if (lower_case(field) != "input") {
      reject_field("dynamic", "names {}, but only \"input\" can be made dynamic; the batch always is",
                   json::excerpt(field));
    }
  }
  if (!d.dynamic.empty()) d.dynamic = {"input"};
  if (d.output_dtype == d.dtype) d.output_dtype.reset();
  if (d.output_dtype) {
    check_mixed_dtype("output_dtype", *d.output_dtype, d.dtype);
    if (d.dtype == DType::f64) {
      reject_field("output_dtype", "is {}, but an f64 convolution writes only f64. Leave it out.",
                   to_string(*d.output_dtype));
    }
  }
  if (d.mean_dtype) {
    if (std::ranges::count(d.epilogue, "output_mean", &EpilogueStep::tensor) > 0 ||
        d.operands.contains("output_mean"))
      reject_field("mean_dtype",
                   "adds the argument output_mean, which the epilogue names too. Rename that one.");
    check_mixed_dtype("mean_dtype", *d.mean_dtype, d.dtype);
    if (d.dtype == DType::f64 && d.mean_dtype != d.dtype)
      reject_field("mean_dtype", "is {}, but an f64 convolution writes only f64", to_string(*d.mean_dtype));
  }
  return d;
}

std::vector<ConvDescriptor> at_round_batches(const ConvDescriptor& d, Rounding rounding) {
  // Beyond this, tiles are too many for their number to matter.
  constexpr i64 largest = 1 << 20;
  if (d.batch <= 2 || d.batch > largest) return {};
  const i64 power = static_cast<i64>(std::bit_floor(static_cast<std::uint64_t>(d.batch)));
  const i64 step = rounding == Rounding::neighbours ? power / 2 : power;
  if (d.batch % step == 0) return {};
  std::vector<ConvDescriptor> rounded(rounding == Rounding::neighbours ? 2 : 1, d);
  rounded.front().batch = d.batch / step * step;
  rounded.back().batch = round_up(d.batch, step);
  return rounded;
}

void derive_output(const Geometry& g, Sizes& sizes) {
  for (std::size_t axis = 0; axis < 3 && g.dynamic; ++axis)
    sizes[first_out_size + axis] = output_extent(g, axis, sizes[first_in_size + axis]);
}

void check_extents(const Geometry& g, const Call& call) {
  // TMA cannot load such an input, and which calls a plan takes must not depend on its strategy.
  const auto extents = std::span(call.sizes).subspan(first_in_size, 3);
  if (volume(g.in) > 0 && std::find(extents.begin(), extents.end(), 0) != extents.end()) {
    fail(ErrorKind::unsupported,
         "input has a spatial extent of 0, so the output would see only padding. Select a plan for that "
         "size.");
  }
}

Geometry make_geometry(const ConvDescriptor& d, Pass pass, Signature& signature, const Dims& output) {
  const Epilogue epilogue(d.epilogue, d.operands, d.dtype);
  const Epilogue prologue(d.prologue, d.prologue_operands, d.dtype, prologue_fields);
  check_prologue(prologue, epilogue);
  Geometry g{.dtype = d.dtype,
             .output_dtype = d.output_dtype.value_or(d.dtype),
             .math = d.math,
             .rank = std::max<std::size_t>(d.input.size(), 1),
             .dynamic = !d.dynamic.empty(),
             .batch = d.batch,
             .in_channels = d.in_channels,
             .out_channels = d.out_channels,
             .groups = d.groups,
             .in = to_triple(d.input, 1),
             .kernel = to_triple(d.kernel, 1),
             .stride = to_triple(d.stride, 1),
             .padding = to_triple(d.padding, 0),
             .padding_end = to_triple(d.padding_end, 0),
             .dilation = to_triple(d.dilation, 1),
             .epilogue = epilogue.expression(),
             .prologue = prologue.expression(),
             .prologue_is_gate = d.prologue.size() == 1 && d.prologue[0].name == gate.name,
             .mean_dtype = d.mean_dtype};
  for (std::size_t axis = 0; axis < 3; ++axis) {
    g.out[axis] = !output.empty()            ? to_triple(output, 1)[axis]
                  : pass == Pass::linear     ? g.in[axis]
                  : pass == Pass::transposed ? transposed_extent(g, axis)
                                             : output_extent(g, axis, g.in[axis]);
    // A value that nothing depends on must not make another kernel.
    if (g.kernel[axis] == 1) g.dilation[axis] = 1;
  }
  add_arguments(d, g, epilogue, prologue, pass, signature);

  g.input = make_operand(signature, "input", d.layout, g.rank);
  g.weight = make_operand(signature, "weight", d.layout, g.rank);
  g.output = make_operand(signature, "output", d.layout, g.rank);
  if (d.mean_dtype) g.mean = make_operand(signature, "output_mean", d.layout, g.rank);
  const auto place_of = [&](const std::string& argument, Broadcast broadcast) {
    Operand operand = make_operand(signature, argument, d.layout, g.rank);
    if (broadcast == Broadcast::scalar) operand.stride = operand.stride_multiple = {};
    return operand;
  };
  for (const ExpressionOperand& tensor : g.epilogue.operands())
    g.operands.push_back(place_of(tensor.name, tensor.broadcast));
  for (const ExpressionOperand& tensor : g.prologue.operands())
    g.prologue_operands.push_back(place_of(prologue_argument(tensor.name), tensor.broadcast));
  return g;
}

}  // namespace kstamp::detail::conv
