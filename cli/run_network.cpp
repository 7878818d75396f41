#include "cli/run_network.hpp"

#include <algorithm>

#include "api/workload/npy.hpp"
#include "base/json.hpp"
#include "base/printable.hpp"
#include "cli/rows.hpp"
#include "cli/shape_name.hpp"
#include "plan/access.hpp"
#include "tune/floor.hpp"

namespace kstamp::cli {
namespace {

/// One launch of a run. A time of 0 is not known.
struct LaunchOutcome {
  NetworkLaunch launch;
  Plan plan;
  double floor_microseconds = 0;
  Timing timing{};
};

/// How far a network got.
struct NetworkOutcome {
  std::vector<LaunchOutcome> launches{};
  std::optional<double> worst_error{};
  Timing timing{};
  TensorPaths saved{};
  std::string failure{};
  Exit exit = Exit::done;

  double floor_microseconds() const {
    double sum = 0;
    for (const LaunchOutcome& launch : launches) sum += launch.floor_microseconds;
    return sum;
  }
};

/// Gives the only input its name, and refuses floats for an input of integers before anything is compiled.
HostTensors inputs_by_name(HostTensors tensors, const Model& model) {
  HostTensors named;
  for (const Argument& argument : model.schedule.arguments) {
    auto given = tensors.extract(tensors.contains("") ? "" : argument.name);
    if (given.empty()) continue;
    if (is_integer(argument.dtype) && !is_integer(given.mapped().dtype)) {
      fail(ErrorKind::invalid_problem, "{}: the input {} must hold integers, but its file holds {}.",
           escape_controls(model.file), json::excerpt(argument.name), to_string(given.mapped().dtype));
    }
    named[argument.name] = std::move(given.mapped());
  }
  return named;
}

void tell_of_random_inputs(const NetworkRun& run) {
  for (const Argument& argument : run.model.schedule.arguments) {
    if (!argument.is_output && !run.inputs.contains(argument.name))
      tell("warning: no --input gives {}, so it is random.", json::excerpt(argument.name));
  }
}

std::vector<LaunchOutcome> launches_of_run(const NetworkPlan& plan, const Target& target) {
  std::vector<LaunchOutcome> launches;
  for (std::size_t i = 0; i < plan.plans().size(); ++i) {
    const NetworkLaunch& launch = plan.schedule().launches[i];
    if (launch.prepares) continue;
    const Math math = plan.plans()[i].precision_guarantee().math;
    launches.push_back({launch, plan.plans()[i],
                        detail::floor_microseconds(detail::Access::op(launch.problem), target, math)});
  }
  return launches;
}

void time_network(const NetworkPlan& plan, const HostTensors& inputs, NetworkOutcome& outcome) {
  outcome.timing = measure(plan, inputs);
  const std::vector<Timing> timings = measure_launches(plan);
  auto next = outcome.launches.begin();
  for (std::size_t i = 0; i < timings.size(); ++i) {
    if (!plan.schedule().launches[i].prepares) next++->timing = timings[i];
  }
}

/// The outputs are saved first, since wrong ones are worth a look too.
NetworkOutcome try_network(const Runtime& runtime, const NetworkRun& run, const RunOptions& options) {
  NetworkOutcome outcome;
  try {
    const NetworkPlan plan = plan_model(runtime, run.model, options.jobs);
    outcome.launches = launches_of_run(plan, runtime.target());
    if (!run.saved.empty()) {
      for (const auto& [name, tensor] : evaluate(plan, run.inputs)) {
        detail::write_npy(run.saved.at(name), tensor);
        outcome.saved[name] = run.saved.at(name);
      }
    }
    if (!options.no_check) {
      const CheckResult checked = check(plan, run.inputs);
      outcome.worst_error = checked.worst_error;
      if (!checked) {
        outcome.failure = "wrong result: " + checked.message;
        outcome.exit = Exit::failed;
        return outcome;
      }
    }
    if (!options.check_only) time_network(plan, run.inputs, outcome);
  } catch (const Error& error) {
    outcome.failure = error.what();
    outcome.exit = exit_for(error);
  }
  return outcome;
}

std::string timing_cells(const Timing& timing, double floor) {
  return text("{:>10} {:>10} {:>9.1f} {:>8.0f}", text("{:.1f}", timing.microseconds),
              floor > 0 ? text("{:.1f}", floor) : "-", timing.operations / timing.microseconds / 1e6,
              timing.bytes / timing.microseconds / 1e3);
}

void add_timing_lines(std::vector<std::string>& lines, const NetworkOutcome& outcome) {
  constexpr std::size_t longest_node = 48;
  const auto label = [](const LaunchOutcome& timed) {
    return printable(timed.launch.nodes[0], longest_node);
  };
  std::size_t width = std::string_view("sum of launches").size();
  for (const LaunchOutcome& timed : outcome.launches) width = std::max(width, label(timed).size());

  lines.push_back(text("  {:>4}  {:<{}}  {:>10} {:>10} {:>9} {:>8}  problem", "#", "first node", width,
                       "time (us)", "floor (us)", "TFLOP/s", "GB/s"));
  Timing sum{0, outcome.timing.operations, outcome.timing.bytes};
  std::size_t number = 0;
  for (const LaunchOutcome& timed : outcome.launches) {
    lines.push_back(text("  {:>4}  {:<{}}  {}  {}", ++number, label(timed), width,
                         timing_cells(timed.timing, timed.floor_microseconds),
                         printable(shape_name(timed.launch.problem))));
    sum.microseconds += timed.timing.microseconds;
  }
  for (const auto& [name, timing] : {std::pair{"sum of launches", sum}, {"whole network", outcome.timing}})
    lines.push_back(
        text("  {:>4}  {:<{}}  {}", "", name, width, timing_cells(timing, outcome.floor_microseconds())));
}

std::string network_table(const Model& model, const NetworkOutcome& outcome) {
  const std::string verdict = outcome.exit != Exit::done ? "FAILED"
                              : outcome.worst_error
                                  ? text("ok, with {:.2g} of the error that is allowed", *outcome.worst_error)
                                  : "not checked";
  std::vector<std::string> lines{text("{}: {}", escape_controls(model.file), verdict)};
  if (outcome.exit == Exit::done && outcome.timing.microseconds > 0) add_timing_lines(lines, outcome);
  for (const auto& [name, path] : outcome.saved)
    lines.push_back(text("  saved {} as {}", json::excerpt(name), escape_controls(path)));
  return join(lines, "\n");
}

json::Object& add_timing_keys(json::Object& object, const Timing& timing, double floor) {
  const auto figure = [](bool is_known, double value) { return is_known ? json::number(value) : "null"; };
  const bool is_timed = timing.microseconds > 0;
  return object.raw("microseconds", figure(is_timed, timing.microseconds))
      .raw("floor_microseconds", figure(floor > 0, floor))
      .raw("operations", figure(is_timed, timing.operations))
      .raw("bytes", figure(is_timed, timing.bytes));
}

std::string launch_json(const LaunchOutcome& outcome) {
  std::vector<std::string> nodes;
  for (const std::string& node : outcome.launch.nodes) nodes.push_back(json::quoted(node));
  json::Object object;
  object.raw("nodes", json::list(nodes));
  return add_timing_keys(object, outcome.timing, outcome.floor_microseconds)
      .string("strategy", outcome.plan.sku().strategy)
      .raw("tile", tile_json(outcome.plan.sku().tile))
      .string("chosen_by", to_string(outcome.plan.chosen_by()))
      .raw("problem", outcome.launch.problem.to_json())
      .text();
}

/// Every network has every key; what was not reached is null or empty.
std::string network_json(const Model& model, const NetworkOutcome& outcome) {
  std::vector<std::string> launches;
  for (const LaunchOutcome& launch : outcome.launches) launches.push_back(launch_json(launch));
  json::Object saved;
  for (const auto& [name, path] : outcome.saved) saved.string(name, path);
  const bool passed = outcome.exit == Exit::done;
  json::Object object;
  object.string("file", model.file)
      .flag("passed", passed)
      .raw("error", passed ? "null" : json::quoted(outcome.failure))
      .raw("worst_error", outcome.worst_error ? json::number(*outcome.worst_error) : "null");
  return add_timing_keys(object, outcome.timing, outcome.floor_microseconds())
      .integer("arena_bytes", model.schedule.arena_bytes)
      .integer("live_bytes", model.schedule.live_bytes)
      .raw("saved", saved.text())
      .raw("launches", json::list(launches))
      .text();
}

}  // namespace

std::vector<NetworkRun> take_network_runs(std::vector<std::string>& files, const RunOptions& options) {
  ModelOptions parsed = parse_model_flags(options.model, files);
  const bool has_tensor_files = !options.inputs.empty() || !options.save.empty();
  if (has_tensor_files && count_models(files) != 1) {
    fail(ErrorKind::invalid_problem, "{} is for one network, but {} in .onnx.",
         options.inputs.empty() ? "--save" : "--input",
         count_models(files) == 0 ? "no FILE ends" : "several FILEs end");
  }
  const TensorPaths input_paths = parse_input_paths(options.inputs);
  HostTensors tensors;
  for (const auto& [name, path] : input_paths)
    parsed.reading.shapes[name] = (tensors[name] = detail::read_npy(path)).shape;

  std::vector<NetworkRun> runs;
  for (Model& model : take_models(files, parsed, options.strategy)) runs.push_back({std::move(model)});
  if (!has_tensor_files) return runs;
  NetworkRun& run = runs.front();
  run.inputs = inputs_by_name(std::move(tensors), run.model);
  if (!options.save.empty()) {
    run.saved = output_paths(options.save, run.model.schedule.arguments);
    check_output_paths(options.save, run.saved, input_paths);
  }
  tell_of_random_inputs(run);
  return runs;
}

NetworkReport run_network(const Runtime& runtime, const NetworkRun& run, const RunOptions& options) {
  const NetworkOutcome outcome = try_network(runtime, run, options);
  if (outcome.exit != Exit::done) tell("{}: {}", escape_controls(run.model.file), outcome.failure);
  return {outcome.exit, network_table(run.model, outcome), network_json(run.model, outcome)};
}

}  // namespace kstamp::cli
