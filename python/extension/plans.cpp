// Selecting and running plans. Problems cross as workload rows, so a new op needs no code here.
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "base/text.hpp"
#include "kstamp/select_each.hpp"
#include "kstamp/trial.hpp"
#include "plan/call.hpp"
#include "python/extension/gpu.hpp"
#include "python/extension/module.hpp"
#include "python/extension/views.hpp"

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

nb::list arguments_of(const PlanOnGpu& self) {
  nb::list list;
  for (const Argument& argument : self.plan.arguments()) {
    nb::dict fields;
    fields["name"] = argument.name;
    fields["dtype"] = to_python(to_string(argument.dtype));
    fields["shape"] = to_python(argument.shape);
    fields["strides"] = to_python(argument.strides);
    fields["preferred_strides"] = to_python(argument.preferred_strides);
    fields["align"] = argument.align;
    fields["is_output"] = argument.is_output;
    fields["bytes"] = argument.bytes;
    fields["is_constant"] = argument.is_constant;
    list.append(fields);
  }
  return list;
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

Workspace to_workspace(const View& view, std::string_view name) {
  const Dims& shape = view.tensor.shape;
  const i64 count = detail::element_count(shape);
  const Dims dense = detail::dense_strides(shape);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (count > 0 && shape[axis] > 1 && view.tensor.strides[axis] != dense[axis]) {
      fail(ErrorKind::invalid_problem, "{} must be contiguous, but has shape {} and strides {}", name,
           to_string(shape), to_string(view.tensor.strides));
    }
  }
  if (view.is_read_only) fail(ErrorKind::invalid_problem, "{} is read-only", name);
  return {const_cast<void*>(view.tensor.data),
          static_cast<std::size_t>(count * view.type.bits * view.type.lanes / 8)};
}

/// Reads one of `objects` for each of `arguments`, and the memory that is `lent`. Then calls `launch` with
/// the stream, that memory and the tensors, on the plan's GPU and without the GIL.
template <class Launch>
auto with_tensors(const PlanOnGpu& self, std::span<const Argument> arguments, const nb::list& objects,
                  std::string_view lent_name, nb::handle lent, std::optional<std::uintptr_t> stream,
                  const Launch& launch) {
  LaunchTensors reader(objects, stream, self.gpu);
  std::array<Tensor, detail::max_slots> tensors;
  std::array<nb::object, detail::max_slots> owners;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const Argument& argument = arguments[i];
    View view = reader.read(objects[i], argument.name);
    if (!view.has_dtype) {
      fail(ErrorKind::invalid_problem, "{} must be {}, but is of another type, of {} bits", argument.name,
           to_string(argument.dtype), view.type.bits);
    }
    if (argument.is_output && view.is_read_only)
      fail(ErrorKind::invalid_problem, "{} is read-only", argument.name);
    tensors[i] = view.tensor;
    owners[i] = std::move(view.owner);
  }
  const View scratch = lent.is_none() ? View{} : reader.read(lent, lent_name);
  const Workspace workspace = lent.is_none() ? Workspace{} : to_workspace(scratch, lent_name);

  const nb::gil_scoped_release released;
  const GpuScope scope(self.gpu);
  reader.wait_for_producers();
  return launch(reader.stream(), workspace, std::span(tensors).first(arguments.size()));
}

void run(const PlanOnGpu& self, const nb::list& objects, nb::handle workspace,
         std::optional<std::uintptr_t> stream) {
  with_tensors(self, self.plan.arguments(), objects, "workspace", workspace, stream,
               [&](auto... call) { self.plan.run(call...); });
}

PlanOnGpu prepare(const PlanOnGpu& self, const nb::list& objects, nb::handle memory,
                  std::optional<std::uintptr_t> stream) {
  const std::vector<Argument> constants = detail::constants_of(self.plan.arguments());
  return {with_tensors(self, constants, objects, "memory", memory, stream,
                       [&](auto... call) { return self.plan.prepare(call...); }),
          self.gpu};
}

template <class Work>
auto without_gil(const PlanOnGpu& self, const Work& work) {
  const nb::gil_scoped_release released;
  const GpuScope scope(self.gpu);
  return work(self.plan);
}

nb::tuple check_plan(const PlanOnGpu& self, std::uint64_t seed) {
  const CheckResult result = without_gil(self, [&](const Plan& plan) { return check(plan, seed); });
  return nb::make_tuple(result.passed, result.worst_error, result.message);
}

nb::tuple measure_plan(const PlanOnGpu& self) {
  const Timing timing = without_gil(self, [](const Plan& plan) { return measure(plan); });
  return nb::make_tuple(timing.microseconds, timing.operations, timing.bytes);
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
      .def("arguments", arguments_of)
      .def("precision", precision_of)
      .def("kernels", kernels_of)
      .def("source", [](const PlanOnGpu& self, std::size_t kernel) { return self.plan.source(kernel); })
      .def("run", run, "tensors"_a, "workspace"_a.none(), "stream"_a.none())
      .def("prepare", prepare, "tensors"_a, "memory"_a.none(), "stream"_a.none())
      .def("check", check_plan)
      .def("measure", measure_plan);
}

}  // namespace kstamp::python
