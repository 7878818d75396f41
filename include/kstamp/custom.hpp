// Stamping, caching, tuning and launching a CUDA template of one's own. docs/custom.md is the tutorial.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "kstamp/plan.hpp"
#include "kstamp/tensor_map.hpp"
#include "kstamp/tune.hpp"

namespace kstamp {

namespace detail::custom {
struct TemplateState;
struct KernelState;
struct Access;
}  // namespace detail::custom

/// Where an included name is looked for if it is not beside the including file, before the toolkit.
struct Includes {
  std::map<std::string, std::string> headers{};  ///< Texts, by the name that includes them.
  std::vector<std::string> folders{};
};

/// CUDA source and all of the user's headers that it reaches, as they were when it was made. Cheap to copy.
class CustomTemplate {
 public:
  static CustomTemplate from_file(const std::string& path, const Includes& includes = {});
  /// `name` stands for the text in the compiler's log.
  static CustomTemplate from_string(const std::string& name, const std::string& source,
                                    const Includes& includes = {});

 private:
  friend struct detail::custom::Access;
  explicit CustomTemplate(std::shared_ptr<const detail::custom::TemplateState> state)
      : state_(std::move(state)) {}

  std::shared_ptr<const detail::custom::TemplateState> state_;
};

/// What is stamped into a template: `{{"BLOCK", 128}, {"FAST", true}, {"ALPHA", 0.5}, {"T", "__half"}}`.
/// A name with a dash is a compiler option or a macro: `{{"--use_fast_math", true}, {"-DACT", "tanhf"}}`.
class Constants {
 public:
  Constants(TuneValues values = {}) : values_(std::move(values)) {}
  Constants(std::initializer_list<TuneValues::value_type> values) : values_(values) {}

  /// Each throws `invalid_problem` where there is no such constant of that kind. `number` takes an integer
  /// too.
  std::int64_t integer(const std::string& name) const;
  bool flag(const std::string& name) const;
  double number(const std::string& name) const;
  const std::string& type_name(const std::string& name) const;

  const TuneValues& values() const noexcept { return values_; }

 private:
  TuneValues values_;
};

/// As `BLOCK=128 T=__half`.
std::string to_string(const Constants& constants);

/// The values that each constant may take.
struct Space {
  struct Axis {
    std::string name{};
    std::vector<TuneValue> values{};
  };

  std::vector<Axis> axes{};
  /// A combination is left out where one of these returns false.
  std::vector<std::function<bool(const Constants&)>> constraints{};

  /// The last axis changes fastest.
  std::vector<Constants> combinations() const;
};

/// The extents of a grid, block or cluster. One integer converts to it.
struct Size3 {
  template <std::integral X = int, std::integral Y = int, std::integral Z = int>
  constexpr Size3(X x = 1, Y y = 1, Z z = 1)
      : x(static_cast<std::int64_t>(x)), y(static_cast<std::int64_t>(y)), z(static_cast<std::int64_t>(z)) {}

  std::int64_t x, y, z;
};

struct LaunchGeometry {
  Size3 grid{};  ///< In blocks. With none, nothing is launched.
  Size3 block{};
  std::int64_t shared_bytes = 0;  ///< Dynamic shared memory, up to all that the GPU has.
  Size3 cluster{};                ///< In blocks; sm_90 and later.
  /// All blocks run at once, so that they can wait for each other. `blocks_per_sm` bounds such a grid.
  bool cooperative = false;
  /// Programmatic dependent launch, on sm_90 and later: the kernel may start before the one ahead of it ends,
  /// so it must run `griddepcontrol.wait` before it touches memory that the other uses.
  bool dependent = false;
};

/// A view of the value for one kernel parameter.
struct KernelArgument {
  /// Pointers, bools and enums count as integers. Of an `opaque` value only the size is checked.
  enum class Kind { integer, floating, opaque };

  const void* value = nullptr;
  std::size_t bytes = 0;
  Kind kind = Kind::opaque;
  const Tensor* tensor = nullptr;  ///< Where the value is a tensor's address.

