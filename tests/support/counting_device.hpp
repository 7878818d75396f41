// A device that passes everything on to another, and lists the launches.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "plan/access.hpp"

namespace kstamp::test {

/// For one thread. It must outlive its kernels, as it does in a runtime.
class CountingDevice final : public jit::Device {
 public:
  struct Launched {
    std::string entry;
    std::uint64_t blocks;
  };

  explicit CountingDevice(std::shared_ptr<jit::Device> inner) : inner_(std::move(inner)) {}

  /// The launches since the last call.
  std::vector<Launched> take_launches() { return std::exchange(launches_, {}); }

  std::shared_ptr<const jit::Kernel> load(const jit::KernelSpec& spec, std::uint32_t shared_bytes,
                                          jit::KernelStore& store) override {
    return std::make_shared<CountingKernel>(inner_->load(spec, shared_bytes, store), spec.entry, launches_);
  }

  const Target& target() const override { return inner_->target(); }
  void attach() const override { inner_->attach(); }
  void encode(jit::TensorMap& map, const jit::TensorMapSpec& spec, const void* address) const override {
    inner_->encode(map, spec, address);
  }
  void readdress(jit::TensorMap& map, const void* address) const override { inner_->readdress(map, address); }
  jit::Memory allocate(std::size_t bytes) override { return inner_->allocate(bytes); }
  void fill(void* memory, std::uint8_t byte, std::size_t bytes) override {
    inner_->fill(memory, byte, bytes);
  }
  void upload(void* memory, const void* host, std::size_t bytes) override {
    inner_->upload(memory, host, bytes);
  }
  void download(void* host, const void* memory, std::size_t bytes) override {
    inner_->download(host, memory, bytes);
  }
  double time_graph(const std::function<void(Stream)>& enqueue, double seconds) override {
    return inner_->time_graph(enqueue, seconds);
  }

 private:
  class CountingKernel final : public jit::Kernel {
   public:
    CountingKernel(std::shared_ptr<const jit::Kernel> inner, std::string entry,
                   std::vector<Launched>& launches)
        : inner_(std::move(inner)), entry_(std::move(entry)), launches_(launches) {}

    std::shared_ptr<const jit::Binary> binary() const override { return inner_->binary(); }
    void launch(jit::Dim3 grid, const jit::LaunchShape& shape, void** parameters,
                Stream stream) const override {
      launches_.push_back({entry_, grid.count()});
      inner_->launch(grid, shape, parameters, stream);
    }

   private:
    std::shared_ptr<const jit::Kernel> inner_;
    std::string entry_;
    std::vector<Launched>& launches_;
  };

  std::shared_ptr<jit::Device> inner_;
  std::vector<Launched> launches_;
};

/// A runtime that shares all but its device with `runtime`.
inline Runtime with_device(const Runtime& runtime, std::shared_ptr<jit::Device> device) {
  auto state = std::make_shared<detail::RuntimeState>(detail::Access::state(runtime));
  state->device = std::move(device);
  return detail::Access::runtime(std::move(state));
}

}  // namespace kstamp::test
