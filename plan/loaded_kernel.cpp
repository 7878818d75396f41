#include "plan/loaded_kernel.hpp"

#include "base/text.hpp"

namespace kstamp::detail {

LoadedKernel::LoadedKernel(const RuntimeState& runtime, const jit::KernelSpec& spec,
                           std::uint32_t shared_bytes, std::shared_ptr<const jit::Binary> binary)
    : binary_(std::move(binary)), info_{.template_name = spec.source->main.name} {
  if (runtime.device) kernel_ = runtime.device->load(spec, shared_bytes, *runtime.store);
  if (!binary_)
    binary_ = kernel_ ? kernel_->binary() : runtime.store->get(spec, runtime.target.architecture());
  if (!binary_) return;
  info_.key = binary_->key.hex();
  info_.threads = binary_->interface.max_threads;
  info_.registers = binary_->registers;
  info_.shared_bytes = binary_->static_shared_bytes;
  info_.spill_bytes = binary_->spill_bytes;
}

void fail_for_named_target(const RuntimeState& runtime, std::string_view subject) {
  fail(ErrorKind::no_device,
       "{} was made for the named target {}, so it cannot run. Use a Runtime that has no target set.",
       subject, runtime.target.name);
}

}  // namespace kstamp::detail
