// ONNX's element types, and their numbers on the host.
#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include "base/integer.hpp"
#include "kstamp/tensor.hpp"

namespace kstamp::graph::onnx {

/// The values are those of `TensorProto.DataType`. A file may hold others, which are not supported.
enum class Type : int {
  f32 = 1,
  u8 = 2,
  i8 = 3,
  u16 = 4,
  i16 = 5,
  i32 = 6,
  i64 = 7,
  boolean = 9,
  f16 = 10,
  f64 = 11,
  u32 = 12,
  u64 = 13,
  bf16 = 16,
};

/// Holds every value of every `Type` exactly.
using Real = long double;

/// Bytes in one element, or 0 for a type that is not supported.
std::size_t width_of(Type type);
/// Throws `unsupported` where `width_of` is 0.
void check_supported(Type type);
std::string name_of(Type type);

/// f16, bf16 and f32.
bool is_kernel_float(Type type);
bool is_float(Type type);
/// Not true of `boolean`.
bool is_integral(Type type);

std::optional<DType> dtype_of(Type type);
Type type_of(DType dtype);

/// The nearest float, or the integer toward zero. Throws `unsupported` outside an integer type's range.
Real round_to(Type type, Real value);
/// The low bits of an integer, as a cast to `type` keeps them.
Real wrap_to(Type type, Real value);

Real load_element(Type type, const std::byte* from);
void store_element(Type type, Real value, std::byte* to);

}  // namespace kstamp::graph::onnx
