// Checks and times the candidates of a user's template, in the tuner's worker.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstring>
#include <deque>

#include "base/integer.hpp"
#include "base/text.hpp"
#include "ops/custom/numbers.hpp"
#include "ops/custom/state.hpp"
#include "plan/setting.hpp"
#include "tune/contexts.hpp"
#include "tune/custom/compare.hpp"
#include "tune/custom/job.hpp"
#include "tune/custom/screen.hpp"
#include "tune/custom/variable_keeper.hpp"
#include "tune/trial/guarded_memory.hpp"
#include "tune/trial/loop.hpp"
#include "tune/trial/timing.hpp"

namespace kstamp::detail::custom {
namespace {

using Role = TuneArgument::Role;

constexpr std::size_t guard_bytes = 4096;

bool has_buffer(const JobArgument& argument) {
  return argument.role != Role::scalar && argument.role != Role::variable;
}

/// Holds the argument's data, or else poison.
GuardedMemory make_buffer(jit::Device& device, const JobArgument& argument) {
  // A stray `+=` could leave a NaN's bits as they are, so what is updated in place gets small numbers.
  constexpr std::uint8_t number_poison = 0x3c;
  GuardedMemory buffer(device, guard_bytes, argument.bytes, guard_bytes,
                       argument.role == Role::in_out ? number_poison : nan_poison);
  if (!argument.data.empty()) device.upload(buffer.data, argument.data.data(), buffer.used);
  return buffer;
}

/// One call's buffers, by argument. That of a scalar or a variable is empty.
using BufferSet = std::vector<GuardedMemory>;

/// A row's number, in the type that the row gives it.
TuneArgument typed_scalar(const Number& number, const JobArgument& given, std::size_t place) {
  const Exact value = std::visit([](auto held) { return static_cast<Exact>(held); }, number);
  TuneArgument scalar{
      .data = std::vector<std::byte>(sizeof(i64)),
      .kind = is_float(given.dtype) ? KernelArgument::Kind::floating : KernelArgument::Kind::integer};
  const bool is_stored = store_number(value, given.dtype.value_or(DType::i64), scalar.data.data());
  scalar.data.resize(given.dtype ? size_of(*given.dtype) : given.bytes);
  if (is_stored &&
      (given.dtype || (value >= 0 && value < std::ldexp(Exact{1}, 8 * static_cast<int>(given.bytes)))))
    return scalar;
  fail(ErrorKind::invalid_problem, "argument {} is {}, which does not fit {}.", place + 1, as_double(number),
       given.dtype ? std::string(name_of(given.dtype)) : text("u{}", 8 * given.bytes));
}

class CustomBench final : public tuning::Bench {
 public:
  CustomBench(const tuning::WorkerContext& context, Job job)
      : runtime_(runtime_of(context)),
        device_(*context.device),
        job_(std::move(job)),
        copy_words_(detail::Access::state(runtime_), copy_kernel("copy_words")),
        copy_bytes_(detail::Access::state(runtime_), copy_kernel("copy_bytes")),
        screen_(detail::Access::state(runtime_), device_) {
    std::size_t set_bytes = 0;
    for (JobArgument& argument : job_.arguments) {
      if (argument.random) argument.data = random_elements(*argument.random, argument.dtype, argument.bytes);
      if (has_buffer(argument)) set_bytes += argument.bytes;
      originals_.push_back(argument.role == Role::in_out ? make_buffer(device_, argument) : GuardedMemory());
    }
    sets_.resize(argument_sets(set_bytes));
    for (BufferSet& set : sets_) {
      for (const JobArgument& argument : job_.arguments)
        set.push_back(has_buffer(argument) ? make_buffer(device_, argument) : GuardedMemory());
    }
    if (job_.reference) {
      context.start_clock();
      take_expected_from(*job_.reference);
    }
    for (std::size_t i = 0; i < job_.arguments.size(); ++i) {
      const JobArgument& argument = job_.arguments[i];
      poisons_.push_back(argument.role == Role::output ? poison_for(argument) : std::vector<std::byte>());
      wanted_.push_back(screen_.wanted_of(argument, sets_[0][i]));
    }
    if (!job_.reference) return;
    context.start_clock();
    if (const std::string fault = check(); !fault.empty()) {
      fail(ErrorKind::invalid_problem,
           "the reference fails the check against its first run and any expected files: {}", fault);
    }
  }

  void load(const tuning::Setting& setting) override {
    bind(job_.kernel, setting.values, job_.launches.at(tuning::to_json(setting.values)), false);
  }

