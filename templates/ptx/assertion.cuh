// A failed device-side assertion.
#pragma once

// Prints the message, and ends the kernel and its context with CUDA_ERROR_ASSERT.
__device__ __forceinline__ void fail_assertion(const char* message) {
  __assertfail(message, "kstamp", 0, "", sizeof(char));
  __trap();
}
