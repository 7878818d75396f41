#include "python/extension/views.hpp"

#include <algorithm>

#include "base/printable.hpp"
#include "base/text.hpp"
#include "plan/signature.hpp"
#include "python/extension/gpu.hpp"

namespace kstamp::python {
namespace {

using namespace nb::literals;

std::optional<DType> dtype_of(DLDataType type) {
  using enum DTypeInfo::Format;
  for (const DTypeInfo& info : dtype_table) {
    const DLDataTypeCode code = info.format == ieee_float    ? kDLFloat
                                : info.format == brain_float ? kDLBfloat
                                                             : kDLInt;
    if (type.code == code && type.bits == 8 * info.bytes && type.lanes == 1) return info.dtype;
  }
  return std::nullopt;
}

void check_device(DLDevice device, std::string_view name, std::optional<int> gpu) {
  if (!kernels_can_read(device.device_type)) {
    fail(ErrorKind::invalid_problem, "{} is in {} memory. Move it to the GPU.", name,
         device.device_type == kDLCPU ? "the host's" : "no CUDA device's");
  }
  if (gpu && device.device_type == kDLCUDA && device.device_id != *gpu) {
    fail(ErrorKind::invalid_problem,
         "{} is on GPU {}, but the runtime is that of GPU {}. Make a Runtime for each.", name,
         device.device_id, *gpu);
  }
}

/// The producer makes `stream` wait for the work that it has queued on the tensor.
nb::object export_capsule(nb::handle object, DLDevice device, Stream stream) {
  constexpr std::uintptr_t default_stream = 1;
  const std::uintptr_t handle = stream == nullptr ? default_stream : reinterpret_cast<std::uintptr_t>(stream);
  const nb::object consumer = device.device_type == kDLCPU ? nb::none() : nb::cast(handle);
  try {
    return object.attr("__dlpack__")("stream"_a = consumer,
                                     "max_version"_a = nb::make_tuple(DLPACK_MAJOR_VERSION, 0));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
  }
  return object.attr("__dlpack__")("stream"_a = consumer);
}

/// The capsule is left unconsumed, so its own destructor releases the tensor.
View open_capsule(nb::object capsule, std::string_view name) {
  View view;
  if (PyCapsule_IsValid(capsule.ptr(), "dltensor_versioned")) {
    const auto& held =
        *static_cast<DLManagedTensorVersioned*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor_versioned"));
    if (held.version.major != DLPACK_MAJOR_VERSION) {
      fail(ErrorKind::unsupported, "{} is a tensor of DLPack {}, but kstamp reads 1", name,
           held.version.major);
    }
    view = to_view(held.dl_tensor);
    view.is_read_only = (held.flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0;
  } else {
    const void* held = PyCapsule_GetPointer(capsule.ptr(), "dltensor");
    if (held == nullptr) throw nb::python_error();
    view = to_view(*static_cast<const DLTensor*>(held));
  }
  view.owner = std::move(capsule);
  return view;
}

View borrow(const DLPackExchangeAPI& exchange, nb::handle object) {
  DLTensor tensor{};
  if (exchange.dltensor_from_py_object_no_sync(object.ptr(), &tensor) != 0) throw nb::python_error();
  return to_view(tensor);
}

Stream current_stream(const DLPackExchangeAPI& exchange, DLDeviceType type, int gpu) {
  void* stream = nullptr;
  if (exchange.current_work_stream(type, gpu, &stream) != 0) throw nb::python_error();
  return static_cast<Stream>(stream);
}

Stream first_current_stream(nb::handle objects, std::optional<int> gpu) {
  for (const nb::handle object : objects) {
    const DLPackExchangeAPI* exchange = exchange_of(object.type());
    if (exchange == nullptr || !gpu) continue;
    const DLDeviceType type = borrow(*exchange, object).device.device_type;
    if (type != kDLCPU) return current_stream(*exchange, type, *gpu);
  }
  return nullptr;
}

}  // namespace

View to_view(const DLTensor& tensor) {
  const std::optional<DType> dtype = dtype_of(tensor.dtype);
  View view{.has_dtype = dtype.has_value(), .type = tensor.dtype, .device = tensor.device};
  view.tensor.data = static_cast<std::byte*>(tensor.data) + tensor.byte_offset;
  view.tensor.dtype = dtype.value_or(DType::f32);
  for (int axis = 0; axis < tensor.ndim; ++axis) {
    view.tensor.shape.push_back(tensor.shape[axis]);
    if (tensor.strides != nullptr) view.tensor.strides.push_back(tensor.strides[axis]);
  }
  if (tensor.strides == nullptr) view.tensor.strides = detail::dense_strides(view.tensor.shape);
  return view;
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

Tensor to_argument(const View& view, const Argument& argument) {
  if (!view.has_dtype) {
    fail(ErrorKind::invalid_problem, "{} must be {}, but is of another type, of {} bits",
         printable(argument.name), to_string(argument.dtype), view.type.bits);
  }
  if (argument.is_output && view.is_read_only)
    fail(ErrorKind::invalid_problem, "{} is read-only", printable(argument.name));
  return view.tensor;
}

const DLPackExchangeAPI* exchange_of(nb::handle type) {
  static const nb::handle attribute = PyUnicode_InternFromString("__dlpack_c_exchange_api__");
  const nb::object capsule = nb::getattr(type, attribute, nb::none());
  if (!PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api")) return nullptr;
  const auto* header =
      static_cast<const DLPackExchangeAPIHeader*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  while (header != nullptr && header->version.major != DLPACK_MAJOR_VERSION) header = header->prev_api;
  const auto* exchange = reinterpret_cast<const DLPackExchangeAPI*>(header);
  return exchange != nullptr && exchange->dltensor_from_py_object_no_sync != nullptr ? exchange : nullptr;
}

Stream to_stream(std::uintptr_t handle) { return reinterpret_cast<Stream>(handle); }

View view_of(nb::handle object, std::string_view name) {
  return LaunchTensors(nb::tuple(), std::nullopt, std::nullopt).read(object, name);
}

LaunchTensors::LaunchTensors(nb::handle objects, std::optional<std::uintptr_t> stream, std::optional<int> gpu)
    : gpu_(gpu), stream_(stream ? to_stream(*stream) : first_current_stream(objects, gpu)) {}

View LaunchTensors::read(nb::handle object, std::string_view name) {
  if (const DLPackExchangeAPI* exchange = exchange_of(object.type())) {
    View view = borrow(*exchange, object);
    check_device(view.device, name, gpu_);
    if (!gpu_ || view.device.device_type == kDLCPU) return view;
    const Stream producer = current_stream(*exchange, view.device.device_type, *gpu_);
    if (producer != stream_ && std::find(producers_.begin(), producers_.end(), producer) == producers_.end())
      producers_.push_back(producer);
    return view;
  }
  if (!nb::hasattr(object, "__dlpack_device__")) {
    throw nb::type_error(text("{} must be a tensor that has __dlpack__, but is of type {}", name,
                              nb::inst_name(object).c_str())
                             .c_str());
  }
  const nb::object place = object.attr("__dlpack_device__")();
  const auto number = [&](int index) { return nb::cast<int>(nb::int_(nb::object(place[index]))); };
  const DLDevice device{static_cast<DLDeviceType>(number(0)), number(1)};
  check_device(device, name, gpu_);
  return open_capsule(export_capsule(object, device, stream_), name);
}

void LaunchTensors::wait_for_producers() const {
  for (const Stream producer : producers_) jit::wait_for_stream(stream_, producer);
}

}  // namespace kstamp::python
