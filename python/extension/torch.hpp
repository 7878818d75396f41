// PyTorch's tensors and streams. It is reached only through Python objects, so one build serves all of its
// releases.
#pragma once

#include <nanobind/stl/vector.h>

#include "python/extension/module.hpp"
#include "python/extension/views.hpp"

namespace kstamp::python {

/// Its references are never dropped, since tables live as long as the process.
class Torch {
 public:
  /// `describe(tensor)` stands in where the tensor type has no C functions, as before PyTorch 2.10.
  /// `allocate(shape, strides, dtype)`, unless it is None, makes a tensor on the GPU `current_gpu()`.
  Torch(nb::object tensor, nb::object parameter, nb::object current_stream, nb::object describe,
        bool use_exchange, nb::object current_gpu, nb::object allocate)
      : tensor_(tensor.release()),
        parameter_(parameter.release()),
        current_stream_(current_stream.release()),
        describe_(describe.release()),
        current_gpu_(current_gpu.release()),
        allocate_(allocate.release()),
        exchange_(use_exchange ? exchange_of(tensor_) : nullptr) {}

  /// Whether the object's memory alone says what it is.
  bool is_plain(nb::handle object) const {
    return has_plain_type(object) && is_neg_(object).ptr() == Py_False;
  }

  /// False too for what is no plain tensor.
  bool requires_gradient(nb::handle object) const {
    return has_plain_type(object) && nb::getattr(object, requires_grad_).ptr() == Py_True;
  }

  /// For a tensor of PyTorch's, of any subclass.
  View read(nb::handle object) const { return inspect(object, to_view); }

  /// Gives `use` the tensor's fields, which last only as long as that call.
  template <typename Use>
  std::invoke_result_t<Use, const DLTensor&> inspect(nb::handle object, const Use& use) const {
    if (exchange_ != nullptr) {
      DLTensor tensor{};
      if (exchange_->dltensor_from_py_object_no_sync(object.ptr(), &tensor) != 0) throw nb::python_error();
      return use(tensor);
    }
    const nb::object fields = describe_(object);
    const auto number = [&](int index) { return nb::cast<std::int64_t>(fields[index]); };
    auto shape = nb::cast<std::vector<std::int64_t>>(fields[5]);
    auto strides = nb::cast<std::vector<std::int64_t>>(fields[6]);
    return use({reinterpret_cast<void*>(number(0)),
                {static_cast<DLDeviceType>(number(1)), static_cast<std::int32_t>(number(2))},
                static_cast<std::int32_t>(shape.size()),
                {static_cast<std::uint8_t>(number(3)), static_cast<std::uint8_t>(number(4)), 1},
                shape.data(),
                strides.data(),
                0});
  }

  /// On the device of `like`, which is `gpu`, and of its type where `dtype` is None.
  nb::object allocate(nb::handle like, int gpu, const Dims& shape, nb::handle strides,
                      nb::handle dtype = nb::none()) const {
    if (!allocate_.is_none() && nb::cast<int>(current_gpu_()) == gpu)
      return allocate_(to_python(shape), strides,
                       dtype.is_none() ? nb::getattr(like, dtype_) : nb::borrow(dtype));
    if (!dtype.is_none())
      return like.attr(new_empty_strided_)(to_python(shape), strides, nb::arg("dtype") = dtype);
    return call_method(new_empty_strided_, {like.ptr(), to_python(shape).ptr(), strides.ptr()});
  }

  Stream stream(int gpu) const { return to_stream(nb::cast<std::uintptr_t>(current_stream_(gpu))); }

 private:
  bool has_plain_type(nb::handle object) const {
    return object.type().is(tensor_) || object.type().is(parameter_);
  }

  static nb::object call_method(nb::handle name, std::initializer_list<PyObject*> arguments) {
    PyObject* result = PyObject_VectorcallMethod(name.ptr(), arguments.begin(), arguments.size(), nullptr);
    if (result == nullptr) throw nb::python_error();
    return nb::steal(result);
  }

  nb::handle tensor_, parameter_, current_stream_, describe_, current_gpu_, allocate_;
  const DLPackExchangeAPI* exchange_;
  nb::handle requires_grad_ = PyUnicode_InternFromString("requires_grad");
  nb::handle dtype_ = PyUnicode_InternFromString("dtype");
  nb::handle is_neg_ = nb::getattr(tensor_, "is_neg").release();
  nb::handle new_empty_strided_ = PyUnicode_InternFromString("new_empty_strided");
};

}  // namespace kstamp::python
