// The host's version of templates/ptx/mbarrier.cuh.
#pragma once

#include "ptx/block.cuh"

struct Mbarrier {
  u64 state;
};

inline void mbarrier_init(Mbarrier* barrier, int arrivals) {
  kstamp::emulator::mbarrier_init(barrier, arrivals);
}
inline void mbarrier_arrive(Mbarrier* barrier) { kstamp::emulator::mbarrier_arrive(barrier, 0); }
inline void mbarrier_arrive_in_block(Mbarrier* barrier, u32 rank) {
  kstamp::emulator::mbarrier_arrive_in_block(barrier, rank);
}
inline void mbarrier_expect(Mbarrier* barrier, u32 bytes) {
  kstamp::emulator::mbarrier_arrive(barrier, bytes);
}
inline void mbarrier_wait(Mbarrier* barrier, u32 parity) { kstamp::emulator::mbarrier_wait(barrier, parity); }
inline void fence_async_shared() { kstamp::emulator::fence_async_shared(); }
