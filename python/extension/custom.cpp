// A user's own templates: stamping, launching and tuning.
#include "kstamp/custom.hpp"

#include <nanobind/stl/array.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "base/text.hpp"
#include "ops/custom/numbers.hpp"
#include "ops/custom/state.hpp"
#include "plan/access.hpp"
#include "python/extension/launch.hpp"
#include "python/extension/tuning.hpp"
#include "python/extension/views.hpp"
#include "tune/custom/tune.hpp"

namespace kstamp::python {
namespace {

using namespace nb::literals;
using detail::custom::Number;
using Kind = KernelArgument::Kind;
/// A grid, a block, a cluster, the shared bytes, and whether it is cooperative and dependent.
using FlatGeometry = std::array<std::int64_t, 12>;
/// The extents and the swizzle.
using FlatBox = std::pair<std::vector<std::int64_t>, int>;

struct KernelOnGpu {
  CustomKernel kernel;
  Runtime runtime;
  std::optional<int> gpu;
};

TuneValue read_constant(const std::string& name, nb::handle value) {
  if (nb::isinstance<nb::bool_>(value)) return nb::cast<bool>(value);
  if (nb::isinstance<nb::float_>(value)) return nb::cast<double>(value);
  if (nb::isinstance<nb::str>(value)) return nb::cast<std::string>(value);
  if (std::int64_t integer = 0; PyIndex_Check(value.ptr()) && nb::try_cast(value, integer)) return integer;
  fail(ErrorKind::invalid_problem,
       "the constant {} is {}, but must be a bool, a 64-bit int, a float or a str", name,
       nb::repr(value).c_str());
}

LaunchGeometry to_geometry(const FlatGeometry& g) {
  return {{g[0], g[1], g[2]}, {g[3], g[4], g[5]}, g[9], {g[6], g[7], g[8]}, g[10] != 0, g[11] != 0};
}

FlatGeometry flatten(const LaunchGeometry& geometry) {
  const auto& [grid, block, shared_bytes, cluster, cooperative, dependent] = geometry;
  return {grid.x,    grid.y,    grid.z,    block.x,      block.y,     block.z,
          cluster.x, cluster.y, cluster.z, shared_bytes, cooperative, dependent};
}

TensorMapBox to_box(const FlatBox& box) { return {to_dims(box.first), box.second}; }

/// `kernel` is a `kstamp.Tunable`, which outlives the result.
CustomDescriptor to_descriptor(nb::handle kernel) {
  CustomDescriptor descriptor{nb::cast<CustomTemplate>(kernel.attr("template").attr("_template")),
                              nb::cast<std::string>(kernel.attr("entry"))};
  for (const auto [name, values] : nb::cast<nb::dict>(kernel.attr("_axes")())) {
    Space::Axis& axis = descriptor.space.axes.emplace_back(Space::Axis{nb::cast<std::string>(name)});
    for (const nb::handle value : values) axis.values.push_back(read_constant(axis.name, value));
  }
  descriptor.space.constraints.emplace_back([kernel](const Constants& constants) {
    const nb::gil_scoped_acquire acquired;
    return nb::cast<bool>(kernel.attr("_allows")(to_python(constants.values())));
  });
  descriptor.geometry = [kernel](const Constants& constants) {
    const nb::gil_scoped_acquire acquired;
    return to_geometry(
        nb::cast<FlatGeometry>(kernel.attr("geometry")(to_python(constants.values())).attr("_flat")));
  };
  descriptor.sizes = nb::cast<std::map<std::string, std::int64_t>>(nb::dict(kernel.attr("sizes")));
  return descriptor;
}

std::vector<KernelOnGpu> compile_kernels(const RuntimeOnGpu& on_gpu, const CustomTemplate& source,
                                         const std::vector<std::string>& entries, const nb::dict& given) {
  TuneValues constants;
  for (const auto [key, value] : given) {
    const auto name = nb::cast<std::string>(key);
    constants[name] = read_constant(name, value);
  }
  const nb::gil_scoped_release released;
  const GpuScope scope(on_gpu.gpu);
  std::vector<KernelOnGpu> kernels;
  for (const CustomKernel& kernel : CustomKernel::compile_all(on_gpu.runtime, source, entries, constants))
    kernels.push_back({kernel, on_gpu.runtime, on_gpu.gpu});
  return kernels;
}

KernelOnGpu select_kernel(const RuntimeOnGpu& on_gpu, nb::handle kernel) {
  const CustomDescriptor descriptor = to_descriptor(kernel);
  const nb::gil_scoped_release released;
  const GpuScope scope(on_gpu.gpu);
  return {CustomKernel::select(on_gpu.runtime, descriptor), on_gpu.runtime, on_gpu.gpu};
}

KernelOnGpu select_row(const RuntimeOnGpu& on_gpu, const std::string& row) {
  return {
      without_gil(on_gpu.gpu, [&] { return CustomKernel::select(on_gpu.runtime, Problem::from_json(row)); }),
      on_gpu.runtime, on_gpu.gpu};
}

std::vector<std::byte> bytes_of(nb::handle buffer) {
  if (buffer.is_none()) return {};
  const auto bytes = nb::steal<nb::bytes>(PyBytes_FromObject(buffer.ptr()));
  if (!bytes.is_valid()) throw nb::python_error();
  const auto* first = static_cast<const std::byte*>(bytes.data());
  return {first, first + bytes.size()};
}

/// A Python number, which has no size of its own.
std::optional<Number> read_number(nb::handle object) {
  if (nb::isinstance<nb::float_>(object)) return nb::cast<double>(object);
  if (std::int64_t whole = 0; PyLong_Check(object.ptr()) && nb::try_cast(object, whole)) return whole;
  return std::nullopt;
}

/// That of a NumPy or ctypes scalar. Anything else is opaque.
Kind kind_of(nb::handle object) {
  const auto view = nb::steal(PyMemoryView_FromObject(object.ptr()));
  if (!view.is_valid()) throw nb::python_error();
  const Py_buffer& buffer = *PyMemoryView_GET_BUFFER(view.ptr());
  const std::string_view format = buffer.format;
  if (buffer.ndim != 0 || format.empty() || format.size() > 2 || format[0] == 'Z') return Kind::opaque;
  if (format.back() == 'f' || format.back() == 'd') return Kind::floating;
  return std::string_view("?bBhHiIlLqQ").find(format.back()) != std::string_view::npos ? Kind::integer
                                                                                       : Kind::opaque;
}

/// What has a size of its own: None, an int that needs all 64 bits, and anything with a buffer.
std::optional<TuneArgument> read_scalar(nb::handle object, std::size_t index) {
  if (object.is_none()) return TuneArgument::scalar(std::uintptr_t{0});
  if (PyLong_Check(object.ptr())) {
    if (std::uint64_t large = 0; nb::try_cast(object, large)) return TuneArgument::scalar(large);
    fail(ErrorKind::invalid_problem, "argument {} is {}, which does not fit 64 bits", index + 1,
         nb::repr(object).c_str());
  }
  if (nb::hasattr(object, "__dlpack__") || !PyObject_CheckBuffer(object.ptr())) return std::nullopt;
  return TuneArgument{.data = bytes_of(object), .kind = kind_of(object)};
}

/// The tensors at the places `strided` may have any strides. Those with a box are passed as tensor maps.
void launch(const KernelOnGpu& self, const FlatGeometry& geometry, const nb::tuple& objects,
            const std::vector<std::size_t>& strided, const std::map<std::size_t, FlatBox>& boxes,
            std::optional<std::uintptr_t> stream) {
  LaunchTensors reader(objects, stream, self.gpu);
  std::vector<TuneArgument> values;
  std::vector<View> views(objects.size());
  const jit::Interface& signature = detail::custom::Access::state(self.kernel).binary->interface;
  for (std::size_t i = 0; i < objects.size(); ++i) {
    std::optional<TuneArgument> scalar;
    if (!boxes.contains(i)) {
      const std::optional<Number> number = read_number(objects[i]);
      scalar = number ? detail::custom::number_for(*number, signature, i) : read_scalar(objects[i], i);
    }
    if (scalar) {
      values.push_back(std::move(*scalar));
      continue;
    }
    views[i] = reader.read(objects[i], text("argument {}", i + 1));
    // A type that kstamp does not know, such as bytes or complex numbers, may stand for any.
    if (!views[i].has_dtype && i < signature.parameters.size())
      views[i].tensor.dtype = signature.parameters[i].points_at.value_or(DType::f32);
    values.push_back(TuneArgument::scalar(reinterpret_cast<std::uintptr_t>(views[i].tensor.data)));
  }
  std::vector<KernelArgument> arguments;
  arguments.reserve(values.size());
  for (std::size_t i = 0; i < values.size(); ++i) {
    const Tensor* tensor = std::ranges::count(strided, i) > 0 ? nullptr : &views[i].tensor;
    arguments.push_back({values[i].data.data(), values[i].data.size(), values[i].kind, tensor});
  }

  const nb::gil_scoped_release released;
  const GpuScope scope(self.gpu);
  std::vector<TensorMap> maps;
  maps.reserve(boxes.size());  // The arguments point into it.
  for (const auto& [place, box] : boxes) {
    if (!views.at(place).has_dtype)
      fail(ErrorKind::unsupported, "argument {} has a type that kstamp makes no tensor map of", place + 1);
    arguments[place] = KernelArgument::of(
        maps.emplace_back(make_tensor_map(self.runtime, views[place].tensor, to_box(box))));
  }
  reader.wait_for_producers();
  self.kernel.launch_list(reader.stream(), to_geometry(geometry), arguments);
}

/// With no stream there is no tensor to tell which one the kernel's launches took, so it waits for all.
Stream stream_for_variable(const KernelOnGpu& self, std::optional<std::uintptr_t> stream) {
  if (stream) return to_stream(*stream);
  if (const auto& device = detail::Access::state(self.runtime).device) device->wait();
  return nullptr;
}

void set_variable(const KernelOnGpu& self, const std::string& name, nb::handle values,
                  std::optional<std::uintptr_t> stream) {
  const std::vector<std::byte> bytes = bytes_of(values);
  without_gil(self.gpu, [&] { self.kernel.set(stream_for_variable(self, stream), name, bytes); });
}

nb::bytes get_variable(const KernelOnGpu& self, const std::string& name,
                       std::optional<std::uintptr_t> stream) {
  const auto bytes =
      without_gil(self.gpu, [&] { return self.kernel.get<char>(stream_for_variable(self, stream), name); });
  return nb::bytes(bytes.data(), bytes.size());
}

/// `buffer` is a `kstamp.Buffer`.
TuneArgument read_buffer(nb::handle buffer) {
  using Role = TuneArgument::Role;
  const nb::object before = buffer.attr("before");
  const nb::object expected = buffer.attr("expected");
  const Role role = expected.is_none() ? (before.is_none() ? Role::scratch : Role::input)
                                       : (before.is_none() ? Role::output : Role::in_out);
  TuneArgument argument{role, bytes_of(before), bytes_of(expected)};
  argument.tolerance = {nb::cast<double>(buffer.attr("atol")), nb::cast<double>(buffer.attr("rtol"))};
  argument.scratch_bytes = nb::cast<std::size_t>(buffer.attr("scratch_bytes"));
  const auto name = nb::cast<std::string>(buffer.attr("_compared_as")());
  for (const DTypeInfo& info : dtype_table) {
    if (name == to_string(info.dtype)) argument.dtype = info.dtype;
  }
  return argument;
}

/// `map` is a `kstamp.TensorMap` of a `kstamp.Buffer`, and outlives the result.
TuneArgument read_mapped_buffer(nb::handle map) {
  TuneArgument argument = read_buffer(map.attr("tensor"));
  argument.shape = to_dims(nb::cast<std::vector<std::int64_t>>(map.attr("tensor").attr("_shape")()));
  argument.box = [map](const Constants& constants) {
    const nb::gil_scoped_acquire acquired;
    return to_box(nb::cast<FlatBox>(map.attr("_flat")(to_python(constants.values()))));
  };
  return argument;
}

nb::dict tune_kernel(const RuntimeOnGpu& on_gpu, nb::handle kernel, const nb::list& objects,
                     const nb::dict& variables, const nb::dict& fields) {
  const TuneOptions options = read_tune_options(fields);
  const CustomDescriptor descriptor = to_descriptor(kernel);
  std::map<std::size_t, Number> numbers;
  std::vector<TuneArgument> arguments;
  for (std::size_t i = 0; i < objects.size(); ++i) {
    const nb::handle object = objects[i];
    if (const std::optional<Number> number = read_number(object)) {
      numbers[i] = *number;
      arguments.emplace_back();
      continue;
    }
    std::optional<TuneArgument> argument = nb::hasattr(object, "swizzle_bytes")  ? read_mapped_buffer(object)
                                           : nb::hasattr(object, "_compared_as") ? read_buffer(object)
                                                                                 : read_scalar(object, i);
    if (!argument) {
      throw nb::type_error(
          text("argument {} must be a number or a kstamp.Buffer, since the sweep runs in another process",
               i + 1)
              .c_str());
    }
    arguments.push_back(std::move(*argument));
  }
  for (const auto [name, values] : variables)
    arguments.push_back(TuneArgument::variable(nb::cast<std::string>(name), bytes_of(values)));
  TuneResult result;
  {
    const nb::gil_scoped_release released;
    result = detail::custom::tune_with_numbers(on_gpu.runtime, descriptor, arguments, numbers, options);
  }
  return to_python(result);
}

}  // namespace

void bind_custom(nb::module_& module) {
  using Headers = std::map<std::string, std::string>;
  using Folders = std::vector<std::string>;
  nb::class_<CustomTemplate>(module, "Template")
      .def_static("from_file",
                  [](const std::string& path, const Headers& headers, const Folders& folders) {
                    return CustomTemplate::from_file(path, {headers, folders});
                  })
      .def_static("from_string", [](const std::string& name, const std::string& source,
                                    const Headers& headers, const Folders& folders) {
        return CustomTemplate::from_string(name, source, {headers, folders});
      });
  nb::class_<KernelOnGpu>(module, "Kernel")
      .def_static("compile", compile_kernels)
      .def_static("select", select_kernel)
      .def_static("select_row", select_row)
      .def("geometry", [](const KernelOnGpu& self) { return flatten(self.kernel.geometry()); })
      .def("blocks_per_sm",
           [](const KernelOnGpu& self, const FlatGeometry& geometry) {
             return without_gil(self.gpu, [&] { return self.kernel.blocks_per_sm(to_geometry(geometry)); });
           })
      .def("set", set_variable, "variable"_a, "values"_a, "stream"_a.none())
      .def("get", get_variable, "variable"_a, "stream"_a.none())
      .def_prop_ro("constants",
                   [](const KernelOnGpu& self) { return to_python(self.kernel.constants().values()); })
      .def_prop_ro("is_tuned", [](const KernelOnGpu& self) { return self.kernel.is_tuned(); })
      .def("info", [](const KernelOnGpu& self) { return to_python(self.kernel.info()); })
      .def("source", [](const KernelOnGpu& self) { return to_python(self.kernel.source()); })
      .def("ptx", [](const KernelOnGpu& self) { return self.kernel.ptx(); })
      .def("cubin", [](const KernelOnGpu& self) { return to_bytes(self.kernel.cubin()); })
      .def("launch", launch, "geometry"_a, "arguments"_a, "strided"_a, "boxes"_a, "stream"_a.none());
  module.def("tune_kernel", tune_kernel);
}

}  // namespace kstamp::python
