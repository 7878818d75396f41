#include "jit/gpu_kernel.hpp"

#include <map>
#include <mutex>

#include "base/text.hpp"
#include "jit/context.hpp"
#include "jit/driver.hpp"
#include "jit/gpu.hpp"
#include "jit/kernel_store.hpp"

namespace kstamp::jit {
namespace {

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

struct Handles {
  cu::Handle library;
  cu::Handle kernel;
};

/// A kernel handle serves every context, also one made later. It is never unloaded, since a launch in flight
/// or a captured graph may outlive its plan.
Handles load_once(const Binary& binary, const std::string& entry) {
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
  return {loaded.library, kernel};
}

class GpuKernel final : public Kernel {
 public:
  GpuKernel(std::shared_ptr<const Binary> binary, Handles handles, std::string entry, int device,
            bool can_overlap)
      : binary_(std::move(binary)),
        handles_(handles),
        entry_(std::move(entry)),
        device_(device),
        can_overlap_(can_overlap) {}

  std::shared_ptr<const Binary> binary() const override { return binary_; }

  void launch(Dim3 grid, const LaunchShape& shape, void** parameters, Stream stream) const override {
    // A kernel handle runs on whichever GPU the stream belongs to.
    if (const int gpu = gpu_of(stream); gpu != device_) refuse(stream, gpu);
    std::array<cu::LaunchAttribute, 3> attributes;
    std::uint32_t count = 0;
    if (shape.overlap_prior && can_overlap_) {
      attributes[count++] = {cu::LaunchAttribute::programmatic_stream_serialization, {1}};
    }
    if (shape.cluster.count() > 1) {
      attributes[count++] = {cu::LaunchAttribute::cluster_dimension,
                             {shape.cluster.x, shape.cluster.y, shape.cluster.z}};
    }
    if (shape.cooperative) attributes[count++] = {cu::LaunchAttribute::cooperative, {1}};
    const cu::LaunchConfig config{{grid.x, grid.y, grid.z}, {shape.block.x, shape.block.y, shape.block.z},
                                  shape.shared_bytes,       stream,
                                  attributes.data(),        count};
    const cu::Result result = api_.cuLaunchKernelEx(&config, handles_.kernel, parameters, nullptr);
    if (result == cu::success) return;
    if (result == cu::launch_out_of_resources) {
      fail(ErrorKind::invalid_problem,
           "cannot launch {}: an SM has no room for {} threads of {} registers each.", entry_,
           shape.block.count(), binary_->registers);
    }
    if (result == cu::cooperative_launch_too_large) {
      fail(ErrorKind::invalid_problem,
           "cannot launch {}: all {} blocks of a cooperative grid must run at once, but an SM holds {}.",
           entry_, grid.count(), blocks_per_sm(shape));
    }
    fail(ErrorKind::driver, "launching {} failed: {}", entry_, cu::explain(api_, result));
  }

  int blocks_per_sm(const LaunchShape& shape) const override {
    const ContextScope scope(context_on(device_));
    cu::Handle function = nullptr;
    KSTAMP_CU(cuKernelGetFunction, &function, handles_.kernel);
    int blocks = 0;
    KSTAMP_CU(cuOccupancyMaxActiveBlocksPerMultiprocessor, &blocks, function,
              static_cast<int>(shape.block.count()), shape.shared_bytes);
    return blocks;
  }

  void* variable_address(const std::string& symbol) const override {
    const ContextScope scope(context_on(device_));
    void* address = nullptr;
    std::size_t bytes = 0;
    const cu::Result result = api_.cuLibraryGetGlobal(&address, &bytes, handles_.library, symbol.c_str());
    if (result == cu::not_found) return nullptr;
    cu::check(result, "cuLibraryGetGlobal");
    return address;
  }

  void copy_variable(const std::string& symbol, std::span<std::byte> host, Copy direction,
                     Stream stream) const override {
    if (const int gpu = gpu_of(stream); gpu != device_) refuse(stream, gpu);
    // Each context has its own copy of a variable, and a launch uses that of its stream.
    const ContextScope scope(is_default_stream(stream) ? context_on(device_) : context_of(stream));
    void* const address = variable_address(symbol);
    if (address == nullptr)
      fail(ErrorKind::unsupported, "the driver does not give out the variable {}", symbol);
    if (direction == Copy::to_device) {
      KSTAMP_CU(cuMemcpyHtoDAsync_v2, address, host.data(), host.size(), stream);
    } else {
      KSTAMP_CU(cuMemcpyDtoHAsync_v2, host.data(), address, host.size(), stream);
    }
    KSTAMP_CU(cuStreamSynchronize, stream);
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
  Handles handles_;
  std::string entry_;
  int device_;
  bool can_overlap_;
};

}  // namespace

std::shared_ptr<const Kernel> load_on_gpu(std::shared_ptr<const Binary> binary, const KernelSpec& spec,
                                          std::uint32_t shared_bytes, int device, const Target& target) {
  constexpr int shared_without_opt_in = 48 * 1024;
  const Handles handles = load_once(*binary, spec.source->user ? binary->interface.symbol : spec.entry);
  // The driver loads lazily. Asking for the function makes it load, and fail, here and not in a launch.
  // It loads into the current context, so not where that is another GPU's.
  int current = device;
  KSTAMP_CU(cuCtxGetDevice, &current);
  cu::Handle function = nullptr;
  if (current == device) check_load(cu::driver().cuKernelGetFunction(&function, handles.kernel), spec.entry);
  if (static_cast<int>(shared_bytes) + binary->static_shared_bytes > shared_without_opt_in) {
    KSTAMP_CU(cuKernelSetAttribute, cu::max_dynamic_shared,
              target.shared_per_block - binary->static_shared_bytes, handles.kernel, device);
  }
  return std::make_shared<GpuKernel>(std::move(binary), handles, spec.entry, device,
                                     target.compute_capability >= 90);
}

}  // namespace kstamp::jit
