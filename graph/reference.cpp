#include "graph/reference.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/json.hpp"
#include "tune/trial/buffers.hpp"
#include "tune/trial/loop.hpp"

namespace kstamp::graph {
namespace {

using Values = std::vector<float>;

Values values_of(const HostTensor& tensor) {
  Values values(tensor.data.size() / sizeof(float));
  std::memcpy(values.data(), tensor.data.data(), tensor.data.size());
  return values;
}

/// Runs each step's reference kernel. Every buffer is an allocation of its own, so no fault of the arena is
/// shared.
class ReferenceRunner {
 public:
  ReferenceRunner(const detail::RuntimeState& runtime, const Program& program, Math math)
      : program_(program),
        staging_(runtime),
        store_(runtime, {jit::Template::builtin("check/network.cu"), "store_expected", {}}) {
    std::size_t most_elements = 0;
    for (const ProgramStep& step : program.steps) {
      const detail::Op& op = detail::Access::op(step.launch.problem);
      references_.emplace_back(runtime, op.reference(detail::fixed_order(op.sku().dtype, math)));
      for (std::size_t i = 0; i < step.views.size(); ++i) {
        if (!op.signature().arguments()[i].is_output) continue;
        most_elements =
            std::max(most_elements, static_cast<std::size_t>(detail::element_count(step.views[i].shape)));
      }
    }
    expected_ = staging_.device().allocate(most_elements * sizeof(Expected));
  }

  /// The outputs. A `seed` of 0 adds no noise.
  std::vector<Values> run(const std::vector<HostTensor>& inputs, DType stored, std::uint64_t seed) {
    memory_.assign(program_.buffers.size(), {});
    for (std::size_t i = 0; i < inputs.size(); ++i) staging_.upload(argument(i), inputs[i]);
    for (std::size_t step = 0; step < program_.steps.size(); ++step) {
      const bool is_noisy = seed != 0 && step >= program_.first_run_step;
      run_step(step, {is_noisy ? seed << 32 | step : 0, static_cast<int>(stored)});
    }
    std::vector<Values> outputs;
    for (std::size_t i = inputs.size(); i < program_.arguments.size(); ++i)
      outputs.push_back(values_of(staging_.download(argument(i), DType::f32)));
    return outputs;
  }

 private:
  std::byte* address(std::size_t index) {
    if (!memory_[index]) {
      const Buffer& buffer = program_.buffers[index];
      memory_[index] = staging_.device().allocate(buffer.bytes);
      if (buffer.weight)
        staging_.device().upload(memory_[index].get(),
                                 program_.graph[*buffer.weight].as<Weight>()->data.get(), buffer.bytes);
    }
    return memory_[index].get();
  }

  Tensor argument(std::size_t index) {
    const Argument& argument = program_.arguments[index];
    return {address(index), argument.dtype, argument.shape, argument.strides};
  }

  void run_step(std::size_t index, RoundingNoise noise) {
    const ProgramStep& step = program_.steps[index];
    const detail::Op& op = detail::Access::op(step.launch.problem);
    detail::Call call{.sizes = op.signature().bounds()};
    op.derive(call.sizes);
    TensorView result{};
    const View* view = step.views.data();
    for (std::size_t slot = 0; slot < op.signature().slots().size(); ++slot) {
      if (!op.signature().slot(slot).used) continue;
      call.data[slot] = address(view->buffer) + view->byte_offset();
      if (op.signature().slot(slot).argument.is_output) {
        result = detail::view_of({call.data[slot], view->dtype, view->shape, view->strides});
        call.data[slot] = expected_.get();
      }
      ++view;
    }
    jit::Device& device = staging_.device();
    references_[index].run(device, call, nullptr);
    detail::launch_loop(device.target(), store_, result.count, nullptr, result, expected_.get(), noise);
    device.wait();
    for (const View& used : step.views) {
      if (!program_.buffers[used.buffer].argument && program_.lifetimes[used.buffer].last == index)
        memory_[used.buffer] = {};
    }
  }

