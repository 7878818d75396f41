#include "plan/recipe.hpp"

#include "base/text.hpp"

namespace kstamp::detail {

void* Binding::reserve(std::size_t bytes, std::size_t align) {
  const std::size_t start = (used_ + align - 1) & ~(align - 1);
  if (count_ == parameters_.size() || start + bytes > storage_.size()) {
    fail(ErrorKind::unsupported, "a kernel takes at most {} parameters of {} bytes in all",
         parameters_.size(), storage_.size());
  }
  used_ = start + bytes;
  return parameters_[count_++] = storage_.data() + start;
}

void Binding::pass_map(const jit::TensorMapSpec& spec, const void* address) {
  auto* map = new (reserve(sizeof(jit::TensorMap), alignof(jit::TensorMap))) jit::TensorMap;
  const std::size_t index = maps_++;
  index < memos_.size() ? memos_[index].encode(device_, *map, spec, address)
                        : device_.encode(*map, spec, address);
}

void Binding::set_grid(i64 x, i64 y, i64 z) {
  constexpr i64 max_outer = 65535;
  if (x > max_int32 || y > max_outer || z > max_outer) {
    fail(ErrorKind::unsupported,
         "the problem needs a grid of {} x {} x {} blocks, which is more than a GPU launches", x, y, z);
  }
  grid_ = {static_cast<std::uint32_t>(x), static_cast<std::uint32_t>(y), static_cast<std::uint32_t>(z)};
}

}  // namespace kstamp::detail
