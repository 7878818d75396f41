// The parts of `kstamp._core`. The module is private: python/kstamp/_core.pyi describes it.
#pragma once

#include <nanobind/nanobind.h>

#include <optional>

#include "kstamp/network_plan.hpp"

namespace kstamp::python {

namespace nb = nanobind;

struct PlanOnGpu {
  Plan plan;
  std::optional<int> gpu;
};

struct NetworkPlanOnGpu {
  NetworkPlan plan;
  std::optional<int> gpu;
};

void bind_custom(nb::module_& module);
void bind_graph(nb::module_& module);
void bind_guards(nb::module_& module);
void bind_networks(nb::module_& module);
void bind_parts(nb::module_& module);
void bind_plans(nb::module_& module);
void bind_torch_backward(nb::module_& module);
void bind_torch_calls(nb::module_& module);
void bind_torch_lists(nb::module_& module);
void bind_tuning(nb::module_& module);

nb::str to_python(std::string_view text);
inline nb::bytes to_bytes(std::string_view bytes) { return nb::bytes(bytes.data(), bytes.size()); }
nb::tuple to_python(const Dims& dims);
nb::dict to_python(const KernelInfo& info);
nb::list to_python(const std::vector<Argument>& arguments);
nb::tuple to_python(const CheckResult& result);
nb::tuple to_python(const Timing& timing);
/// Throws for a name that is no type's.
DType dtype_named(const std::string& name);
Dims to_dims(const std::vector<std::int64_t>& values);

/// A `kstamp.Error`.
nb::object to_python(const Error& error);

/// For work that runs without the GIL: lets Python handle a Ctrl-C, and throws what that raises.
void check_signals();

}  // namespace kstamp::python
