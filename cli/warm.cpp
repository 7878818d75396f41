#include "cli/warm.hpp"

#include <algorithm>
#include <chrono>
#include <map>
#include <mutex>
#include <set>

#include "base/json.hpp"
#include "cache/file.hpp"
#include "cache/layers.hpp"
#include "cli/gentle_stop.hpp"
#include "cli/options.hpp"
#include "cli/progress.hpp"
#include "cli/rows.hpp"
#include "kstamp/select_each.hpp"
#include "plan/access.hpp"
#include "tune/compiler_pool.hpp"

namespace kstamp::cli {
namespace {

std::vector<Target> targets_of(const WarmOptions& options) {
  std::vector<Target> targets;
  for (const std::string& name : options.targets) {
    const Target target = Target::named(name);
    const auto is_same = [&](const Target& earlier) { return earlier.name == target.name; };
    if (std::none_of(targets.begin(), targets.end(), is_same)) targets.push_back(target);
  }
  if (!targets.empty()) return targets;
  try {
    return {Runtime().target()};
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::no_device) throw;
    fail(ErrorKind::invalid_problem, "{}\nTo warm with no GPU, name one: --target h100.", error.what());
  }
}

/// One run of the command. A problem is one row for one target; they are numbered target by target.
class Warming {
 public:
  explicit Warming(const WarmOptions& options)
      : options_(options),
        shard_(parse_shard(options.shard)),
        targets_(targets_of(options)),
        rows_(read_rows(options.files, options.model)) {
    const std::size_t all = rows_.size() * targets_.size();
    problems_ = all / shard_.count + (shard_.index < all % shard_.count ? 1 : 0);
    bar_.emplace(problems_);
  }

  void work() {
    // A shard with nothing to do must still leave a cache to export.
    if (problems_ == 0 && !options_.check && layers_.writable) cache::make_folders(layers_.writable->root());
    bar_->show(0, "starting");
    for (std::size_t target = 0; target < targets_.size() && !GentleStop::is_asked(); ++target)
      warm_target(target);
    bar_->erase();
  }

  Exit report() const {
    Exit exit = done_ < problems_ || tell_of_absent() ? Exit::failed : Exit::done;
    for (const auto& [number, error] : failures_) {
      const std::string& target = targets_[number / rows_.size()].name;
      const Error told(error.kind(),
                       targets_.size() == 1 ? error.what() : text("for {}: {}", target, error.what()));
      exit = std::max(exit, tell_failure(rows_[number % rows_.size()], told));
    }
    if (may_substitute_ && exit == Exit::done) {
      tell(
          "warning: with KSTAMP_NO_COMPILE or no NVRTC, any legal kernel in the cache counts. --check says "
          "whether "
          "the first choices are there.");
    }
    tell_counts();
    if (done_ < problems_)
      tell("Stopped after {} of {} problems. What is compiled is kept.", done_, problems_);
    return exit;
  }

 private:
  void warm_target(std::size_t target) {
    std::vector<std::size_t> numbers;
    std::vector<Problem> problems;
    for (std::size_t row = 0; row < rows_.size(); ++row) {
      const std::size_t number = target * rows_.size() + row;
      if (number % shard_.count != shard_.index) continue;
      numbers.push_back(number);
      problems.push_back(rows_[row].problem);
    }
    const Runtime runtime({.target = targets_[target],
                           .cache_dir = options_.cache_dir,
                           .on_miss = options_.check ? std::optional(OnMiss::fail) : std::nullopt,
                           .must_store = true,
                           .log = [this](const Event& event) { hear(event); },
                           .records = records_of(options_.records)});
    detail::Access::state(runtime).store->set_compiler(compilers_.compiler());
    select_each(
        runtime, problems,
        [&](const Selection& selection) {
          record(numbers[selection.index], selection);
          return !GentleStop::is_asked();
        },
        {}, options_.jobs);
    may_substitute_ = !detail::Access::state(runtime).store->can_compile();
  }

