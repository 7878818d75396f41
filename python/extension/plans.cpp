// Selecting and running plans. Problems cross as workload rows, so a new op needs no code here.
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "base/text.hpp"
#include "kstamp/select_each.hpp"
#include "kstamp/trial.hpp"
#include "plan/call.hpp"
#include "python/extension/launch.hpp"
#include "python/extension/module.hpp"

namespace kstamp::python {
namespace {

using namespace nb::literals;

/// A plan or an error for each row.
nb::list select_rows(const RuntimeOnGpu& on_gpu, const std::vector<std::string>& rows,
                     std::optional<std::size_t> max_workspace, bool deterministic, unsigned threads) {
  std::vector<Selection> selections(rows.size());
  {
    const nb::gil_scoped_release released;
    std::vector<Problem> problems;
    std::vector<std::size_t> places;
    for (std::size_t i = 0; i < rows.size(); ++i) {
      try {
        problems.push_back(Problem::from_json(rows[i]));
        places.push_back(i);
      } catch (const Error& error) {
        selections[i].error = error;
      }
    }
    const GpuScope scope(on_gpu.gpu);
    const auto keep = [&](Selection selection) {
      selections[places[selection.index]] = std::move(selection);
      check_signals();
      return true;
    };
    select_each(on_gpu.runtime, problems, keep,
                {.max_workspace = max_workspace, .deterministic = deterministic}, threads);
  }
  nb::list results;
  for (const Selection& selection : selections)
    results.append(selection.plan ? nb::cast(PlanOnGpu{*selection.plan, on_gpu.gpu})
                                  : to_python(*selection.error));
  return results;
}

nb::dict precision_of(const PlanOnGpu& self) {
  const PrecisionGuarantee& precision = self.plan.precision_guarantee();
  nb::dict fields;
  fields["operands"] = to_python(to_string(precision.operands));
  fields["math"] = to_python(to_string(precision.math));
  fields["accumulator"] = to_python(to_string(precision.accumulator));
  fields["deterministic"] = precision.deterministic;
  fields["bit_stable"] = precision.bit_stable;
  return fields;
}

void run(const PlanOnGpu& self, const nb::list& objects, nb::handle workspace,
         std::optional<std::uintptr_t> stream) {
  with_tensors(self.gpu, self.plan.arguments(), objects, "workspace", workspace, stream,
               [&](auto... call) { self.plan.run(call...); });
}

PlanOnGpu prepare(const PlanOnGpu& self, const nb::list& objects, nb::handle memory,
                  std::optional<std::uintptr_t> stream) {
  const std::vector<Argument> constants = detail::constants_of(self.plan.arguments());
  return {with_tensors(self.gpu, constants, objects, "memory", memory, stream,
                       [&](auto... call) { return self.plan.prepare(call...); }),
          self.gpu};
}

nb::tuple check_plan(const PlanOnGpu& self, std::uint64_t seed) {
  return to_python(without_gil(self.gpu, [&] { return check(self.plan, seed); }));
}

nb::tuple measure_plan(const PlanOnGpu& self) {
  return to_python(without_gil(self.gpu, [&] { return measure(self.plan); }));
}

nb::list kernels_of(const PlanOnGpu& self) {
  nb::list list;
  for (const KernelInfo& info : self.plan.kernels()) list.append(to_python(info));
  return list;
}

nb::tuple layout_of(nb::handle object, const std::string& name) {
  const View view = view_of(object, name);
  return nb::make_tuple(reinterpret_cast<std::uintptr_t>(view.tensor.data), to_python(view.tensor.shape),
                        to_python(view.tensor.strides));
}

}  // namespace

void bind_plans(nb::module_& module) {
  module.def("select", select_rows, "runtime"_a, "rows"_a, "max_workspace"_a.none(), "deterministic"_a,
             "threads"_a);
  module.def("layout_of", layout_of, "tensor"_a.none(), "name"_a);
  nb::class_<PlanOnGpu>(module, "Plan")
      .def_prop_ro("row", [](const PlanOnGpu& self) { return self.plan.problem().to_json(); })
      .def_prop_ro("sku", [](const PlanOnGpu& self) { return to_string(self.plan.sku()); })
      .def_prop_ro("strategy", [](const PlanOnGpu& self) { return self.plan.sku().strategy; })
      .def_prop_ro("chosen_by",
                   [](const PlanOnGpu& self) { return to_python(to_string(self.plan.chosen_by())); })
      .def_prop_ro("tile", [](const PlanOnGpu& self) { return self.plan.sku().tile; })
      .def_prop_ro("workspace_size", [](const PlanOnGpu& self) { return self.plan.workspace_size(); })
      .def_prop_ro("prepared_size", [](const PlanOnGpu& self) { return self.plan.prepared_size(); })
      .def("arguments", [](const PlanOnGpu& self) { return to_python(self.plan.arguments()); })
      .def("precision", precision_of)
      .def("kernels", kernels_of)
      .def("source", [](const PlanOnGpu& self, std::size_t kernel) { return self.plan.source(kernel); })
      .def("ptx", [](const PlanOnGpu& self, std::size_t kernel) { return self.plan.ptx(kernel); })
      .def("cubin",
           [](const PlanOnGpu& self, std::size_t kernel) { return to_bytes(self.plan.cubin(kernel)); })
      .def("run", run, "tensors"_a, "workspace"_a.none(), "stream"_a.none())
      .def("prepare", prepare, "tensors"_a, "memory"_a.none(), "stream"_a.none())
      .def("check", check_plan)
      .def("measure", measure_plan);
}

}  // namespace kstamp::python
