// Loops that Dynamo's guards run in every call. In Python they would be a tenth of its time.
#include "python/extension/module.hpp"

namespace kstamp::python {
namespace {

/// Each item is an object, the name of an attribute, and the very value that it should have.
bool have_attributes(const nb::list& items) {
  for (const nb::handle item : items) {
    const auto fields = nb::borrow<nb::tuple>(item);
    if (!nb::getattr(fields[0], fields[1], nb::none()).is(fields[2])) return false;
  }
  return true;
}

/// Each item is a weak reference, and the class and the `id` of the `__dict__` that a live object should
/// have.
bool keep_class_and_dict(const nb::list& items) {
  for (const nb::handle item : items) {
    const auto fields = nb::borrow<nb::tuple>(item);
    const nb::object object = fields[0]();
    if (object.is_none()) continue;
    const nb::object dict = nb::steal(PyObject_GenericGetDict(object.ptr(), nullptr));
    if (!dict) throw nb::python_error();
    if (!object.type().is(fields[1]) || dict.ptr() != PyLong_AsVoidPtr(fields[2].ptr())) return false;
  }
  return true;
}

/// Each item is a weak reference to a function, an index into its `__defaults__`, and the very value there.
bool keep_defaults(const nb::list& items) {
  for (const nb::handle item : items) {
    const auto fields = nb::borrow<nb::tuple>(item);
    const nb::object function = fields[0]();
    if (function.is_none()) continue;
    const nb::object defaults = function.attr("__defaults__");
    const nb::object value = nb::steal(PyObject_GetItem(defaults.ptr(), fields[1].ptr()));
    if (!value) PyErr_Clear();
    if (!value.is(fields[2])) return false;
  }
  return true;
}

}  // namespace

void bind_guards(nb::module_& module) {
  module.def("have_attributes", &have_attributes);
  module.def("keep_class_and_dict", &keep_class_and_dict);
  module.def("keep_defaults", &keep_defaults);
}

}  // namespace kstamp::python
