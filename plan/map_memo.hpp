// The encoded forms of one tensor map of a plan.
#pragma once

#include <array>
#include <atomic>
#include <cstring>
#include <type_traits>

#include "jit/device.hpp"

namespace kstamp::detail {

/// Re-addressing a map is several times quicker than encoding it, so the maps of the first few sizes that a
/// plan runs are kept. Each place is written once, which needs neither a lock nor an allocation.
class MapMemo {
 public:
  void encode(const jit::Device& device, jit::TensorMap& map, const jit::TensorMapSpec& spec,
              const void* address) {
    for (Place& place : places_) {
      State state = place.state.load(std::memory_order_acquire);
      if (state == State::ready && is_same(place.spec, spec)) {
        map = place.map;
        if (address != place.address) device.readdress(map, address);
        return;
      }
      if (state == State::free && place.state.compare_exchange_strong(state, State::taken)) {
        device.encode(map, spec, address);
        place.map = map;
        place.spec = spec;
        place.address = address;
        return place.state.store(State::ready, std::memory_order_release);
      }
    }
    device.encode(map, spec, address);
  }

 private:
  /// In one comparison: `==` makes one for each member, which costs a launch a seventh of kstamp's work.
  static bool is_same(const jit::TensorMapSpec& a, const jit::TensorMapSpec& b) {
    static_assert(std::has_unique_object_representations_v<jit::TensorMapSpec>);
    return std::memcmp(&a, &b, sizeof a) == 0;
  }

  enum class State { free, taken, ready };
  struct Place {
    jit::TensorMap map{};
    jit::TensorMapSpec spec{};
    const void* address = nullptr;  ///< That `map` holds.
    std::atomic<State> state = State::free;
  };

  std::array<Place, 8> places_{};
};

}  // namespace kstamp::detail
