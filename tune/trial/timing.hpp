// The one way in which calls are timed: in a graph, each call on a set of arguments of its own.
#pragma once

#include <functional>

#include "jit/device.hpp"

namespace kstamp::detail {

/// How many sets of arguments it takes for no call to find its own in the L2 cache: 1 to 32.
std::size_t argument_sets(std::size_t set_bytes);

/// Noise can make the difference of two times negative.
inline constexpr double least_timed_microseconds = 0.01;

/// What the tuner spends on the replays of one trial.
inline constexpr double trial_seconds = 0.01;

/// Launches some work on the arguments of one set.
using SetLaunch = std::function<void(std::size_t set, Stream stream)>;

/// The microseconds of one `call`, over the first `sets` sets. Where a call changes its own inputs, `restore`
/// resets each set before the calls, and its time is left out. `seconds` is as for `Device::time_graph`.
double time_calls(jit::Device& device, std::size_t sets, const SetLaunch& call,
                  double seconds = jit::no_hurry, const SetLaunch& restore = {});

}  // namespace kstamp::detail
