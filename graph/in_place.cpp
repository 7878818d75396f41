#include "graph/in_place.hpp"

#include <algorithm>
#include <numeric>

namespace kstamp::graph {
namespace {

/// By buffer, the steps that use it, in order.
struct Uses {
  explicit Uses(const Program& program) : reads(program.buffers.size()), writes(program.buffers.size()) {
    for (std::size_t index = 0; index < program.steps.size(); ++index) {
      const ProgramStep& step = program.steps[index];
      for (std::size_t i = 0; i < step.views.size(); ++i) {
        auto& steps = (step.launch.problem.arguments()[i].is_output ? writes : reads)[step.views[i].buffer];
        if (steps.empty() || steps.back() != index) steps.push_back(index);
      }
    }
  }

  std::vector<std::vector<std::size_t>> reads, writes;
};

std::size_t output_index(const ProgramStep& step) {
  const std::vector<Argument>& arguments = step.launch.problem.arguments();
  return static_cast<std::size_t>(std::ranges::find_if(arguments, &Argument::is_output) - arguments.begin());
}

/// The buffers of which the step reads each element only to write the same element of its result.
std::vector<std::size_t> overwritable_buffers(const Program& program, const ProgramStep& step) {
  const std::vector<Argument>& arguments = step.launch.problem.arguments();
  const std::size_t output = output_index(step);
  const View& result = step.views[output];
  const auto is_like_result = [&](std::size_t i) {
    const Buffer& buffer = program.buffers[step.views[i].buffer];
    return !buffer.argument && !buffer.is_constant && buffer.bytes == program.buffers[result.buffer].bytes &&
           step.views[i].offset == result.offset && arguments[i].dtype == result.dtype &&
           step.views[i].shape == result.shape && arguments[i].strides == arguments[output].strides;
  };
  std::vector<std::size_t> buffers;
  if (!is_like_result(output)) return buffers;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const std::size_t buffer = step.views[i].buffer;
    if (step.read_by_element.contains(arguments[i].name) && is_like_result(i) &&
        std::ranges::count(step.views, buffer, &View::buffer) == 1)
      buffers.push_back(buffer);
  }
  return buffers;
}

/// The readers of a buffer after step `index`, if all could run before it, and would hold less memory.
std::vector<std::size_t> readers_to_move(const Program& program, const Uses& uses, std::size_t buffer,
                                         std::size_t index) {
  std::vector<std::size_t> later;
  std::size_t written = 0;
  const std::vector<std::size_t>& readers = uses.reads[buffer];
  for (auto reader = std::ranges::upper_bound(readers, index); reader != readers.end(); ++reader) {
    const ProgramStep& step = program.steps[*reader];
    for (std::size_t i = 0; i < step.views.size(); ++i) {
      const std::size_t used = step.views[i].buffer;
      if (step.launch.problem.arguments()[i].is_output) {
        written += program.buffers[used].bytes;
      } else if (!uses.writes[used].empty() && uses.writes[used].back() >= index) {
        return {};
      }
    }
    if (written >= program.buffers[buffer].bytes) return {};
    later.push_back(*reader);
  }
  return later;
}

void move_readers(Program& program) {
  const Uses uses(program);
  std::vector<ProgramStep> ordered;
  std::vector<bool> is_placed(program.steps.size());
  const auto place = [&](std::size_t index) {
    if (!is_placed[index]) ordered.push_back(program.steps[index]);
    is_placed[index] = true;
  };
  for (std::size_t index = 0; index < program.steps.size(); ++index) {
    for (const std::size_t buffer : overwritable_buffers(program, program.steps[index]))
      std::ranges::for_each(readers_to_move(program, uses, buffer, index), place);
    place(index);
  }
  program.steps = std::move(ordered);
}

}  // namespace

void work_in_place(Program& program) {
  move_readers(program);
  const Uses uses(program);
  std::vector<std::size_t> memory_of(program.buffers.size());
  std::iota(memory_of.begin(), memory_of.end(), 0);
  for (std::size_t index = 0; index < program.steps.size(); ++index) {
    ProgramStep& step = program.steps[index];
    const std::size_t result = step.views[output_index(step)].buffer;
    for (const std::size_t buffer : overwritable_buffers(program, step)) {
      if (uses.writes[result].front() == index && uses.reads[buffer].back() == index &&
          uses.writes[buffer].back() < index)
        memory_of[result] = memory_of[buffer];
    }
    for (View& view : step.views) view.buffer = memory_of[view.buffer];
  }
}

}  // namespace kstamp::graph
