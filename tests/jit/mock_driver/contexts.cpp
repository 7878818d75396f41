// A libcuda with three GPUs that runs nothing, but holds callers to cuda.h's rules on contexts: a library and
// its kernels serve every context, a function serves one, a launch goes to its stream's context, a cubin
// serves one architecture, and the limit on shared memory is raised for one GPU at a time.
// MOCK_CUDA_VERSION, as 12040, makes it an older driver.
#include <elf.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <list>
#include <map>
#include <mutex>
#include <string>

#include "tests/jit/mock_driver/mock.hpp"

namespace kstamp::jit::cu {
namespace {

constexpr int capabilities[] = {90, 90, 80};

/// A library with its one kernel, or with `context` set, that kernel's function in it.
struct Code {
  std::uint32_t elf_flags = 0;
  std::array<int, 3> max_shared{48 << 10, 48 << 10, 48 << 10};
  const Code* kernel = nullptr;
  const Context* context = nullptr;
};

std::mutex mutex;
std::list<Context> contexts;
std::list<Code> codes;
Context primary[] = {{0}, {1}, {2}};
int last_launch_device = -1;
int last_launch_attributes = 0;  ///< A bit for each.
constexpr int threads_per_sm = 2048;
constexpr int sm_count = 100;

int cuda_version() {
  const char* version = std::getenv("MOCK_CUDA_VERSION");
  return version != nullptr ? std::atoi(version) : 13000;
}

Result check_context(const Context* context) {
  if (context == nullptr) return invalid_context;
  return context->is_alive ? success : context_is_destroyed;
}

Result check_tma() {
  if (const Result result = check_context(current); result != success) return result;
  return capabilities[current->device] >= 90 ? success : not_supported;
}

Result check_runnable(const Code& kernel, const Context* context) {
  if (const Result result = check_context(context); result != success) return result;
  // The architecture is the flags' first byte up to CUDA 12, and their second since.
  const auto wanted = static_cast<std::uint32_t>(capabilities[context->device]);
  return (kernel.elf_flags & 0xff) == wanted || (kernel.elf_flags >> 8 & 0xff) == wanted ? success
                                                                                         : no_binary_for_gpu;
}

}  // namespace

extern "C" {

int mock_last_launch_device() { return last_launch_device; }

int mock_last_launch_attributes() { return last_launch_attributes; }

Result cuInit(unsigned /*flags*/) { return success; }
Result cuDriverGetVersion(int* version) { return give(version, cuda_version()); }
Result cuDeviceGetCount(int* count) { return give(count, 3); }
Result cuDeviceGet(int* device, int ordinal) { return give(device, ordinal); }

Result cuDeviceGetName(char* name, int length, int device) {
  std::snprintf(name, length, "Mock %d", device);
  return success;
}

Result cuDeviceGetAttribute(int* value, DeviceAttribute which, int device) {
  if (which == compute_capability_major) return give(value, capabilities[device] / 10);
  if (which == compute_capability_minor) return give(value, capabilities[device] % 10);
  return give(value, which == multiprocessor_count     ? sm_count
                     : which == shared_per_block_optin ? 163 << 10
                                                       : 164 << 10);
}

Result cuDevicePrimaryCtxRetain(Handle* context, int device) { return give(context, &primary[device]); }
Result cuCtxGetCurrent(Handle* context) { return give(context, current); }
Result cuCtxSetCurrent(Handle context) { return give(&current, static_cast<Context*>(context)); }
Result cuCtxGetDevice(int* device) {
  return current == nullptr ? invalid_context : give(device, current->device);
}

Result cuCtxCreate_v2(Handle* context, unsigned /*flags*/, int device) {
  const std::lock_guard lock(mutex);
  return give(context, current = &contexts.emplace_back(Context{device}));
}

Result cuCtxDestroy_v2(Handle context) {
  static_cast<Context*>(context)->is_alive = false;
  if (current == context) current = nullptr;
  return success;
}

Result cuLibraryLoadData(Handle* library, const void* image, int* /*jit_options*/, void** /*jit_values*/,
                         unsigned /*jit_count*/, int* /*options*/, void** /*values*/, unsigned /*count*/) {
  Elf64_Ehdr header;
  std::memcpy(&header, image, sizeof(header));
  if (std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) return invalid_image;
  constexpr int abi_of_cuda_13 = 8;
  if (header.e_ident[EI_ABIVERSION] >= abi_of_cuda_13 && cuda_version() < 13000) return invalid_image;
  const std::lock_guard lock(mutex);
  return give(library, &codes.emplace_back(Code{header.e_flags}));
}

Result cuLibraryGetKernel(Handle* kernel, Handle library, const char* /*name*/) {
  return give(kernel, library);
}

Result cuKernelGetFunction(Handle* function, Handle kernel) {
  const auto* code = static_cast<const Code*>(kernel);
  if (const Result result = check_runnable(*code, current); result != success) return result;
  const std::lock_guard lock(mutex);
  return give(function, &codes.emplace_back(Code{.kernel = code, .context = current}));
}

/// Each context has its own variables.
Result cuLibraryGetGlobal(void** address, std::size_t* bytes, Handle /*library*/, const char* name) {
  static std::map<std::pair<const Context*, std::string>, std::array<char, 64>> variables;
  const std::lock_guard lock(mutex);
  auto& variable = variables[{current, name}];
  *bytes = variable.size();
  return give(address, variable.data());
}

Result cuMemcpyHtoDAsync_v2(void* to, const void* from, std::size_t bytes, Stream /*stream*/) {
  std::memcpy(to, from, bytes);
  return success;
}

Result cuMemcpyDtoHAsync_v2(void* to, const void* from, std::size_t bytes, Stream stream) {
  return cuMemcpyHtoDAsync_v2(to, from, bytes, stream);
}

Result cuStreamSynchronize(Stream /*stream*/) { return success; }

Result cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Handle function, int threads,
                                                   std::size_t /*shared*/) {
  return static_cast<const Code*>(function)->context == current ? give(blocks, threads_per_sm / threads)
                                                                : invalid_handle;
}

Result cuKernelSetAttribute(FunctionAttribute /*which*/, int value, Handle kernel, int device) {
  const std::lock_guard lock(mutex);
  return give(&static_cast<Code*>(kernel)->max_shared.at(device), value);
}

Result cuTensorMapEncodeTiled(void*, MapElement, std::uint32_t, const void*, const std::uint64_t*,
                              const std::uint64_t*, const std::uint32_t*, const std::uint32_t*, int,
                              MapSwizzle, MapPromotion, int) {
  return check_tma();
}

Result cuTensorMapEncodeIm2col(void*, MapElement, std::uint32_t, const void*, const std::uint64_t*,
                               const std::uint64_t*, const int*, const int*, std::uint32_t, std::uint32_t,
                               const std::uint32_t*, int, MapSwizzle, MapPromotion, int) {
  return check_tma();
}

Result cuTensorMapReplaceAddress(void*, const void*) { return check_tma(); }

Result cuLaunchKernelEx(const LaunchConfig* config, Handle handle, void** /*parameters*/, void** /*extra*/) {
  const auto* code = static_cast<const Code*>(handle);
  const Context* context = context_of(config->stream);
  if (code->context != nullptr && code->context != context) return invalid_handle;
  const Code& kernel = code->kernel != nullptr ? *code->kernel : *code;
  if (const Result result = check_runnable(kernel, context); result != success) return result;
  const std::lock_guard lock(mutex);
  if (static_cast<int>(config->shared_bytes) > kernel.max_shared.at(context->device)) return invalid_value;
  last_launch_attributes = 0;
  for (std::uint32_t i = 0; i < config->attribute_count; ++i)
    last_launch_attributes |= (config->attributes[i].value[0] != 0 ? 1 : 0) << config->attributes[i].id;
  if ((last_launch_attributes >> LaunchAttribute::cooperative & 1) != 0 &&
      config->grid[0] > threads_per_sm / config->block[0] * sm_count)
    return cooperative_launch_too_large;
  return give(&last_launch_device, context->device);
}

}  // extern "C"

}  // namespace kstamp::jit::cu
