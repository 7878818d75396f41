#include "tune/custom/compare.hpp"

#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "tune/trial/mismatch.hpp"

namespace kstamp::detail::custom {
namespace {

/// On the hosts of CUDA GPUs it holds every 64-bit integer.
using Number = long double;

template <class T>
T load(const std::byte* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

Number from_f16(unsigned bits) {
  const int exponent = static_cast<int>(bits >> 10 & 31);
  const double fraction = bits & 1023;
  double magnitude = exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(1024 + fraction, exponent - 25);
  if (exponent == 31)
    magnitude =
        fraction == 0 ? std::numeric_limits<double>::infinity() : std::numeric_limits<double>::quiet_NaN();
  return bits >> 15 != 0 ? -magnitude : magnitude;
}

Number number_at(const std::byte* bytes, std::optional<DType> dtype) {
  if (!dtype) return load<std::uint8_t>(bytes);
  switch (*dtype) {
  case DType::f16: return from_f16(load<std::uint16_t>(bytes));
  case DType::bf16: return std::bit_cast<float>(std::uint32_t{load<std::uint16_t>(bytes)} << 16);
  case DType::f32: return load<float>(bytes);
  case DType::f64: return load<double>(bytes);
  case DType::i32: return load<std::int32_t>(bytes);
  case DType::i64: break;
  }
  return static_cast<Number>(load<std::int64_t>(bytes));
}

std::size_t element_bytes(const TuneArgument& argument) {
  return argument.dtype ? size_of(*argument.dtype) : 1;
}

Number slack_at(Number expected, const Tolerance& tolerance) {
  return std::isfinite(expected) ? tolerance.absolute + tolerance.relative * std::abs(expected) : 0;
}

bool matches(Number given, Number expected, const Tolerance& tolerance) {
  if (given == expected || (std::isnan(given) && std::isnan(expected))) return true;
  return std::abs(given - expected) <= slack_at(expected, tolerance);
}

}  // namespace

std::vector<std::byte> poison_for(const TuneArgument& argument) {
  const std::size_t size = element_bytes(argument);
  const bool is_float = argument.dtype && !is_integer(*argument.dtype);
  std::vector<std::byte> poison(argument.expected.size(), std::byte{0xff});  // NaN in every float type.
  for (std::size_t at = 0; at < poison.size(); at += size) {
    if (!is_float) {
      // Half the type's range away.
      poison[at + size - 1] = argument.expected[at + size - 1] ^ std::byte{0x80};
    } else if (std::isnan(number_at(&argument.expected[at], argument.dtype))) {
      poison[at + size - 1] = std::byte{0};
    }
  }
  return poison;
}

std::string find_fault(const TuneArgument& argument, std::span<const std::byte> given) {
  const std::size_t size = element_bytes(argument);
  Mismatch mismatch{.elements = given.size() / size};
  for (std::size_t at = 0; at < given.size(); at += size) {
    if (std::memcmp(&given[at], &argument.expected[at], size) == 0) continue;
    const Number value = number_at(&given[at], argument.dtype);
    const Number expected = number_at(&argument.expected[at], argument.dtype);
    if (matches(value, expected, argument.tolerance) || ++mismatch.wrong > 1) continue;
    mismatch.place = text("{} {}", argument.dtype ? "element" : "byte", at / size);
    mismatch.given = static_cast<double>(value);
    mismatch.expected = static_cast<double>(expected);
    mismatch.slack = static_cast<double>(slack_at(expected, argument.tolerance));
  }
  return mismatch.wrong == 0 ? "" : mismatch.message();
}

}  // namespace kstamp::detail::custom
