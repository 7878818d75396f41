// Checks and times the candidates of a user's template, in the tuner's worker.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstring>
#include <deque>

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

/// A row's number, in the argument's type or else in the size of its parameter.
TuneArgument scalar_of(const Number& number, Element element, std::size_t parameter_bytes,
                       std::size_t place) {
  const bool is_whole = std::holds_alternative<i64>(number);
  const Exact value = is_whole ? Exact(std::get<i64>(number)) : Exact(std::get<double>(number));
  if (!element && !is_whole) element = parameter_bytes == sizeof(float) ? DType::f32 : DType::f64;
  TuneArgument scalar{.data = std::vector<std::byte>(sizeof(i64)), .kind = KernelArgument::Kind::integer};
  if (is_float(element)) scalar.kind = KernelArgument::Kind::floating;
  bool fits = store_number(value, element.value_or(DType::i64), scalar.data.data());
  scalar.data.resize(element ? size_of(*element) : std::min(parameter_bytes, sizeof(i64)));
  // The parameter may be signed or not.
  const Exact end = std::ldexp(Exact{1}, 8 * static_cast<int>(scalar.data.size()));
  if (!element) fits = value < end && value >= -end / 2;
  if (fits) return scalar;
  fail(ErrorKind::invalid_problem, "argument {} is {}, which does not fit {}.", place + 1, as_double(number),
       element ? std::string(name_of(element)) : text("the {} bytes of its parameter", scalar.data.size()));
}

class CustomBench final : public tuning::Bench {
 public:
  CustomBench(const tuning::WorkerContext& context, Job job)
      : runtime_(runtime_of(context)), device_(*context.device), job_(std::move(job)) {
    std::size_t set_bytes = 0;
    for (JobArgument& argument : job_.arguments) {
      if (argument.random) argument.data = random_elements(*argument.random, argument.dtype, argument.bytes);
      if (has_buffer(argument)) set_bytes += argument.bytes;
      originals_.push_back(argument.role == Role::in_out ? make_buffer(device_, argument) : GuardedMemory());
      if (argument.role == Role::in_out && !copy_)
        copy_.emplace(detail::Access::state(runtime_), copy_kernel());
    }
    sets_.resize(argument_sets(set_bytes));
    for (BufferSet& set : sets_) {
      for (const JobArgument& argument : job_.arguments)
        set.push_back(has_buffer(argument) ? make_buffer(device_, argument) : GuardedMemory());
    }
    if (job_.reference) take_expected_from(*job_.reference);
    for (const JobArgument& argument : job_.arguments)
      poisons_.push_back(argument.role == Role::output ? poison_for(argument) : std::vector<std::byte>());
    // This finds elements that it leaves unwritten, and an order of sums that needs a tolerance.
    if (const std::string fault = job_.reference ? check() : ""; !fault.empty())
      fail(ErrorKind::invalid_problem, "the reference fails the check against its own first run: {}", fault);
  }

  void load(const tuning::Setting& setting) override {
    bind(job_.kernel, setting.values, job_.launches.at(tuning::to_json(setting.values)), false);
  }

  std::string check() final {
    const BufferSet& set = sets_[0];
    for (std::size_t i = 0; i < set.size(); ++i) {
      if (!poisons_[i].empty()) device_.upload(set[i].data, poisons_[i].data(), set[i].used);
      if (job_.arguments[i].role == Role::scratch) set[i].poison_all(device_);
    }
    launch_afresh();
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
        [&](std::size_t set, Stream stream) { kernel_.value().launch(stream, geometry_, calls_[set]); },
        copy_ ? restore_set : SetLaunch());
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
    variables_.clear();
    for (std::size_t i = 0; i < job_.arguments.size(); ++i) {
      const JobArgument& given = job_.arguments[i];
      const std::size_t bytes = i < parameters.size() ? parameters[i].bytes : sizeof(void*);
      if (given.role == Role::variable) {
        if (!is_reference || kernel.find_variable(given.name) != nullptr) variables_.push_back(&given);
      } else if (given.role == Role::scalar) {
        const auto number = launch.numbers.find(i);
        const TuneArgument* scalar = &given;
        if (number != launch.numbers.end())
          scalar = &scalars_.emplace_back(scalar_of(number->second, given.dtype, bytes, i));
        for (auto& call : calls_) call.push_back({scalar->data.data(), scalar->data.size(), scalar->kind});
      } else {
        const auto box = launch.boxes.find(i);
        pass_buffer(i, box == launch.boxes.end() || (is_reference && bytes == sizeof(void*)) ? nullptr
                                                                                             : &box->second);
      }
    }
    kernel.check(geometry_, calls_[0]);
    set_variables();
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

  void set_variables() const {
    for (const JobArgument* variable : variables_)
      kernel_.value().set_variable(nullptr, variable->name, variable->data);
  }

  /// On the first set.
  void launch_afresh() const {
    set_variables();
    restore(sets_[0], nullptr);
    kernel_.value().launch(nullptr, geometry_, calls_[0]);
  }

  void take_expected_from(const JobReference& reference) {
    bind(reference.kernel, reference.constants, reference.launch, true);
    launch_afresh();
    for (std::size_t i = 0; i < job_.arguments.size(); ++i) {
      JobArgument& argument = job_.arguments[i];
      if ((argument.role != Role::output && argument.role != Role::in_out) || !argument.expected.empty())
        continue;
      argument.expected.resize(argument.bytes);
      if (argument.bytes > 0) device_.download(argument.expected.data(), sets_[0][i].data, argument.bytes);
    }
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

  /// Fewer for a slow kernel, whose replays would otherwise outlast the timeout.
  std::size_t calls_to_time() {
    constexpr double seconds_of_a_replay = 0.05;
    const auto start = std::chrono::steady_clock::now();
    launch_afresh();
    std::byte nothing{};
    device_.download(&nothing, &nothing, 0);  // It waits for the launch.
    const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
    return static_cast<std::size_t>(
        std::clamp(seconds_of_a_replay / took.count(), 1.0, static_cast<double>(sets_.size())));
  }

  Runtime runtime_;
  jit::Device& device_;
  Job job_;
  std::vector<std::vector<std::byte>> poisons_;  ///< Of the outputs.
  BufferSet originals_;                          ///< Of the in-out arguments.
  std::vector<BufferSet> sets_;                  ///< The first is the one that is checked.
  std::optional<LoadedKernel> copy_;
  std::vector<std::byte> host_;

  // Of the kernel that is bound.
  std::optional<KernelState> kernel_;
  LaunchGeometry geometry_;
  std::vector<std::vector<KernelArgument>> calls_;  ///< By set. They point into the two lists below.
  std::deque<TuneArgument> scalars_;
  std::deque<TensorMap> maps_;
  std::vector<const JobArgument*> variables_;
};

}  // namespace

jit::KernelSpec copy_kernel() { return {jit::Template::builtin("check/copy.cu"), "copy_words", {}}; }

std::unique_ptr<tuning::Bench> open_bench(const tuning::WorkerContext& context, const std::string& job) {
  return std::make_unique<CustomBench>(context, decode(job));
}

}  // namespace kstamp::detail::custom
