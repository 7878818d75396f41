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

/// Whether the objects of these weak references have those classes, or are gone.
bool have_classes(const nb::list& references, const nb::list& classes) {
  for (std::size_t i = 0; i < references.size(); ++i) {
    const nb::object object = references[i]();
    if (!object.is_none() && !object.type().is(classes[i])) return false;
  }
  return true;
}

}  // namespace

void bind_guards(nb::module_& module) {
  module.def("have_attributes", &have_attributes);
  module.def("have_classes", &have_classes);
}

}  // namespace kstamp::python
