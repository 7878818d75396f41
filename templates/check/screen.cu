// Looks for anything in a user's buffer that the host might find wrong. It takes no constants, and any grid.
#include "check/values.cuh"

// Elements of `element_bytes` 0 must have the very bits. Others are floats of the type `dtype`.
extern "C" __global__ void screen_buffer(const u8* given, const u8* wanted, i64 bytes, int element_bytes,
                                         int dtype, f64 absolute, f64 relative, u32* is_doubtful) {
  for (i64 at = grid_thread(); at < bytes; at += grid_threads()) {
    if (given[at] == wanted[at]) continue;
    if (element_bytes > 0) {
      const f64 value = read_value(given, static_cast<DType>(dtype), at / element_bytes);
      const f64 expected = read_value(wanted, static_cast<DType>(dtype), at / element_bytes);
      const bool is_finite = expected - expected == 0;
      if (is_finite && fabs(value - expected) <= absolute + relative * fabs(expected)) continue;
    }
    atomicMax(is_doubtful, 1U);
    return;
  }
}
