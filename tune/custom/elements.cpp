#include "tune/custom/elements.hpp"

#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/random.hpp"

namespace kstamp::detail::custom {
namespace {

template <class T>
void store_as(T value, std::byte* bytes) {
  std::memcpy(bytes, &value, sizeof value);
}

template <class T>
bool store_integer(Exact value, std::byte* bytes) {
  const bool fits = value >= std::numeric_limits<T>::min() && value <= std::numeric_limits<T>::max();
  if (fits) store_as(static_cast<T>(value), bytes);
  return fits && static_cast<T>(value) == value;
}

/// The nearest 16-bit float with so many bits of fraction.
std::uint16_t to_short_float(double value, int fraction_bits) {
  const int bias = (1 << (14 - fraction_bits)) - 1;
  const int infinity = (2 * bias + 1) << fraction_bits;
  int bits = std::isnan(value) ? 0x7fff : infinity;
  if (std::isfinite(value)) {
    const int exponent = std::max(value == 0 ? -bias : std::ilogb(value), 1 - bias);
    // A normal number's leading bit carries into the exponent's field.
    const auto units = static_cast<int>(std::rint(std::ldexp(std::abs(value), fraction_bits - exponent)));
    bits = std::min(((exponent + bias - 1) << fraction_bits) + units, infinity);
  }
  return static_cast<std::uint16_t>(std::signbit(value) ? bits | 0x8000 : bits);
}

}  // namespace

float from_f16(std::uint16_t bits) {
  const std::uint32_t shifted = (bits & 0x7fffU) << 13;
  const bool is_finite = (bits & 0x7c00) != 0x7c00;
  const float magnitude = (bits & 0x7c00) == 0 ? static_cast<float>(bits & 1023) * 0x1p-24F
                          : is_finite          ? std::bit_cast<float>(shifted) * 0x1p112F
                                               : std::bit_cast<float>(shifted | 0x7f800000U);
  return std::bit_cast<float>(std::bit_cast<std::uint32_t>(magnitude) | (bits & 0x8000U) << 16);
}

Exact number_at(const std::byte* bytes, Element element) {
  if (!element) return load_as<std::uint8_t>(bytes);
  switch (*element) {
  case DType::f16: return from_f16(load_as<std::uint16_t>(bytes));
  case DType::bf16: return std::bit_cast<float>(std::uint32_t{load_as<std::uint16_t>(bytes)} << 16);
  case DType::f32: return load_as<float>(bytes);
  case DType::f64: return load_as<double>(bytes);
  case DType::i32: return load_as<std::int32_t>(bytes);
  case DType::i64: break;
  }
  return static_cast<Exact>(load_as<std::int64_t>(bytes));
}

bool store_number(Exact value, Element element, std::byte* bytes) {
  if (!element) return store_integer<std::uint8_t>(value, bytes);
  switch (*element) {
  case DType::f16: store_as(to_short_float(static_cast<double>(value), 10), bytes); break;
  case DType::bf16: store_as(to_short_float(static_cast<double>(value), 7), bytes); break;
  case DType::f32: store_as(static_cast<float>(value), bytes); break;
  case DType::f64: store_as(static_cast<double>(value), bytes); break;
  case DType::i32: return store_integer<std::int32_t>(value, bytes);
  case DType::i64: return store_integer<std::int64_t>(value, bytes);
  }
  return std::isfinite(number_at(bytes, element)) == std::isfinite(value);
}

std::vector<std::byte> random_elements(const RandomValues& random, Element element, std::size_t bytes) {
  const auto [low, high] = random.range;
  const std::size_t size = element_bytes(element);
  const bool is_whole = !is_float(element);
  SplitMix64 generator(random.seed);
  std::vector<std::byte> elements(bytes);
  for (std::size_t at = 0; at < bytes; at += size) {
    const double step = (high - low) * generator.unit();
    store_number(Exact{low} + (is_whole ? std::floor(step) : step), element, &elements[at]);
  }
  return elements;
}

}  // namespace kstamp::detail::custom
