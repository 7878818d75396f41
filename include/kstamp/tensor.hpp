// Element types, shapes, and the non-owning tensor that plans take as an argument.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

#include "kstamp/error.hpp"

struct CUstream_st;

namespace kstamp {

/// A `CUstream` or `cudaStream_t`, of the GPU that the plan or kernel was made for. Null is the legacy
/// default stream of the calling thread's context, even under `--default-stream per-thread`; that context
/// must then be on the same GPU. A launch that would go to another GPU throws `driver`.
using Stream = CUstream_st*;

enum class DType { f16, bf16, f32, f64, i32, i64 };

/// What kstamp knows of an element type.
struct DTypeInfo {
  enum class Format { ieee_float, brain_float, signed_integer };

  DType dtype;
  std::size_t bytes;
  Format format;
  /// Its name, then the other spellings that a workload row may use. The rest are empty.
  std::array<std::string_view, 4> names;
};

/// Every element type, in the order of `DType`.
inline constexpr std::array<DTypeInfo, 6> dtype_table{{
    {DType::f16, 2, DTypeInfo::Format::ieee_float, {"f16", "float16", "half", "fp16"}},
    {DType::bf16, 2, DTypeInfo::Format::brain_float, {"bf16", "bfloat16"}},
    {DType::f32, 4, DTypeInfo::Format::ieee_float, {"f32", "float32", "float", "fp32"}},
    {DType::f64, 8, DTypeInfo::Format::ieee_float, {"f64", "float64", "fp64", "double"}},
    {DType::i32, 4, DTypeInfo::Format::signed_integer, {"i32", "int32"}},
    {DType::i64, 8, DTypeInfo::Format::signed_integer, {"i64", "int64"}},
}};

/// Throws `Error` for a value that is no `DType`, as `size_of` and `is_integer` do.
constexpr const DTypeInfo& info_of(DType dtype) {
  const auto index = static_cast<std::size_t>(dtype);
  if (index < dtype_table.size()) return dtype_table[index];
  throw Error(ErrorKind::invalid_problem,
              "a dtype has the value " + std::to_string(static_cast<int>(dtype)) + ", which has no name");
}

/// Bytes in one element.
constexpr std::size_t size_of(DType dtype) { return info_of(dtype).bytes; }
constexpr bool is_integer(DType dtype) { return info_of(dtype).format == DTypeInfo::Format::signed_integer; }

/// The order of an image tensor's axes: `[N, spatial..., C]` or `[N, C, spatial...]`.
enum class Layout { channels_last, channels_first };

/// How f32 tensors are multiplied: in f32, or with operands rounded to TF32.
enum class Math { exact, tf32 };

std::string_view to_string(DType dtype);
std::string_view to_string(Layout layout);
std::string_view to_string(Math math);

/// A short list of extents or strides that never allocates.
class Dims {
 public:
  static constexpr std::size_t max_rank = 6;

  Dims() = default;
  /// Throws `Error` past `max_rank` values, as `push_back` does.
  Dims(std::initializer_list<std::int64_t> values) {
    for (const std::int64_t value : values) push_back(value);
  }

  void push_back(std::int64_t value) {
    if (size_ == max_rank) overflow();
    values_[size_++] = value;
  }

  std::size_t size() const noexcept { return size_; }
  bool empty() const noexcept { return size_ == 0; }
  std::int64_t& operator[](std::size_t axis) noexcept { return values_[axis]; }
  std::int64_t operator[](std::size_t axis) const noexcept { return values_[axis]; }
  const std::int64_t* begin() const noexcept { return values_.data(); }
  const std::int64_t* end() const noexcept { return values_.data() + size_; }

  friend bool operator==(const Dims& a, const Dims& b) noexcept {
    return std::equal(a.begin(), a.end(), b.begin(), b.end());
  }

 private:
  [[noreturn]] static void overflow();

  std::array<std::int64_t, max_rank> values_{};
  std::size_t size_ = 0;
};

/// As `[2, 56, 56, 64]`.
std::string to_string(const Dims& dims);

/// A view of device memory. A default-constructed tensor is an argument that was not given.
struct Tensor {
  const void* data = nullptr;
  DType dtype = DType::f32;
  Dims shape{};
  Dims strides{};                      ///< In elements; empty means dense.
  std::optional<std::size_t> bytes{};  ///< How far the buffer reaches from `data`, where known.
};

/// What a descriptor promises about one tensor's memory.
struct TensorLayout {
  Dims strides{};           ///< In elements; empty means dense.
  std::int64_t align = 16;  ///< The address is a multiple of this many bytes.

  friend bool operator==(const TensorLayout&, const TensorLayout&) = default;
};

/// Scratch device memory that the caller lends to one `run`. It needs no alignment and no zeroing.
struct Workspace {
  void* data = nullptr;
  std::size_t bytes = 0;
};

}  // namespace kstamp
