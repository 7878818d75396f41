// Seeded random convolutions, and checking them with tiles and sizes that `select` alone would not reach.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "kstamp/conv.hpp"
#include "kstamp/conv_backward.hpp"
#include "kstamp/conv_transpose.hpp"
#include "kstamp/linear.hpp"
#include "tests/support/random.hpp"

namespace kstamp::test {

/// What `random_conv` draws from.
struct ConvFamily {
  std::vector<DType> dtypes{DType::f16, DType::bf16, DType::f32, DType::f64};
  std::vector<Layout> layouts{Layout::channels_last, Layout::channels_last, Layout::channels_first};
  bool tensor_cores = false;  ///< Every f32 problem asks for TF32.
  bool groups = true;
  std::int64_t most_channels = 72;
  std::int64_t most_pixels = 300;  ///< Of one input image, roughly.
};

/// Odd channels and extents, any stride, padding and dilation, any epilogue, and often views, misaligned
/// pointers and dynamic extents.
ConvDescriptor random_conv(Random& random, const ConvFamily& family);

/// Replaces the descriptor's epilogue, and its tensors' strides and alignment, with random ones.
void randomise_epilogue_and_views(Random& random, ConvDescriptor& descriptor);

/// Up to six steps over tensors of any broadcast, type and view, and often an output of another type.
template <class Descriptor>
void randomise_expression(Random& random, Descriptor& descriptor);

/// A gradient of `forward`, with its strategy and tile but not its epilogue or views.
ConvBackwardDataDescriptor data_gradient(const ConvDescriptor& forward);
ConvBackwardWeightDescriptor weight_gradient(const ConvDescriptor& forward);
/// The same, often with views and misaligned pointers, and the data gradient with a bias.
ConvBackwardDataDescriptor random_data_gradient(Random& random, const ConvDescriptor& forward);
ConvBackwardWeightDescriptor random_weight_gradient(Random& random, const ConvDescriptor& forward);

/// Whether the strategy that the problem names takes it.
bool forced_strategy_serves(const Problem& problem, const Target& target);

/// Checks the plan of an op that takes `ConvArguments` on those inputs, and returns the reference's output.
std::vector<double> checked_values(const Runtime& runtime, const Problem& problem,
                                   const std::map<std::string, std::vector<double>>& inputs);

enum class Tiles { first_choice, random };

/// Checks each problem at its bounds and at a smaller size. With `Tiles::random` it takes any possible tile
/// of the first strategy that serves. Returns the plans.
std::vector<Plan> check_convs(const Runtime& runtime, const std::vector<ConvDescriptor>& descriptors,
                              Tiles tiles, std::uint64_t seed = 0);
/// The same for any op that has a convolution's geometry. A weight gradient's smaller call may have an empty
/// batch.
std::vector<Plan> check_passes(const Runtime& runtime, const std::vector<Problem>& problems, Tiles tiles,
                               std::uint64_t seed = 0);

}  // namespace kstamp::test