  const Program& program_;
  Staging staging_;
  detail::LoadedKernel store_;
  std::vector<detail::Step> references_;
  jit::Memory expected_;
  std::vector<jit::Memory> memory_;  ///< By buffer.
};

/// How far values are from the finite ones of `exact`.
struct Distance {
  double root_mean_square = 0;
  double largest = 0;
  std::size_t at = 0;  ///< Of the largest.
  std::optional<std::size_t>
      first_misfit{};  ///< Finite on one side alone, or infinite or NaN in another way.
};

Distance distance(const Values& values, const Values& exact) {
  Distance found;
  for (std::size_t i = 0; i < exact.size(); ++i) {
    const double difference = std::abs(double{values[i]} - exact[i]);
    if (!std::isfinite(difference)) {
      const bool fits = values[i] == exact[i] || (std::isnan(values[i]) && std::isnan(exact[i]));
      if (!fits && !found.first_misfit) found.first_misfit = i;
      continue;
    }
    found.root_mean_square += difference * difference;
    if (difference > found.largest) found.at = i;
    found.largest = std::max(found.largest, difference);
  }
  found.root_mean_square = std::sqrt(found.root_mean_square / static_cast<double>(exact.size()));
  return found;
}

}  // namespace

CheckResult compare_with_reference(const detail::RuntimeState& runtime, const Program& unfused, DType stored,
                                   Math math, const std::vector<HostTensor>& inputs,
                                   const std::vector<HostTensor>& outputs) {
  // One noisy run of many elements tells the errors' size well. That of a few may be near the exact by
  // chance.
  constexpr std::size_t many_elements = 256;
  constexpr double allowed_mean = 4;
  constexpr double allowed_peak = 8;
  const double roundoff = stored == DType::bf16 ? 0x1p-8 : stored == DType::f16 ? 0x1p-11 : 0x1p-24;

  ReferenceRunner runner(runtime, unfused, math);
  const std::vector<Values> exact = runner.run(inputs, stored, 0);
  const std::uint64_t noisy_runs = std::ranges::min(exact, {}, &Values::size).size() < many_elements ? 4 : 1;
  std::vector<Distance> noise(exact.size());
  for (std::uint64_t seed = 1; seed <= noisy_runs; ++seed) {
    const std::vector<Values> noisy = runner.run(inputs, stored, seed);
    for (std::size_t i = 0; i < exact.size(); ++i) {
      const Distance found = distance(noisy[i], exact[i]);
      noise[i] = {std::max(noise[i].root_mean_square, found.root_mean_square),
                  std::max(noise[i].largest, found.largest)};
    }
  }

  CheckResult result{.passed = true};
  for (std::size_t i = 0; i < exact.size(); ++i) {
    const Values given = values_of(outputs[i]);
    const Distance size = distance(Values(given.size()), exact[i]);
    const Distance error = distance(given, exact[i]);
    const double mean_limit = allowed_mean * noise[i].root_mean_square + roundoff * size.root_mean_square;
    const double peak_limit = allowed_peak * noise[i].largest + roundoff * size.largest;
    const double share =
        error.largest == 0 ? 0 : std::max(error.root_mean_square / mean_limit, error.largest / peak_limit);
    result.worst_error = std::max(result.worst_error, error.first_misfit ? 1e30 : std::min(share, 1e30));
    if (!result.passed || result.worst_error <= 1) continue;
    const std::size_t at = error.first_misfit.value_or(error.at);
    result.passed = false;
    result.message = text(
        "element {} of {} is {}, but the reference has {}. The error's root mean square is {:.3g}, and "
        "rounding explains {:.3g}",
        at, json::excerpt(unfused.arguments[inputs.size() + i].name), given[at], exact[i][at],
        error.root_mean_square, mean_limit);
  }
  return result;
}

}  // namespace kstamp::graph
