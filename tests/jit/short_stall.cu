// A kernel with the fault of jit/stalls.hpp, for one warp. NVRTC 13.0 compiles `square` for sm_90 to:
//
//   @P0  CS2R R6, SRZ               the next instruction issues 2 cycles later,
//   @!P0 IMAD.WIDE R6, R5, R5, RZ   and the next 3 cycles later,
//        IADD3 R4, P0, R6, UR6, RZ  so this reads R6 after 5 cycles, before the zero has arrived.
extern "C" __global__ void square_or_zero(long long* values, int limit, long long offset) {
  const int i = threadIdx.x;
  // Leaves the caller's value in the registers that `square` will take, so that a stale read shows.
  if (values[i + 32] == 1) return;
  long long square = 0;
  if (i < limit) {
    asm volatile("");  // Keeps the branch from becoming a select.
    square = static_cast<long long>(i) * i;
  }
  values[i] = square + offset;
}
