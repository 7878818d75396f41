// Loading, building and running networks. Options cross as JSON.
#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "api/network/options.hpp"
#include "base/json.hpp"
#include "base/text.hpp"
#include "python/extension/launch.hpp"
#include "python/extension/module.hpp"

namespace kstamp::python {
namespace {

using namespace nb::literals;

/// An array that is not dense arrives as a dense copy.
using HostArray = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;
using Arrays = std::map<std::string, nb::object>;

HostTensor to_host_tensor(const std::string& name, nb::handle object) {
  HostArray array;
  if (!nb::try_cast(object, array)) {
    throw nb::type_error(text("{} must be an array of numbers in the host's memory, but is of type {}",
                              json::excerpt(name), nb::inst_name(object).c_str())
                             .c_str());
  }
  const nb::dlpack::dtype type = array.dtype();
  DLTensor described{};
  described.ndim = static_cast<std::int32_t>(array.ndim());
  described.dtype = {type.code, type.bits, type.lanes};
  described.shape = const_cast<std::int64_t*>(array.shape_ptr());
  const View view = to_view(described);
  if (!view.has_dtype)
    fail(ErrorKind::invalid_problem, "{} must be of a float type, i32 or i64", json::excerpt(name));
  const auto* bytes = static_cast<const std::byte*>(array.data());
  return {view.tensor.dtype, view.tensor.shape, {bytes, bytes + array.nbytes()}};
}

HostTensors to_host_tensors(const Arrays& arrays) {
  HostTensors tensors;
  for (const auto& [name, array] : arrays) tensors[name] = to_host_tensor(name, array);
  return tensors;
}

void add_input(Network& self, const std::string& name, const std::string& dtype,
               const std::vector<i64>& extents) {
  self.input(name, dtype_named(dtype), to_dims(extents));
}

void add_weight(Network& self, const std::string& name, nb::handle array) {
  const HostTensor tensor = to_host_tensor(name, array);
  self.weight(name, tensor.dtype, tensor.shape, tensor.data);
}

NetworkPlanOnGpu select_network(const RuntimeOnGpu& on_gpu, const Network& network,
                                const std::string& options, std::optional<std::size_t> max_workspace,
                                bool deterministic) {
  return {without_gil(on_gpu.gpu,
                      [&] {
                        return NetworkPlan::select(
                            on_gpu.runtime, network, detail::read_network_options(options),
                            {.max_workspace = max_workspace, .deterministic = deterministic});
                      }),
          on_gpu.gpu};
}

nb::list launches_of(const NetworkPlanOnGpu& self) {
  nb::list launches;
  for (std::size_t i = 0; i < self.plan.plans().size(); ++i) {
    const NetworkLaunch& launch = self.plan.schedule().launches[i];
    nb::list nodes;
    for (const std::string& node : launch.nodes) nodes.append(to_python(node));
    launches.append(nb::make_tuple(PlanOnGpu{self.plan.plans()[i], self.gpu}, nodes, launch.prepares));
  }
  return launches;
}

NetworkPlanOnGpu prepare_network(const NetworkPlanOnGpu& self, nb::handle memory, const Arrays& arrays) {
  const HostTensors copies = to_host_tensors(arrays);
  Weights weights;
  for (const auto& [name, copy] : copies) weights[name] = {copy.data.data(), copy.dtype, copy.shape};
  const auto prepare = [&](Stream, Workspace lent, auto) { return self.plan.prepare(lent, weights); };
  return {with_tensors(self.gpu, {}, nb::list(), "memory", memory, std::nullopt, prepare), self.gpu};
}

void run_network(const NetworkPlanOnGpu& self, const nb::list& objects, nb::handle workspace,
                 std::optional<std::uintptr_t> stream) {
  with_tensors(self.gpu, self.plan.arguments(), objects, "workspace", workspace, stream,
               [&](auto... call) { self.plan.run(call...); });
}

/// Calls `evaluate`, `check` or `measure`.
template <class Result>
Result try_network(Result (*trial)(const NetworkPlan&, const HostTensors&, std::uint64_t),
                   const NetworkPlanOnGpu& self, const Arrays& arrays, std::uint64_t seed) {
  const HostTensors inputs = to_host_tensors(arrays);
  return without_gil(self.gpu, [&] { return trial(self.plan, inputs, seed); });
}

nb::dict evaluate_network(const NetworkPlanOnGpu& self, const Arrays& arrays, std::uint64_t seed) {
  nb::dict outputs;
  for (const auto& [name, tensor] : try_network(evaluate, self, arrays, seed)) {
    outputs[to_python(name)] = nb::make_tuple(to_python(to_string(tensor.dtype)), to_python(tensor.shape),
                                              nb::bytearray(tensor.data.data(), tensor.data.size()));
  }
  return outputs;
}

nb::list measure_each(const NetworkPlanOnGpu& self) {
  nb::list timings;
  for (const Timing& timing : without_gil(self.gpu, [&] { return measure_launches(self.plan); }))
    timings.append(to_python(timing));
  return timings;
}

}  // namespace

void bind_networks(nb::module_& module) {
  nb::class_<Network>(module, "Network")
      .def(nb::init<>())
      .def_static("from_onnx",
                  [](const std::string& path, const std::string& options) {
                    const nb::gil_scoped_release released;
                    return Network::from_onnx(path, detail::read_onnx_options(options));
                  })
      .def("input", add_input)
      .def("weight", add_weight)
      .def("add", &Network::add)
      .def("add_with_results", &Network::add_with_results)
      .def("output", &Network::output)
      .def("shape", [](const Network& self, const std::string& name) { return to_python(self.shape(name)); });

  using Self = const NetworkPlanOnGpu&;
  nb::class_<NetworkPlanOnGpu>(module, "NetworkPlan")
      .def_static("select", select_network, "runtime"_a, "network"_a, "options"_a, "max_workspace"_a.none(),
                  "deterministic"_a)
      .def_prop_ro("workspace_size", [](Self self) { return self.plan.workspace_size(); })
      .def_prop_ro("prepared_size", [](Self self) { return self.plan.prepared_size(); })
      .def_prop_ro("arena_bytes", [](Self self) { return self.plan.schedule().arena_bytes; })
      .def_prop_ro("live_bytes", [](Self self) { return self.plan.schedule().live_bytes; })
      .def("arguments", [](Self self) { return to_python(self.plan.arguments()); })
      .def("weights", [](Self self) { return to_python(self.plan.weights()); })
      .def("launches", launches_of)
      .def("prepare", prepare_network, "memory"_a.none(), "weights"_a)
      .def("run", run_network, "tensors"_a, "workspace"_a.none(), "stream"_a.none())
      .def("evaluate", evaluate_network)
      .def("check", [](Self self, const Arrays& arrays,
                       std::uint64_t seed) { return to_python(try_network(check, self, arrays, seed)); })
      .def("measure", [](Self self, const Arrays& arrays,
                         std::uint64_t seed) { return to_python(try_network(measure, self, arrays, seed)); })
      .def("measure_launches", measure_each);
}

}  // namespace kstamp::python
