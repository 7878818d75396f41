// Checks and times the candidates of a user's template, in the tuner's worker.
#include <algorithm>
#include <chrono>

#include "base/integer.hpp"
#include "base/text.hpp"
#include "ops/custom/state.hpp"
#include "plan/setting.hpp"
#include "tune/contexts.hpp"
#include "tune/custom/compare.hpp"
#include "tune/custom/job.hpp"
#include "tune/trial/guarded_memory.hpp"
#include "tune/trial/loop.hpp"
#include "tune/trial/timing.hpp"

namespace kstamp::detail::custom {
namespace {

using Role = TuneArgument::Role;

constexpr std::size_t guard_bytes = 4096;

std::size_t buffer_bytes(const TuneArgument& argument) {
  if (argument.role == Role::scratch) return argument.scratch_bytes;
  return argument.role == Role::output ? argument.expected.size() : argument.data.size();
}

/// Holds the argument's data, or else poison.
GuardedMemory make_buffer(jit::Device& device, const TuneArgument& argument) {
  GuardedMemory buffer(device, guard_bytes, buffer_bytes(argument), guard_bytes);
  if (!argument.data.empty()) device.upload(buffer.data, argument.data.data(), buffer.used);
  return buffer;
}

/// One call's buffers, by argument. That of a scalar is empty.
using BufferSet = std::vector<GuardedMemory>;

class CustomBench final : public tuning::Bench {
 public:
  CustomBench(const tuning::WorkerContext& context, Job job)
      : runtime_(runtime_of(context)),
        device_(*context.device),
        job_(std::move(job)),
        source_(std::make_shared<jit::Template>(std::move(job_.source))) {
    std::size_t set_bytes = 0;
    for (const TuneArgument& argument : job_.arguments) {
      set_bytes += buffer_bytes(argument);
      poisons_.push_back(argument.role == Role::output ? poison_for(argument) : std::vector<std::byte>());
      originals_.push_back(argument.role == Role::in_out ? make_buffer(device_, argument) : GuardedMemory());
      if (argument.role == Role::in_out && !copy_)
        copy_.emplace(detail::Access::state(runtime_), copy_kernel());
    }
    sets_.resize(argument_sets(set_bytes));
    for (BufferSet& set : sets_) {
      for (const TuneArgument& argument : job_.arguments)
        set.push_back(argument.role == Role::scalar ? GuardedMemory() : make_buffer(device_, argument));
    }
  }

  void load(const tuning::Setting& setting) override {
    geometry_ = job_.geometries.at(tuning::to_json(setting.values));
    kernel_.emplace(detail::Access::state(runtime_), spec_of(source_, {job_.entry}, setting.values),
                    setting.values);
    kernel_->check(geometry_, arguments_of(sets_[0]));
  }

  std::string check() override {
    const BufferSet& set = sets_[0];
    for (std::size_t i = 0; i < set.size(); ++i) {
      if (!poisons_[i].empty()) device_.upload(set[i].data, poisons_[i].data(), set[i].used);
      if (job_.arguments[i].role == Role::scratch) set[i].poison_all(device_);
    }
    restore(set, nullptr);
    kernel_->launch(nullptr, geometry_, arguments_of(set));
    for (std::size_t i = 0; i < set.size(); ++i) {
      const std::string fault = set[i].memory ? inspect(job_.arguments[i], set[i]) : "";
      if (!fault.empty()) return text("argument {}: {}", i + 1, fault);
    }
    return {};
  }

  double time() override {
    const SetLaunch restore_set = [&](std::size_t set, Stream stream) { restore(sets_[set], stream); };
    return time_calls(
        device_, calls_to_time(),
        [&](std::size_t set, Stream stream) { kernel_->launch(stream, geometry_, arguments_of(sets_[set])); },
        copy_ ? restore_set : SetLaunch());
  }

 private:
  std::vector<KernelArgument> arguments_of(const BufferSet& set) const {
    std::vector<KernelArgument> arguments;
    for (std::size_t i = 0; i < set.size(); ++i) {
      const TuneArgument& given = job_.arguments[i];
      arguments.push_back(given.role == Role::scalar
                              ? KernelArgument{given.data.data(), given.data.size(), given.kind}
                              : KernelArgument::of(set[i].data));
    }
    return arguments;
  }

  /// By a kernel, so that it can be part of a timed graph. The last word may reach into the guards.
  void restore(const BufferSet& set, Stream stream) const {
    constexpr i64 word_bytes = 16;
    if (!copy_) return;
    for (std::size_t i = 0; i < set.size(); ++i) {
      const i64 words = ceil_div(static_cast<i64>(originals_[i].used), word_bytes);
      launch_loop(device_.target(), *copy_, words, stream, set[i].data, originals_[i].data, words);
    }
  }

  std::string inspect(const TuneArgument& argument, const GuardedMemory& buffer) {
    host_.resize(buffer.bytes);
    device_.download(host_.data(), buffer.memory.get(), host_.size());
    const std::span<const std::byte> all(host_);
    const auto is_intact = [](std::span<const std::byte> guard) {
      return std::all_of(guard.begin(), guard.end(),
                         [](std::byte byte) { return byte == std::byte{nan_poison}; });
    };
    if (!is_intact(all.first(guard_bytes))) return "bytes before its start were written";
    if (!is_intact(all.last(guard_bytes))) return "bytes past its end were written";
    const std::span<const std::byte> given = all.subspan(guard_bytes, buffer.used);
    if (argument.role == Role::scratch) return {};
    if (argument.role != Role::input) return find_fault(argument, given);
    return std::equal(given.begin(), given.end(), argument.data.begin()) ? ""
                                                                         : "it is an input, but was written";
  }

  /// Fewer for a slow kernel, whose replays would otherwise outlast the timeout.
  std::size_t calls_to_time() {
    constexpr double seconds_of_a_replay = 0.05;
    const auto start = std::chrono::steady_clock::now();
    restore(sets_[0], nullptr);
    kernel_->launch(nullptr, geometry_, arguments_of(sets_[0]));
    const auto buffer = std::find_if(sets_[0].begin(), sets_[0].end(),
                                     [](const GuardedMemory& b) { return b.memory != nullptr; });
    std::byte awaited{};
    device_.download(&awaited, buffer->memory.get(), 1);
    const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
    return static_cast<std::size_t>(
        std::clamp(seconds_of_a_replay / took.count(), 1.0, static_cast<double>(sets_.size())));
  }

  Runtime runtime_;
  jit::Device& device_;
  Job job_;
  std::shared_ptr<const jit::Template> source_;
  std::vector<std::vector<std::byte>> poisons_;  ///< Of the outputs.
  BufferSet originals_;                          ///< Of the in-out arguments.
  std::vector<BufferSet> sets_;                  ///< The first is the one that is checked.
  std::optional<LoadedKernel> copy_;
  std::vector<std::byte> host_;
  std::optional<KernelState> kernel_;
  LaunchGeometry geometry_;
};

}  // namespace

jit::KernelSpec copy_kernel() { return {jit::Template::builtin("check/copy.cu"), "copy_words", {}}; }

std::unique_ptr<tuning::Bench> open_bench(const tuning::WorkerContext& context, const std::string& job) {
  return std::make_unique<CustomBench>(context, decode(job));
}

}  // namespace kstamp::detail::custom
