// The C functions of a plan.
#include "api/c/tensors.hpp"
#include "plan/call.hpp"

namespace kstamp::c {
namespace {

using PlanTensors = Tensors<detail::usual_slots>;

/// With no allocation, however many tensors the plan takes.
template <std::size_t OnStack>
void run_plan(const Plan& plan, void* stream, Workspace workspace, const kstamp_tensor* tensors,
              std::size_t count) {
  plan.run(static_cast<Stream>(stream), workspace,
           Tensors<OnStack>("the plan", plan.arguments(), tensors, count).all());
}

}  // namespace
}  // namespace kstamp::c

using namespace kstamp;

kstamp_status kstamp_plan_create(const kstamp_runtime* runtime, const char* json,
                                 const kstamp_plan_options* options, kstamp_plan** plan, char** message) {
  return c::guarded(message, [&] {
    *c::not_null(plan, "plan") = nullptr;
    const Runtime& opened = c::open(runtime, "runtime").runtime;
    const Problem problem = Problem::from_json(c::not_null(json, "json"));
    const Plan selected = Plan::select(opened, problem, c::read_preference(options));
    *plan = new kstamp_plan{.plan = selected, .sku = to_string(selected.sku())};
  });
}

void kstamp_plan_destroy(kstamp_plan* plan) { c::destroy(plan); }

kstamp_status kstamp_plan_get_info(const kstamp_plan* plan, kstamp_plan_info* info, char** message) {
  return c::guarded(message, [&] {
    const kstamp_plan& opened = c::open(plan, "plan");
    c::write_struct(info,
                    {.struct_size = sizeof *info,
                     .sku = opened.sku.c_str(),
                     .workspace_size = opened.plan.workspace_size(),
                     .argument_count = opened.plan.arguments().size(),
                     .prepared_size = opened.plan.prepared_size()},
                    "info");
  });
}

kstamp_status kstamp_plan_get_argument(const kstamp_plan* plan, size_t index, kstamp_argument* argument,
                                       char** message) {
  return c::guarded(message, [&] {
    c::write_argument(argument, c::open(plan, "plan").plan.arguments(), index, "argument");
  });
}

kstamp_status kstamp_plan_run(const kstamp_plan* plan, void* stream, void* workspace, size_t workspace_size,
                              const kstamp_tensor* tensors, size_t tensor_count, char** message) {
  return c::guarded(message, [&] {
    const Plan& opened = c::open(plan, "plan").plan;
    const auto run = tensor_count <= detail::usual_slots ? c::run_plan<detail::usual_slots>
                                                         : c::run_plan<detail::max_slots>;
    run(opened, stream, {workspace, workspace_size}, tensors, tensor_count);
  });
}

kstamp_status kstamp_plan_can_implement(const kstamp_plan* plan, void* workspace, size_t workspace_size,
                                        const kstamp_tensor* tensors, size_t tensor_count, char** message) {
  return c::guarded(message, [&] {
    const Plan& opened = c::open(plan, "plan").plan;
    const Verdict verdict =
        opened.can_implement({workspace, workspace_size},
                             c::PlanTensors("the plan", opened.arguments(), tensors, tensor_count).all());
    if (!verdict) throw Error(*verdict.error, verdict.message);
  });
}

kstamp_status kstamp_plan_prepare(const kstamp_plan* plan, void* stream, void* memory, size_t memory_size,
                                  const kstamp_tensor* tensors, size_t tensor_count, kstamp_plan** prepared,
                                  char** message) {
  return c::guarded(message, [&] {
    *c::not_null(prepared, "prepared") = nullptr;
    const kstamp_plan& opened = c::open(plan, "plan");
    const std::vector<Argument> constants = detail::constants_of(opened.plan.arguments());
    const Plan result =
        opened.plan.prepare(static_cast<Stream>(stream), {memory, memory_size},
                            c::PlanTensors("prepare", constants, tensors, tensor_count).all());
    *prepared = new kstamp_plan{.plan = result, .sku = opened.sku};
  });
}
