#include "python/extension/module.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "base/json.hpp"
#include "base/text.hpp"
#include "jit/nvrtc_search.hpp"
#include "kstamp/version.h"
#include "kstamp/workload.hpp"
#include "python/extension/gpu.hpp"

namespace kstamp::python {
namespace {

using namespace nb::literals;
using Paths = std::optional<std::vector<std::string>>;

OnMiss read_on_miss(const std::string& word) {
  if (word == "compile") return OnMiss::compile;
  if (word == "substitute") return OnMiss::substitute;
  if (word == "fail") return OnMiss::fail;
  fail(ErrorKind::invalid_problem, "on_miss is {:?}, but must be compile, substitute or fail", word);
}

RuntimeOnGpu open_runtime(const std::optional<std::string>& target, std::optional<int> gpu,
                          const std::string& cache_dir, const Paths& cache_path,
                          std::optional<std::uint64_t> cache_max_size,
                          const std::optional<std::string>& on_miss, bool must_store, const Paths& records) {
  if (target && gpu)
    fail(ErrorKind::invalid_problem, "a named target needs no GPU: give target or device, not both");
  RuntimeOptions options{.cache_dir = cache_dir,
                         .cache_path = cache_path,
                         .cache_max_size = cache_max_size,
                         .must_store = must_store,
                         .records = records};
  if (target) options.target = Target::named(*target);
  if (on_miss) options.on_miss = read_on_miss(*on_miss);
  const nb::gil_scoped_release released;
  return open_on_gpu(options, gpu);
}

nb::dict counters_of(const RuntimeOnGpu& on_gpu) {
  const Counters counters = on_gpu.runtime.counters();
  nb::dict fields;
  fields["memory_hits"] = counters.memory_hits;
  fields["disk_hits"] = counters.disk_hits;
  fields["misses"] = counters.misses;
  fields["compiled"] = counters.compiled;
  fields["compile_seconds"] = counters.compile_seconds;
  fields["evicted"] = counters.evicted;
  return fields;
}

nb::list read_rows(const std::string& path) {
  nb::list rows;
  for (const WorkloadRow& row : read_workload(path))
    rows.append(nb::make_tuple(row.problem.to_json(), to_python(row.name), row.count));
  return rows;
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::object raised = to_python(error);
    PyErr_SetObject(raised.type().ptr(), raised.ptr());
  }
}

}  // namespace

/// A compiler's log or a path need not be UTF-8.
nb::str to_python(std::string_view text) {
  return nb::steal<nb::str>(
      PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "replace"));
}

nb::tuple to_python(const Dims& dims) {
  auto tuple = nb::steal<nb::tuple>(PyTuple_New(static_cast<Py_ssize_t>(dims.size())));
  for (std::size_t axis = 0; axis < dims.size(); ++axis)
    PyTuple_SetItem(tuple.ptr(), static_cast<Py_ssize_t>(axis), PyLong_FromLongLong(dims[axis]));
  return tuple;
}

nb::dict to_python(const KernelInfo& info) {
  nb::dict fields;
  fields["template_name"] = to_python(info.template_name);
  fields["key"] = info.key;
  fields["threads"] = info.threads;
  fields["registers"] = info.registers;
  fields["shared_bytes"] = info.shared_bytes;
  fields["spill_bytes"] = info.spill_bytes;
  return fields;
}

nb::list to_python(const std::vector<Argument>& arguments) {
  nb::list list;
  for (const Argument& argument : arguments) {
    nb::dict fields;
    fields["name"] = to_python(argument.name);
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

nb::tuple to_python(const CheckResult& result) {
  return nb::make_tuple(result.passed, result.worst_error, to_python(result.message));
}

nb::tuple to_python(const Timing& timing) {
  return nb::make_tuple(timing.microseconds, timing.operations, timing.bytes);
}

nb::object to_python(const Error& error) {
  return nb::module_::import_("kstamp._error")
      .attr("Error")(to_python(error.what()), to_python(to_string(error.kind())));
}

DType dtype_named(const std::string& name) {
  std::vector<std::string> names;
  for (const DTypeInfo& info : dtype_table) {
    if (!name.empty() && std::ranges::count(info.names, name) > 0) return info.dtype;
    names.emplace_back(info.names[0]);
  }
  fail(ErrorKind::invalid_problem, "there is no dtype {}. {}", json::excerpt(name), suggest(name, names));
}

Dims to_dims(const std::vector<std::int64_t>& values) {
  Dims dims;
  for (const std::int64_t value : values) dims.push_back(value);
  return dims;
}

void check_signals() {
  const nb::gil_scoped_acquire acquired;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

}  // namespace kstamp::python

NB_MODULE(_core, module) {
  using namespace kstamp;
  using namespace kstamp::python;
  // Plans stay in caches for as long as the process lives.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate);

  module.attr("version") = KSTAMP_VERSION;
  module.attr("device_name") = device_name();
  module.def("prefer_nvrtc_in", jit::prefer_nvrtc_in);
  module.def("find_nvrtc", [] { return jit::find_nvrtc().path; });
  module.def("read_workload", read_rows);
  module.def("respell", [](const std::string& row) { return Problem::from_json(row).to_json(); });

  nb::class_<RuntimeOnGpu>(module, "Runtime")
      .def_static("open", open_runtime, "target"_a.none(), "gpu"_a.none(), "cache_dir"_a,
                  "cache_path"_a.none(), "cache_max_size"_a.none(), "on_miss"_a.none(), "must_store"_a,
                  "records"_a.none())
      .def_ro("gpu", &RuntimeOnGpu::gpu)
      .def_prop_ro("name", [](const RuntimeOnGpu& on_gpu) { return on_gpu.runtime.target().name; })
      .def_prop_ro("sm_count", [](const RuntimeOnGpu& on_gpu) { return on_gpu.runtime.target().sm_count; })
      .def_prop_ro("architecture",
                   [](const RuntimeOnGpu& on_gpu) { return on_gpu.runtime.target().architecture(); })
      .def("counters", counters_of);

  bind_custom(module);
  bind_plans(module);
  bind_networks(module);
  bind_torch_calls(module);
  bind_torch_backward(module);
  bind_torch_lists(module);
  bind_graph(module);
  bind_parts(module);
  bind_guards(module);
  bind_tuning(module);
}
