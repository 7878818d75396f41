// The C functions of a network's plan.
#include <algorithm>

#include "api/c/tensors.hpp"
#include "api/network/options.hpp"
#include "base/json.hpp"

namespace kstamp::c {
namespace {

/// kstamp.h promises this many with no allocation.
using NetworkTensors = Tensors<64>;

const NetworkPlan& open_network_plan(const kstamp_network_plan* plan) {
  return open(plan, "network_plan").plan;
}

Weights read_weights(const char* const* names, const kstamp_tensor* tensors, std::size_t count) {
  Weights weights;
  for (std::size_t i = 0; i < count; ++i) {
    const char* name = not_null(not_null(names, "names")[i], "the name of a weight");
    if (!weights.emplace(name, read_tensor(tensors, i, name)).second)
      fail(ErrorKind::invalid_problem, "the weight {} is given twice", json::excerpt(name));
  }
  return weights;
}

}  // namespace
}  // namespace kstamp::c

using namespace kstamp;

kstamp_status kstamp_network_plan_create(const kstamp_runtime* runtime, const kstamp_network* network,
                                         const char* json, const kstamp_plan_options* options,
                                         kstamp_network_plan** network_plan, char** message) {
  return c::guarded(message, [&] {
    *c::not_null(network_plan, "network_plan") = nullptr;
    const NetworkPlan selected = NetworkPlan::select(
        c::open(runtime, "runtime").runtime, c::open(network, "network").network,
        json == nullptr ? NetworkOptions{} : detail::read_network_options(json), c::read_preference(options));
    *network_plan = new kstamp_network_plan{.plan = selected};
  });
}

void kstamp_network_plan_destroy(kstamp_network_plan* network_plan) { c::destroy(network_plan); }

kstamp_status kstamp_network_plan_get_info(const kstamp_network_plan* network_plan,
                                           kstamp_network_plan_info* info, char** message) {
  return c::guarded(message, [&] {
    const NetworkPlan& plan = c::open_network_plan(network_plan);
    const auto inputs = std::ranges::count(plan.arguments(), false, &Argument::is_output);
    const auto launches = std::ranges::count(plan.schedule().launches, false, &NetworkLaunch::prepares);
    c::write_struct(info,
                    {.struct_size = sizeof *info,
                     .workspace_size = plan.workspace_size(),
                     .prepared_size = plan.prepared_size(),
                     .argument_count = plan.arguments().size(),
                     .input_count = static_cast<size_t>(inputs),
                     .weight_count = plan.weights().size(),
                     .launch_count = static_cast<size_t>(launches)},
                    "info");
  });
}

kstamp_status kstamp_network_plan_get_argument(const kstamp_network_plan* network_plan, size_t index,
                                               kstamp_argument* argument, char** message) {
  return c::guarded(message, [&] {
    c::write_argument(argument, c::open_network_plan(network_plan).arguments(), index, "argument");
  });
}

kstamp_status kstamp_network_plan_get_weight(const kstamp_network_plan* network_plan, size_t index,
                                             kstamp_argument* weight, char** message) {
  return c::guarded(message, [&] {
    c::write_argument(weight, c::open_network_plan(network_plan).weights(), index, "weight");
  });
}

kstamp_status kstamp_network_plan_prepare(const kstamp_network_plan* network_plan, void* memory,
                                          size_t memory_size, const char* const* names,
                                          const kstamp_tensor* tensors, size_t tensor_count,
                                          kstamp_network_plan** prepared, char** message) {
  return c::guarded(message, [&] {
    *c::not_null(prepared, "prepared") = nullptr;
    const NetworkPlan result =
        c::open_network_plan(network_plan)
            .prepare({memory, memory_size}, c::read_weights(names, tensors, tensor_count));
    *prepared = new kstamp_network_plan{.plan = result};
  });
}

kstamp_status kstamp_network_plan_run(const kstamp_network_plan* network_plan, void* stream, void* workspace,
                                      size_t workspace_size, const kstamp_tensor* tensors,
                                      size_t tensor_count, char** message) {
  return c::guarded(message, [&] {
    const NetworkPlan& plan = c::open_network_plan(network_plan);
    plan.run(static_cast<Stream>(stream), {workspace, workspace_size},
             c::NetworkTensors("the network", plan.arguments(), tensors, tensor_count).all());
  });
}

kstamp_status kstamp_network_plan_check(const kstamp_network_plan* network_plan, uint64_t seed,
                                        double* worst_error, char** message) {
  return c::guarded(message, [&] {
    const CheckResult result = check(c::open_network_plan(network_plan), {}, seed);
    if (worst_error != nullptr) *worst_error = result.worst_error;
    if (!result) throw c::WrongResult(result.message);
  });
}
