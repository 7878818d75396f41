// The host side of templates/conv/prologue_copy.cu.
#include "ops/conv/pixel_runs.hpp"
#include "ops/conv/prologue.hpp"
#include "ops/conv/repack.hpp"

namespace kstamp::detail::conv {
namespace {

class AfterPrologue final : public Adapter {
 public:
  explicit AfterPrologue(const Geometry& geometry) : copy_(prologue_as_copy(geometry)), inner_(geometry) {
    make_dense(inner_.input, Layout::channels_last, vectors() * width(), dynamic_extents(geometry));
    inner_.prologue = {};
    inner_.prologue_operands.clear();
    copy_.output = inner_.input;
    copy_.output.workspace_offset = 0;
  }

  std::string_view prefix() const override { return {}; }
  const Geometry& inner() const override { return inner_; }
  std::string refusal(const Strategy& inner) const override { return inner.refusal(); }

  /// Unlike a layout's copy, it is compared with a kernel that makes none.
  double microseconds() const override {
    constexpr double launch_microseconds = 1.5;
    constexpr double bytes_per_microsecond = 4.2e6;
    return launch_microseconds + 2 * real(room_for(inner_.input)) / bytes_per_microsecond;
  }

  Recipe complete(Recipe inner) const override {
    constexpr i64 thread_pixels = 4;
    const i64 most_across = has_pixels_innermost(copy_.input) ? 2 : 32;
    const i64 channel_blocks = ceil_div(vectors(), most_across);
    const i64 across = channel_blocks == 0 ? 1 : ceil_div(vectors(), channel_blocks);
    const i64 down = 256 / across;
    const i64 table_bytes =
        copy_.channel_values() * across * width() * static_cast<i64>(size_of(accumulator_of(copy_.dtype)));
    Launch launch{{jit::Template::builtin("conv/prologue_copy.cu"), "conv_prologue_copy", copy_.constants()},
                  {.block = {static_cast<std::uint32_t>(across * down)},
                   .shared_bytes = static_cast<std::uint32_t>(table_bytes),
                   .overlap_prior = true},
                  [g = copy_, channel_blocks, down](const Call& call, Binding& binding) {
                    const ConvParams params = g.params(call);
                    binding.set_grid(ceil_div(pixels_of(params), down * thread_pixels) * channel_blocks);
                    binding.pass(params);
                  }};
    launch.can_go_backwards = true;
    launch.kernel.constants.insert(
        launch.kernel.constants.end(),
        {int_constant("THREADS", across * down), int_constant("THREAD_PIXELS", thread_pixels),
         int_constant("WIDTH", width()), int_constant("ACROSS", across)});
    Recipe recipe{.workspace_bytes = room_for(inner_.input)};
    if (recipe.workspace_bytes > 0) recipe.launches.push_back(std::move(launch));
    append(recipe, std::move(inner));
    return recipe;
  }

 private:
  /// The channels in 16 bytes, and how many times a pixel of the copy has so many.
  i64 width() const { return 16 / copy_.element_bytes(); }
  i64 vectors() const { return ceil_div(copy_.in_channels, width()); }

  Call inner_call(const Call& call) const override {
    Call inner = call;
    inner.data[inner_.input.slot] = call.workspace;
    inner.workspace += room_for(inner_.input);
    return inner;
  }

  Geometry copy_;
  Geometry inner_;
};

}  // namespace

std::shared_ptr<const Adapter> after_prologue(const Geometry& geometry) {
  return std::make_shared<const AfterPrologue>(geometry);
}

}  // namespace kstamp::detail::conv
