// Device memory between two guards, in which a write out of bounds shows.
#pragma once

#include "jit/device.hpp"

namespace kstamp::detail {

/// NaN in every float type, so that a read of poison shows too.
inline constexpr std::uint8_t nan_poison = 0xff;

struct GuardedMemory {
  GuardedMemory() = default;
  /// Allocates `used` bytes with guards of `before` and `after` bytes, and fills all of it with the poison.
  GuardedMemory(jit::Device& device, std::size_t before, std::size_t used, std::size_t after,
                std::uint8_t poison = nan_poison)
      : memory(device.allocate(before + used + after)),
        bytes(before + used + after),
        data(memory.get() + before),
        used(used),
        poison(poison) {
    poison_all(device);
  }

  void poison_all(jit::Device& device) const { device.fill(memory.get(), poison, bytes); }

  jit::Memory memory{};
  std::size_t bytes = 0;  ///< With the guards.
  std::byte* data = nullptr;
  std::size_t used = 0;
  std::uint8_t poison = 0;
};

}  // namespace kstamp::detail