  void hear(const Event& event) {
    const std::lock_guard lock(mutex_);
    if (event.kind == Event::Kind::compiled) kernels_[std::string(event.key)] = Origin::compiled;
    if (event.kind != Event::Kind::warning) return;
    bar_->erase();
    tell("warning: {}", event.text);
  }

  void record(std::size_t number, const Selection& selection) {
    const std::lock_guard lock(mutex_);
    if (selection.plan) {
      for (const KernelInfo& kernel : selection.plan->kernels())
        kernels_.try_emplace(kernel.key, Origin::cached);
    } else {
      failures_.emplace(number, *selection.error);
    }
    bar_->show(++done_, text("{} kernels, {} failed", kernels_.size(), failures_.size()));
  }

  /// Says which kernels the folder lacks after all. True if one is in no layer either, which this process or
  /// another that shares the folder may have caused.
  bool tell_of_absent() const {
    const std::vector<cache::Folder> folders = layers_.all();
    std::set<std::string> absent;
    for (const auto& kernel : kernels_) absent.insert(kernel.first);
    std::size_t not_in_writable = 0;
    for (const cache::Folder& folder : folders) {
      for (const std::uint64_t maker : folder.makers())
        std::erase_if(absent, [&](const std::string& key) { return folder.has_file_for(key, maker); });
      if (layers_.writable && &folder == &folders.front()) not_in_writable = absent.size();
    }
    if (not_in_writable > absent.size() && !options_.cache_dir.empty()) {
      tell(
          "warning: {} of the {} kernels are in KSTAMP_CACHE_PATH but not in {}. Unset it to fill that "
          "folder.",
          not_in_writable - absent.size(), kernels_.size(), layers_.writable->root());
    }
    if (absent.empty()) return false;
    tell(
        "{} of the {} kernels were evicted again or deleted: {} is capped at {} bytes. Raise "
        "KSTAMP_CACHE_MAX_SIZE.",
        absent.size(), kernels_.size(), folders.front().root(), layers_.max_size);
    return true;
  }

  void tell_counts() const {
    const auto is_compiled = [](const auto& kernel) { return kernel.second == Origin::compiled; };
    const auto compiled =
        static_cast<std::size_t>(std::count_if(kernels_.begin(), kernels_.end(), is_compiled));
    const std::size_t cached = kernels_.size() - compiled;
    std::vector<std::string> names;
    for (const Target& target : targets_) names.push_back(target.name);
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start_;
    tell("{}: {} problems, {} kernels: {} compiled, {} cached, {} failed, in {:.3f} s", join(names),
         problems_, kernels_.size(), compiled, cached, failures_.size(), elapsed.count());
    if (!options_.json) return;
    json::Object counts;
    counts.integer("problems", problems_).integer("kernels", kernels_.size());
    counts.integer("compiled", compiled).integer("cached", cached).integer("failed", failures_.size());
    print_line(counts.text());
  }

  enum class Origin { cached, compiled };

  const std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  const WarmOptions& options_;
  const Shard shard_;
  const std::vector<Target> targets_;
  const std::vector<WorkloadRow> rows_;
  const cache::Layers layers_ = cache::Layers::locate(options_.cache_dir, std::nullopt, std::nullopt);
  std::size_t problems_ = 0;  ///< Of this shard.
  bool may_substitute_ = false;
  tuning::CompilerPool compilers_{{tuning::own_program()}};

  std::mutex mutex_;  ///< Over all below.
  std::optional<ProgressBar> bar_;
  std::size_t done_ = 0;
  std::map<std::string, Origin> kernels_;
  std::map<std::size_t, Error> failures_;
};

}  // namespace

Exit warm(const WarmOptions& options) {
  Warming warming(options);
  const GentleStop stop;
  warming.work();
  return warming.report();
}

}  // namespace kstamp::cli
