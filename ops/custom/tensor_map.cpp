// Checks a user's tensor and box against TMA's rules, for which the driver says only "invalid argument".
#include "kstamp/tensor_map.hpp"

#include "base/integer.hpp"
#include "base/text.hpp"
#include "plan/loaded_kernel.hpp"
#include "plan/signature.hpp"

namespace kstamp {
namespace detail::custom {
namespace {

constexpr i64 map_unit_bytes = 16;

template <class... Args>
[[noreturn]] void refuse_map(fmt::format_string<const Args&...> why, const Args&... args) {
  fail(ErrorKind::invalid_problem, "cannot make a tensor map: {}.", text(why, args...));
}

/// TMA's reductions compute in the map's type, so the size alone would not do.
jit::TensorMapSpec::Element map_element(DType dtype) {
  using Element = jit::TensorMapSpec::Element;
  switch (dtype) {
  case DType::f16: return Element::f16;
  case DType::bf16: return Element::bf16;
  case DType::f32: return Element::f32;
  case DType::f64: return Element::f64;
  case DType::i32: return Element::i32;
  case DType::i64: break;
  }
  return Element::i64;
}

void check_box(const Tensor& tensor, const TensorMapBox& box) {
  constexpr i64 longest_side = 256;
  if (box.shape.size() != tensor.shape.size() ||
      !std::ranges::all_of(box.shape, [](i64 side) { return side >= 1 && side <= longest_side; })) {
    refuse_map("the box is {}, but must have an extent of 1 to {} for each axis of the shape {}",
               to_string(box.shape), longest_side, to_string(tensor.shape));
  }
  const int swizzle = box.swizzle_bytes;
  if (swizzle != 0 && swizzle != 32 && swizzle != 64 && swizzle != 128)
    refuse_map("swizzle_bytes is {}, but must be 0, 32, 64 or 128", swizzle);
  const i64 row_bytes = box.shape[box.shape.size() - 1] * static_cast<i64>(size_of(tensor.dtype));
  if (row_bytes % map_unit_bytes != 0)
    refuse_map("the box's last axis has {} bytes, but must have a multiple of {}", row_bytes, map_unit_bytes);
  if (swizzle != 0 && row_bytes > swizzle)
    refuse_map("the box's last axis has {} bytes, but must fit the swizzle of {}", row_bytes, swizzle);
}

jit::TensorMapSpec map_spec(const Tensor& tensor, const TensorMapBox& box) {
  constexpr i64 most_stride_bytes = i64{1} << 40;
  const std::size_t rank = tensor.shape.size();
  if (rank < 1 || rank > 5 ||
      !std::ranges::all_of(tensor.shape, [](i64 n) { return n >= 1 && n <= max_int32; }))
    refuse_map("the shape is {}, but must have 1 to 5 axes of 1 to {}", to_string(tensor.shape), max_int32);
  double elements = 1;
  for (const i64 extent : tensor.shape) elements *= real(extent);
  if (elements >= 0x1p59) refuse_map("the shape {} is too large", to_string(tensor.shape));
  const Dims strides = tensor.strides.empty() ? dense_strides(tensor.shape) : tensor.strides;
  if (strides.size() != rank || (strides[rank - 1] != 1 && tensor.shape[rank - 1] > 1)) {
    refuse_map("the strides are {}, but there must be one for each axis, and the last must be 1",
               to_string(strides));
  }
  check_box(tensor, box);

  const auto element_bytes = static_cast<i64>(size_of(tensor.dtype));
  jit::TensorMapSpec spec{.element = map_element(tensor.dtype),
                          .rank = static_cast<std::uint32_t>(rank),
                          .swizzle_bytes = static_cast<std::uint32_t>(box.swizzle_bytes)};
  for (std::size_t inner = 0; inner < rank; ++inner) {
    const std::size_t axis = rank - 1 - inner;
    spec.extent[inner] = static_cast<std::uint64_t>(tensor.shape[axis]);
    spec.box[inner] = static_cast<std::uint32_t>(box.shape[axis]);
    if (inner == 0) continue;
    const i64 stride = tensor.shape[axis] == 1 ? map_unit_bytes : strides[axis];
    if (stride < 0 || stride >= most_stride_bytes / element_bytes ||
        stride * element_bytes % map_unit_bytes != 0) {
      refuse_map("axis {} has a stride of {} elements, but it must be a multiple of {} bytes, under 2^40",
                 axis, stride, map_unit_bytes);
    }
    spec.stride_bytes[inner - 1] = static_cast<std::uint64_t>(stride * element_bytes);
  }
  return spec;
}

}  // namespace
}  // namespace detail::custom

TensorMap make_tensor_map(const Runtime& runtime, const Tensor& tensor, const TensorMapBox& box) {
  using namespace detail::custom;
  const jit::TensorMapSpec spec = map_spec(tensor, box);
  if (tensor.data == nullptr || reinterpret_cast<std::uintptr_t>(tensor.data) % map_unit_bytes != 0)
    refuse_map("the address is {}, but must be a multiple of {}, and not null", tensor.data, map_unit_bytes);
  const detail::RuntimeState& state = detail::Access::state(runtime);
  if (state.target.compute_capability < 90)
    fail(ErrorKind::unsupported, "a tensor map needs sm_90 or later, but the GPU is {}.", state.target.name);
  TensorMap map{};
  detail::attach_device(state, "a tensor map").encode(map, spec, tensor.data);
  return map;
}

}  // namespace kstamp
