// The numbers in a user's tensors, on the host.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <vector>

#include "kstamp/tensor.hpp"

namespace kstamp::detail::custom {

/// With no type, an element is an unsigned byte.
using Element = std::optional<DType>;
/// On the hosts of CUDA GPUs it holds every 64-bit integer.
using Exact = long double;

inline std::size_t element_bytes(Element element) { return element ? size_of(*element) : 1; }
inline bool is_float(Element element) { return element && !is_integer(*element); }
inline std::string_view name_of(Element element) { return element ? to_string(*element) : "u8"; }

template <class T>
T load_as(const std::byte* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

float from_f16(std::uint16_t bits);
Exact number_at(const std::byte* bytes, Element element);
/// A float is rounded to the nearest. False for a value that the type cannot hold.
bool store_number(Exact value, Element element, std::byte* bytes);

struct RandomValues {
  std::uint64_t seed = 0;
  std::array<double, 2> range{};  ///< Integers stay below its end, unless both ends are equal.
};

std::vector<std::byte> random_elements(const RandomValues& random, Element element, std::size_t bytes);

}  // namespace kstamp::detail::custom
