// What tells one kind of `kstamp.torch` call from another.
#pragma once

#include <algorithm>
#include <bit>
#include <cstring>

#include "plan/signature.hpp"
#include "python/extension/torch.hpp"

namespace kstamp::python {

/// All of a call that its plan and its checks depend on. Each `add` is false for what has no key.
class Key {
 public:
  std::string_view bytes() const { return {bytes_.data(), size_}; }

  /// Reads the object into `view`.
  bool add_tensor(const Torch& torch, nb::handle object, bool is_bucketed, View& view) try {
    if (!torch.is_plain(object)) return false;
    view = torch.read(object);
    constexpr std::uintptr_t widest_access = 16;
    const Tensor& tensor = view.tensor;
    // Autograd makes zeros that lie in no memory.
    if (tensor.data == nullptr && detail::element_count(tensor.shape) > 0) return false;
    const int alignment = std::countr_zero(reinterpret_cast<std::uintptr_t>(tensor.data) | widest_access);
    const std::array<int, 5> kind{static_cast<int>(tensor.dtype), view.device.device_type,
                                  view.device.device_id, alignment, static_cast<int>(tensor.shape.size())};
    Dims shape = tensor.shape;
    if (is_bucketed && !shape.empty() && shape[0] > 0)
      shape[0] = static_cast<i64>(std::bit_ceil(static_cast<std::uint64_t>(shape[0])));
    return view.has_dtype && add('T', kind) && add('s', shape.begin(), shape.size() * sizeof(i64)) &&
           add('p', tensor.strides.begin(), shape.size() * sizeof(i64));
  } catch (const nb::python_error& error) {
    // A tensor with no memory of its own: sparse, nested, quantized, or inside vmap.
    if (!error.matches(PyExc_Exception)) throw;
    return false;
  } catch (const Error&) {
    return false;  // Too many axes.
  }

  bool add_option(PyObject* option) {
    if (option == Py_None) return add('N', char{});
    if (PyBool_Check(option)) return add('B', option == Py_True);
    if (PyFloat_CheckExact(option)) return add('F', PyFloat_AS_DOUBLE(option));
    if (PyLong_CheckExact(option)) {
      int overflow = 0;
      const long long value = PyLong_AsLongLongAndOverflow(option, &overflow);
      return overflow == 0 && add('I', value);
    }
    if (PyUnicode_CheckExact(option)) {
      if (!PyUnicode_IS_ASCII(option)) return false;
      const Py_ssize_t length = PyUnicode_GET_LENGTH(option);
      return add('U', length) && add('u', PyUnicode_DATA(option), length);
    }
    if (!PyTuple_CheckExact(option) && !PyList_CheckExact(option)) return false;
    const Py_ssize_t length = PySequence_Fast_GET_SIZE(option);
    PyObject** items = PySequence_Fast_ITEMS(option);
    return add(PyTuple_CheckExact(option) ? '(' : '[', length) &&
           std::all_of(items, items + length, [&](PyObject* item) { return add_option(item); });
  }

 private:
  template <class T>
  bool add(char tag, const T& value) {
    return add(tag, &value, sizeof(value));
  }

  bool add(char tag, const void* value, std::size_t count) {
    if (count >= bytes_.size() - size_) return false;
    bytes_[size_] = tag;
    std::memcpy(&bytes_[size_ + 1], value, count);
    size_ += count + 1;
    return true;
  }

  std::array<char, 1024> bytes_;
  std::size_t size_ = 0;
};

}  // namespace kstamp::python
