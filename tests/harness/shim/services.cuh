// What the test executable does for an emulated kernel. Both sides include this file; like the rest of the
// shim it includes no standard header, since those would be most of a kernel's compile time.
#pragma once

namespace kstamp::emulator {

struct Index3 {
  unsigned x, y, z;
};

struct BlockPlace {
  Index3 index, size, grid;
  int cluster_rank;
  unsigned char* shared;
};

struct ThreadPlace {
  Index3 index;
  int lane;
  const BlockPlace* block_place;
};

// The running thread.
extern __thread ThreadPlace* place __attribute__((tls_model("initial-exec")));

// End the launch with an error that names the running thread.
[[noreturn]] void fault(const char* what);
[[noreturn]] void fault_at(const char* file, unsigned line, const char* what);

// Waits for the lanes of `mask` that have not exited. One call of `combine` then serves them all: it gets
// each lane's payload by lane number, and the mask of the lanes that came.
using Combine = void (*)(void* const* payloads, unsigned lanes);
void meet_warp(const char* name, unsigned mask, void* payload, Combine combine);

void sync_warp(unsigned mask);
unsigned long long shuffle(unsigned mask, unsigned long long value, int source_lane);
unsigned ballot(unsigned mask, bool vote);

// Returns how many threads voted true.
int sync_block(bool vote);
void named_barrier(int barrier, int threads, bool waits);
void cluster_arrive();
void cluster_wait();
void wait_for_prior_kernel();

unsigned shared_address(const void* shared);
void* shared_pointer(unsigned address);
void* in_block(const void* shared, int rank);

void mbarrier_init(void* barrier, int arrivals);
void mbarrier_arrive(void* barrier, unsigned expected_bytes);
void mbarrier_arrive_in_block(void* barrier, int rank);
void mbarrier_wait(void* barrier, unsigned parity);
void fence_async_shared();

void copy_async(void* to, const void* from, int bytes, bool valid);
void copy_async_commit();
void copy_async_wait(int pending);

// Coordinates go innermost first. `offsets` is null for a tiled load.
void tma_load(void* to, const void* map, void* barrier, int rank, const int* coordinates, const int* offsets);
void tma_multicast(unsigned blocks, void* to, const void* map, void* barrier, int rank,
                   const int* coordinates);
void tma_store(const void* map, const void* from, int rank, const int* coordinates);
void tma_store_commit();
void tma_store_wait(int pending);

enum class Operand { f16, bf16, tf32 };

void load_matrices(unsigned* registers, const void* row, int count, bool transposed);
void store_matrices(void* row, const unsigned* registers, int count, bool transposed);
void mma(Operand operand, float* d, const unsigned* a, unsigned b0, unsigned b1);

// A bit that real matrix descriptors leave unused.
inline constexpr unsigned long long transposed_operand = 1ULL << 56;
void wgmma_fence();
void wgmma(Operand operand, int width, float* d, unsigned long long a, unsigned long long b, bool add,
           const unsigned* registers = nullptr);
void wgmma_commit();
void wgmma_wait(int pending);

// The value of every f16 by its bits.
extern const float* const f16_values;
unsigned short round_to_f16(float value);

}  // namespace kstamp::emulator