  std::string check() final {
    const BufferSet& set = sets_[0];
    for (std::size_t i = 0; i < set.size(); ++i) {
      const Role role = job_.arguments[i].role;
      if (role == Role::output || role == Role::scratch) set[i].poison_all(device_);
      device_.upload(set[i].data, poisons_[i].data(), poisons_[i].size());
    }
    launch_afresh();
    for (std::size_t i = 0; i < set.size(); ++i) {
      if (!set[i].memory || screen_.passes(job_.arguments[i], set[i], wanted_[i])) continue;
      const std::string fault = inspect(job_.arguments[i], set[i]);
      if (!fault.empty()) return text("argument {}: {}", i + 1, fault);
    }
    return {};
  }

  double time() override {
    // Fewer for a slow kernel, to which the L2 cache's contents matter little.
    constexpr double seconds_of_a_replay = trial_seconds / 4;
    // A stall of the host must not leave a quick kernel one set, which it would find in the cache.
    const auto all_sets = static_cast<double>(sets_.size());
    double fitting = 1;
    for (int tries = 0; tries < 3 && fitting < all_sets; ++tries)
      fitting = std::max(fitting, seconds_of_a_replay / launch_afresh());
    const auto sets = static_cast<std::size_t>(std::min(fitting, all_sets));
    VariableKeeper& keeper = keeper_.value();
    const SetLaunch restore_variables = [&](std::size_t, Stream stream) {
      keeper.restore(copy_bytes_, stream);
    };
    const SetLaunch restore_set = [&](std::size_t set, Stream stream) { restore(sets_[set], stream); };
    const SetLaunch call = [&](std::size_t set, Stream stream) {
      restore_variables(set, stream);
      kernel_.value().launch(stream, geometry_, calls_[set]);
    };
    const bool has_in_out =
        std::ranges::any_of(originals_, [](const GuardedMemory& each) { return each.used > 0; });
    const double all = time_calls(device_, sets, call, trial_seconds, has_in_out ? restore_set : SetLaunch());
    keeper.reset();
    if (!keeper.has_seen_changes()) return all;
    return std::max(all - time_calls(device_, sets, restore_variables, trial_seconds),
                    least_timed_microseconds);
  }

  double glance() override {
    // More than a launch and a wait take, so that the host's clock drops no kernel unjustly.
    constexpr double overhead_microseconds = 50;
    const double first = launch_afresh();
    return std::max(1e6 * std::min(first, launch_afresh()) - overhead_microseconds, 0.0);
  }

 private:
  /// Makes this the kernel that runs. A reference need not use every variable, nor take tensor maps.
  void bind(const JobKernel& source, const TuneValues& constants, const JobLaunch& launch,
            bool is_reference) {
    const KernelState& kernel = kernel_.emplace(detail::Access::state(runtime_),
                                                spec_of(source.source, {source.entry}, constants), constants);
    const std::span<const jit::Parameter> parameters = kernel.binary->interface.parameters;
    geometry_ = launch.geometry;
    calls_.assign(sets_.size(), {});
    scalars_.clear();
    maps_.clear();
    for (std::size_t i = 0; i < job_.arguments.size(); ++i) {
      const JobArgument& given = job_.arguments[i];
      const std::size_t bytes = i < parameters.size() ? parameters[i].bytes : sizeof(void*);
      if (given.role == Role::variable) {
        if (!is_reference || kernel.find_variable(given.name) != nullptr)
          kernel.set_variable(nullptr, given.name, given.data);
      } else if (given.role == Role::scalar) {
        const auto number = launch.numbers.find(i);
        const TuneArgument* scalar = &given;
        if (number != launch.numbers.end()) {
          scalar = &scalars_.emplace_back(given.dtype || given.bytes > 0
                                              ? typed_scalar(number->second, given, i)
                                              : number_for(number->second, kernel.binary->interface, i));
        }
        for (auto& call : calls_) call.push_back({scalar->data.data(), scalar->data.size(), scalar->kind});
      } else {
        if (given.dtype) kernel.check_elements(i, *given.dtype);
        const auto box = launch.boxes.find(i);
        pass_buffer(i, box == launch.boxes.end() || (is_reference && bytes == sizeof(void*)) ? nullptr
                                                                                             : &box->second);
      }
    }
    kernel.check(geometry_, calls_[0]);
    keeper_.emplace(device_, kernel);
  }

