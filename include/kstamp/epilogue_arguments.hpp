// The named arguments of an op that has one input, an epilogue and no weight.
#pragma once

#include <array>
#include <cstddef>

#include "kstamp/epilogue.hpp"

namespace kstamp {

/// Give exactly the tensors that the descriptor's epilogue calls for. The members mean what they do in
/// `ConvArguments`.
struct EpilogueArguments {
  Tensor input{};
  Tensor bias{};
  Tensor scale{};
  Tensor shift{};
  Tensor residual{};
  Tensor output{};
  /// The epilogue's tensors that have other names, in the order in which its steps first read them.
  std::array<Tensor, max_epilogue_operands> operands{};

  std::array<const Tensor*, 6 + max_epilogue_operands> slots() const {
    std::array<const Tensor*, 6 + max_epilogue_operands> all{&input, &bias,     &scale,
                                                             &shift, &residual, &output};
    for (std::size_t i = 0; i < operands.size(); ++i) all[6 + i] = &operands[i];
    return all;
  }
};

}  // namespace kstamp
