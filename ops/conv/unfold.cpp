// The host side of templates/conv/unfold.cu.
#include <algorithm>

#include "ops/conv/adapter.hpp"
#include "ops/conv/descriptor.hpp"
#include "ops/conv/tma.hpp"

namespace kstamp::detail::conv {
namespace {

constexpr i64 unfold_threads = 256;

/// Whether one output channel's weights are a run of memory, along these axes from the innermost.
bool is_one_run(const Operand& weight, std::initializer_list<OperandAxis> order) {
  i64 inside = 1;
  for (const OperandAxis axis : order) {
    if (weight.extent[axis] > 1 && weight.stride[axis] != inside) return false;
    inside *= weight.extent[axis];
  }
  return true;
}

class Unfolded final : public Adapter {
 public:
  explicit Unfolded(const Geometry& geometry)
      : g_(geometry),
        inner_(geometry),
        channels_innermost_(is_one_run(g_.weight, {channel_axis, width_axis, height_axis, depth_axis})),
        refusal_(own_refusal()) {
    if (!refusal_.empty()) return;
    Geometry& g = inner_;
    g.in_channels = g_.taps() * g_.in_channels;
    g.in = g.out;
    g.in_sizes = g.out_sizes;
    g.kernel = g.stride = g.dilation = {1, 1, 1};
    g.padding = g.padding_end = {};
    g.input.extent = {g.batch, g.in[0], g.in[1], g.in[2], g.in_channels};
    make_dense(g.input, Layout::channels_last, vectors() * (16 / g.element_bytes()), dynamic_extents(g));
    g.weight.extent = {g.out_channels, 1, 1, 1, g.in_channels};
    g.weight.stride = {g.weight.stride[outer_axis], 0, 0, 0, 1};
    g.weight.stride_multiple = {g.weight.stride_multiple[outer_axis], 0, 0, 0, 1};
  }

  std::string_view prefix() const override { return "unfolded_"; }
  const Geometry& inner() const override { return inner_; }
  std::string refusal(const Strategy& inner) const override {
    return refusal_.empty() ? inner.refusal() : refusal_;
  }

  /// Where TMA cannot load the windows, or only in slivers.
  bool recommended() const override {
    constexpr i64 least_columns = 128;
    return g_.taps() * g_.in_channels >= least_columns &&
           (!fills_tma_rows(g_) || !im2col_refusal(g_).empty());
  }

  double microseconds() const override { return repack_microseconds(inner_, {.input = true}); }

  Recipe complete(Recipe inner) const override {
    Launch launch{{jit::Template::builtin("conv/unfold.cu"), "conv_unfold", g_.constants()},
                  {.block = {unfold_threads}, .overlap_prior = true},
                  [g = g_, vectors = vectors()](const Call& call, Binding& binding) {
                    const ConvParams params = g.params(call);
                    binding.set_grid(ceil_div(pixels_of(params) * vectors, unfold_threads));
                    binding.pass(params);
                    binding.pass(call.workspace);
                  }};
    launch.kernel.constants.push_back(int_constant("THREADS", unfold_threads));
    launch.kernel.constants.push_back({"CHANNELS_INNERMOST", channels_innermost_});
    Recipe recipe{.launches = {std::move(launch)}, .workspace_bytes = room_for(inner_.input)};
    append(recipe, std::move(inner));
    return recipe;
  }

 private:
  /// Of 16 bytes, in a row of the matrix.
  i64 vectors() const { return ceil_div(g_.taps() * g_.in_channels * g_.element_bytes(), 16); }

  std::string own_refusal() const {
    if (g_.groups != 1) return text("takes no groups, but \"groups\" is {}", g_.groups);
    if (g_.taps() == 1 || g_.in_channels == 0) return "needs a filter of several taps";
    if (real(g_.taps()) > 2 * real(g_.stride[0]) * real(g_.stride[1]) * real(g_.stride[2]))
      return "copies every window, so it takes only windows that hardly overlap";
    if (!channels_innermost_ && !is_one_run(g_.weight, {width_axis, height_axis, depth_axis, channel_axis}))
      return "needs each output channel's weights to be dense";
    if (real(g_.taps()) * real(g_.in_channels) > real(max_extent) ||
        real(g_.pixels()) * real(vectors()) > real(max_int32))
      return "would make too large a matrix of the windows";
    return {};
  }

  Call inner_call(const Call& call) const override {
    Call inner = call;
    inner.data[inner_.input.slot] = call.workspace;
    inner.workspace += room_for(inner_.input);
    return inner;
  }

  Geometry g_;
  Geometry inner_;
  bool channels_innermost_;
  std::string refusal_;
};

}  // namespace

std::shared_ptr<const Adapter> unfolded(const Geometry& geometry) {
  return std::make_shared<const Unfolded>(geometry);
}

}  // namespace kstamp::detail::conv
