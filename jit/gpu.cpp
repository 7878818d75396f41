#include "jit/gpu.hpp"

#include <mutex>
#include <set>

#include "base/text.hpp"
#include "jit/context.hpp"
#include "jit/cuda_graph.hpp"
#include "jit/driver.hpp"
#include "jit/gpu_kernel.hpp"
#include "jit/kernel_store.hpp"
#include "jit/known_targets.hpp"

namespace kstamp::jit {
namespace {

std::mutex local_names_mutex;

/// The names of the GPUs that this process has read from the driver.
std::set<std::string>& local_names() {
  static auto& names = *new std::set<std::string>;
  return names;
}

Target read_target(int device) {
  const auto attribute = [&](cu::DeviceAttribute which) {
    int value = 0;
    KSTAMP_CU(cuDeviceGetAttribute, &value, which, device);
    return value;
  };
  std::array<char, 256> name{};
  KSTAMP_CU(cuDeviceGetName, name.data(), static_cast<int>(name.size()) - 1, device);
  {
    const std::lock_guard lock(local_names_mutex);
    local_names().emplace(name.data());
  }
  return with_known_bandwidth(
      {name.data(), 10 * attribute(cu::compute_capability_major) + attribute(cu::compute_capability_minor),
       attribute(cu::multiprocessor_count), attribute(cu::shared_per_block_optin),
       attribute(cu::shared_per_multiprocessor)});
}

cu::MapElement driver_element(TensorMapSpec::Element element) {
  using Element = TensorMapSpec::Element;
  switch (element) {
  case Element::b16: return cu::map_uint16;
  case Element::b32: return cu::map_uint32;
  case Element::tf32: return cu::map_tfloat32;
  case Element::f16: return cu::map_float16;
  case Element::bf16: return cu::map_bfloat16;
  case Element::f32: return cu::map_float32;
  case Element::f64: return cu::map_float64;
  case Element::i32: return cu::map_int32;
  case Element::i64: break;
  }
  return cu::map_int64;
}

class Gpu final : public Device {
 public:
  explicit Gpu(int device) : device_(device), target_(read_target(device)) {}

  const Target& target() const override { return target_; }
  int ordinal() const override { return device_; }

  std::shared_ptr<const Kernel> load(const KernelSpec& spec, std::uint32_t shared_bytes,
                                     KernelStore& store) override {
    std::shared_ptr<const Binary> binary = store.get(spec, target_.architecture());
    attach();
    return load_on_gpu(std::move(binary), spec, shared_bytes, device_, target_);
  }

  void attach() const override {
    cu::Handle context = nullptr;
    cu::check(api_.cuCtxGetCurrent(&context), "cuCtxGetCurrent");
    if (context != nullptr) return;
    // As the CUDA runtime does, so that both share one context.
    KSTAMP_CU(cuDevicePrimaryCtxRetain, &context, device_);
    KSTAMP_CU(cuCtxSetCurrent, context);
  }

  std::function<void()> lend_context() const override {
    cu::Handle context = nullptr;
    KSTAMP_CU(cuCtxGetCurrent, &context);
    return [context] { cu::driver().cuCtxSetCurrent(context); };
  }

  void encode(TensorMap& map, const TensorMapSpec& spec, const void* address) const override {
    // The driver encodes for the current GPU, which may be of another architecture.
    const ContextScope scope(context_on(device_));
    const cu::MapElement element = driver_element(spec.element);
    const cu::MapSwizzle swizzle = spec.swizzle_bytes == 128  ? cu::swizzle_128
                                   : spec.swizzle_bytes == 64 ? cu::swizzle_64
                                   : spec.swizzle_bytes == 32 ? cu::swizzle_32
                                                              : cu::swizzle_none;
    if (spec.im2col_pixels == 0) {
      KSTAMP_CU(cuTensorMapEncodeTiled, &map, element, spec.rank, address, spec.extent.data(),
                spec.stride_bytes.data(), spec.box.data(), spec.step.data(), 0, swizzle, cu::promote_128, 0);
    } else {
      KSTAMP_CU(cuTensorMapEncodeIm2col, &map, element, spec.rank, address, spec.extent.data(),
                spec.stride_bytes.data(), spec.lower_corner.data(), spec.upper_corner.data(), spec.box[0],
                spec.im2col_pixels, spec.step.data(), 0, swizzle, cu::promote_128, 0);
    }
    if (target_.compute_capability >= 100 && api_.version <= 13010) mend_small_tensor(map, spec);
  }

