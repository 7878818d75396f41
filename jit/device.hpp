// What runs kernels: a GPU, or the emulator in the tests.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <span>

#include "jit/launch.hpp"
#include "jit/stamp.hpp"
#include "kstamp/target.hpp"
#include "kstamp/tensor.hpp"

namespace kstamp::jit {

class KernelStore;
struct Binary;

class Kernel {
 public:
  enum class Copy { to_device, to_host };

  virtual ~Kernel() = default;
  /// The cubin behind the kernel, if it has one.
  virtual std::shared_ptr<const Binary> binary() const { return nullptr; }
  /// `parameters[i]` points at the kernel's i-th parameter.
  virtual void launch(Dim3 grid, const LaunchShape& shape, void** parameters, Stream stream) const = 0;

  // For users' kernels. `symbol` is a variable of the cubin.
  /// How many such blocks an SM runs at once.
  virtual int blocks_per_sm(const LaunchShape& /*shape*/) const { lack("occupancy"); }
  /// Null for one that the driver does not give out.
  virtual void* variable_address(const std::string& /*symbol*/) const { lack("variables"); }
  /// In order on `stream`, for which it waits.
  virtual void copy_variable(const std::string& /*symbol*/, std::span<std::byte> /*host*/, Copy /*direction*/,
                             Stream /*stream*/) const {
    lack("variables");
  }

 private:
  [[noreturn]] static void lack(const std::string& what) {
    throw Error(ErrorKind::unsupported, "this device knows nothing of " + what);
  }
};

/// Device memory, aligned to 256 bytes and freed with the last copy.
using Memory = std::shared_ptr<std::byte>;

inline constexpr double no_hurry = std::numeric_limits<double>::infinity();

class Device {
 public:
  virtual ~Device() = default;

  virtual const Target& target() const = 0;
  /// Its number among the visible GPUs, by which another process finds it.
  virtual int ordinal() const { return 0; }
  /// The kernel, ready for launches with up to `shared_bytes` of dynamic shared memory.
  virtual std::shared_ptr<const Kernel> load(const KernelSpec& spec, std::uint32_t shared_bytes,
                                             KernelStore& store) = 0;
  /// Makes the calling thread ready for the calls below and for launches, leaving a context of its own alone.
  virtual void attach() const = 0;
  /// A function that gives another thread the context that the calling one has now.
  virtual std::function<void()> lend_context() const {
    return [] {};
  }

  virtual void encode(TensorMap& map, const TensorMapSpec& spec, const void* address) const = 0;
  /// Points an encoded map at another address, which is quicker than encoding it.
  virtual void readdress(TensorMap& map, const void* address) const = 0;

  /// Whether launches on the stream go into a graph of the caller's.
  virtual bool is_capturing(Stream /*stream*/) const { return false; }
  /// What `enqueue` launches, as one launch for any stream. It is empty where the device has no graphs.
  virtual std::function<void(Stream)> record(const std::function<void(Stream)>& /*enqueue*/) const {
    return {};
  }

  // For checking and timing plans; a plan itself calls none of these. All work on the default stream.
  virtual Memory allocate(std::size_t bytes) = 0;
  virtual void fill(void* memory, std::uint8_t byte, std::size_t bytes) = 0;
  virtual void upload(void* memory, const void* host, std::size_t bytes) = 0;
  /// Waits for the launches before it, and throws if one of them faulted.
  virtual void download(void* host, const void* memory, std::size_t bytes) = 0;
  /// A `download` of nothing.
  void wait() {
    std::byte nothing{};
    download(&nothing, &nothing, 0);
  }
  /// Captures what `enqueue` launches into a graph, and returns the median microseconds of a replay. Of
  /// the 11 replays, those that would take it past `seconds` are left out, down to 3.
  virtual double time_graph(const std::function<void(Stream)>& enqueue, double seconds) = 0;
};

}  // namespace kstamp::jit
