#include "tests/harness/emulator.hpp"

#include <dlfcn.h>

#include <atomic>
#include <chrono>
#include <cstring>

#include "base/integer.hpp"
#include "base/text.hpp"
#include "tests/harness/guarded_memory.hpp"
#include "tests/harness/host_compiler.hpp"
#include "tests/harness/launch.hpp"
#include "tests/harness/tensor_map.hpp"

namespace kstamp::emulator {
namespace {

class EmulatedKernel final : public jit::Kernel {
 public:
  EmulatedKernel(const jit::KernelSpec& spec, std::uint32_t shared_bytes, int compute_capability)
      : name_(jit::describe(spec)),
        code_(build_for_host(spec, compute_capability)),
        shared_bytes_(shared_bytes),
        compute_capability_(compute_capability) {}

  void launch(jit::Dim3 grid, const jit::LaunchShape& shape, void** parameters, Stream) const override {
    require_within("grid", grid, {max_int32, 65535, 65535}, std::numeric_limits<std::uint64_t>::max());
    require_within("block", shape.block, {1024, 1024, 64}, code_.most_threads);
    require_within("cluster", shape.cluster, {8, 8, 8}, compute_capability_ >= 90 ? 8 : 1);
    if (grid.x % shape.cluster.x || grid.y % shape.cluster.y || grid.z % shape.cluster.z) {
      fail(ErrorKind::driver, "cannot launch {}: clusters of {} do not divide the grid of {}", name_,
           to_text(shape.cluster), to_text(grid));
    }
    if (shape.shared_bytes > shared_bytes_) {
      fail(ErrorKind::driver, "cannot launch {} with {} bytes of shared memory: it was loaded for {}", name_,
           shape.shared_bytes, shared_bytes_);
    }
    run({name_, code_.entry, parameters, grid, shape, compute_capability_, launches_++ % 2 == 1});
  }

  void* variable_address(const std::string& symbol) const override {
    return dlsym(code_.library.get(), symbol.c_str());
  }

  void copy_variable(const std::string& symbol, std::span<std::byte> host, Copy direction,
                     Stream) const override {
    if (variable_address(symbol) == nullptr)
      fail(ErrorKind::unsupported, "the emulator cannot reach {}", symbol);
    if (direction == Copy::to_device) std::memcpy(variable_address(symbol), host.data(), host.size());
    if (direction == Copy::to_host) std::memcpy(host.data(), variable_address(symbol), host.size());
  }

 private:
  static std::string to_text(jit::Dim3 size) { return text("{}x{}x{}", size.x, size.y, size.z); }

  void require_within(const char* what, jit::Dim3 size, jit::Dim3 most, std::uint64_t most_in_all) const {
    if (size.x > most.x || size.y > most.y || size.z > most.z || size.count() == 0) {
      fail(ErrorKind::driver, "cannot launch {}: a {} of {} is not within 1x1x1 to {}", name_, what,
           to_text(size), to_text(most));
    }
    if (size.count() > most_in_all) {
      fail(ErrorKind::driver, "cannot launch {}: a {} of {} is over the limit of {} in all", name_, what,
           to_text(size), most_in_all);
    }
  }

  std::string name_;
  HostKernel code_;
  std::uint32_t shared_bytes_;
  int compute_capability_;
  mutable std::atomic<unsigned> launches_ = 0;
};

class EmulatedDevice final : public jit::Device {
 public:
  explicit EmulatedDevice(Target target) : target_(std::move(target)) {}

  const Target& target() const override { return target_; }

  std::shared_ptr<const jit::Kernel> load(const jit::KernelSpec& spec, std::uint32_t shared_bytes,
                                          jit::KernelStore&) override {
    if (i64{shared_bytes} > target_.shared_per_block) {
      fail(ErrorKind::driver, "cannot load {} with {} bytes of shared memory: a block of {} has at most {}",
           jit::describe(spec), shared_bytes, target_.name, target_.shared_per_block);
    }
    return std::make_shared<EmulatedKernel>(spec, shared_bytes, target_.compute_capability);
  }

  void attach() const override {}

  void encode(jit::TensorMap& map, const jit::TensorMapSpec& spec, const void* address) const override {
    if (target_.compute_capability < 90) fail(ErrorKind::driver, "{} has no tensor maps", target_.name);
    emulator::encode(map, spec, address);
  }

  void readdress(jit::TensorMap& map, const void* address) const override {
    emulator::readdress(map, address);
  }

  jit::Memory allocate(std::size_t bytes) override {
    const auto memory = std::make_shared<GuardedMemory>("an allocation", bytes, 256);
    return {memory, reinterpret_cast<std::byte*>(memory->data())};
  }

  void fill(void* memory, std::uint8_t byte, std::size_t bytes) override { std::memset(memory, byte, bytes); }
  void upload(void* memory, const void* host, std::size_t bytes) override {
    std::memcpy(memory, host, bytes);
  }
  void download(void* host, const void* memory, std::size_t bytes) override {
    std::memcpy(host, memory, bytes);
  }

  double time_graph(const std::function<void(Stream)>& enqueue, double) override {
    const auto start = std::chrono::steady_clock::now();
    enqueue(nullptr);
    return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
  }

 private:
  Target target_;
};

}  // namespace

std::shared_ptr<jit::Device> make_device(const Target& target) {
  return std::make_shared<EmulatedDevice>(target);
}

}  // namespace kstamp::emulator
