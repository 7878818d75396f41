// The mock driver's streams, events and graphs, for one thread. It keeps a list of which stream waited for
// which, and holds callers to cuda.h's rules on graph capture.
#include <list>
#include <utility>
#include <vector>

#include "tests/jit/mock_driver/mock.hpp"

namespace kstamp::jit::cu {
namespace {

constexpr Result capture_isolation = 905;
constexpr Result capture_implicit = 906;

struct StreamState {
  Context* context = nullptr;
  bool is_capturing = false;
  bool is_green = false;
};

struct Event {
  Context* context = nullptr;
  Stream recorded_on = nullptr;
};

std::list<StreamState> streams;
std::vector<std::pair<Stream, Stream>> waits;
int live_events = 0;
int live_graphs = 0;
int graph_launches = 0;

/// Null for a default stream.
StreamState* state_of(Stream stream) {
  return reinterpret_cast<std::uintptr_t>(stream) <= 2 ? nullptr : reinterpret_cast<StreamState*>(stream);
}

bool is_capturing(Stream stream) { return state_of(stream) != nullptr && state_of(stream)->is_capturing; }

}  // namespace

Context* context_of(Stream stream) {
  return state_of(stream) != nullptr ? state_of(stream)->context : current;
}

extern "C" {

/// How often `consumer` has waited for `producer`.
int mock_waits(Stream consumer, Stream producer) {
  int count = 0;
  for (const auto& wait : waits) count += wait == std::pair(consumer, producer) ? 1 : 0;
  return count;
}

int mock_live_events() { return live_events; }
int mock_live_graphs() { return live_graphs; }
int mock_graph_launches() { return graph_launches; }

/// As the stream of a green context is under CUDA 12.
Result mock_make_green(Stream stream) { return give(&state_of(stream)->is_green, true); }

Result cuStreamCreate(Stream* stream, unsigned /*flags*/) {
  if (current == nullptr) return invalid_context;
  return give(stream, reinterpret_cast<Stream>(&streams.emplace_back(StreamState{current})));
}

Result cuStreamGetCtx_v2(Stream stream, Handle* context, Handle* /*green_context*/) {
  return context_of(stream) == nullptr ? invalid_context : give(context, context_of(stream));
}

Result cuStreamGetCtx(Stream stream, Handle* context) {
  if (state_of(stream) != nullptr && state_of(stream)->is_green) return not_supported;
  return cuStreamGetCtx_v2(stream, context, nullptr);
}

Result cuStreamBeginCapture_v2(Stream stream, CaptureMode /*mode*/) {
  return give(&state_of(stream)->is_capturing, true);
}

Result cuStreamEndCapture(Stream stream, Handle* graph) {
  state_of(stream)->is_capturing = false;
  return give(graph, stream);
}

Result cuGraphInstantiateWithFlags(Handle* executable, Handle graph, unsigned long long /*flags*/) {
  ++live_graphs;
  return give(executable, graph);
}

Result cuGraphLaunch(Handle /*executable*/, Stream /*stream*/) {
  return give(&graph_launches, graph_launches + 1);
}
Result cuGraphExecDestroy(Handle /*executable*/) { return give(&live_graphs, live_graphs - 1); }

Result cuStreamIsCapturing(Stream stream, CaptureStatus* status) {
  return give(status, is_capturing(stream) ? capturing : not_capturing);
}

Result cuEventCreate(Handle* event, unsigned /*flags*/) {
  if (current == nullptr) return invalid_context;
  ++live_events;
  return give(event, new Event{current});
}

Result cuEventDestroy_v2(Handle event) {
  --live_events;
  delete static_cast<Event*>(event);
  return success;
}

Result cuEventRecord(Handle handle, Stream stream) {
  auto* event = static_cast<Event*>(handle);
  return event->context != context_of(stream) ? invalid_handle : give(&event->recorded_on, stream);
}

Result cuStreamWaitEvent(Stream stream, Handle event, unsigned /*flags*/) {
  const Stream producer = static_cast<Event*>(event)->recorded_on;
  if (is_capturing(producer)) {
    if (state_of(stream) == nullptr) return capture_implicit;
    state_of(stream)->is_capturing = true;
  } else if (is_capturing(stream)) {
    return capture_isolation;
  }
  waits.emplace_back(stream, producer);
  return success;
}

}  // extern "C"

}  // namespace kstamp::jit::cu
