#include "tests/support/backends.hpp"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <thread>

#include "jit/gpu.hpp"
#include "plan/access.hpp"
#include "tests/harness/emulator.hpp"

namespace kstamp::test {

Runtime emulated(std::string_view target) {
  Runtime runtime(RuntimeOptions{.target = Target::named(target)});
  detail::Access::state(runtime).device = emulator::make_device(runtime.target());
  return runtime;
}

bool has_gpu() {
  static const bool found = [] {
    try {
      return !jit::visible_gpus().empty();
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::no_device) throw;
      return false;
    }
  }();
  return found;
}

bool keeps_small() { return std::getenv("KSTAMP_TEST_SMALL") != nullptr; }

Runtime gpu() {
  // Never destroyed, since the driver may shut down before a static would be.
  static const Runtime& runtime = *new Runtime;
  device_of(runtime).attach();
  return runtime;
}

jit::Device& device_of(const Runtime& runtime) { return *detail::Access::state(runtime).device; }

void in_parallel(std::size_t count, const std::function<void(std::size_t)>& work) {
  std::vector<std::exception_ptr> errors(count);
  std::atomic<std::size_t> next = 0;
  const auto drain = [&] {
    for (std::size_t i = next++; i < count; i = next++) {
      try {
        work(i);
      } catch (...) {
        errors[i] = std::current_exception();
      }
    }
  };
  std::vector<std::thread> helpers;
  while (helpers.size() + 1 < std::min<std::size_t>(count, std::thread::hardware_concurrency())) {
    helpers.emplace_back(drain);
  }
  drain();
  for (std::thread& helper : helpers) helper.join();
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

}  // namespace kstamp::test
