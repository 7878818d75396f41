// Reading other libraries' tensors through DLPack, with no copy.
#pragma once

#include <dlpack/dlpack.h>
#include <nanobind/nanobind.h>

#include <optional>
#include <string_view>
#include <vector>

#include "kstamp/plan.hpp"

namespace kstamp::python {

namespace nb = nanobind;

struct View {
  Tensor tensor{};  ///< With strides. Its `dtype` means nothing unless `has_dtype`.
  bool has_dtype = false;
  DLDataType type{};
  DLDevice device{kDLCPU, 0};
  bool is_read_only = false;
  nb::object owner{};  ///< The capsule, where there is one.
};

/// Throws past `Dims::max_rank` axes.
View to_view(const DLTensor& tensor);

/// Both throw for a tensor that cannot serve as that.
Workspace to_workspace(const View& view, std::string_view name);
Tensor to_argument(const View& view, const Argument& argument);

/// The C functions of a tensor type, where it has them.
const DLPackExchangeAPI* exchange_of(nb::handle type);

/// A stream's handle as Python holds it.
Stream to_stream(std::uintptr_t handle);

/// The tensor in `object`, for its layout alone.
View view_of(nb::handle object, std::string_view name);

/// Reads the tensors of one launch, and makes the launch's stream wait for the work that their libraries have
/// queued.
class LaunchTensors {
 public:
  /// With no `stream`, takes the current one of the first library among `objects` that tells it, else the
  /// default stream. `gpu` is none for a named target.
  LaunchTensors(nb::handle objects, std::optional<std::uintptr_t> stream, std::optional<int> gpu);

  Stream stream() const { return stream_; }
  /// Throws, with `name`, unless the tensor is in the memory of the GPU.
  View read(nb::handle object, std::string_view name);
  /// Call it after the last `read`, with the GPU current. It needs no GIL.
  void wait_for_producers() const;

 private:
  std::optional<int> gpu_;
  Stream stream_;
  /// The other streams that are current in libraries with an exchange API, which orders nothing by itself.
  std::vector<Stream> producers_;
};

}  // namespace kstamp::python
