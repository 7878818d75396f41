// Seeded random convolutions, and checking them with tiles and sizes that `select` alone would not reach.
#pragma once

#include <string>
#include <vector>

#include "kstamp/conv.hpp"
#include "kstamp/conv_backward.hpp"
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

/// A gradient of `forward`, with its strategy and tile but not its epilogue or views.
ConvBackwardDataDescriptor data_gradient(const ConvDescriptor& forward);
ConvBackwardWeightDescriptor weight_gradient(const ConvDescriptor& forward);
/// The same, often with views and misaligned pointers, and the data gradient with a bias.
ConvBackwardDataDescriptor random_data_gradient(Random& random, const ConvDescriptor& forward);
ConvBackwardWeightDescriptor random_weight_gradient(Random& random, const ConvDescriptor& forward);

enum class Tiles { first_choice, random };

/// Checks each problem at its bounds and at a smaller size. With `Tiles::random` it takes any possible tile
/// of the first strategy that serves. Returns the plans.
std::vector<Plan> check_convs(const Runtime& runtime, const std::vector<ConvDescriptor>& descriptors,
                              Tiles tiles, std::uint64_t seed = 0);
/// The same for any of the three passes. A weight gradient's smaller call may have an empty batch.
std::vector<Plan> check_passes(const Runtime& runtime, const std::vector<Problem>& problems, Tiles tiles,
                               std::uint64_t seed = 0);

}  // namespace kstamp::test