  void readdress(TensorMap& map, const void* address) const override {
    if (api_.cuTensorMapReplaceAddress(&map, address) == cu::success) return;
    // The current GPU may be one that has no TMA.
    const ContextScope scope(context_on(device_));
    KSTAMP_CU(cuTensorMapReplaceAddress, &map, address);
  }

  bool is_capturing(Stream stream) const override { return jit::is_capturing(stream); }

  std::function<void(Stream)> record(const std::function<void(Stream)>& enqueue) const override {
    return record_graph(enqueue);
  }

  Memory allocate(std::size_t bytes) override {
    void* memory = nullptr;
    const cu::Result result = api_.cuMemAlloc_v2(&memory, std::max<std::size_t>(bytes, 1));
    if (result != cu::success) {
      fail(ErrorKind::driver, "allocating {} bytes on the GPU failed: {}", bytes, cu::explain(api_, result));
    }
    return {static_cast<std::byte*>(memory), api_.cuMemFree_v2};
  }

  void fill(void* memory, std::uint8_t byte, std::size_t bytes) override {
    if (bytes > 0) KSTAMP_CU(cuMemsetD8_v2, memory, byte, bytes);
  }

  void upload(void* memory, const void* host, std::size_t bytes) override {
    if (bytes > 0) KSTAMP_CU(cuMemcpyHtoD_v2, memory, host, bytes);
  }

  void download(void* host, const void* memory, std::size_t bytes) override {
    cu::check(api_.cuCtxSynchronize(), "a kernel");
    if (bytes > 0) KSTAMP_CU(cuMemcpyDtoH_v2, host, memory, bytes);
  }

  double time_graph(const std::function<void(Stream)>& enqueue, double seconds) override {
    return time_as_graph(enqueue, seconds);
  }

 private:
  /// Drivers up to CUDA 13.1 set bit 85 of every map, which makes Blackwell fault on a tensor under 128 KiB.
  static void mend_small_tensor(TensorMap& map, const TensorMapSpec& spec) {
    constexpr std::uint64_t small_bytes = std::uint64_t{128} * 1024;
    std::uint64_t span = spec.extent[0] * TensorMapSpec::bytes_of(spec.element);
    for (std::size_t axis = 1; axis < spec.rank; ++axis)
      span += (spec.extent[axis] - 1) * spec.stride_bytes[axis - 1];
    if (span < small_bytes) map.opaque[1] &= ~(std::uint64_t{1} << 21);
  }

  const cu::Driver& api_ = cu::driver();
  int device_;
  Target target_;
};

}  // namespace

std::shared_ptr<Device> current_gpu() {
  cu::Handle context = nullptr;
  KSTAMP_CU(cuCtxGetCurrent, &context);
  int device = 0;
  if (context != nullptr) {
    KSTAMP_CU(cuCtxGetDevice, &device);
  } else {
    KSTAMP_CU(cuDeviceGet, &device, 0);
  }
  auto gpu = std::make_shared<Gpu>(device);
  gpu->attach();
  return gpu;
}

std::shared_ptr<Device> gpu_at(int ordinal) {
  int device = 0;
  KSTAMP_CU(cuDeviceGet, &device, ordinal);
  auto gpu = std::make_shared<Gpu>(device);
  gpu->attach();
  return gpu;
}

CudaVersion driver_version() { return CudaVersion::of_driver(cu::driver().version); }

CompilerNeeds compiler_needs(const Target& target) {
  const std::lock_guard lock(local_names_mutex);
  return {target.compute_capability, local_names().contains(target.name) ? driver_version() : CudaVersion{}};
}

std::vector<Target> visible_gpus() {
  int count = 0;
  KSTAMP_CU(cuDeviceGetCount, &count);
  if (count == 0)
    fail(ErrorKind::no_device, "the driver sees no GPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES.");
  std::vector<Target> targets;
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    int device = 0;
    KSTAMP_CU(cuDeviceGet, &device, ordinal);
    targets.push_back(read_target(device));
  }
  return targets;
}

}  // namespace kstamp::jit
