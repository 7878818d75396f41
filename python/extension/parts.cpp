// One call of a part of a compiled PyTorch graph: reading the tensors, finding the plan, allocating and
// launching. Python makes the plan for a call of a new kind.
#include <nanobind/stl/shared_ptr.h>

#include <bit>
#include <list>

#include "api/network/executor.hpp"
#include "plan/call.hpp"
#include "python/extension/graph.hpp"
#include "python/extension/launch.hpp"
#include "python/extension/torch.hpp"

namespace kstamp::python {
namespace {

/// A graph, compiled for one set of sizes, strides and alignments.
class PartPlan {
 public:
  /// Each of `outputs` makes a new tensor, and `allocate` one of so many bytes.
  PartPlan(const Torch& torch, const RuntimeOnGpu& on_gpu, const GraphBuilder& builder,
           const graph::Options& options, std::vector<nb::object> outputs, nb::object allocate)
      : torch_(torch),
        gpu_(on_gpu.gpu.value()),
        executor_(without_gil(
            gpu_, [&] { return detail::compile_network(on_gpu.runtime, builder.graph, options); })),
        outputs_(std::move(outputs)),
        allocate_(std::move(allocate)) {}

  std::vector<Tensor> read(const nb::tuple& objects) const {
    std::vector<Tensor> tensors;
    for (const nb::handle object : objects) tensors.push_back(torch_.read(object).tensor);
    return tensors;
  }

  void prepare(const nb::tuple& objects) {
    const graph::MemoryPlan& memory = executor_.compiled().memory;
    const std::vector<Tensor> tensors = read(objects);
    std::byte* const prepared = allocate(memory.prepared_bytes, prepared_);
    nb::object owner;
    std::byte* const temporary = allocate(memory.temporary_bytes, owner);
    const Stream stream = torch_.stream(gpu_);
    without_gil(gpu_, [&] { executor_.prepare(stream, prepared, temporary, tensors); });
  }

  /// `tensors` has the inputs.
  nb::tuple launch(std::vector<Tensor>& tensors) {
    nb::list results;
    for (const nb::object& make : outputs_) {
      const nb::object result = make();
      tensors.push_back(torch_.read(result).tensor);
      results.append(result);
    }
    // PyTorch's allocator hands this out again only to later work on the same stream.
    nb::object owner;
    std::byte* const workspace = allocate(executor_.compiled().memory.workspace_bytes, owner);
    const Stream stream = torch_.stream(gpu_);
    without_gil(gpu_, [&] { executor_.run(stream, workspace, tensors); });
    return nb::tuple(results);
  }

 private:
  std::byte* allocate(std::size_t bytes, nb::object& owner) const {
    if (bytes == 0) return nullptr;
    const std::size_t lent = detail::with_room_to_align(bytes);
    owner = allocate_(lent);
    return detail::aligned_start("memory", {const_cast<void*>(torch_.read(owner).tensor.data), lent}, lent);
  }

  Torch torch_;
  int gpu_;
  detail::Executor executor_;
  std::vector<nb::object> outputs_;
  nb::object allocate_;
  nb::object prepared_;
};

/// A part's plans by kind of call, the latest first. The GIL guards the table.
class PartTable {
 public:
  /// The tensors at `keyed_addresses` are frozen weights, so a plan serves only those very tensors.
  PartTable(const Torch& torch, std::size_t most_plans, std::vector<std::size_t> keyed_addresses)
      : torch_(torch), most_plans_(most_plans), keyed_addresses_(std::move(keyed_addresses)) {}

  std::size_t size() const { return entries_.size(); }

  /// `numbers` are the sizes and settings that the tensors do not show. It gives None for a new kind of call.
  nb::object call(const nb::tuple& numbers, const nb::tuple& objects) {
    std::vector<Tensor> tensors;
    const std::vector<i64> key = read(numbers, objects, tensors);
    const auto found = std::ranges::find(entries_, key, &Entry::key);
    if (found == entries_.end()) return nb::none();
    entries_.splice(entries_.begin(), entries_, found);
    // Another thread may drop the entry during the launch.
    const std::shared_ptr<PartPlan> plan = found->plan;
    return plan->launch(tensors);
  }

  void learn(std::shared_ptr<PartPlan> plan, const nb::tuple& numbers, const nb::tuple& objects) {
    std::vector<Tensor> tensors;
    entries_.push_front({read(numbers, objects, tensors), std::move(plan)});
    if (entries_.size() <= most_plans_) return;
    // Freeing a plan may run Python, and with it other threads, so the list must be whole by then.
    const Entry oldest = std::move(entries_.back());
    entries_.pop_back();
  }

 private:
  struct Entry {
    std::vector<i64> key;
    std::shared_ptr<PartPlan> plan;
  };

  /// The key. `tensors` gets the addresses alone, since a plan knows the rest.
  std::vector<i64> read(const nb::tuple& numbers, const nb::tuple& objects,
                        std::vector<Tensor>& tensors) const {
    constexpr std::uintptr_t widest_access = 16;
    std::vector<i64> key;
    key.reserve(12 * objects.size());
    tensors.reserve(objects.size() + 4);
    for (const nb::handle number : numbers) key.push_back(nb::cast<i64>(number));
    const auto add = [&](const DLTensor& tensor) {
      const void* const data = static_cast<std::byte*>(tensor.data) + tensor.byte_offset;
      tensors.emplace_back().data = data;
      const int alignment = std::countr_zero(reinterpret_cast<std::uintptr_t>(data) | widest_access);
      key.push_back(alignment | tensor.dtype.code << 4 | tensor.dtype.bits << 12 |
                    i64{tensor.device.device_type} << 20 | i64{tensor.device.device_id} << 28 |
                    i64{tensor.ndim} << 44);
      for (int axis = 0; axis < tensor.ndim; ++axis) {
        key.push_back(tensor.shape[axis]);
        key.push_back(tensor.strides == nullptr ? -1 : tensor.strides[axis]);
      }
    };
    for (const nb::handle object : objects) {
      torch_.inspect(object, add);
      key.push_back(torch_.is_plain(object) ? reinterpret_cast<i64>(object.type().ptr()) : 0);
    }
    for (const std::size_t place : keyed_addresses_)
      key.push_back(reinterpret_cast<i64>(tensors.at(place).data));
    return key;
  }

  Torch torch_;
  std::size_t most_plans_;
  std::vector<std::size_t> keyed_addresses_;
  std::list<Entry> entries_;
};

}  // namespace

void bind_parts(nb::module_& module) {
  nb::class_<PartPlan>(module, "PartPlan")
      .def(nb::init<const Torch&, const RuntimeOnGpu&, const GraphBuilder&, const graph::Options&,
                    std::vector<nb::object>, nb::object>())
      .def("prepare", &PartPlan::prepare)
      .def("call", [](PartPlan& plan, const nb::tuple& objects) {
        std::vector<Tensor> tensors = plan.read(objects);
        return plan.launch(tensors);
      });
  nb::class_<PartTable>(module, "PartTable")
      .def(nb::init<const Torch&, std::size_t, std::vector<std::size_t>>())
      .def("__len__", &PartTable::size)
      .def("call", &PartTable::call)
      .def("learn", &PartTable::learn);
}

}  // namespace kstamp::python
