// A sweep over a user's template, as it travels to the tuner's worker.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "kstamp/custom.hpp"
#include "tune/task.hpp"

namespace kstamp::detail::custom {

inline constexpr std::string_view job_kind = "custom";

struct Job {
  jit::Template source{};
  std::string entry{};
  /// By the constants as JSON, since the descriptor's function cannot travel.
  std::map<std::string, LaunchGeometry> geometries{};
  std::vector<TuneArgument> arguments{};
};

/// As CBOR. Both ends are of one build, so this is no stored format.
std::string encode(const Job& job);
Job decode(const std::string& bytes);

/// The kernel that restores in-out arguments between timed runs.
jit::KernelSpec copy_kernel();

std::unique_ptr<tuning::Bench> open_bench(const tuning::WorkerContext& context, const std::string& job);

}  // namespace kstamp::detail::custom
