#include "tune/custom/tune.hpp"

#include <algorithm>
#include <cmath>

#include "base/text.hpp"
#include "tune/contexts.hpp"
#include "tune/custom/task.hpp"

namespace kstamp {
namespace detail::custom {
namespace {

using Role = TuneArgument::Role;

std::size_t buffer_bytes(const TuneArgument& argument) {
  if (argument.role == Role::scratch) return argument.scratch_bytes;
  return argument.role == Role::output ? argument.expected.size() : argument.data.size();
}

std::string tensor_map_fault(const TuneArgument& argument) {
  if (argument.role == Role::scalar || argument.role == Role::variable || !argument.dtype)
    return "has a box, so it must be a buffer with a dtype";
  auto bytes = static_cast<double>(size_of(*argument.dtype));
  for (const i64 extent : argument.shape) bytes *= real(extent);
  if (bytes == static_cast<double>(buffer_bytes(argument))) return {};
  return text("has {} bytes, but its shape {} takes {}", buffer_bytes(argument), to_string(argument.shape),
              bytes);
}

std::string fault_of(const TuneArgument& argument) {
  if (std::string fault = argument.box ? tensor_map_fault(argument) : ""; !fault.empty()) return fault;
  if (!argument.data.empty() && (argument.role == Role::output || argument.role == Role::scratch))
    return "has data, which only a scalar, an input, an in-out argument or a variable can have";
  if (!is_compared(argument)) return argument.expected.empty() ? "" : "has expected values, but is no output";
  const std::size_t bytes = argument.expected.size();
  if (argument.role == Role::in_out && argument.data.size() != bytes)
    return text("has {} bytes before the run, but {} expected", argument.data.size(), bytes);
  if (argument.dtype && bytes % size_of(*argument.dtype) != 0)
    return text("has {} bytes, which is no whole number of {} elements", bytes, to_string(*argument.dtype));
  const auto [absolute, relative] = argument.tolerance;
  if (!(absolute >= 0 && relative >= 0 && std::isfinite(absolute + relative)))
    return text("has the tolerance {} and {}, but both must be finite and 0 or more", absolute, relative);
  if (!argument.dtype && absolute + relative > 0)
    return "has a tolerance, but no dtype to read its elements by. Set `dtype`";
  return {};
}

void check_request(const CustomDescriptor& descriptor, const std::vector<TuneArgument>& arguments,
                   const TuneOptions& options) {
  if (!descriptor.geometry)
    fail(ErrorKind::invalid_problem, "tuning {} needs the descriptor's `geometry`.", descriptor.entry);
  if (!options.strategy.empty() || !options.sweep.empty())
    fail(ErrorKind::invalid_problem,
         "the options `strategy` and `sweep` are for built-in ops. Use the descriptor's `space`.");
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (const std::string fault = fault_of(arguments[i]); !fault.empty())
      fail(ErrorKind::invalid_problem, "argument {} of {} {}.", i + 1, descriptor.entry, fault);
    if (i > 0 && arguments[i - 1].role == Role::variable && arguments[i].role != Role::variable)
      fail(ErrorKind::invalid_problem, "argument {} of {} follows a variable, but those come last.", i + 1,
           descriptor.entry);
  }
  if (std::all_of(arguments.begin(), arguments.end(),
                  [](const TuneArgument& a) { return a.expected.empty(); })) {
    fail(ErrorKind::invalid_problem,
         "no argument of {} has expected values, so a wrong kernel could win. Give an output or an in-out "
         "argument.",
         descriptor.entry);
  }
}

}  // namespace

TuneResult tune_with_numbers(const Runtime& runtime, const CustomDescriptor& descriptor,
                             const std::vector<TuneArgument>& arguments,
                             const std::map<std::size_t, Number>& numbers, const TuneOptions& options) {
  check_request(descriptor, arguments, options);
  Job job;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (arguments[i].role == Role::scalar && arguments[i].data.empty() && !numbers.contains(i))
      fail(ErrorKind::invalid_problem, "argument {} of {} is a scalar with no value.", i + 1,
           descriptor.entry);
    job.arguments.push_back({arguments[i], buffer_bytes(arguments[i])});
  }
  const auto complete = [&](const Constants& constants, JobLaunch& launch) {
    launch.numbers = numbers;
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      if (arguments[i].box) launch.boxes[i] = arguments[i].box(constants);
    }
  };
  const tuning::Task task = task_of(detail::Access::state(runtime), descriptor, std::move(job), complete);
  return tuning::sweep(sweep_context(runtime), {&task, 1}, options).front();
}

}  // namespace detail::custom

TuneResult tune(const Runtime& runtime, const CustomDescriptor& descriptor,
                const std::vector<TuneArgument>& arguments, const TuneOptions& options) {
  return detail::custom::tune_with_numbers(runtime, descriptor, arguments, {}, options);
}

}  // namespace kstamp
