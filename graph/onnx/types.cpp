#include "graph/onnx/types.hpp"

#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/text.hpp"

namespace kstamp::graph::onnx {
namespace {

static_assert(std::numeric_limits<Real>::digits >= 64 && std::endian::native == std::endian::little);

struct TypeInfo {
  Type type;
  std::string_view name;
  std::size_t bytes;
  int fraction_bits = 0;  ///< 0 for an integer.
  bool is_signed = true;
  std::optional<DType> dtype{};

  int bits() const { return static_cast<int>(bytes) * 8; }
  int bias() const { return (1 << (bits() - fraction_bits - 2)) - 1; }
};

constexpr TypeInfo type_table[] = {
    {Type::i64, "i64", 8, 0, true, DType::i64},
    {Type::f32, "f32", 4, 23, true, DType::f32},
    {Type::f16, "f16", 2, 10, true, DType::f16},
    {Type::bf16, "bf16", 2, 7, true, DType::bf16},
    {Type::f64, "f64", 8, 52, true, DType::f64},
    {Type::i32, "i32", 4, 0, true, DType::i32},
    {Type::i16, "i16", 2},
    {Type::i8, "i8", 1},
    {Type::boolean, "bool", 1, 0, false},
    {Type::u8, "u8", 1, 0, false},
    {Type::u16, "u16", 2, 0, false},
    {Type::u32, "u32", 4, 0, false},
    {Type::u64, "u64", 8, 0, false},
};

const TypeInfo& type_info(Type type) {
  static constexpr TypeInfo unknown{Type{}, "", 0};
  for (const TypeInfo& info : type_table) {
    if (info.type == type) return info;
  }
  return unknown;
}

/// The exponent of a finite value's leading bit, or that of the least normal number.
int exponent_of(const TypeInfo& info, Real value) {
  return value == 0 ? 1 - info.bias() : std::max(std::ilogb(value), 1 - info.bias());
}

std::uint64_t integer_bits(Real value) {
  return value < 0 ? static_cast<std::uint64_t>(static_cast<i64>(value)) : static_cast<std::uint64_t>(value);
}

}  // namespace

std::size_t width_of(Type type) { return type_info(type).bytes; }

void check_supported(Type type) {
  if (width_of(type) == 0) fail(ErrorKind::unsupported, "{} is not supported", name_of(type));
}

std::string name_of(Type type) {
  if (width_of(type) != 0) return std::string(type_info(type).name);
  return text("ONNX's element type {}", static_cast<int>(type));
}

bool is_kernel_float(Type type) { return is_float(type) && type != Type::f64; }
bool is_float(Type type) { return type_info(type).fraction_bits > 0; }
bool is_integral(Type type) { return width_of(type) != 0 && !is_float(type) && type != Type::boolean; }

std::optional<DType> dtype_of(Type type) { return type_info(type).dtype; }

Type type_of(DType dtype) {
  for (const TypeInfo& info : type_table) {
    if (info.dtype == dtype) return info.type;
  }
  fail(ErrorKind::unsupported, "a network cannot hold {}", info_of(dtype).names[0]);
}

Real round_to(Type type, Real value) {
  if (type == Type::boolean) return value != 0 ? 1 : 0;
  const TypeInfo& info = type_info(type);
  if (info.fraction_bits == 0) {
    const Real whole = std::trunc(value);
    const Real end = std::ldexp(Real{1}, info.bits() - (info.is_signed ? 1 : 0));
    if (whole < end && whole >= (info.is_signed ? -end : 0)) return whole + 0;  // An integer has no -0.
    fail(ErrorKind::unsupported, "its result {} is outside the range of {}", static_cast<double>(value),
         info.name);
  }
  if (!std::isfinite(value)) return value;
  const int unit = exponent_of(info, value) - info.fraction_bits;
  const Real rounded = std::ldexp(std::nearbyint(std::ldexp(value, -unit)), unit);
  if (exponent_of(info, rounded) <= info.bias()) return rounded;
  return std::copysign(std::numeric_limits<Real>::infinity(), value);
}

Real wrap_to(Type type, Real value) {
  const std::uint64_t bits = integer_bits(value);
  return load_element(type, reinterpret_cast<const std::byte*>(&bits));
}

Real load_element(Type type, const std::byte* from) {
  const TypeInfo& info = type_info(type);
  std::uint64_t bits = 0;
  std::memcpy(&bits, from, info.bytes);
  if (type == Type::boolean) return bits != 0 ? 1 : 0;
  const bool is_negative = info.is_signed && (bits >> (info.bits() - 1)) != 0;
  if (info.fraction_bits == 0)
    return static_cast<Real>(bits) - (is_negative ? std::ldexp(Real{1}, info.bits()) : 0);

  const std::uint64_t one = std::uint64_t{1} << info.fraction_bits;
  const std::uint64_t fraction = bits & (one - 1);
  const int all_ones = 2 * info.bias() + 1;
  const int exponent = static_cast<int>(bits >> info.fraction_bits) & all_ones;
  if (exponent == all_ones && fraction != 0) return std::numeric_limits<Real>::quiet_NaN();
  const Real magnitude = exponent == all_ones
                             ? std::numeric_limits<Real>::infinity()
                             : std::ldexp(static_cast<Real>(exponent == 0 ? fraction : one + fraction),
                                          std::max(exponent, 1) - info.bias() - info.fraction_bits);
  return is_negative ? -magnitude : magnitude;
}

void store_element(Type type, Real value, std::byte* to) {
  const TypeInfo& info = type_info(type);
  value = round_to(type, value);
  std::uint64_t bits = 0;
  if (info.fraction_bits == 0) {
    bits = integer_bits(value);
  } else {
    const std::uint64_t one = std::uint64_t{1} << info.fraction_bits;
    if (std::isfinite(value)) {
      // A normal number's leading bit carries into the exponent's field.
      const int exponent = exponent_of(info, value);
      bits = static_cast<std::uint64_t>(exponent + info.bias() - 1) * one +
             static_cast<std::uint64_t>(std::ldexp(std::fabs(value), info.fraction_bits - exponent));
    } else {
      bits = static_cast<std::uint64_t>(2 * info.bias() + 1) * one + (std::isnan(value) ? one / 2 : 0);
    }
    if (std::signbit(value)) bits |= std::uint64_t{1} << (info.bits() - 1);
  }
  std::memcpy(to, &bits, info.bytes);
}

}  // namespace kstamp::graph::onnx
