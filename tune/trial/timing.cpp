#include "tune/trial/timing.hpp"

#include <algorithm>

#include "base/integer.hpp"

namespace kstamp::detail {

std::size_t argument_sets(std::size_t set_bytes) {
  constexpr i64 several_caches = i64{256} << 20;
  constexpr i64 most_sets = 32;
  return static_cast<std::size_t>(
      std::min(ceil_div(several_caches, static_cast<i64>(set_bytes) + 1), most_sets));
}

double time_calls(jit::Device& device, std::size_t sets, const SetLaunch& call, double seconds,
                  const SetLaunch& restore) {
  const auto on_each_set = [&](const SetLaunch& launch, Stream stream) {
    for (std::size_t set = 0; set < sets; ++set) launch(set, stream);
  };
  const double all = device.time_graph(
      [&](Stream stream) {
        if (restore) on_each_set(restore, stream);
        on_each_set(call, stream);
      },
      seconds);
  if (!restore) return all / static_cast<double>(sets);
  const double restoring = device.time_graph([&](Stream stream) { on_each_set(restore, stream); }, seconds);
  return std::max((all - restoring) / static_cast<double>(sets), least_timed_microseconds);
}

}  // namespace kstamp::detail
