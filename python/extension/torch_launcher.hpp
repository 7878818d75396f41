// One launch for `kstamp.torch`: allocating the outputs and the workspace, and running the plan.
#pragma once

#include "plan/signature.hpp"
#include "python/extension/gpu.hpp"
#include "python/extension/torch.hpp"

namespace kstamp::python {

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

  /// `first` is the tensor of the first view. Two outputs come as a tuple.
  nb::object launch(nb::handle first, std::span<const View> views) const {
    std::array<Tensor, max_call_tensors> tensors;
    std::size_t used = 0;
    for (const View& view : views) {
      if (view.has_dtype) tensors[used++] = in_plan_order(view.tensor);
    }
    std::array<nb::object, 2> results;
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      const Output& output = outputs_[i];
      Dims shape = output.shape;
      if (output.counted >= 0)
        shape[0] = views[static_cast<std::size_t>(output.counted)].tensor.shape[0] - output.surplus;
      results.at(i) = torch_.allocate(first, gpu_, shape, output.strides, output.dtype);
      tensors.at(used++) = in_plan_order(torch_.read(results[i]).tensor);
    }

    // PyTorch's allocator hands this out again only to later work on the same stream.
    nb::object scratch;
    Workspace workspace{.bytes = plan_.workspace_size()};
    if (workspace.bytes > 0) {
      const i64 elements = ceil_div(workspace.bytes, size_of(views[0].tensor.dtype));
      scratch = torch_.allocate(first, gpu_, {elements}, nb::make_tuple(1));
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
    return launch(objects[0], std::span(views).first(objects.size()));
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

}  // namespace kstamp::python
