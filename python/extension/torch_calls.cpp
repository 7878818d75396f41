// Finding the launcher of a `kstamp.torch` call.
// Python checks a call of a new kind and makes its plan; a table then serves every call of that kind from
// here.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include <unordered_map>

#include "python/extension/torch_key.hpp"
#include "python/extension/torch_launcher.hpp"

namespace kstamp::python {
namespace {

/// Launchers by kind of call. A call is some tensors or Nones, and then options. The GIL guards the table.
class CallTable {
 public:
  /// For each tensor: whether its first extent may change, up to the next power of two, under one plan.
  CallTable(const Torch& torch, std::vector<bool> is_bucketed)
      : torch_(torch), is_bucketed_(std::move(is_bucketed)) {}

  /// None where Python must look at the call.
  nb::object call(bool minds_gradient, const nb::args& objects) const {
    if (minds_gradient && needs_gradient(objects)) return record(objects);
    Views views;
    Key key;
    if (!read(objects, Extents::bucketed, views, key)) return nb::none();
    const auto found = launchers_.find(key.bytes());
    if (found == launchers_.end()) return nb::none();
    // Another thread may clear the table during the launch.
    const std::shared_ptr<const Launcher> launcher = found->second;
    try {
      return launcher->launch(objects[0], std::span(views).first(is_bucketed_.size()));
    } catch (const Error& error) {
      // Extents that must agree may differ within a bucket.
      if (error.kind() != ErrorKind::invalid_problem) throw;
      return nb::none();
    }
  }

  void learn(const Launcher& launcher, const nb::args& objects) {
    Views views;
    Key key;
    if (!read(objects, Extents::bucketed, views, key)) return;
    if (launchers_.size() == most_kinds) launchers_.clear();
    launchers_[std::string(key.bytes())] = std::make_shared<Launcher>(launcher);
  }

  std::optional<Launcher> find(const nb::args& objects) const {
    Views views;
    Key key;
    if (!read(objects, Extents::bucketed, views, key)) return std::nullopt;
    const auto found = launchers_.find(key.bytes());
    return found == launchers_.end() ? std::nullopt : std::optional(*found->second);
  }

  /// Keeps what Python's checks made of a call, for those that cannot launch from here, as in training. If
  /// that is callable, `call` hands it the tensors of such a call that needs a gradient.
  void remember(nb::object checked, const nb::args& objects) {
    Views views;
    Key key;
    if (!read(objects, Extents::exact, views, key)) return;
    if (checked_.size() == most_kinds) checked_.clear();
    has_callables_ |= PyCallable_Check(checked.ptr()) != 0;
    checked_[std::string(key.bytes())] = std::move(checked);
  }

  nb::object recall(const nb::args& objects) const {
    Views views;
    Key key;
    if (!read(objects, Extents::exact, views, key)) return nb::none();
    const auto found = checked_.find(key.bytes());
    return found == checked_.end() ? nb::none() : found->second;
  }

 private:
  static constexpr std::size_t most_kinds = 1 << 12;
  enum class Extents { exact, bucketed };

  struct Hash : std::hash<std::string_view> {
    using is_transparent = void;
  };

  bool needs_gradient(const nb::args& objects) const {
    for (std::size_t i = 0; i < std::min(objects.size(), is_bucketed_.size()); ++i) {
      if (torch_.requires_gradient(objects[i])) return true;
    }
    return false;
  }

  nb::object record(const nb::args& objects) const {
    const nb::object known = has_callables_ ? recall(objects) : nb::none();
    if (PyCallable_Check(known.ptr()) == 0) return nb::none();
    PyObject* const output =
        PyObject_Vectorcall(known.ptr(), PySequence_Fast_ITEMS(objects.ptr()), is_bucketed_.size(), nullptr);
    if (output == nullptr) throw nb::python_error();
    return nb::steal(output);
  }

  bool read(const nb::args& objects, Extents extents, Views& views, Key& key) const {
    for (std::size_t i = 0; i < objects.size(); ++i) {
      const nb::handle object = objects[i];
      const bool has_key =
          i >= is_bucketed_.size() || object.is_none()
              ? key.add_option(object.ptr())
              : key.add_tensor(torch_, object, extents == Extents::bucketed && is_bucketed_[i], views.at(i));
      if (!has_key) return false;
    }
    return true;
  }

  Torch torch_;
  std::vector<bool> is_bucketed_;
  std::unordered_map<std::string, std::shared_ptr<const Launcher>, Hash, std::equal_to<>> launchers_;
  std::unordered_map<std::string, nb::object, Hash, std::equal_to<>> checked_;
  bool has_callables_ = false;
};

}  // namespace

void bind_torch_calls(nb::module_& module) {
  nb::class_<Torch>(module, "Torch")
      .def(nb::init<nb::object, nb::object, nb::object, nb::object, bool, nb::object, nb::object>(),
           nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none());
  nb::class_<Launcher>(module, "Launcher")
      .def(nb::init<const Torch&, PlanOnGpu, bool, const std::vector<nb::tuple>&>())
      .def("call", &Launcher::call);
  nb::class_<CallTable>(module, "CallTable")
      .def(nb::init<const Torch&, std::vector<bool>>())
      .def("call", &CallTable::call)
      .def("learn", &CallTable::learn)
      .def("find", &CallTable::find)
      .def("remember", &CallTable::remember)
      .def("recall", &CallTable::recall);
}

}  // namespace kstamp::python
