// The work for each tensor of a `kstamp.torch` call that has any number of them, as one of many tables has.
#include <bit>

#include "python/extension/launch.hpp"
#include "python/extension/torch.hpp"

namespace kstamp::python {
namespace {

/// All that a plan depends on, but for the tensors' first extents.
nb::bytes kind_of(const Torch& torch, const nb::list& objects) {
  constexpr std::uintptr_t widest_access = 16;
  std::vector<std::int64_t> key;
  key.reserve(8 * objects.size());
  for (const nb::handle object : objects) {
    const View view = torch.read(object);
    const Tensor& tensor = view.tensor;
    const int alignment = std::countr_zero(reinterpret_cast<std::uintptr_t>(tensor.data) | widest_access);
    key.insert(key.end(), {view.device.device_type, view.device.device_id,
                           view.type.code << 8 | view.type.bits, alignment, std::ssize(tensor.shape)});
    if (!tensor.shape.empty()) key.insert(key.end(), tensor.shape.begin() + 1, tensor.shape.end());
    // A plan for a dense vector takes a short one of any stride.
    if (tensor.shape.size() == 1 && tensor.shape[0] <= 1) {
      key.push_back(1);
    } else {
      key.insert(key.end(), tensor.strides.begin(), tensor.strides.end());
    }
  }
  return nb::bytes(key.data(), key.size() * sizeof key[0]);
}

/// On the current stream, with a workspace from PyTorch's allocator.
void launch_list(const Torch& torch, const PlanOnGpu& on_gpu, const nb::list& objects) {
  std::vector<Tensor> tensors;
  tensors.reserve(objects.size());
  for (const nb::handle object : objects) tensors.push_back(torch.read(object).tensor);

  // The allocator hands this out again only to later work on the same stream.
  nb::object scratch;
  Workspace workspace{.bytes = on_gpu.plan.workspace_size()};
  if (workspace.bytes > 0) {
    const auto elements = static_cast<std::int64_t>(workspace.bytes / size_of(tensors.at(0).dtype) + 1);
    scratch = torch.allocate(objects[0], on_gpu.gpu.value(), {elements}, nb::make_tuple(1));
    workspace.data = const_cast<void*>(torch.read(scratch).tensor.data);
  }
  const Stream stream = torch.stream(on_gpu.gpu.value());
  without_gil(on_gpu.gpu, [&] { on_gpu.plan.run(stream, workspace, tensors); });
}

}  // namespace

void bind_torch_lists(nb::module_& module) {
  module.def("kind_of", kind_of);
  module.def("launch_list", launch_list);
}

}  // namespace kstamp::python
