// Holds jit/driver.hpp against the toolkit's cuda.h, where there is one.
#include <doctest/doctest.h>

#include "jit/driver.hpp"
#include "jit/launch.hpp"

#if __has_include(<cuda.h>)
#include <cuda.h>

namespace kstamp::jit::cu {

TEST_CASE("the driver's declarations match cuda.h") {
  const auto same = [](auto ours, auto theirs) {
    return static_cast<long>(ours) == static_cast<long>(theirs);
  };
  CHECK(same(multiprocessor_count, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT));
  CHECK(same(compute_capability_major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR));
  CHECK(same(compute_capability_minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR));
  CHECK(same(shared_per_multiprocessor, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR));
  CHECK(same(shared_per_block_optin, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN));
  CHECK(same(max_dynamic_shared, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES));
  CHECK(same(non_blocking, CU_STREAM_NON_BLOCKING));
  CHECK(same(capture_thread_local, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
  CHECK(same(not_capturing, CU_STREAM_CAPTURE_STATUS_NONE));
  CHECK(same(capturing, CU_STREAM_CAPTURE_STATUS_ACTIVE));
  CHECK(same(event_without_timing, CU_EVENT_DISABLE_TIMING));
  CHECK(same(invalid_image, CUDA_ERROR_INVALID_IMAGE));
  CHECK(same(no_binary_for_gpu, CUDA_ERROR_NO_BINARY_FOR_GPU));
  CHECK(same(unsupported_ptx_version, CUDA_ERROR_UNSUPPORTED_PTX_VERSION));
  CHECK(same(invalid_source, CUDA_ERROR_INVALID_SOURCE));
  CHECK(same(not_found, CUDA_ERROR_NOT_FOUND));
  CHECK(same(launch_out_of_resources, CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES));
  CHECK(same(cooperative_launch_too_large, CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE));
  CHECK(same(not_supported, CUDA_ERROR_NOT_SUPPORTED));
  CHECK(same(map_uint16, CU_TENSOR_MAP_DATA_TYPE_UINT16));
  CHECK(same(map_uint32, CU_TENSOR_MAP_DATA_TYPE_UINT32));
  CHECK(same(map_int32, CU_TENSOR_MAP_DATA_TYPE_INT32));
  CHECK(same(map_int64, CU_TENSOR_MAP_DATA_TYPE_INT64));
  CHECK(same(map_float16, CU_TENSOR_MAP_DATA_TYPE_FLOAT16));
  CHECK(same(map_float32, CU_TENSOR_MAP_DATA_TYPE_FLOAT32));
  CHECK(same(map_float64, CU_TENSOR_MAP_DATA_TYPE_FLOAT64));
  CHECK(same(map_bfloat16, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16));
  CHECK(same(map_tfloat32, CU_TENSOR_MAP_DATA_TYPE_TFLOAT32));
  CHECK(same(swizzle_32, CU_TENSOR_MAP_SWIZZLE_32B));
  CHECK(same(swizzle_64, CU_TENSOR_MAP_SWIZZLE_64B));
  CHECK(same(swizzle_128, CU_TENSOR_MAP_SWIZZLE_128B));
  CHECK(same(promote_128, CU_TENSOR_MAP_L2_PROMOTION_L2_128B));
  CHECK(same(LaunchAttribute::cooperative, CU_LAUNCH_ATTRIBUTE_COOPERATIVE));
  CHECK(same(LaunchAttribute::cluster_dimension, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION));
  CHECK(same(LaunchAttribute::programmatic_stream_serialization,
             CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION));
  CHECK(sizeof(TensorMap) == sizeof(CUtensorMap));
  CHECK(sizeof(LaunchAttribute) == sizeof(CUlaunchAttribute));
  CHECK(offsetof(LaunchAttribute, value) == offsetof(CUlaunchAttribute, value));
  CHECK(sizeof(LaunchConfig) == sizeof(CUlaunchConfig));
  CHECK(offsetof(LaunchConfig, stream) == offsetof(CUlaunchConfig, hStream));
  CHECK(offsetof(LaunchConfig, attribute_count) == offsetof(CUlaunchConfig, numAttrs));
}

}  // namespace kstamp::jit::cu
#else
TEST_CASE("the driver's declarations match cuda.h" * doctest::skip()) { FAIL("there is no cuda.h"); }
#endif
