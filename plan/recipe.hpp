// A recipe: the launches that solve one problem, before anything is compiled.
#pragma once

#include <array>
#include <cstring>
#include <functional>
#include <span>
#include <type_traits>
#include <vector>

#include "jit/device.hpp"
#include "kstamp/plan.hpp"
#include "plan/map_memo.hpp"
#include "plan/signature.hpp"

namespace kstamp::detail {

/// One launch's grid and parameters, collected on the stack.
class Binding {
 public:
  /// `memos` serve the launch's first tensor maps, in order.
  Binding(const jit::Device& device, std::span<MapMemo> memos) : device_(device), memos_(memos) {}

  /// Adds the kernel's next parameter.
  template <class T>
  void pass(const T& value) {
    static_assert(std::is_trivially_copyable_v<T>);
    std::memcpy(reserve(sizeof(T), alignof(T)), &value, sizeof(T));
  }
  void pass_map(const jit::TensorMapSpec& spec, const void* address);

  /// Throws `unsupported` past the driver's limits. A grid with no block skips the launch.
  void set_grid(i64 x, i64 y = 1, i64 z = 1);

  std::size_t maps() const { return maps_; }
  jit::Dim3 grid() const { return grid_; }
  void** parameters() { return parameters_.data(); }

 private:
  void* reserve(std::size_t bytes, std::size_t align);

  const jit::Device& device_;
  std::span<MapMemo> memos_;
  jit::Dim3 grid_{};
  std::size_t maps_ = 0;
  std::size_t count_ = 0;
  std::size_t used_ = 0;
  std::array<void*, 24> parameters_;
  alignas(64) std::array<std::byte, 4096> storage_;
};

struct Launch {
  jit::KernelSpec kernel;
  jit::LaunchShape shape;
  /// Runs in every `Plan::run`, so it does not allocate. It may refer to the op, which outlives it, but not
  /// to the strategy. It is never called for a call whose outputs are all empty.
  std::function<void(const Call&, Binding&)> bind;
  /// A launch of the prepare stage reads only the op's constants and `Call::prepared`, and writes only the
  /// latter. One that serves both stages binds the work that `Call::stage` asks for.
  Stage stage = Stage::run;
  bool can_go_backwards = false;  ///< Whether it heeds `Call::backwards`.
};

struct Recipe {
  std::vector<Launch> launches{};
  std::size_t workspace_bytes = 0;
  PrecisionGuarantee precision{};
  /// Of `Call::prepared`; a multiple of `workspace_alignment`.
  std::size_t prepared_bytes = 0;
};

inline constexpr std::size_t workspace_alignment = 256;

/// What the caller lends for `bytes`: enough to align them in, wherever it starts.
constexpr std::size_t with_room_to_align(std::size_t bytes) {
  return bytes == 0 ? 0 : bytes + workspace_alignment;
}

/// The workspace of a plan that was not prepared, which holds the prepared weights too.
inline std::size_t workspace_to_lend(const Recipe& recipe) {
  return with_room_to_align(recipe.prepared_bytes + recipe.workspace_bytes);
}

/// The type that `dtype` accumulates in.
constexpr DType accumulator_of(DType dtype) { return dtype == DType::f64 ? DType::f64 : DType::f32; }

/// The guarantee of a kernel that adds in a fixed order.
constexpr PrecisionGuarantee fixed_order(DType dtype, Math math = Math::exact) {
  return {dtype, math, accumulator_of(dtype), true, true};
}

/// `dtype` as a type of templates/common/types.cuh.
inline jit::TypeName type_of(DType dtype) { return {std::string(to_string(dtype))}; }

/// An `int` constant. Tile values and checked extents fit.
inline jit::Constant int_constant(std::string name, i64 value) {
  return {std::move(name), static_cast<int>(value)};
}

}  // namespace kstamp::detail
