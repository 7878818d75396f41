// The part of the CUDA Driver API that kstamp calls, opened at run time. It is declared here so that a build
// needs no CUDA header; tests/jit/driver_abi_test.cpp holds it against cuda.h.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "jit/cuda_version.hpp"
#include "kstamp/tensor.hpp"

namespace kstamp::jit::cu {

using Result = int;
using Handle = void*;  // A context, library, kernel, function, event or graph.

inline constexpr Result success = 0;
inline constexpr Result invalid_image = 200;
inline constexpr Result no_binary_for_gpu = 209;
inline constexpr Result unsupported_ptx_version = 222;
inline constexpr Result invalid_source = 300;
inline constexpr Result not_found = 500;
inline constexpr Result launch_out_of_resources = 701;
inline constexpr Result cooperative_launch_too_large = 720;
inline constexpr Result not_supported = 801;

enum DeviceAttribute : int {
  multiprocessor_count = 16,
  compute_capability_major = 75,
  compute_capability_minor = 76,
  shared_per_multiprocessor = 81,
  shared_per_block_optin = 97,
};
enum FunctionAttribute : int { max_dynamic_shared = 8 };
enum CaptureMode : int { capture_thread_local = 1 };
enum StreamFlag : unsigned { non_blocking = 1 };
enum CaptureStatus : int { not_capturing = 0, capturing = 1 };
enum EventFlag : unsigned { event_without_timing = 2 };
enum MapElement : int {
  map_uint16 = 1,
  map_uint32 = 2,
  map_int32 = 3,
  map_int64 = 5,
  map_float16 = 6,
  map_float32 = 7,
  map_float64 = 8,
  map_bfloat16 = 9,
  map_tfloat32 = 11
};
enum MapSwizzle : int { swizzle_none = 0, swizzle_32 = 1, swizzle_64 = 2, swizzle_128 = 3 };
enum MapPromotion : int { promote_128 = 2 };

struct LaunchAttribute {
  enum Id : int { cooperative = 2, cluster_dimension = 4, programmatic_stream_serialization = 6 };

