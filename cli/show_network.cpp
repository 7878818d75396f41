#include "cli/show_network.hpp"

#include <algorithm>

#include "base/json.hpp"
#include "base/printable.hpp"
#include "cli/rows.hpp"
#include "cli/shape_name.hpp"
#include "plan/signature.hpp"

namespace kstamp::cli {
namespace {

void print_network_argument(const Argument& argument) {
  const bool is_dense = argument.strides == detail::dense_strides(argument.shape);
  print("  {:<9}  {} {} {}{}", argument.is_output ? "output" : "input", json::excerpt(argument.name),
        to_string(argument.dtype), to_string(argument.shape),
        is_dense ? "" : ", strides " + to_string(argument.strides));
}

void print_launch(std::size_t number, const NetworkLaunch& launch, const Plan& plan) {
  const bool is_tuned = plan.chosen_by() != ChosenBy::cost_model;
  print("  {:<9}  {}", text("launch {}", number), printable(shape_name(launch.problem), 2 * longest_excerpt));
  print("    kernel   {} {}{}", plan.sku().strategy, tile_text(plan.sku().tile),
        is_tuned ? text(" ({})", to_string(plan.chosen_by())) : "");
  print("    nodes    {}", nodes_text(launch));
}

void print_network_memory(const NetworkPlan& plan) {
  const NetworkSchedule& schedule = plan.schedule();
  print("  prepare    {} launches, once, turn {} weights into {} bytes",
        std::ranges::count(schedule.launches, true, &NetworkLaunch::prepares), plan.weights().size(),
        plan.prepared_size());
  const double ratio = static_cast<double>(schedule.arena_bytes) / static_cast<double>(schedule.live_bytes);
  print("  arena      {} bytes, for a largest live set of {} bytes{}", schedule.arena_bytes,
        schedule.live_bytes, schedule.live_bytes > 0 ? text(" ({:.2f}x)", ratio) : "");
  print("  workspace  {} bytes, with the kernels' scratch memory", plan.workspace_size());
}

}  // namespace

Exit show_network(const Runtime& runtime, const Model& model) {
  std::optional<NetworkPlan> plan;
  try {
    plan = plan_model(runtime, model, 0);
  } catch (const Error& error) {
    tell("{}: {}", escape_controls(model.file), error.what());
    return exit_for(error);
  }
  const std::vector<NetworkLaunch>& launches = plan->schedule().launches;
  print("{}: {} launches on {}", escape_controls(model.file),
        std::ranges::count(launches, false, &NetworkLaunch::prepares), runtime.target().name);
  for (const Argument& argument : plan->arguments()) print_network_argument(argument);
  std::size_t number = 0;
  for (std::size_t i = 0; i < launches.size(); ++i) {
    if (!launches[i].prepares) print_launch(++number, launches[i], plan->plans()[i]);
  }
  print_network_memory(*plan);
  return Exit::done;
}

}  // namespace kstamp::cli
