// What pooling and resize share. Each reads one image tensor and writes another with the same channels, and
// describes them as a depthwise convolution's geometry with no weight.
#pragma once

#include "ops/conv/descriptor.hpp"
#include "ops/conv/reference.hpp"

namespace kstamp::detail::pool {

using conv::Geometry;

/// A depthwise convolution over the descriptor's input, whose window is yet to be set.
template <class Descriptor>
ConvDescriptor depthwise_over(const Descriptor& d) {
  conv::check_count("channels", d.channels, 0);
  return {.dtype = d.dtype,
          .layout = d.layout,
          .batch = d.batch,
          .in_channels = d.channels,
          .out_channels = d.channels,
          .input = d.input,
          .kernel = {1},
          .groups = std::max<i64>(d.channels, 1),
          .tensors = d.tensors};
}

/// The output's extents, one for each axis. Throws unless they and the input's are all positive.
Dims output_extents(std::string_view field, Dims extents, const Dims& input);

/// Throws if the call's output is its input.
void check_not_in_place(const Geometry& geometry, const Call& call, std::string_view op);

/// The outputs of one thread, as templates/pool/outputs.cuh has them.
struct ThreadTile {
  i64 channels = 1;
  i64 rows = 1;
  i64 columns = 1;
  bool channels_innermost = true;

  /// How many of them cover the output of a call, or of the largest call.
  i64 count(const Geometry& geometry, const conv::ConvParams& params) const;
  i64 count(const Geometry& geometry) const;
  /// The constants of outputs.cuh.
  std::vector<jit::Constant> constants(const Geometry& geometry) const;
};

/// Whether a tensor's channels lie closer together than its rows.
bool has_inner_channels(const conv::Operand& tensor);

/// The widest access along one axis that is less than twice as long as the axis.
i64 useful_width(const conv::Operand& tensor, std::size_t axis);

/// The launch of a reference kernel that takes `ConvParams`, `ConvReference` and then `rest`.
template <class Rest>
Launch reference_launch(const char* file, const char* entry, const Geometry& geometry, Layout layout,
                        const Rest& rest) {
  Launch launch = conv::reference_launch({jit::Template::builtin(file), entry, {}}, geometry, layout,
                                         Math::exact, [&geometry](const conv::ConvParams& params) {
                                           return conv::pixels_of(params) * geometry.out_channels;
                                         });
  launch.bind = [bind = std::move(launch.bind), rest](const Call& call, Binding& binding) {
    bind(call, binding);
    binding.pass(rest);
  };
  return launch;
}

}  // namespace kstamp::detail::pool
