#include "ops/conv_gradient/lowering.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "ops/conv/descriptor.hpp"
#include "ops/conv/pixel_runs.hpp"
#include "ops/conv/repack.hpp"
#include "ops/conv/tile_copy.hpp"
#include "ops/conv_gradient/tap_phases.hpp"

namespace kstamp::detail::conv {
namespace {

constexpr i64 threads = 256;
constexpr i64 vector_bytes = 16;
constexpr double max_elements = 0x1p48;

i64 reach(const Geometry& g, std::size_t axis) { return (g.kernel[axis] - 1) * g.dilation[axis]; }

double real_volume(const Triple& extents) { return real(extents[0]) * real(extents[1]) * real(extents[2]); }

}  // namespace

Layout nearest_layout(const Operand& operand) {
  const bool has_planes = operand.extent[channel_axis] > 1 && operand.stride[width_axis] > 0 &&
                          operand.stride[width_axis] < operand.stride[channel_axis];
  return has_planes ? Layout::channels_first : Layout::channels_last;
}

Lowering::Lowering(const Geometry& gradient, Layout filter)
    : gradient_(gradient), forward_(reversed(gradient)), filter_(filter) {
  const Geometry& g = gradient_;
  for (std::size_t axis = 0; axis < 3; ++axis) {
    forward_.stride[axis] = 1;
    forward_.padding[axis] = reach(g, axis) - g.padding[axis];
    forward_.padding_end[axis] = reach(g, axis) - g.padding_end[axis];
    scatters_ |= g.stride[axis] > 1 || forward_.padding[axis] < 0 || forward_.padding_end[axis] < 0;
  }
  for (std::size_t axis = 0; axis < 3 && scatters_; ++axis) cover_phases(axis);
  forward_.out_channels *= phases_;
  refusal_ = size_refusal();
  if (refusal_.empty()) {
    place_operands();
  } else {
    forward_ = gradient_;
  }
}

// Phase p of the forward's output q, counted with the widest padding, is position
// `q * stride + (p - lead) * dilation - padding`. Outputs of which no phase lies in the input are left out.
void Lowering::cover_phases(std::size_t axis) {
  const Geometry& g = gradient_;
  Geometry& f = forward_;
  const TapPhases phases(g, axis);
  const i64 stride = g.stride[axis];
  phases_ *= phases.count;
  f.kernel[axis] = phases.most_taps;
  f.dilation[axis] = phases.most_taps > 1 ? phases.reader_step : 1;

  // An output is spared where the first one's phases start with the input.
  const i64 to_boundary = round_up(g.padding[axis], stride) - g.padding[axis];
  if (g.dilation[axis] == 1 && g.kernel[axis] + to_boundary <= phases.count * phases.most_taps)
    lead_[axis] = to_boundary;

  const i64 start = g.padding[axis] + lead_[axis];
  const i64 first = ceil_div(std::max<i64>(start - (phases.count - 1) * g.dilation[axis], 0), stride);
  f.padding[axis] = std::max<i64>(reach(f, axis) - first, 0);
  const i64 beyond = g.dynamic ? (stride - 1 + reach(g, axis) + lead_[axis] - g.padding_end[axis]) / stride
                               : (g.in[axis] - 1 + start) / stride - (g.out[axis] - 1);
  const i64 for_one_output = reach(f, axis) + 1 - f.padding[axis] - (g.dynamic ? 1 : g.out[axis]);
  f.padding_end[axis] = std::max({std::min(beyond, reach(f, axis)), for_one_output, i64{0}});
  f.out[axis] = f.in[axis] + f.padding[axis] + f.padding_end[axis] - reach(f, axis);
}

std::string Lowering::refusal(const Strategy& inner) const {
  if (!refusal_.empty()) return refusal_;
  const std::string reason = inner.refusal();
  return reason.empty() ? reason : reason + " (in the forward convolution that it runs over grad_output)";
}

std::string Lowering::size_refusal() const {
  const Geometry& f = forward_;
  if (f.in_channels == 0) return "needs at least one output channel";
  if (f.out_channels == 0 || std::ranges::min(gradient_.in) == 0) return "needs an input that is not empty";
  double longest = std::max(real(f.out_channels), real(f.taps()) * real(f.group_in()));
  for (std::size_t axis = 0; axis < 3; ++axis)
    longest = std::max(longest, real(f.out[axis] + reach(f, axis)));
  const double rows =
      std::max(real(std::max<i64>(f.batch, 1)) * real_volume(f.out), real(f.taps() * f.group_in()));
  if (longest > real(max_extent) || rows * real(f.out_channels) > max_elements)
    return "runs a forward convolution over the gradient, which would be larger than any that it takes";
  return {};
}

void Lowering::place_operands() {
  Geometry& f = forward_;
  const i64 vector = vector_bytes / f.element_bytes();
  f.weight.extent = {f.out_channels, f.kernel[0], f.kernel[1], f.kernel[2], f.group_in()};
  // TMA wants rows of whole vectors, and so does cp.async where it pads the input's groups.
  const bool pads_channels =
      filter_ == Layout::channels_last && ((f.groups == 1 && f.group_in() > 1) || has_odd_groups(f));
  f.weight.has_zero_fill = pads_channels;
  make_dense(f.weight, filter_, round_up(f.group_in(), pads_channels ? vector : 1), 0);
  if (filter_ == Layout::channels_first) {
    f.weight.stride[outer_axis] = round_up(f.weight.stride[outer_axis], vector);
    f.weight.stride_multiple[outer_axis] = f.weight.stride[outer_axis];
  }
  bias_at_ = prepared_bytes_ = room_for(f.weight);
  if (!scatters_) return;

  copies_bias_ = f.operands.size() == 1 && f.operands[0].is_constant;
  if (copies_bias_) {
    f.operands[0].stride[channel_axis] = 1;
    prepared_bytes_ +=
        static_cast<std::size_t>(round_up(f.out_channels * f.element_bytes(), workspace_alignment));
  } else if (f.epilogue_nodes() > 0) {
    f.epilogue = {};
    f.operands.clear();
    f.output_dtype = accumulator_of(f.dtype);
    f.output.element_bytes = static_cast<i64>(size_of(f.output_dtype));
  }
  f.output.extent = {f.batch, f.out[0], f.out[1], f.out[2], f.out_channels};
  make_dense(f.output, nearest_layout(gradient_.input), f.out_channels, dynamic_extents(f));
  workspace_bytes_ = room_for(f.output);
}

Call Lowering::inner_call(const Call& call) const {
  const Geometry& f = forward_;
  Call inner = call;
  inner.data[f.weight.slot] = call.prepared;
  inner.prepared += prepared_bytes_;
  inner.workspace += workspace_bytes_;
  if (!scatters_) return inner;
  if (copies_bias_) inner.data[bias_slot] = call.prepared + bias_at_;
  inner.data[f.output.slot] = call.workspace;
  for (std::size_t axis = 0; axis < 3; ++axis)
    inner.sizes[f.out_sizes + axis] = call.sizes[f.in_sizes + axis] + f.out[axis] - f.in[axis];
  return inner;
}

jit::KernelSpec Lowering::kernel(const std::string& name) const {
  jit::KernelSpec spec{jit::Template::builtin(text("conv_gradient/{}.cu", name)), "conv_" + name,
                       phase_constants(gradient_)};
  spec.constants.push_back(int_constant("THREADS", threads));
  for (std::size_t axis = 0; axis < 3; ++axis)
    spec.constants.push_back(int_constant(text("LEAD_{}", "DHW"[axis]), lead_[axis]));
  return spec;
}

Launch Lowering::filter_launch() const {
  const Geometry& f = forward_;
  const bool taps_innermost = filter_ == Layout::channels_first;
  const Operand& weight = gradient_.weight;
  const i64 lines = f.out_channels * (taps_innermost ? 1 : f.taps());
  const i64 pitch = f.weight.stride[outer_axis] / (taps_innermost ? 1 : f.taps());
  const i64 width = lowest_bit(vector_bytes / f.element_bytes() | pitch);
  const bool taps_adjoin = has_pixels_innermost(weight);
  const TileCopy copy({.element_bytes = f.element_bytes(),
                       .width = width,
                       .vectors = pitch / width,
                       .transposes = true,
                       .run = taps_adjoin ? 1 : lowest_bit(weight.vector_width() | gradient_.group_in()),
                       .pixels = lines});
  const bool is_staged = gains_from_staging(real(lines * pitch * f.element_bytes()));
  Launch launch{kernel("flip_filter"),
                {.block = {TileCopy::threads},
                 .shared_bytes = is_staged ? copy.shared_bytes() : 0,
                 .overlap_prior = true},
                {},
                Stage::prepare};
  launch.kernel.constants.insert(
      launch.kernel.constants.end(),
      {{"TAPS_INNERMOST", taps_innermost},
       {"TAPS_ADJOIN", taps_adjoin},
       {"COPY", copy.shape()},
       {"IS_STAGED", is_staged},
       {"BIAS_STRIDE", copies_bias_ ? gradient_.operands[0].stride[channel_axis] : 0},
       {"COPIES_BIAS", copies_bias_}});
  const i64 blocks = copy.blocks(lines);
  launch.bind = [self = shared(), blocks](const Call& call, Binding& binding) {
    binding.set_grid(blocks);
    binding.pass(call.data[self->gradient_.weight.slot]);
    binding.pass(call.data[bias_slot]);
    binding.pass(call.prepared);
    binding.pass(call.prepared + self->bias_at_);
  };
  return launch;
}

Launch Lowering::scatter_launch() const {
  const Geometry& g = gradient_;
  const i64 width = lowest_bit(g.input.vector_width() | forward_.output.vector_width() | g.group_in());
  const i64 vectors = g.in_channels / width;
  const i64 pixel_bytes = g.in_channels * g.element_bytes();
  const bool along_pixels = nearest_layout(g.input) == Layout::channels_first || pixel_bytes <= vector_bytes;
  const i64 unroll = along_pixels ? std::min<i64>(vectors, 8) : std::clamp<i64>(pixel_bytes / 64, 1, 4);
  const i64 across = along_pixels ? 1 : ceil_div(vectors, unroll);

  Launch launch{kernel("scatter_phases"), {.block = {threads}, .overlap_prior = true}, {}};
  std::vector<jit::Constant>& constants = launch.kernel.constants;
  constants.insert(constants.end(), {int_constant("WIDTH", width),
                                     int_constant("UNROLL", unroll),
                                     int_constant("LANES_ACROSS", across),
                                     {"SUM_T", type_of(forward_.output_dtype)},
                                     {"SUMS_HAVE_BIAS", copies_bias_}});
  for (std::size_t axis = 0; axis < 3; ++axis)
    constants.push_back(
        int_constant(text("SKIPPED_{}", "DHW"[axis]), reach(forward_, axis) - forward_.padding[axis]));
  launch.bind = [self = shared(), back = reversed(g),
                 per_pixel = across * ceil_div(vectors, across * unroll)](const Call& call,
                                                                          Binding& binding) {
    const ConvParams params = back.params(call);
    binding.set_grid(ceil_div(pixels_of(params) * per_pixel, threads));
    binding.pass(params);
    binding.pass(self->forward_.params(self->inner_call(call)));
  };
  return launch;
}

Recipe Lowering::complete(Recipe inner) const {
  Recipe recipe{
      .launches = {filter_launch()}, .workspace_bytes = workspace_bytes_, .prepared_bytes = prepared_bytes_};
  append(recipe, std::move(inner));
  if (scatters_) recipe.launches.push_back(scatter_launch());
  return recipe;
}

double Lowering::microseconds() const {
  constexpr double launch = 1.5;
  constexpr double bytes_per_microsecond = 3.5e6;
  const Geometry& g = gradient_;
  i64 result_bytes = g.input.element_bytes;
  for (const Operand& operand : g.element_operands()) result_bytes += operand.element_bytes;
  const double written = real(g.batch) * real_volume(g.in) * real(g.in_channels * result_bytes);
  const double moved = real(static_cast<i64>(prepared_bytes_ + workspace_bytes_)) + (scatters_ ? written : 0);
  return launch * (scatters_ ? 2 : 1) + moved / bytes_per_microsecond;
}

}  // namespace kstamp::detail::conv
