#include "api/network/executor.hpp"

#include <algorithm>
#include <set>

#include "plan/loaded_kernel.hpp"

namespace kstamp::detail {

Executor::Executor(CompiledNetwork compiled) : compiled_(std::move(compiled)), plans_(compiled_.plans) {
  // Inputs and outputs have new addresses in most calls, so the steps that touch them stay out of the graph.
  const graph::Program& program = compiled_.program;
  const auto is_outer = [&](const graph::View& view) {
    return program.buffers[view.buffer].argument && !program.buffers[view.buffer].is_constant;
  };
  first_inner_ = end_inner_ = program.first_run_step;
  for (std::size_t first = program.first_run_step, step = first; step < program.steps.size(); ++step) {
    if (std::ranges::any_of(program.steps[step].views, is_outer)) first = step + 1;
    if (step + 1 - first > end_inner_ - first_inner_)
      std::tie(first_inner_, end_inner_) = std::pair(first, step + 1);
  }
  std::set<std::size_t> weights;
  for (std::size_t step = first_inner_; step < end_inner_; ++step) {
    for (const graph::View& view : program.steps[step].views) {
      if (const auto argument = program.buffers[view.buffer].argument) weights.insert(*argument);
    }
  }
  inner_weights_.assign(weights.begin(), weights.end());
}

void Executor::prepare(Stream stream, std::byte* prepared, std::byte* temporary,
                       std::span<const Tensor> tensors) {
  NetworkLauncher launcher{compiled_, compiled_.program.batching.batch, tensors, prepared, temporary};
  for (std::size_t step = 0; step < plans_.size(); ++step) plans_[step] = launcher.prepare(step, stream);
  attach_device(compiled_.runtime).wait();
  prepared_ = prepared;
}

void Executor::run(Stream stream, std::byte* workspace, std::span<const Tensor> tensors) {
  constexpr std::size_t least_steps = 4;  // A graph's launch takes the host as long as a few kernels'.
  const jit::Device& device = attach_device(compiled_.runtime);
  NetworkLauncher launcher{compiled_, compiled_.program.batching.batch, tensors, prepared_, workspace};
  const bool can_replay = end_inner_ - first_inner_ >= least_steps && !device.is_capturing(stream);
  const Replay replay = can_replay ? replay_for(launcher, device) : Replay{};
  launch(launcher, compiled_.program.first_run_step, replay ? first_inner_ : end_inner_, stream);
  if (replay) replay(stream);
  launch(launcher, end_inner_, plans_.size(), stream);
}

void Executor::launch(NetworkLauncher& launcher, std::size_t first, std::size_t end, Stream stream) const {
  for (std::size_t step = first; step < end; ++step) launcher.launch(plans_[step], step, stream);
}

Executor::Replay Executor::replay_for(NetworkLauncher& launcher, const jit::Device& device) {
  constexpr std::size_t most_recordings = 8;
  constexpr std::size_t most_calls_to_record = 256;
  std::vector<const void*> addresses{launcher.scratch};
  addresses.reserve(1 + inner_weights_.size());
  for (const std::size_t weight : inner_weights_) addresses.push_back(launcher.arguments[weight].data);

  const std::lock_guard lock(mutex_);
  const auto found = std::ranges::find(recordings_, addresses, &Recording::addresses);
  if (found != recordings_.end()) {
    recordings_.splice(recordings_.begin(), recordings_, found);
  } else {
    recordings_.push_front({std::move(addresses)});
  }
  if (recordings_.size() > most_recordings) {
    // Recording costs as much as several calls, so a caller whose addresses keep moving gets ever fewer
    // graphs.
    if (recordings_.back().replay) calls_to_record_ = std::min(2 * calls_to_record_, most_calls_to_record);
    recordings_.pop_back();
  }
  Recording& recording = recordings_.front();
  if (!recording.replay && ++recording.calls >= calls_to_record_)
    recording.replay =
        device.record([&](Stream stream) { launch(launcher, first_inner_, end_inner_, stream); });
  return recording.replay;
}

}  // namespace kstamp::detail