  void pass_buffer(std::size_t place, const TensorMapBox* box) {
    const JobArgument& given = job_.arguments[place];
    for (std::size_t set = 0; set < sets_.size(); ++set) {
      std::byte* const& data = sets_[set][place].data;
      if (box != nullptr)
        maps_.push_back(make_tensor_map(runtime_, {data, given.dtype.value(), given.shape}, *box));
      calls_[set].push_back(box != nullptr ? KernelArgument::of(maps_.back()) : KernelArgument::of(data));
    }
  }

  /// On the first set. Returns its seconds by the host's clock, and leaves the variables as it found them.
  double launch_afresh() {
    restore(sets_[0], nullptr);
    device_.wait();
    const auto start = std::chrono::steady_clock::now();
    kernel_.value().launch(nullptr, geometry_, calls_[0]);
    device_.wait();
    const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
    keeper_.value().reset();
    return took.count();
  }

  void take_expected_from(const JobReference& reference) {
    bind(reference.kernel, reference.constants, reference.launch, true);
    launch_afresh();
    bool has_results = false;
    for (std::size_t i = 0; i < job_.arguments.size(); ++i) {
      JobArgument& argument = job_.arguments[i];
      if (!is_compared(argument) || argument.bytes == 0) continue;
      if (argument.expected.empty()) {
        argument.expected.resize(argument.bytes);
        device_.download(argument.expected.data(), sets_[0][i].data, argument.bytes);
        if (const std::string doubt = doubt_about_expected(argument); !doubt.empty())
          fail(ErrorKind::invalid_problem, "argument {}: {}", i + 1, doubt);
      }
      has_results = has_results || argument.expected != argument.data;
    }
    if (!has_results)
      fail(ErrorKind::invalid_problem,
           "the reference changes nothing, so any idle kernel would pass. Check its grid.");
  }

  /// By a kernel, so that it can be part of a timed graph. The last word may reach into the guards.
  void restore(const BufferSet& set, Stream stream) const {
    constexpr i64 word_bytes = 16;
    for (std::size_t i = 0; i < set.size(); ++i) {
      const i64 words = ceil_div(static_cast<i64>(originals_[i].used), word_bytes);
      launch_loop(device_.target(), copy_words_, words, stream, set[i].data, originals_[i].data, words);
    }
  }

  std::string inspect(const TuneArgument& argument, const GuardedMemory& buffer) {
    host_.resize(buffer.bytes);
    device_.download(host_.data(), buffer.memory.get(), host_.size());
    const std::span<const std::byte> all(host_);
    const auto is_intact = [&](std::span<const std::byte> guard) {
      return std::all_of(guard.begin(), guard.end(),
                         [&](std::byte byte) { return byte == std::byte{buffer.poison}; });
    };
    if (!is_intact(all.first(guard_bytes))) return "bytes before its start were written";
    if (!is_intact(all.last(guard_bytes))) return "bytes past its end were written";
    const std::span<const std::byte> given = all.subspan(guard_bytes, buffer.used);
    if (argument.role == Role::scratch) return {};
    if (argument.role != Role::input) return find_fault(argument, given);
    const bool is_unchanged =
        given.empty() || std::memcmp(given.data(), argument.data.data(), given.size()) == 0;
    return is_unchanged ? "" : "it is an input, but was written";
  }

  Runtime runtime_;
  jit::Device& device_;
  Job job_;
  std::vector<std::vector<std::byte>> poisons_;  ///< Of the outputs, as `poison_for` gives them.
  BufferSet originals_;                          ///< Of the in-out arguments.
  std::vector<BufferSet> sets_;                  ///< The first is the one that is checked.
  LoadedKernel copy_words_;
  LoadedKernel copy_bytes_;
  Screen screen_;
  BufferSet wanted_;
  std::vector<std::byte> host_;

  // Of the kernel that is bound.
  std::optional<KernelState> kernel_;
  LaunchGeometry geometry_;
  std::vector<std::vector<KernelArgument>> calls_;  ///< By set. They point into the two lists below.
  std::deque<TuneArgument> scalars_;
  std::deque<TensorMap> maps_;
  std::optional<VariableKeeper> keeper_;
};

}  // namespace

jit::KernelSpec copy_kernel(const char* entry) {
  return {jit::Template::builtin("check/copy.cu"), entry, {}};
}

std::unique_ptr<tuning::Bench> open_bench(const tuning::WorkerContext& context, const std::string& job) {
  return std::make_unique<CustomBench>(context, decode(job));
}

}  // namespace kstamp::detail::custom
