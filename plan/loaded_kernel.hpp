// A kernel that is ready to launch, whether a built-in op's or a user's.
#pragma once

#include <memory>
#include <string_view>

#include "plan/access.hpp"

namespace kstamp::detail {

class LoadedKernel {
 public:
  /// Compiles the kernel if no cache has it. Where the runtime has a device, loads it for launches with up to
  /// `shared_bytes` of dynamic shared memory. A caller that has the `binary` spares a second lookup with it.
  LoadedKernel(const RuntimeState& runtime, const jit::KernelSpec& spec, std::uint32_t shared_bytes = 0,
               std::shared_ptr<const jit::Binary> binary = nullptr);

  /// `threads` is what `__launch_bounds__` allows, and `shared_bytes` is the static part alone.
  const KernelInfo& info() const { return info_; }
  /// Null for a built-in kernel on the emulator.
  const jit::Binary* binary() const { return binary_.get(); }

  /// Call `attach_device` first.
  const jit::Kernel& loaded() const { return *kernel_; }
  /// Call `attach_device` first. A grid with no block launches nothing.
  void launch(jit::Dim3 grid, const jit::LaunchShape& shape, void** parameters, Stream stream) const {
    if (grid.count() > 0) kernel_->launch(grid, shape, parameters, stream);
  }

 private:
  std::shared_ptr<const jit::Kernel> kernel_;
  std::shared_ptr<const jit::Binary> binary_;
  KernelInfo info_;
};

[[noreturn]] void fail_for_named_target(const RuntimeState& runtime, std::string_view subject);

/// The runtime's device, with the calling thread made ready for launches. Throws `no_device` for a named
/// target, with `subject` as what cannot run.
inline jit::Device& attach_device(const RuntimeState& runtime, std::string_view subject = "this plan") {
  if (!runtime.device) fail_for_named_target(runtime, subject);
  runtime.device->attach();
  return *runtime.device;
}

}  // namespace kstamp::detail
