// The backward pass of a bare convolution, for kinds that Python has run before. Autograd's thread wakes with
// cold caches, where a few lines of Python cost as much as a launch.
#include <nanobind/stl/optional.h>

#include "python/extension/torch_key.hpp"
#include "python/extension/torch_launcher.hpp"

namespace kstamp::python {
namespace {

/// The backward passes of one kind of forward call. The GIL guards it.
class ConvBackward {
 public:
  /// What each of `settings` returns is part of a pass's kind.
  ConvBackward(const Torch& torch, nb::tuple settings) : torch_(torch), settings_(std::move(settings)) {}

  /// Each launcher is None if its gradient is not needed.
  void learn(std::optional<Launcher> for_input, std::optional<Launcher> for_weight, nb::handle gradient,
             const nb::tuple& saved, nb::handle needed) {
    Operands views;
    Key key;
    if (!read(gradient, saved, needed, views, key)) return;
    if (passes_.size() == most_kinds) passes_.clear();
    passes_.push_back(std::make_shared<const Pass>(
        Pass{std::string(key.bytes()), std::move(for_input), std::move(for_weight)}));
  }

  /// The gradients of the input and the weight; nothing for a new kind of pass.
  std::optional<std::array<nb::object, 2>> run(nb::handle gradient, const nb::tuple& saved,
                                               nb::handle needed) const {
    Operands views;
    Key key;
    if (!read(gradient, saved, needed, views, key)) return std::nullopt;
    // A copy, since another thread may clear the list during a launch.
    std::shared_ptr<const Pass> pass;
    for (const auto& each : passes_) {
      if (each->key == key.bytes()) pass = each;
    }
    if (!pass) return std::nullopt;
    return std::array{
        pass->for_input ? pass->for_input->launch(gradient, std::span(views).last(2)) : nb::none(),
        pass->for_weight ? pass->for_weight->launch(saved[0], std::span(views).first(2)) : nb::none()};
  }

 private:
  static constexpr std::size_t most_kinds = 8;
  using Operands = std::array<View, 3>;  ///< The input, the output's gradient and the weight.

  struct Pass {
    std::string key;
    std::optional<Launcher> for_input, for_weight;
  };

  bool read(nb::handle gradient, const nb::tuple& saved, nb::handle needed, Operands& views, Key& key) const {
    for (const nb::handle setting : settings_) {
      if (!key.add_option(setting().ptr())) return false;
    }
    return key.add_option(needed.ptr()) && key.add_tensor(torch_, saved[0], false, views[0]) &&
           key.add_tensor(torch_, gradient, false, views[1]) &&
           key.add_tensor(torch_, saved[1], false, views[2]);
  }

  Torch torch_;
  nb::tuple settings_;
  std::vector<std::shared_ptr<const Pass>> passes_;
};

/// The `apply` method of the convolution's autograd node, which has the attribute `passes`. A hook may unpack
/// a saved tensor only once, so `in_python(node, gradient, saved)` is given them.
nb::object conv_backward_method(nb::object in_python, nb::object sum_by_channel) {
  const nb::object apply = nb::cpp_function(
      [in_python = in_python.release(), sum_by_channel = sum_by_channel.release()](
          nb::handle node, nb::handle gradient) -> nb::object {
        static const nb::handle passes = PyUnicode_InternFromString("passes");
        static const nb::handle saved_tensors = PyUnicode_InternFromString("saved_tensors");
        static const nb::handle needs_input_grad = PyUnicode_InternFromString("needs_input_grad");
        const auto saved = nb::cast<nb::tuple>(nb::getattr(node, saved_tensors));
        const nb::object needed = nb::getattr(node, needs_input_grad);
        const auto known =
            nb::cast<const ConvBackward&>(nb::getattr(node, passes)).run(gradient, saved, needed);
        if (!known) return in_python(node, gradient, saved);
        const nb::object for_bias = needed[2].ptr() == Py_True ? sum_by_channel(gradient) : nb::none();
        return nb::make_tuple((*known)[0], (*known)[1], for_bias, nb::none());
      },
      nb::arg(), nb::arg().none());
  return nb::steal(PyInstanceMethod_New(apply.ptr()));
}

}  // namespace

void bind_torch_backward(nb::module_& module) {
  nb::class_<ConvBackward>(module, "ConvBackward")
      .def(nb::init<const Torch&, nb::tuple>())
      .def("learn", &ConvBackward::learn, nb::arg().none(), nb::arg().none(), nb::arg(), nb::arg(),
           nb::arg());
  module.def("conv_backward_method", conv_backward_method);
}

}  // namespace kstamp::python