  template <class T>
  static KernelArgument of(const T& value) {
    static_assert(std::is_trivially_copyable_v<T> && !std::is_array_v<T>,
                  "a kernel takes device pointers, numbers and plain structs");
    const Kind kind = std::is_floating_point_v<T> ? Kind::floating
                      : std::is_scalar_v<T>       ? Kind::integer
                                                  : Kind::opaque;
    return {std::addressof(value), sizeof(T), kind};
  }
  /// A dense tensor stands for its address. For a kernel that follows other strides, pass `tensor.data`.
  static KernelArgument of(const Tensor& tensor) {
    return {&tensor.data, sizeof(tensor.data), Kind::integer, &tensor};
  }
  static KernelArgument of(std::nullptr_t) {
    static constexpr void* null = nullptr;
    return of(null);
  }
};

/// One template, the ways to stamp it, and the problem that they all solve.
struct CustomDescriptor {
  CustomTemplate source;
  std::string entry{};
  /// Untuned, `select` takes the first combination whose geometry the GPU can launch.
  Space space{};
  std::function<LaunchGeometry(const Constants&)> geometry{};
  /// What tells this problem from others of the same kernel, as `{{"n", 4096}}`. Each has its own record.
  std::map<std::string, std::int64_t> sizes{};
};

/// One stamped kernel, compiled and loaded. Kernels are cheap to copy, and outlive their `Runtime`.
class CustomKernel {
 public:
  /// Takes the kernel from the cache, or compiles it. `entry` is a `__global__` function as C++ names it:
  /// `scale`, `blas::scale`, `scale<T, BLOCK>`. With a named target this fills the cache, and nothing can
  /// launch.
  static CustomKernel compile(const Runtime& runtime, const CustomTemplate& source, const std::string& entry,
                              const Constants& constants = {});
  /// Several kernels from one compile, in the order of `entries`. They share their `__device__` variables.
  static std::vector<CustomKernel> compile_all(const Runtime& runtime, const CustomTemplate& source,
                                               const std::vector<std::string>& entries,
                                               const Constants& constants = {});
  /// As `compile`, with the constants that won in `tune`. It never tunes.
  static CustomKernel select(const Runtime& runtime, const CustomDescriptor& descriptor);
  /// The same for a `custom` workload row with one entry.
  static CustomKernel select(const Runtime& runtime, const Problem& row);

  const Constants& constants() const;
  /// What the descriptor or row gives for these constants. Throws `invalid_problem` where it gives none.
  const LaunchGeometry& geometry() const;
  /// Whether `select` took the constants from a tuning record.
  bool is_tuned() const;
  /// `threads` is what `__launch_bounds__` allows, or 0; `shared_bytes` is the static part alone.
  const KernelInfo& info() const;
  std::vector<std::size_t> parameter_sizes() const;
  /// The stamped text of the main file.
  std::string source() const;
  /// This compiles the kernel again, so it needs NVRTC.
  std::string ptx() const;
  std::string cubin() const;

  /// Checks the geometry and the arguments against the kernel, and launches on the runtime's GPU.
  /// It does not allocate, lock or wait, and is safe from many threads and in graph capture.
  template <class... Arguments>
  void launch(Stream stream, const LaunchGeometry& geometry, const Arguments&... arguments) const {
    const std::array<KernelArgument, sizeof...(Arguments)> list{KernelArgument::of(arguments)...};
    launch_list(stream, geometry, list);
  }
  /// `launch`, for arguments whose types are known only at run time.
  void launch_list(Stream stream, const LaunchGeometry& geometry,
                   std::span<const KernelArgument> arguments) const;

  /// The occupancy: how many blocks of this size and `shared_bytes` an SM runs at once.
  int blocks_per_sm(const LaunchGeometry& geometry) const;

  /// Copies a value, or the elements of an array, vector or span, to the start of a `__constant__` or
  /// `__device__` variable. Like `get`, it runs in order on `stream`, and waits for it.
  template <class Values>
  void set(Stream stream, const std::string& variable, const Values& values) const {
    if constexpr (requires { std::data(values); }) {
      static_assert(std::is_trivially_copyable_v<std::remove_pointer_t<decltype(std::data(values))>>);
      set_bytes(stream, variable, std::as_bytes(std::span(std::data(values), std::size(values))));
    } else {
      static_assert(std::is_trivially_copyable_v<Values>);
      set_bytes(stream, variable, std::as_bytes(std::span(&values, 1)));
    }
  }
  /// The whole variable, as elements of `T`.
  template <class T>
  std::vector<T> get(Stream stream, const std::string& variable) const {
    static_assert(std::is_trivially_copyable_v<T>);
    std::vector<T> values((variable_bytes(variable) + sizeof(T) - 1) / sizeof(T));
    get_bytes(stream, variable, std::as_writable_bytes(std::span(values)));
    return values;
  }
  void set_bytes(Stream stream, const std::string& variable, std::span<const std::byte> values) const;
  void get_bytes(Stream stream, const std::string& variable, std::span<std::byte> values) const;
  std::size_t variable_bytes(const std::string& variable) const;
  /// In device memory, for the calling thread's context.
  void* variable_address(const std::string& variable) const;

