// Two kinds of job that only the tests' worker knows.
#pragma once

#include "tune/task.hpp"

namespace kstamp::test {

/// Runs no kernel. A candidate takes `US` microseconds, and does what its strategy says: `crash`, `hang`,
/// `.trap` and `.broken` (wrong, and the next opening of a problem fails, or every one),
/// `mate` (waits until three calls are noted),
/// `wrong`, `lucky` (half the time, the first time), `flaky` (a crash, the second time) or `compiled` (wrong
/// unless the worker has `scripted_kernel()`). The job is a file, which gets a line `PID CALL N` for each
/// call.
inline constexpr std::string_view scripted_job = "scripted";
std::unique_ptr<tuning::Bench> open_scripted_bench(const tuning::WorkerContext& context,
                                                   const std::string& job);
jit::KernelSpec scripted_kernel();

/// An op with one constant, `TRAP`, that takes each of these values. It is checked as the built-in ones are.
enum Trap : std::int64_t {
  faulting = 1,
  endless,
  miscounting,
  half_writing,
  overrunning,
  uncompilable,
  honest
};
inline constexpr std::string_view trapped_job = "trapped";
Problem trapped_problem();
std::unique_ptr<tuning::Bench> open_trapped_bench(const tuning::WorkerContext& context,
                                                  const std::string& job);

}  // namespace kstamp::test
