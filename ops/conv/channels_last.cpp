// A channels-last kernel between two copies. The second is templates/conv/unpack.cu.
#include "ops/conv/adapter.hpp"
#include "ops/conv/pixel_runs.hpp"
#include "ops/conv/repack.hpp"
#include "ops/conv/tile_copy.hpp"

namespace kstamp::detail::conv {
namespace {

/// A weight whose channels lie apart would be read an element at a time, so it shares the input's launch.
Repack copies_before(const Geometry& g) {
  if (!has_pixels_innermost(g.input)) return {};
  return {.input = true, .weight = g.weight.vector_width() == 1 && g.group_in() * g.element_bytes() >= 16};
}

class ThroughChannelsLast final : public Adapter {
 public:
  ThroughChannelsLast(const Geometry& geometry, bool is_data_gradient)
      : g_(is_data_gradient ? reversed(geometry) : geometry),
        inner_(g_),
        // The data gradient's kernels copy their input for themselves.
        before_(is_data_gradient ? Repack{} : copies_before(g_)) {
    if (takes_it()) {
      Recipe copy;
      inner_ = add_repack(copy, g_, before_);
      inner_.input.workspace_offset.reset();
      inner_.weight.workspace_offset.reset();
      prepared_bytes_ = copy.prepared_bytes;
      output_at_ = copy.workspace_bytes;
      make_dense(inner_.output, Layout::channels_last, vectors() * (16 / g_.output.element_bytes),
                 dynamic_extents(g_));
      own_bytes_ = output_at_ + room_for(inner_.output);
    }
    if (is_data_gradient) inner_ = reversed(std::move(inner_));
  }

  std::string_view prefix() const override { return "packed_"; }
  const Geometry& inner() const override { return inner_; }
  std::string refusal(const Strategy& inner) const override {
    return takes_it() ? inner.refusal() : "is for a channels-first result of 1 to 2^30 pixels";
  }
  /// The inner kernel would read a channels-first operand of the epilogue an element at a time.
  bool recommended() const override { return g_.element_operands().empty(); }

  double microseconds() const override {
    return repack_microseconds(g_, before_) + repack_microseconds(g_, {.output = true});
  }

  Recipe complete(Recipe inner) const override {
    Recipe recipe;
    add_repack(recipe, g_, before_);
    recipe.workspace_bytes = own_bytes_;
    append(recipe, std::move(inner));

    const TileCopy copy({.element_bytes = g_.output.element_bytes,
                         .width = 16 / g_.output.element_bytes,
                         .vectors = vectors(),
                         .transposes = true,
                         .run = pixel_run(g_, with_rows_joined(g_.output))});
    Launch launch{{jit::Template::builtin("conv/unpack.cu"), "conv_unpack", g_.constants()},
                  {.block = {TileCopy::threads}, .shared_bytes = copy.shared_bytes(), .overlap_prior = true},
                  [g = g_, at = output_at_, copy](const Call& call, Binding& binding) {
                    const ConvParams params = g.params(call);
                    binding.set_grid(copy.blocks(pixels_of(params)));
                    binding.pass(params);
                    binding.pass(call.workspace + at);
                  }};
    launch.kernel.constants.push_back({"COPY", copy.shape()});
    recipe.launches.push_back(std::move(launch));
    return recipe;
  }

 private:
  bool takes_it() const {
    return has_pixels_innermost(g_.output) && g_.in_channels > 0 && g_.out_channels > 0 &&
           volume(g_.in) > 0 && volume(g_.out) > 0 && g_.pixels() <= i64{1} << 30;
  }

  /// Of 16 bytes, in a pixel of the result.
  i64 vectors() const { return ceil_div(g_.out_channels * g_.output.element_bytes, 16); }

  Call inner_call(const Call& call) const override {
    Call inner = call;
    if (before_.input) inner.data[g_.input.slot] = call.workspace;
    if (before_.weight) inner.data[g_.weight.slot] = call.prepared;
    inner.data[g_.output.slot] = call.workspace + output_at_;
    inner.workspace += own_bytes_;
    inner.prepared += prepared_bytes_;
    return inner;
  }

  Geometry g_;  ///< Its `output` is what is written.
  Geometry inner_;
  Repack before_;
  std::size_t output_at_ = 0, own_bytes_ = 0, prepared_bytes_ = 0;
};

}  // namespace

std::shared_ptr<const Adapter> through_channels_last(const Geometry& geometry, bool is_data_gradient) {
  return std::make_shared<const ThroughChannelsLast>(geometry, is_data_gradient);
}

}  // namespace kstamp::detail::conv
