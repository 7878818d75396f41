// The state of the running cluster, which the scheduler and the emulated instructions share.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "base/text.hpp"
#include "tests/harness/fiber.hpp"
#include "tests/harness/launch.hpp"
#include "tests/harness/shim/services.cuh"

namespace kstamp::emulator {

using u8 = std::uint8_t;
using u16 = std::uint16_t;
using u32 = std::uint32_t;
using u64 = unsigned long long;

inline constexpr u32 all_lanes = ~0u;
/// The unit of swizzles and of matrix rows.
inline constexpr int chunk_bytes = 16;
/// The shared address of the first dynamic byte; the GPU reserves those below it.
inline constexpr u32 shared_base = 1024;

/// Asynchronous operations in the groups that a thread commits and waits for.
template <class Operation>
class CommitGroups {
 public:
  void add(Operation operation) { entries_.push_back({committed_, std::move(operation)}); }
  void commit() { ++committed_; }
  /// Completes and drops all but the newest `pending` groups.
  template <class Complete>
  void wait(int pending, Complete complete) {
    auto entry = entries_.begin();
    for (; entry != entries_.end() && entry->group < committed_ - pending; ++entry)
      complete(entry->operation);
    entries_.erase(entries_.begin(), entry);
  }
  bool empty() const { return entries_.empty(); }
  void clear() { entries_.clear(); }

 private:
  struct Entry {
    int group;
    Operation operation;
  };
  std::vector<Entry> entries_;
  int committed_ = 0;
};

struct AsyncCopy {
  u8* to;
  int size;
  std::array<u8, 16> bytes;
};

/// A box between a tensor and shared memory.
struct Transfer {
  jit::TensorMap map;
  std::array<int, 5> coordinates;
  std::array<int, 3> offsets;
  u8* shared;
  void* barrier;             ///< Of a load.
  std::vector<u8> at_issue;  ///< What a store's shared memory held when it was issued.
};

/// One wgmma.
struct Product {
  Operand operand;
  int width;
  u64 a, b;
  bool add;
  int group;
  int issuers = 0;
  std::array<float*, 128> accumulators{};
  std::vector<u8> at_issue{};  ///< The rows of a, then of b.
};

struct Warpgroup {
  std::deque<Product> products;
  int retired = 0;  ///< Products that have left the front of the queue.
  int waiting = 0;  ///< Threads in `wgmma_wait`.
};

/// What a lane waits at together with others of its warp.
struct Meeting {
  const char* name;
  u32 mask;
  Combine combine;
  bool releases = true;  ///< If not, the lanes sleep on until a block's barrier wakes them.
  bool needs_all_lanes = false;
};

struct Block;
struct Warp;

struct Thread : ThreadPlace {
  Block* block;
  Warp* warp;
  int number;              ///< Within the block.
  Fiber* fiber = nullptr;  ///< Null before it starts and after it ends.

  Meeting meeting;
  const char* waits_at;
  CommitGroups<AsyncCopy> copies;
  CommitGroups<Transfer> stores;

  /// Starts afresh with each block.
  struct Progress {
    int proxy_fences = 0;
    int cluster_arrivals = 0;
    int cluster_waits = 0;
    int products = 0;
    int product_groups = 0;
    bool wgmma_fenced = false;
  } progress;
};

struct Warp {
  Thread* lanes;
  u32 live = 0;
  u32 ready = 0;
  u32 meeting = 0;  ///< Lanes that wait for others of the warp.
  int votes = 0;    ///< The result of its last block barrier.
  std::array<void*, 32> payloads;
};

struct BlockBarrier {
  int threads = 0;  ///< 0 stands for all that have not exited.
  int arrived_warps = 0;
  u32 waiting_warps = 0;
  int votes = 0;
};

/// The last write to a chunk of shared memory that needs a proxy fence before TMA or wgmma may read it.
struct ChunkWrite {
  int thread = -1;
  int proxy_fences = 0;  ///< The thread's count at the time.
};

struct Block : BlockPlace {
  std::unique_ptr<GuardedMemory> memory;
  std::vector<Thread> threads;
  std::vector<Warp> warps;
  std::vector<Warpgroup> warpgroups;
  std::array<BlockBarrier, 16> barriers;
  std::vector<ChunkWrite> chunk_writes;  ///< Empty until the first.
  int live_warps = 0;
  bool started = false;
  bool waited_for_prior = false;
};

struct MbarrierWaiter {
  void* barrier;
  Thread* thread;
};

struct Cluster {
  const Launch* launch;
  std::vector<Block> blocks;
  bool backwards = false;         ///< Higher threads go first.
  bool waited_for_prior = false;  ///< In any block of the launch.

  int live_threads = 0;
  int arrived_threads = 0;
  int barrier_phase = 0;
  std::vector<Thread*> barrier_waiters;

  std::vector<MbarrierWaiter> mbarrier_waiters;
  std::vector<Transfer> loads;  ///< In flight, oldest first.
};

// scheduler.cpp

inline Thread& self() { return *static_cast<Thread*>(place); }
Cluster& cluster();
/// Makes lanes runnable, ahead of all that were.
void wake(Warp& warp, u32 lanes);
inline void wake(Thread& thread) { wake(*thread.warp, 1u << thread.lane); }
/// Lets others run until the calling thread is woken.
void suspend(const char* waits_at);
/// Goes on once no other thread can run.
void let_others_run(const char* waits_at);
/// Ends the launch with an error that names no thread.
[[noreturn]] void abandon(std::string message);

template <class... Args>
[[noreturn]] void refuse(fmt::format_string<const Args&...> format, const Args&... args) {
  fault(format_arguments(format, fmt::make_format_args(args...)).c_str());
}
void require_capability(const char* instruction, int compute_capability);

// barriers.cpp

/// Completes the barriers that only this thread held up.
void leave_barriers(Thread& exited);
/// As `meet_warp`, for an instruction that all 32 lanes must run.
void meet_whole_warp(const char* name, void* payload, Combine combine);
/// Refuses a global access that may overlap the kernel before.
void require_prior_kernel_done(const char* instruction);

// mbarrier.cpp

void require_mbarrier(const char* instruction, void* barrier);
/// The same barrier of another block, which must have initialised it and still run.
void* mbarrier_in_block(const char* instruction, void* barrier, int rank);
/// Whether a thread waits at the barrier, and only copies can end its phase.
bool waits_only_for_bytes(void* barrier);
void deliver_bytes(void* barrier, u32 bytes);
std::string describe_mbarrier(const Block& block, const void* barrier);

// floats.cpp

/// The values in 32 bytes of a matrix row: 8 of TF32, else 16.
constexpr int depth_of(Operand operand) { return operand == Operand::tf32 ? 8 : 16; }
void widen_row(Operand operand, const void* row, float* values);

// shared_memory.cpp

/// Refuses a range that is not within the running block's shared memory, or not aligned.
void require_shared(const char* instruction, const void* address, std::size_t bytes, std::size_t align);
/// Swizzles a shared address or pointer; 0 bytes means no swizzle.
inline std::uintptr_t swizzled(std::uintptr_t address, u32 swizzle_bytes) {
  return swizzle_bytes ? address ^ (address >> 3 & (swizzle_bytes - chunk_bytes)) : address;
}
void note_unfenced_write(const void* chunk);
void forget_unfenced_writes(const void* first, std::size_t bytes);
void require_fenced(const char* instruction, const void* chunk);

// tma.cpp

/// Completes the oldest load that a thread waits for. False if there is none.
bool land_awaited_load();

}  // namespace kstamp::emulator
