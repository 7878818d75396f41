// A sweep over a user's template, as it travels to the tuner's worker.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "kstamp/custom.hpp"
#include "ops/custom/formula.hpp"
#include "tune/custom/elements.hpp"
#include "tune/task.hpp"

namespace kstamp::detail::custom {

inline constexpr std::string_view job_kind = "custom";

/// Of a `TuneArgument` or a `RowArgument`.
inline constexpr auto is_compared = [](const auto& argument) {
  return argument.role == TuneArgument::Role::output || argument.role == TuneArgument::Role::in_out;
};

/// An output with no expected values gets those of the reference.
struct JobArgument : TuneArgument {
  std::size_t bytes = 0;                 ///< Of a buffer, a variable, or a scalar of an unsigned type.
  std::optional<RandomValues> random{};  ///< The worker makes `data` from it.
};

/// The parts of a launch that depend on the constants, since functions and formulas do not travel. The maps
/// are by argument.
struct JobLaunch {
  LaunchGeometry geometry{};
  std::map<std::size_t, TensorMapBox> boxes{};
  /// For scalars with no `data`. One with no type either takes its parameter's size.
  std::map<std::size_t, Number> numbers{};
};

struct JobKernel {
  std::shared_ptr<const jit::Template> source{};
  std::string entry{};
};

struct JobReference {
  JobKernel kernel;
  TuneValues constants;
  JobLaunch launch;
};

struct Job {
  JobKernel kernel{};
  std::map<std::string, JobLaunch> launches{};  ///< By the constants as JSON.
  std::vector<JobArgument> arguments{};         ///< The variables come last.
  std::optional<JobReference> reference{};
};

/// As CBOR. Both ends are of one build, so this is no stored format.
std::string encode(const Job& job);
Job decode(const std::string& bytes);

/// A kernel of check/copy.cu, which restores in-out arguments and variables between timed runs.
jit::KernelSpec copy_kernel(const char* entry);

std::unique_ptr<tuning::Bench> open_bench(const tuning::WorkerContext& context, const std::string& job);

}  // namespace kstamp::detail::custom
