// Copies many filters into one channels-last buffer, in one launch. docs/pack.md is the reference.
#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "kstamp/plan.hpp"

namespace kstamp {

inline constexpr std::size_t max_packed_inputs = 23;

/// The output is flat. It holds the inputs in order, each with its last axis padded with zeros to a multiple
/// of 16 bytes, and all with the default strides of that padded shape.
struct PackDescriptor {
  DType dtype = DType::f16;             ///< Of the inputs.
  std::vector<Dims> shapes{};           ///< Of `input0`, `input1` and so on: `[filters, taps, channels]`.
  std::optional<DType> output_dtype{};  ///< Default `dtype`.
  std::string strategy{};               ///< Forces a kernel family.
  Tile tile{};                          ///< Pins tile constants.
  TensorLayouts tensors{};

  operator Problem() const;
};

struct PackArguments {
  Tensor output{};
  std::array<Tensor, max_packed_inputs> inputs{};

  std::array<const Tensor*, 1 + max_packed_inputs> slots() const {
    std::array<const Tensor*, 1 + max_packed_inputs> all{&output};
    for (std::size_t i = 0; i < inputs.size(); ++i) all[1 + i] = &inputs[i];
    return all;
  }
};

using PackPlan = OpPlan<PackDescriptor, PackArguments>;

}  // namespace kstamp
