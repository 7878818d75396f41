// Launching the trials' own kernels, each of which loops over its elements with all the grid's threads.
#pragma once

#include <algorithm>
#include <array>

#include "plan/loaded_kernel.hpp"
#include "plan/op.hpp"

namespace kstamp::detail {

template <class... Parameters>
void launch_loop(const Target& target, const LoadedKernel& kernel, i64 elements, Stream stream,
                 Parameters... parameters) {
  constexpr i64 blocks_per_sm = 16;
  constexpr i64 least_per_thread = 4;
  const i64 blocks =
      std::min(ceil_div(elements, least_per_thread * loop_threads), blocks_per_sm * target.sm_count);
  std::array<void*, sizeof...(Parameters)> pointers{&parameters...};
  kernel.launch({static_cast<std::uint32_t>(blocks)}, {.block = {loop_threads}}, pointers.data(), stream);
}

}  // namespace kstamp::detail
