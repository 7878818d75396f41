// Where kernel tests run: on the emulator, and on the GPU if there is one.
//
//   KERNEL_TEST("a convolution is right") {
//     ConvDescriptor conv{.batch = backend.pick(1, 32), ...};
//     check_all(backend.runtime(), {conv});
//   }
#pragma once

#include <doctest/doctest.h>

#include <cstddef>
#include <functional>
#include <string_view>
#include <vector>

#include "kstamp/plan.hpp"

namespace kstamp::jit {
class Device;
}

namespace kstamp::test {

/// A runtime whose kernels run on the CPU, as they would on the named target.
Runtime emulated(std::string_view target = "h100");

bool has_gpu();
/// Whether KSTAMP_TEST_SMALL is set: the GPU then runs only what the emulator does, and at its sizes.
bool keeps_small();
/// The one runtime that all tests share. Throws `no_device` if there is no GPU.
Runtime gpu();

/// For memory and launches outside a plan.
jit::Device& device_of(const Runtime& runtime);

/// Calls `work(i)` for each i below `count`, on all cores. Throws the exception of the lowest i that threw.
void in_parallel(std::size_t count, const std::function<void(std::size_t)>& work);

/// The plans in the problems' order, compiled on all cores. An error names its problem.
std::vector<Plan> select_all(const Runtime& runtime, const std::vector<Problem>& problems,
                             const Preference& preference = {});

/// Selects all problems, and asserts that each plan passes `kstamp::check`. A failure prints the problem as a
/// workload row, and the SKU. Returns the plans.
std::vector<Plan> check_all(const Runtime& runtime, const std::vector<Problem>& problems,
                            const Preference& preference = {});

/// What the body of a `KERNEL_TEST` knows as `backend`.
struct Backend {
  bool is_gpu;

  /// The GPU, whatever it is, or else the emulator of `emulated_target`.
  Runtime runtime(std::string_view emulated_target = "h100") const {
    return is_gpu ? gpu() : emulated(emulated_target);
  }

  template <class T>
  T pick(T on_emulator, T on_gpu) const {
    return is_gpu && !keeps_small() ? on_gpu : on_emulator;
  }
};

}  // namespace kstamp::test

// tests/main.cpp skips the suite `gpu` where there is none, and the names that end in "(Hopper GPU)" on any
// other.
#define EMULATED_TEST(NAME) TEST_CASE(NAME " (emulated)" * doctest::test_suite("emulated"))
#define KSTAMP_ON_GPU(NAME, SKIPPED) TEST_CASE(NAME* doctest::test_suite("gpu") * doctest::skip(SKIPPED))
#define GPU_TEST(NAME) KSTAMP_ON_GPU(NAME " (GPU)", kstamp::test::keeps_small())
#define HOPPER_GPU_TEST(NAME) KSTAMP_ON_GPU(NAME " (Hopper GPU)", kstamp::test::keeps_small())

#define KSTAMP_ON_BOTH(NAME, GPU, BODY)                   \
  static void BODY(const kstamp::test::Backend& backend); \
  EMULATED_TEST(NAME) { BODY({false}); }                  \
  KSTAMP_ON_GPU(NAME GPU, false) { BODY({true}); }        \
  static void BODY([[maybe_unused]] const kstamp::test::Backend& backend)

/// One body as two test cases. `HOPPER_TEST` is for kernels that need sm_90a.
#define KERNEL_TEST(NAME) KSTAMP_ON_BOTH(NAME, " (GPU)", DOCTEST_ANONYMOUS(kernel_test_))
#define HOPPER_TEST(NAME) KSTAMP_ON_BOTH(NAME, " (Hopper GPU)", DOCTEST_ANONYMOUS(kernel_test_))