  Id id;
  alignas(8) std::array<std::uint32_t, 16> value;
};

struct LaunchConfig {
  std::array<std::uint32_t, 3> grid;
  std::array<std::uint32_t, 3> block;
  std::uint32_t shared_bytes;
  Stream stream;
  LaunchAttribute* attributes;
  std::uint32_t attribute_count;
};

// Each is named as libcuda exports it: dlsym does not see the renames in cuda.h.
// clang-format off
#define KSTAMP_DRIVER_FUNCTIONS(X)                                                                             \
  X(cuInit, unsigned)                                                                                          \
  X(cuDriverGetVersion, int*)                                                                                  \
  X(cuGetErrorName, Result, const char**)                                                                      \
  X(cuGetErrorString, Result, const char**)                                                                    \
  X(cuDeviceGetCount, int*)                                                                                    \
  X(cuDeviceGet, int*, int)                                                                                    \
  X(cuDeviceGetName, char*, int, int)                                                                          \
  X(cuDeviceGetAttribute, int*, DeviceAttribute, int)                                                          \
  X(cuDevicePrimaryCtxRetain, Handle*, int)                                                                    \
  X(cuCtxGetCurrent, Handle*)                                                                                  \
  X(cuCtxSetCurrent, Handle)                                                                                   \
  X(cuCtxGetDevice, int*)                                                                                      \
  X(cuCtxSynchronize, void)                                                                                    \
  X(cuLibraryLoadData, Handle*, const void*, int*, void**, unsigned, int*, void**, unsigned)                   \
  X(cuLibraryGetKernel, Handle*, Handle, const char*)                                                          \
  X(cuLibraryGetGlobal, void**, std::size_t*, Handle, const char*)                                             \
  X(cuKernelGetFunction, Handle*, Handle)                                                                      \
  X(cuKernelSetAttribute, FunctionAttribute, int, Handle, int)                                                 \
  X(cuOccupancyMaxActiveBlocksPerMultiprocessor, int*, Handle, int, std::size_t)                               \
  X(cuLaunchKernelEx, const LaunchConfig*, Handle, void**, void**)                                             \
  X(cuTensorMapEncodeTiled, void*, MapElement, std::uint32_t, const void*, const std::uint64_t*,               \
    const std::uint64_t*, const std::uint32_t*, const std::uint32_t*, int, MapSwizzle, MapPromotion, int)      \
  X(cuTensorMapEncodeIm2col, void*, MapElement, std::uint32_t, const void*, const std::uint64_t*,              \
    const std::uint64_t*, const int*, const int*, std::uint32_t, std::uint32_t, const std::uint32_t*, int,     \
    MapSwizzle, MapPromotion, int)                                                                             \
  X(cuTensorMapReplaceAddress, void*, const void*)                                                             \
  X(cuMemAlloc_v2, void**, std::size_t)                                                                        \
  X(cuMemFree_v2, void*)                                                                                       \
  X(cuMemsetD8_v2, void*, unsigned char, std::size_t)                                                          \
  X(cuMemcpyHtoD_v2, void*, const void*, std::size_t)                                                          \
  X(cuMemcpyDtoH_v2, void*, const void*, std::size_t)                                                          \
  X(cuMemcpyHtoDAsync_v2, void*, const void*, std::size_t, Stream)                                             \
  X(cuMemcpyDtoHAsync_v2, void*, const void*, std::size_t, Stream)                                             \
  X(cuStreamCreate, Stream*, unsigned)                                                                         \
  X(cuStreamDestroy_v2, Stream)                                                                                \
  X(cuStreamSynchronize, Stream)                                                                               \
  X(cuStreamGetCtx, Stream, Handle*)                                                                           \
  X(cuStreamWaitEvent, Stream, Handle, unsigned)                                                               \
  X(cuStreamIsCapturing, Stream, CaptureStatus*)                                                               \
  X(cuStreamBeginCapture_v2, Stream, CaptureMode)                                                              \
  X(cuStreamEndCapture, Stream, Handle*)                                                                       \
  X(cuGraphInstantiateWithFlags, Handle*, Handle, unsigned long long)                                          \
  X(cuGraphLaunch, Handle, Stream)                                                                             \
  X(cuGraphDestroy, Handle)                                                                                    \
  X(cuGraphExecDestroy, Handle)                                                                                \
  X(cuEventCreate, Handle*, unsigned)                                                                          \
  X(cuEventRecord, Handle, Stream)                                                                             \
  X(cuEventElapsedTime, float*, Handle, Handle)                                                                \
  X(cuEventDestroy_v2, Handle)
// clang-format on

struct Driver {
#define KSTAMP_DECLARE(NAME, ...) Result (*NAME)(__VA_ARGS__) = nullptr;
  KSTAMP_DRIVER_FUNCTIONS(KSTAMP_DECLARE)
#undef KSTAMP_DECLARE
  Result (*cuStreamGetCtx_v2)(Stream, Handle*, Handle*) = nullptr;  ///< Null before CUDA 12.5.

  int version = 0;  ///< 13000 for CUDA 13.0.
};

/// Opens `KSTAMP_DRIVER`, else libcuda.so.1, and initialises it. Throws `no_device`, naming what is missing.
const Driver& driver();

/// The version of that driver, without initialising it. Unknown where there is none.
CudaVersion installed_version();

/// As `CUDA_ERROR_INVALID_VALUE (invalid argument)`.
std::string explain(const Driver& api, Result result);

[[noreturn]] void fail_call(Result result, const char* call);

inline void check(Result result, const char* call) {
  if (result != success) fail_call(result, call);
}

}  // namespace kstamp::jit::cu

/// Calls a driver function, and throws if it fails.
#define KSTAMP_CU(NAME, ...) ::kstamp::jit::cu::check(::kstamp::jit::cu::driver().NAME(__VA_ARGS__), #NAME)
