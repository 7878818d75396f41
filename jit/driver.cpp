#include "jit/driver.hpp"

#include <dlfcn.h>

#include <cstdlib>

#include "base/text.hpp"

namespace kstamp::jit::cu {
namespace {

constexpr std::string_view offline_advice = "With no GPU, kernels can still be compiled for a named target.";

const char* driver_path() {
  const char* chosen = std::getenv("KSTAMP_DRIVER");
  return chosen != nullptr && *chosen != '\0' ? chosen : "libcuda.so.1";
}

Driver open_driver() {
  const char* path = driver_path();
  void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    fail(ErrorKind::no_device,
         "no NVIDIA driver: {}. Install the driver, or start the container with access to the GPU. {}",
         dlerror(), offline_advice);
  }
  const auto find = [&](const char* name) {
    void* symbol = dlsym(library, name);
    if (symbol == nullptr) {
      fail(ErrorKind::no_device,
           "the NVIDIA driver is too old: {} has no {}. Install one for CUDA 12 or later.", path, name);
    }
    return symbol;
  };

  Driver api;
#define KSTAMP_FIND(NAME, ...) api.NAME = reinterpret_cast<decltype(api.NAME)>(find(#NAME));
  KSTAMP_DRIVER_FUNCTIONS(KSTAMP_FIND)
#undef KSTAMP_FIND
  api.cuStreamGetCtx_v2 =
      reinterpret_cast<decltype(api.cuStreamGetCtx_v2)>(dlsym(library, "cuStreamGetCtx_v2"));

  if (const Result result = api.cuInit(0); result != success) {
    fail(ErrorKind::no_device, "no usable GPU: cuInit gave {}. Check nvidia-smi and CUDA_VISIBLE_DEVICES. {}",
         explain(api, result), offline_advice);
  }
  api.cuDriverGetVersion(&api.version);
  return api;
}

}  // namespace

const Driver& driver() {
  static const Driver api = open_driver();
  return api;
}

CudaVersion installed_version() {
  void* library = dlopen(driver_path(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return {};
  const auto read =
      reinterpret_cast<decltype(Driver::cuDriverGetVersion)>(dlsym(library, "cuDriverGetVersion"));
  int number = 0;
  return read != nullptr && read(&number) == success ? CudaVersion::of_driver(number) : CudaVersion{};
}

std::string explain(const Driver& api, Result result) {
  const char* name = nullptr;
  const char* meaning = nullptr;
  api.cuGetErrorName(result, &name);
  api.cuGetErrorString(result, &meaning);
  if (name == nullptr || meaning == nullptr) return text("error {}", result);
  return text("{} ({})", name, meaning);
}

void fail_call(Result result, const char* call) {
  fail(ErrorKind::driver, "{} failed: {}", call, explain(driver(), result));
}

}  // namespace kstamp::jit::cu
