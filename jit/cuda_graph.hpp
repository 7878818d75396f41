// Replaying launches as a CUDA graph, which takes the host's cost of each launch out.
#pragma once

#include <functional>

#include "kstamp/tensor.hpp"

namespace kstamp::jit {

/// A launch of the graph that `enqueue` makes, in the current context.
std::function<void(Stream)> record_graph(const std::function<void(Stream)>& enqueue);

/// The median microseconds of a replay of what `enqueue` launches, in the current context.
double time_as_graph(const std::function<void(Stream)>& enqueue, double seconds);

}  // namespace kstamp::jit
