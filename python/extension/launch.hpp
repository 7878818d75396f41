// Calling into the library with Python's tensors, on a runtime's GPU.
#pragma once

#include <span>

#include "python/extension/gpu.hpp"
#include "python/extension/views.hpp"

namespace kstamp::python {

template <class Work>
auto without_gil(std::optional<int> gpu, const Work& work) {
  const nb::gil_scoped_release released;
  const GpuScope scope(gpu);
  return work();
}

/// Reads one of `objects` for each of `arguments`, and the memory that is `lent`. Then calls `launch` with
/// the stream, that memory and the tensors, on the GPU and without the GIL.
template <class Launch>
auto with_tensors(std::optional<int> gpu, std::span<const Argument> arguments, const nb::list& objects,
                  std::string_view lent_name, nb::handle lent, std::optional<std::uintptr_t> stream,
                  const Launch& launch) {
  LaunchTensors reader(objects, stream, gpu);
  std::vector<Tensor> tensors(arguments.size());
  std::vector<nb::object> owners;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    View view = reader.read(objects[i], arguments[i].name);
    tensors[i] = to_argument(view, arguments[i]);
    if (view.owner.is_valid()) owners.push_back(std::move(view.owner));
  }
  const View scratch = lent.is_none() ? View{} : reader.read(lent, lent_name);
  const Workspace workspace = lent.is_none() ? Workspace{} : to_workspace(scratch, lent_name);
  return without_gil(gpu, [&] {
    reader.wait_for_producers();
    return launch(reader.stream(), workspace, std::span<const Tensor>(tensors));
  });
}

}  // namespace kstamp::python
