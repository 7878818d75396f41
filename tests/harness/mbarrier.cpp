// Barriers in shared memory. Their state lies in their own eight bytes, so a missing init or a stray write
// shows.
#include <algorithm>

#include "tests/harness/machine.hpp"

namespace kstamp::emulator {
namespace {

constexpr u32 initialised = 0x2a5;
constexpr int most_arrivals = (1 << 15) - 1;
constexpr int most_bytes = (1 << 20) - 1;

struct [[gnu::may_alias]] State {
  int bytes : 22;  ///< Expected and not yet delivered; negative where a copy came first.
  u32 mark : 10;
  u32 arrivals : 15;
  u32 missing : 15;
  u32 parity : 1;  ///< Of the phase that is open.
};
static_assert(sizeof(State) == 8);

State& state_of(void* barrier) { return *static_cast<State*>(barrier); }

bool has_waiter(void* barrier) {
  const std::vector<MbarrierWaiter>& waiters = cluster().mbarrier_waiters;
  return std::any_of(waiters.begin(), waiters.end(), [&](const auto& one) { return one.barrier == barrier; });
}

bool phase_is_over(const State& state) { return state.missing == 0 && state.bytes == 0; }

void open_next_phase(void* barrier) {
  State& state = state_of(barrier);
  state.missing = state.arrivals;
  state.parity ^= 1;
  std::vector<MbarrierWaiter>& waiters = cluster().mbarrier_waiters;
  for (auto one = waiters.rbegin(); one != waiters.rend(); ++one) {
    if (one->barrier == barrier) wake(*one->thread);
  }
  std::erase_if(waiters, [&](const auto& one) { return one.barrier == barrier; });
}

void arrive(const Block& owner, void* barrier, unsigned expected_bytes) {
  State& state = state_of(barrier);
  if (state.missing == 0) refuse("one arrival too many at {}", describe_mbarrier(owner, barrier));
  if (state.bytes + std::int64_t{expected_bytes} > most_bytes)
    refuse("an mbarrier cannot expect {} more bytes", expected_bytes);
  state.bytes += static_cast<int>(expected_bytes);
  --state.missing;
  if (!phase_is_over(state)) return;
  // Those who waited go first: that shows an arrival which came before the work that it stands for.
  wake(self());
  open_next_phase(barrier);
  suspend("mbarrier_arrive");
}

}  // namespace

void require_mbarrier(const char* instruction, void* barrier) {
  require_shared(instruction, barrier, sizeof(State), sizeof(State));
  if (state_of(barrier).mark != initialised) {
    refuse("{} uses the mbarrier at shared offset {}, which is not initialised yet or was overwritten",
           instruction, static_cast<u8*>(barrier) - self().block->shared);
  }
}

void mbarrier_init(void* barrier, int arrivals) {
  require_capability("mbarrier_init", 90);
  require_shared("mbarrier_init", barrier, sizeof(State), sizeof(State));
  if (arrivals < 1 || arrivals > most_arrivals) refuse("an mbarrier cannot count {} arrivals", arrivals);
  state_of(barrier) = {0, initialised, u32(arrivals), u32(arrivals), 0};
}

void* mbarrier_in_block(const char* instruction, void* barrier, int rank) {
  require_mbarrier(instruction, barrier);
  void* const remote = in_block(barrier, rank);
  if (cluster().blocks[rank].live_warps == 0 || state_of(remote).mark != initialised)
    refuse("{} uses an mbarrier of block {}, which has ended or has not initialised it", instruction, rank);
  return remote;
}

void mbarrier_arrive(void* barrier, unsigned expected_bytes) {
  require_mbarrier("mbarrier_arrive", barrier);
  arrive(*self().block, barrier, expected_bytes);
}

void mbarrier_arrive_in_block(void* barrier, int rank) {
  void* const remote = mbarrier_in_block("mbarrier_arrive_in_block", barrier, rank);
  arrive(cluster().blocks[rank], remote, 0);
}

void mbarrier_wait(void* barrier, unsigned parity) {
  require_mbarrier("mbarrier_wait", barrier);
  if (parity > 1) refuse("mbarrier_wait has parity {}, which is neither 0 nor 1", parity);
  while (state_of(barrier).parity == parity) {
    cluster().mbarrier_waiters.push_back({barrier, &self()});
    suspend("mbarrier_wait");
  }
}

bool waits_only_for_bytes(void* barrier) { return state_of(barrier).missing == 0 && has_waiter(barrier); }

void deliver_bytes(void* barrier, u32 bytes) {
  state_of(barrier).bytes -= static_cast<int>(bytes);
  if (phase_is_over(state_of(barrier))) open_next_phase(barrier);
}

std::string describe_mbarrier(const Block& block, const void* barrier) {
  const State state = *static_cast<const State*>(barrier);
  return text(
      "the mbarrier at shared offset {}, whose phase of parity {} lacks {} of {} arrivals and {} bytes",
      static_cast<const u8*>(barrier) - block.shared, +state.parity, +state.missing, +state.arrivals,
      +state.bytes);
}

}  // namespace kstamp::emulator
