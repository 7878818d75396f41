// What stands behind the handles of kstamp/custom.hpp.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "jit/variables.hpp"
#include "kstamp/custom.hpp"
#include "plan/loaded_kernel.hpp"

namespace kstamp::detail::custom {

inline constexpr std::size_t max_parameters = 256;

struct TemplateState {
  std::shared_ptr<const jit::Template> source;
  /// Absolute, for a workload row. The path is empty where some of the text came from memory.
  std::string path;
  std::vector<std::string> folders;
};

/// The axes with each value once. Throws `invalid_problem` for a wrong name or value.
std::vector<Space::Axis> distinct_axes(const std::vector<Space::Axis>& axes);
std::size_t count_combinations(const std::vector<Space::Axis>& axes);
/// Those that have one value.
Constants fixed_constants(const std::vector<Space::Axis>& axes);
/// Combinations are numbered from 0, and the last axis varies fastest.
Constants combination(const std::vector<Space::Axis>& axes, std::size_t index);

/// Of the first entry. Checks the entries and the constants; throws `invalid_problem`.
jit::KernelSpec spec_of(std::shared_ptr<const jit::Template> source, const std::vector<std::string>& entries,
                        const Constants& constants);

/// The most that one kernel can be launched with.
struct LaunchLimits {
  explicit LaunchLimits(const Target& target, const jit::Binary* binary = nullptr);

  /// Why the geometry cannot be launched; empty, with no allocation, if it can.
  std::string rejection(const LaunchGeometry& geometry) const;

  std::int64_t threads = 1024;
  std::int64_t shared_bytes;
  bool has_clusters;
};

struct KernelState {
  /// Compiles the kernel if need be, and loads it where the runtime has a device.
  KernelState(RuntimeState runtime, jit::KernelSpec spec, Constants constants);

  /// Throws `invalid_problem` for what `launch` would refuse.
  void check(const LaunchGeometry& geometry, std::span<const KernelArgument> arguments) const;
  void launch(Stream stream, const LaunchGeometry& geometry, std::span<const KernelArgument> arguments) const;
  /// Throws where the parameter at `place` points at floats of another type, or at integers of another size.
  void check_elements(std::size_t place, DType given) const;
  /// Null where there is none.
  const jit::Variable* find_variable(const std::string& name) const;
  void set_variable(Stream stream, const std::string& name, std::span<const std::byte> values) const;

  RuntimeState runtime;
  jit::KernelSpec spec;
  Constants constants;
  std::shared_ptr<const jit::Binary> binary;
  std::vector<jit::Variable> variables;
  LaunchLimits limits;
  LoadedKernel kernel;
  std::optional<LaunchGeometry> geometry;
  bool is_tuned = false;
};

/// `CustomKernel::compile_all`, before they become handles.
std::vector<std::shared_ptr<KernelState>> compile(const Runtime& runtime, const CustomTemplate& source,
                                                  const std::vector<std::string>& entries,
                                                  const Constants& constants);

struct Access {
  static const TemplateState& state(const CustomTemplate& source) { return *source.state_; }
  static const KernelState& state(const CustomKernel& kernel) { return *kernel.state_; }
  static CustomKernel kernel(std::shared_ptr<const KernelState> state) {
    return CustomKernel(std::move(state));
  }
};

}  // namespace kstamp::detail::custom
