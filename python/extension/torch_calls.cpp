// The work of one `kstamp.torch` call: reading the tensors, finding the plan, allocating and launching.
// Python checks a call of a new kind and makes its plan; a table then serves every call of that kind from
// here.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include <bit>
#include <cstring>
#include <unordered_map>

#include "base/text.hpp"
#include "plan/signature.hpp"
#include "python/extension/gpu.hpp"
#include "python/extension/torch.hpp"

namespace kstamp::python {
namespace {

/// No function of `kstamp.torch` takes more. Every call clears arrays of this size.
constexpr std::size_t max_call_tensors = 8;

using Views = std::array<View, max_call_tensors>;

/// A tensor that each launch allocates.
struct Output {
  /// From (shape, strides, dtype, counted, surplus).
  explicit Output(const nb::tuple& fields)
      : strides(fields[1]),
        dtype(fields[2]),
        counted(nb::cast<int>(fields[3])),
        surplus(nb::cast<std::int64_t>(fields[4])) {
    for (const nb::handle extent : fields[0]) shape.push_back(nb::cast<std::int64_t>(extent));
  }

  Dims shape;
  nb::object strides;
  nb::object dtype;  ///< None for the first tensor's.
  int counted;       ///< Unless it is negative, the first extent is that of this tensor, less `surplus`.
  std::int64_t surplus;
};

/// A plan whose arguments are the call's tensors that are not None, in order, and then one or two new
/// outputs.
class Launcher {
 public:
  Launcher(const Torch& torch, PlanOnGpu plan, bool channels_last, const std::vector<nb::tuple>& outputs)
      : torch_(torch),
        plan_(std::move(plan.plan)),
        gpu_(plan.gpu.value()),
        channels_last_(channels_last),
        outputs_(outputs.begin(), outputs.end()) {}

  /// Two outputs come as a tuple.
  nb::object launch(const nb::args& objects, const Views& views, std::size_t count) const {
    std::array<Tensor, max_call_tensors> tensors;
    std::size_t used = 0;
    for (std::size_t i = 0; i < count; ++i) {
      if (views[i].has_dtype) tensors[used++] = in_plan_order(views[i].tensor);
    }
    std::array<nb::object, 2> results;
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      const Output& output = outputs_[i];
      Dims shape = output.shape;
      if (output.counted >= 0)
        shape[0] = views[static_cast<std::size_t>(output.counted)].tensor.shape[0] - output.surplus;
      results.at(i) = torch_.allocate(objects[0], gpu_, shape, output.strides, output.dtype);
      tensors.at(used++) = in_plan_order(torch_.read(results[i]).tensor);
    }

    // PyTorch's allocator hands this out again only to later work on the same stream.
    nb::object scratch;
    Workspace workspace{.bytes = plan_.workspace_size()};
    if (workspace.bytes > 0) {
      const i64 elements = ceil_div(workspace.bytes, size_of(views[0].tensor.dtype));
      scratch = torch_.allocate(objects[0], gpu_, {elements}, nb::make_tuple(1));
      workspace.data = const_cast<void*>(torch_.read(scratch).tensor.data);
    }

    const Stream stream = torch_.stream(gpu_);
    {
      const nb::gil_scoped_release released;
      const GpuScope scope(gpu_);
      plan_.run(stream, workspace, std::span(tensors).first(used));
    }
    if (outputs_.size() == 1) return results[0];
    return nb::make_tuple(results[0], results[1]);
  }

  nb::object call(const nb::args& objects) const {
    Views views;
    for (std::size_t i = 0; i < objects.size(); ++i) {
      if (!objects[i].is_none()) views.at(i) = torch_.read(objects[i]);
    }
    return launch(objects, views, objects.size());
  }

 private:
  Tensor in_plan_order(Tensor tensor) const {
    for (std::size_t axis = 2; channels_last_ && axis < tensor.shape.size(); ++axis) {
      std::swap(tensor.shape[axis - 1], tensor.shape[axis]);
      std::swap(tensor.strides[axis - 1], tensor.strides[axis]);
    }
    return tensor;
  }

  Torch torch_;
  Plan plan_;
  int gpu_;
  bool channels_last_;
  std::vector<Output> outputs_;
};

/// All of a call that its plan and its checks depend on. Each `add` is false for what has no key.
class Key {
 public:
  std::string_view bytes() const { return {bytes_.data(), size_}; }

  bool add_tensor(const View& view, bool is_bucketed) {
    constexpr std::uintptr_t widest_access = 16;
    const Tensor& tensor = view.tensor;
    const int alignment = std::countr_zero(reinterpret_cast<std::uintptr_t>(tensor.data) | widest_access);
    const std::array<int, 5> kind{static_cast<int>(tensor.dtype), view.device.device_type,
                                  view.device.device_id, alignment, static_cast<int>(tensor.shape.size())};
    Dims shape = tensor.shape;
    if (is_bucketed && !shape.empty() && shape[0] > 0)
      shape[0] = static_cast<i64>(std::bit_ceil(static_cast<std::uint64_t>(shape[0])));
    return view.has_dtype && add('T', kind) && add('s', shape.begin(), shape.size() * sizeof(i64)) &&
           add('p', tensor.strides.begin(), shape.size() * sizeof(i64));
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
      return launcher->launch(objects, views, is_bucketed_.size());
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

  bool read(const nb::args& objects, Extents extents, Views& views, Key& key) const try {
    for (std::size_t i = 0; i < objects.size(); ++i) {
      const nb::handle object = objects[i];
      if (i >= is_bucketed_.size() || object.is_none()) {
        if (!key.add_option(object.ptr())) return false;
        continue;
      }
      if (!torch_.is_plain(object)) return false;
      views.at(i) = torch_.read(object);
      // Autograd makes zeros that lie in no memory.
      if (views[i].tensor.data == nullptr && detail::element_count(views[i].tensor.shape) > 0) return false;
      if (!key.add_tensor(views[i], extents == Extents::bucketed && is_bucketed_[i])) return false;
    }
    return true;
  } catch (const nb::python_error& error) {
    // A tensor with no memory of its own: sparse, nested, quantized, or inside vmap.
    if (!error.matches(PyExc_Exception)) throw;
    return false;
  } catch (const Error&) {
    return false;  // Too many axes.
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
