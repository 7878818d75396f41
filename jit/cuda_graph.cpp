#include "jit/cuda_graph.hpp"

#include <algorithm>
#include <memory>
#include <vector>

#include "jit/driver.hpp"

namespace kstamp::jit {
namespace {

using Owned = std::unique_ptr<void, cu::Result (*)(cu::Handle)>;

Owned capture(Stream stream, const std::function<void(Stream)>& enqueue) {
  const cu::Driver& api = cu::driver();
  cu::Handle graph = nullptr;
  KSTAMP_CU(cuStreamBeginCapture_v2, stream, cu::capture_thread_local);
  try {
    enqueue(stream);
  } catch (...) {
    if (api.cuStreamEndCapture(stream, &graph) == cu::success) api.cuGraphDestroy(graph);
    throw;
  }
  KSTAMP_CU(cuStreamEndCapture, stream, &graph);
  const Owned owned_graph(graph, api.cuGraphDestroy);
  cu::Handle executable = nullptr;
  KSTAMP_CU(cuGraphInstantiateWithFlags, &executable, graph, 0);
  return {executable, api.cuGraphExecDestroy};
}

using OwnedStream = std::unique_ptr<CUstream_st, cu::Result (*)(Stream)>;

OwnedStream new_stream(unsigned flags) {
  Stream stream = nullptr;
  KSTAMP_CU(cuStreamCreate, &stream, flags);
  return {stream, cu::driver().cuStreamDestroy_v2};
}

/// In microseconds. The replays queue up behind the warm-ups, so the GPU never waits for the host between two
/// marks.
double median_replay(const Owned& graph, Stream stream, std::size_t warm_ups, std::size_t replays) {
  const cu::Driver& api = cu::driver();
  std::vector<Owned> marks;
  for (std::size_t i = 0; i <= replays; ++i) {
    cu::Handle event = nullptr;
    KSTAMP_CU(cuEventCreate, &event, 0);
    marks.emplace_back(event, api.cuEventDestroy_v2);
  }
  for (std::size_t i = 0; i < warm_ups; ++i) KSTAMP_CU(cuGraphLaunch, graph.get(), stream);
  for (std::size_t i = 0; i <= replays; ++i) {
    if (i > 0) KSTAMP_CU(cuGraphLaunch, graph.get(), stream);
    KSTAMP_CU(cuEventRecord, marks[i].get(), stream);
  }
  cu::check(api.cuCtxSynchronize(), "a timed kernel");

  std::vector<float> milliseconds(replays);
  for (std::size_t i = 0; i < replays; ++i) {
    KSTAMP_CU(cuEventElapsedTime, &milliseconds[i], marks[i].get(), marks[i + 1].get());
  }
  std::ranges::sort(milliseconds);
  return 1000.0 * milliseconds[replays / 2];
}

}  // namespace

std::function<void(Stream)> record_graph(const std::function<void(Stream)>& enqueue) {
  // Capturing a blocking stream would make every other thread's use of the default stream an error.
  const std::shared_ptr<void> graph = capture(new_stream(cu::non_blocking).get(), enqueue);
  return [graph](Stream stream) { KSTAMP_CU(cuGraphLaunch, graph.get(), stream); };
}

double time_as_graph(const std::function<void(Stream)>& enqueue, double seconds) {
  constexpr std::size_t most_replays = 11;
  const OwnedStream stream = new_stream(0);
  const Owned graph = capture(stream.get(), enqueue);
  const double fitting = 1e6 * seconds / std::max(median_replay(graph, stream.get(), 0, 1), 1.0);
  if (fitting >= most_replays) return median_replay(graph, stream.get(), 3, most_replays);
  return median_replay(graph, stream.get(), 1, static_cast<std::size_t>(std::max(fitting, 3.0)));
}

}  // namespace kstamp::jit