 private:
  friend struct detail::custom::Access;
  explicit CustomKernel(std::shared_ptr<const detail::custom::KernelState> state)
      : state_(std::move(state)) {}

  std::shared_ptr<const detail::custom::KernelState> state_;
};

/// An element is right if it is within `absolute + relative * |expected|`. NaN matches only NaN.
struct Tolerance {
  double absolute = 0;
  double relative = 0;
};

/// One kernel parameter or variable in a sweep, as a copy of host data.
struct TuneArgument {
  enum class Role {
    scalar,    ///< Passed by value. The others are passed as pointers to buffers of the tuner's own.
    input,     ///< The kernel must leave it as it is.
    output,    ///< Poisoned before a check, so the kernel must write all of it.
    in_out,    ///< Set to `data` again before every run.
    scratch,   ///< It starts as rubbish, and is not compared.
    variable,  ///< No parameter: the `__constant__` or `__device__` variable `name` is set to `data`.
  };

  Role role = Role::scalar;
  std::vector<std::byte> data{};
  std::vector<std::byte> expected{};
  /// How to read `expected`. Unset, its bytes must be equal. Set it to f16 or bf16 for 16-bit floats.
  std::optional<DType> dtype{};
  Tolerance tolerance{};
  KernelArgument::Kind kind = KernelArgument::Kind::opaque;  ///< Of a scalar.
  std::size_t scratch_bytes = 0;
  std::string name{};  ///< Of a variable.
  /// With a `box`, the kernel gets a `TensorMap` of the buffer, which is a dense tensor of `dtype` and
  /// `shape`.
  Dims shape{};
  std::function<TensorMapBox(const Constants&)> box{};

  template <class T>
  static TuneArgument scalar(const T& value) {
    static_assert(!std::is_pointer_v<T> && !std::is_same_v<T, Tensor>,
                  "the sweep runs in another process, so give a buffer's values as input, output or in_out");
    return {.data = bytes_of(std::span(&value, 1)), .kind = KernelArgument::of(value).kind};
  }
  /// `Values` is a vector, an array or a span.
  template <class Values>
  static TuneArgument input(const Values& values) {
    return {.role = Role::input, .data = bytes_of(values)};
  }
  template <class Values>
  static TuneArgument output(const Values& expected, Tolerance tolerance = {}) {
    return {Role::output,
            {},
            bytes_of(expected),
            dtype_of<std::remove_cvref_t<decltype(expected[0])>>(),
            tolerance};
  }
  template <class Values>
  static TuneArgument in_out(const Values& before, const Values& expected, Tolerance tolerance = {}) {
    TuneArgument argument = output(expected, tolerance);
    argument.role = Role::in_out;
    argument.data = bytes_of(before);
    return argument;
  }
  static TuneArgument scratch(std::size_t bytes) { return {.role = Role::scratch, .scratch_bytes = bytes}; }
  template <class Values>
  static TuneArgument variable(std::string name, const Values& values) {
    return {.role = Role::variable, .data = bytes_of(values), .name = std::move(name)};
  }
  /// Passes `buffer` as a TMA descriptor.
  static TuneArgument tensor_map(TuneArgument buffer, DType dtype, const Dims& shape,
                                 std::function<TensorMapBox(const Constants&)> box) {
    buffer.dtype = dtype;
    buffer.shape = shape;
    buffer.box = std::move(box);
    return buffer;
  }

 private:
  template <class Values>
  static std::vector<std::byte> bytes_of(const Values& values) {
    static_assert(std::is_trivially_copyable_v<std::remove_cvref_t<decltype(values[0])>>);
    const auto* first = reinterpret_cast<const std::byte*>(std::data(values));
    return {first, first + std::size(values) * sizeof(values[0])};
  }

  template <class T>
  static std::optional<DType> dtype_of() {
    if (sizeof(T) != 4 && sizeof(T) != 8) return std::nullopt;
    if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? DType::f32 : DType::f64;
    if (std::is_signed_v<T>) return sizeof(T) == 4 ? DType::i32 : DType::i64;
    return std::nullopt;
  }
};

/// Finds the descriptor's fastest right combination and records it, for every later `CustomKernel::select`.
/// `arguments` are the kernel's, in order, then its variables. At least one has expected values. Kernels run
/// only in a worker process. Throws where the descriptor or an argument is wrong.
TuneResult tune(const Runtime& runtime, const CustomDescriptor& descriptor,
                const std::vector<TuneArgument>& arguments, const TuneOptions& options = {});

}  // namespace kstamp
