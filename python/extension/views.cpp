#include "python/extension/views.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "plan/signature.hpp"
#include "python/extension/gpu.hpp"

namespace kstamp::python {
namespace {

using namespace nb::literals;

std::optional<DType> dtype_of(dl::Type type) {
  if (type.lanes != 1) return std::nullopt;
  if (type.code == dl::brain_floating && type.bits == 16) return DType::bf16;
  if (type.code == dl::floating && type.bits == 16) return DType::f16;
  if (type.bits != 32 && type.bits != 64) return std::nullopt;
  if (type.code == dl::floating) return type.bits == 32 ? DType::f32 : DType::f64;
  if (type.code == dl::signed_integer) return type.bits == 32 ? DType::i32 : DType::i64;
  return std::nullopt;
}

void check_device(dl::Device device, std::string_view name, std::optional<int> gpu) {
  if (!kernels_can_read(device.type)) {
    fail(ErrorKind::invalid_problem, "{} is in {} memory. Move it to the GPU.", name,
         device.type == dl::cpu ? "the host's" : "no CUDA device's");
  }
  if (gpu && device.type == dl::cuda && device.id != *gpu) {
    fail(ErrorKind::invalid_problem,
         "{} is on GPU {}, but the runtime is that of GPU {}. Make a Runtime for each.", name, device.id,
         *gpu);
  }
}

/// The producer makes `stream` wait for the work that it has queued on the tensor.
nb::object export_capsule(nb::handle object, dl::Device device, Stream stream) {
  constexpr std::uintptr_t default_stream = 1;
  const std::uintptr_t handle = stream == nullptr ? default_stream : reinterpret_cast<std::uintptr_t>(stream);
  const nb::object consumer = device.type == dl::cpu ? nb::none() : nb::cast(handle);
  try {
    return object.attr("__dlpack__")("stream"_a = consumer,
                                     "max_version"_a = nb::make_tuple(dl::major_version, 0));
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
        *static_cast<dl::Versioned*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor_versioned"));
    if (held.major != dl::major_version) {
      fail(ErrorKind::unsupported, "{} is a tensor of DLPack {}, but kstamp reads 1", name, held.major);
    }
    view = to_view(held.tensor);
    view.is_read_only = (held.flags & dl::read_only_flag) != 0;
  } else {
    const void* held = PyCapsule_GetPointer(capsule.ptr(), "dltensor");
    if (held == nullptr) throw nb::python_error();
    view = to_view(*static_cast<const dl::Tensor*>(held));
  }
  view.owner = std::move(capsule);
  return view;
}

View borrow(const dl::Exchange& exchange, nb::handle object) {
  dl::Tensor tensor;
  if (exchange.borrow(object.ptr(), &tensor) != 0) throw nb::python_error();
  return to_view(tensor);
}

Stream current_stream(const dl::Exchange& exchange, dl::DeviceType type, int gpu) {
  void* stream = nullptr;
  if (exchange.current_stream(type, gpu, &stream) != 0) throw nb::python_error();
  return static_cast<Stream>(stream);
}

Stream first_current_stream(nb::handle objects, std::optional<int> gpu) {
  for (const nb::handle object : objects) {
    const dl::Exchange* exchange = exchange_of(object.type());
    if (exchange == nullptr || !gpu) continue;
    const dl::DeviceType type = borrow(*exchange, object).device.type;
    if (type != dl::cpu) return current_stream(*exchange, type, *gpu);
  }
  return nullptr;
}

}  // namespace

View to_view(const dl::Tensor& tensor) {
  const std::optional<DType> dtype = dtype_of(tensor.type);
  View view{.has_dtype = dtype.has_value(), .type = tensor.type, .device = tensor.device};
  view.tensor.data = static_cast<std::byte*>(tensor.data) + tensor.byte_offset;
  view.tensor.dtype = dtype.value_or(DType::f32);
  for (int axis = 0; axis < tensor.rank; ++axis) {
    view.tensor.shape.push_back(tensor.shape[axis]);
    if (tensor.strides != nullptr) view.tensor.strides.push_back(tensor.strides[axis]);
  }
  if (tensor.strides == nullptr) view.tensor.strides = detail::dense_strides(view.tensor.shape);
  return view;
}

const dl::Exchange* exchange_of(nb::handle type) {
  static const nb::handle attribute = PyUnicode_InternFromString("__dlpack_c_exchange_api__");
  const nb::object capsule = nb::getattr(type, attribute, nb::none());
  if (!PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api")) return nullptr;
  const auto* exchange =
      static_cast<const dl::Exchange*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  while (exchange != nullptr && exchange->major != dl::major_version) exchange = exchange->older;
  return exchange != nullptr && exchange->borrow != nullptr ? exchange : nullptr;
}

Stream to_stream(std::uintptr_t handle) { return reinterpret_cast<Stream>(handle); }

View view_of(nb::handle object, std::string_view name) {
  return LaunchTensors(nb::tuple(), std::nullopt, std::nullopt).read(object, name);
}

LaunchTensors::LaunchTensors(nb::handle objects, std::optional<std::uintptr_t> stream, std::optional<int> gpu)
    : gpu_(gpu), stream_(stream ? to_stream(*stream) : first_current_stream(objects, gpu)) {}

View LaunchTensors::read(nb::handle object, std::string_view name) {
  if (const dl::Exchange* exchange = exchange_of(object.type())) {
    View view = borrow(*exchange, object);
    check_device(view.device, name, gpu_);
    if (!gpu_ || view.device.type == dl::cpu) return view;
    const Stream producer = current_stream(*exchange, view.device.type, *gpu_);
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
  const dl::Device device{static_cast<dl::DeviceType>(number(0)), number(1)};
  check_device(device, name, gpu_);
  return open_capsule(export_capsule(object, device, stream_), name);
}

void LaunchTensors::wait_for_producers() const {
  for (const Stream producer : producers_) jit::wait_for_stream(stream_, producer);
}

}  // namespace kstamp::python
