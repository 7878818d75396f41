#include "jit/gpu.hpp"

#include <map>
#include <mutex>
#include <set>

#include "base/text.hpp"
#include "jit/context.hpp"
#include "jit/cuda_graph.hpp"
#include "jit/driver.hpp"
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

void check_load(cu::Result result, const std::string& entry) {
  if (result == cu::success) return;
  const bool blames_cubin = result == cu::invalid_image || result == cu::no_binary_for_gpu ||
                            result == cu::unsupported_ptx_version || result == cu::invalid_source;
  const CudaVersion driver = driver_version();
  fail(
      ErrorKind::driver, "the driver cannot load kernel {}: {}.{}", entry, cu::explain(cu::driver(), result),
      blames_cubin
          ? text(
                " It supports CUDA {}, and loads no kernel of an NVRTC after {}.x. {}, or update the driver.",
                driver.str(), driver.major, how_to_install_nvrtc(driver.major))
          : "");
}

/// A kernel handle serves every context, also one made later. It is never unloaded, since a launch in flight
/// or a captured graph may outlive its plan.
cu::Handle load_once(const Binary& binary, const std::string& entry) {
  struct Loaded {
    std::mutex mutex;
    cu::Handle library = nullptr;
    std::map<std::string, cu::Handle> kernels;
  };
  static std::mutex table_mutex;
  static auto& table = *new std::map<Digest, Loaded>;

  Loaded& loaded = [&]() -> Loaded& {
    const std::lock_guard lock(table_mutex);
    return table[binary.key];
  }();
  const std::lock_guard lock(loaded.mutex);
  const cu::Driver& api = cu::driver();
  if (loaded.library == nullptr) {
    cu::Handle library = nullptr;
    check_load(api.cuLibraryLoadData(&library, binary.cubin.data(), nullptr, nullptr, 0, nullptr, nullptr, 0),
               entry);
    loaded.library = library;
  }
  cu::Handle& kernel = loaded.kernels[entry];
  if (kernel == nullptr) check_load(api.cuLibraryGetKernel(&kernel, loaded.library, entry.c_str()), entry);
  return kernel;
}

class GpuKernel final : public Kernel {
 public:
  GpuKernel(std::shared_ptr<const Binary> binary, cu::Handle handle, std::string entry, int device,
            bool can_overlap)
      : binary_(std::move(binary)),
        handle_(handle),
        entry_(std::move(entry)),
        device_(device),
        can_overlap_(can_overlap) {}

  std::shared_ptr<const Binary> binary() const override { return binary_; }

  void launch(Dim3 grid, const LaunchShape& shape, void** parameters, Stream stream) const override {
    // A kernel handle runs on whichever GPU the stream belongs to.
    if (const int gpu = gpu_of(stream); gpu != device_) refuse(stream, gpu);
    std::array<cu::LaunchAttribute, 2> attributes;
    std::uint32_t count = 0;
    if (shape.overlap_prior && can_overlap_) {
      attributes[count++] = {cu::LaunchAttribute::programmatic_stream_serialization, {1}};
    }
    if (shape.cluster.count() > 1) {
      attributes[count++] = {cu::LaunchAttribute::cluster_dimension,
                             {shape.cluster.x, shape.cluster.y, shape.cluster.z}};
    }
    const cu::LaunchConfig config{{grid.x, grid.y, grid.z}, {shape.block.x, shape.block.y, shape.block.z},
                                  shape.shared_bytes,       stream,
                                  attributes.data(),        count};
    const cu::Result result = api_.cuLaunchKernelEx(&config, handle_, parameters, nullptr);
    if (result != cu::success)
      fail(ErrorKind::driver, "launching {} failed: {}", entry_, cu::explain(api_, result));
  }

 private:
  [[noreturn]] void refuse(Stream stream, int gpu) const {
    if (is_default_stream(stream)) {
      fail(ErrorKind::driver,
           "cannot launch {0} on the default stream: it was made for GPU {1}, but GPU {2} is current. Make "
           "GPU "
           "{1} current, pass one of its streams, or make a Runtime for each GPU.",
           entry_, device_, gpu);
    }
    fail(
        ErrorKind::driver,
        "cannot launch {0}: it was made for GPU {1}, but the stream belongs to GPU {2}. Pass a stream of GPU "
        "{1}, or make a Runtime for each GPU.",
        entry_, device_, gpu);
  }

  const cu::Driver& api_ = cu::driver();
  std::shared_ptr<const Binary> binary_;
  cu::Handle handle_;
  std::string entry_;
  int device_;
  bool can_overlap_;
};

class Gpu final : public Device {
 public:
  explicit Gpu(int device) : device_(device), target_(read_target(device)) {}

  const Target& target() const override { return target_; }
  int ordinal() const override { return device_; }

  std::shared_ptr<const Kernel> load(const KernelSpec& spec, std::uint32_t shared_bytes,
                                     KernelStore& store) override {
    constexpr int shared_without_opt_in = 48 * 1024;
    std::shared_ptr<const Binary> binary = store.get(spec, target_.architecture());
    attach();
    cu::Handle kernel = load_once(*binary, spec.source->user ? binary->interface.symbol : spec.entry);
    // The driver loads lazily. Asking for the function makes it load, and fail, here and not in a launch.
    // It loads into the current context, so not where that is another GPU's.
    int current = device_;
    KSTAMP_CU(cuCtxGetDevice, &current);
    cu::Handle function = nullptr;
    if (current == device_) check_load(api_.cuKernelGetFunction(&function, kernel), spec.entry);
    if (static_cast<int>(shared_bytes) + binary->static_shared_bytes > shared_without_opt_in) {
      KSTAMP_CU(cuKernelSetAttribute, cu::max_dynamic_shared,
                target_.shared_per_block - binary->static_shared_bytes, kernel, device_);
    }
    return std::make_shared<GpuKernel>(std::move(binary), kernel, spec.entry, device_,
                                       target_.compute_capability >= 90);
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
    using Element = TensorMapSpec::Element;
    const cu::MapElement element = spec.element == Element::b16   ? cu::map_uint16
                                   : spec.element == Element::b32 ? cu::map_uint32
                                                                  : cu::map_tfloat32;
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

  double time_graph(const std::function<void(Stream)>& enqueue) override { return time_as_graph(enqueue); }

 private:
  /// Drivers up to CUDA 13.1 set bit 85 of every map, which makes Blackwell fault on a tensor under 128 KiB.
  static void mend_small_tensor(TensorMap& map, const TensorMapSpec& spec) {
    constexpr std::uint64_t small_bytes = std::uint64_t{128} * 1024;
    std::uint64_t span = spec.extent[0] * (spec.element == TensorMapSpec::Element::b16 ? 2 : 4);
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
