#include "kstamp/select_each.hpp"

#include <algorithm>
#include <mutex>
#include <numeric>
#include <utility>

#include "jit/cores.hpp"
#include "jit/thread_pool.hpp"
#include "plan/access.hpp"

namespace kstamp {
namespace {

/// Neighbours in a list often share a kernel, and threads that took them together would wait for one compile.
/// Steps of this length visit every index once, far apart.
std::size_t scattering_step(std::size_t count) {
  std::size_t step = count * 3 / 8 + 1;
  while (std::gcd(step, count) != 1) ++step;
  return step;
}

Selection select_one(const Runtime& runtime, const Problem& problem, const Preference& preference) {
  try {
    return {.plan = Plan::select(runtime, problem, preference)};
  } catch (const Error& error) {
    return {.error = error};
  }
}

}  // namespace

void select_each(const Runtime& runtime, std::span<const Problem> problems,
                 const std::function<bool(Selection)>& report, const Preference& preference,
                 unsigned threads) {
  if (problems.empty()) return;
  const std::size_t workers =
      std::min<std::size_t>(threads == 0 ? jit::usable_cores() : threads, problems.size());
  const std::size_t step = workers == 1 ? 1 : scattering_step(problems.size());

  std::mutex mutex;
  std::size_t left = problems.size();
  std::size_t next = 0;
  std::exception_ptr thrown;
  const auto work = [&] {
    std::unique_lock lock(mutex);
    try {
      while (left > 0) {
        --left;
        const std::size_t index = std::exchange(next, (next + step) % problems.size());
        lock.unlock();
        Selection selection = select_one(runtime, problems[index], preference);
        selection.index = index;
        lock.lock();
        if (!report(std::move(selection))) left = 0;
      }
    } catch (...) {
      if (!lock) lock.lock();
      if (!thrown) thrown = std::current_exception();
      left = 0;
    }
  };

  // A helper with no context would make the GPU's primary one, which the caller may not use.
  const std::shared_ptr<jit::Device>& device = detail::Access::state(runtime).device;
  const std::function<void()> adopt_context = device ? device->lend_context() : [] {};
  const auto help = [&] {
    adopt_context();
    work();
  };
  {
    jit::ThreadPool pool(workers - 1);
    std::vector<std::shared_ptr<const jit::ThreadPool::Job>> helpers;
    while (helpers.size() + 1 < workers) helpers.push_back(pool.submit(help));
    work();
  }
  if (thrown) std::rethrow_exception(thrown);
}

}  // namespace kstamp
