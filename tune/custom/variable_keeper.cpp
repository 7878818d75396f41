#include "tune/custom/variable_keeper.hpp"

#include <algorithm>

#include "tune/trial/loop.hpp"

namespace kstamp::detail::custom {

VariableKeeper::VariableKeeper(jit::Device& device, const KernelState& kernel) : device_(device) {
  for (const jit::Variable& variable : kernel.variables) {
    void* const address =
        variable.is_constant ? nullptr : kernel.kernel.loaded().variable_address(variable.symbol);
    if (address == nullptr) continue;
    Kept& kept = kept_.emplace_back(Kept{address, std::vector<std::byte>(variable.bytes)});
    device.download(kept.values.data(), address, variable.bytes);
  }
}

void VariableKeeper::reset() {
  device_.wait();
  std::vector<std::byte> now;
  for (Kept& kept : kept_) {
    now.resize(kept.values.size());
    device_.download(now.data(), kept.address, now.size());
    if (now == kept.values) continue;
    device_.upload(kept.address, kept.values.data(), now.size());
    if (kept.on_device) continue;
    kept.on_device = device_.allocate(now.size());
    device_.upload(kept.on_device.get(), kept.values.data(), now.size());
  }
}

bool VariableKeeper::has_seen_changes() const {
  return std::ranges::any_of(kept_, [](const Kept& kept) { return kept.on_device != nullptr; });
}

void VariableKeeper::restore(const LoadedKernel& copy_bytes, Stream stream) const {
  for (const Kept& kept : kept_) {
    const i64 bytes = std::ssize(kept.values);
    if (kept.on_device)
      launch_loop(device_.target(), copy_bytes, bytes, stream, kept.address, kept.on_device.get(), bytes);
  }
}

}  // namespace kstamp::detail::custom
