// The C functions of a user's own kernel.
#include <cstring>

#include "api/c/tensors.hpp"
#include "api/workload/row.hpp"
#include "ops/custom/select.hpp"
#include "ops/custom/state.hpp"
#include "plan/setting.hpp"

namespace kstamp::c {
namespace {

LaunchGeometry read_geometry(const kstamp_geometry* theirs) {
  const kstamp_geometry given = read_struct(theirs, "geometry");
  const auto extents = [](const std::int64_t* three) { return Size3(three[0], three[1], three[2]); };
  // Zeroing the struct and setting only the first extent would otherwise launch nothing, with no word.
  if (given.grid[0] != 0 && (given.grid[1] == 0 || given.grid[2] == 0))
    fail(ErrorKind::invalid_problem, "grid[1] or grid[2] is 0. An extent that is not used must be 1.");
  const bool has_cluster = given.cluster[0] != 0 || given.cluster[1] != 0 || given.cluster[2] != 0;
  return {extents(given.grid),    extents(given.block),
          given.shared_bytes,     has_cluster ? extents(given.cluster) : Size3(),
          given.cooperative != 0, given.dependent != 0};
}

std::span<std::byte> host_bytes(const void* data, std::size_t bytes) {
  return {static_cast<std::byte*>(const_cast<void*>(bytes == 0 ? data : not_null(data, "data"))), bytes};
}

}  // namespace
}  // namespace kstamp::c

using namespace kstamp;

kstamp_status kstamp_kernel_create(const kstamp_runtime* runtime, const char* json, const char* source,
                                   kstamp_kernel** kernels, size_t kernel_count, char** message) {
  return c::guarded(message, [&] {
    std::fill_n(c::not_null(kernels, "kernels"), kernel_count, nullptr);
    const Runtime& opened = c::open(runtime, "runtime").runtime;
    detail::custom::RowReader reader(source != nullptr ? std::optional<std::string>(source) : std::nullopt);
    const std::vector<CustomKernel> selected =
        detail::custom::select_all(opened, detail::parse_problem(c::not_null(json, "json"), reader));
    if (selected.size() != kernel_count)
      fail(ErrorKind::invalid_problem, "kernel_count is {}, but the row has {} entries", kernel_count,
           selected.size());
    std::vector<std::unique_ptr<kstamp_kernel>> made;
    made.reserve(selected.size());
    for (const CustomKernel& kernel : selected) {
      made.push_back(std::make_unique<kstamp_kernel>(
          kstamp_kernel{.kernel = kernel, .constants = tuning::to_json(kernel.constants().values())}));
    }
    for (std::size_t i = 0; i < made.size(); ++i) kernels[i] = made[i].release();
  });
}

void kstamp_kernel_destroy(kstamp_kernel* kernel) { c::destroy(kernel); }

kstamp_status kstamp_kernel_get_info(const kstamp_kernel* kernel, kstamp_kernel_info* info, char** message) {
  return c::guarded(message, [&] {
    const kstamp_kernel& opened = c::open(kernel, "kernel");
    const KernelInfo& known = opened.kernel.info();
    c::write_struct(info,
                    {.struct_size = sizeof *info,
                     .constants = opened.constants.c_str(),
                     .parameter_count = opened.kernel.parameter_sizes().size(),
                     .max_threads = known.threads,
                     .registers = known.registers,
                     .shared_bytes = known.shared_bytes,
                     .spill_bytes = known.spill_bytes,
                     .is_tuned = opened.kernel.is_tuned()},
                    "info");
  });
}

kstamp_status kstamp_kernel_get_constant(const kstamp_kernel* kernel, const char* name, int64_t* value,
                                         char** message) {
  return c::guarded(message, [&] {
    *c::not_null(value, "value") =
        c::open(kernel, "kernel").kernel.constants().integer(c::not_null(name, "name"));
  });
}

kstamp_status kstamp_kernel_get_geometry(const kstamp_kernel* kernel, kstamp_geometry* geometry,
                                         char** message) {
  return c::guarded(message, [&] {
    const auto& [grid, block, shared_bytes, cluster, cooperative, dependent] =
        c::open(kernel, "kernel").kernel.geometry();
    c::write_struct(geometry,
                    {sizeof *geometry,
                     {grid.x, grid.y, grid.z},
                     {block.x, block.y, block.z},
                     {cluster.x, cluster.y, cluster.z},
                     shared_bytes,
                     cooperative,
                     dependent},
                    "geometry");
  });
}

kstamp_status kstamp_kernel_launch(const kstamp_kernel* kernel, void* stream, const kstamp_geometry* geometry,
                                   const void* const* values, const size_t* sizes, size_t count,
                                   char** message) {
  return c::guarded(message, [&] {
    const CustomKernel& opened = c::open(kernel, "kernel").kernel;
    std::array<KernelArgument, detail::custom::max_parameters> arguments;
    if (count > arguments.size())
      fail(ErrorKind::invalid_problem, "count is {}, but a kernel has at most {} parameters", count,
           arguments.size());
    for (std::size_t i = 0; i < count; ++i)
      arguments[i] = {c::not_null(values, "values")[i], c::not_null(sizes, "sizes")[i]};
    opened.launch_list(static_cast<Stream>(stream),
                       geometry != nullptr ? c::read_geometry(geometry) : opened.geometry(),
                       std::span(arguments).first(count));
  });
}

kstamp_status kstamp_kernel_get_occupancy(const kstamp_kernel* kernel, const kstamp_geometry* geometry,
                                          int32_t* blocks_per_sm, int32_t* sm_count, char** message) {
  return c::guarded(message, [&] {
    const CustomKernel& opened = c::open(kernel, "kernel").kernel;
    *c::not_null(blocks_per_sm, "blocks_per_sm") = opened.blocks_per_sm(c::read_geometry(geometry));
    if (sm_count != nullptr) *sm_count = detail::custom::Access::state(opened).runtime.target.sm_count;
  });
}

kstamp_status kstamp_kernel_set_variable(const kstamp_kernel* kernel, void* stream, const char* name,
                                         const void* data, size_t bytes, char** message) {
  return c::guarded(message, [&] {
    c::open(kernel, "kernel")
        .kernel.set_bytes(static_cast<Stream>(stream), c::not_null(name, "name"), c::host_bytes(data, bytes));
  });
}

kstamp_status kstamp_kernel_get_variable(const kstamp_kernel* kernel, void* stream, const char* name,
                                         void* data, size_t bytes, char** message) {
  return c::guarded(message, [&] {
    c::open(kernel, "kernel")
        .kernel.get_bytes(static_cast<Stream>(stream), c::not_null(name, "name"), c::host_bytes(data, bytes));
  });
}

kstamp_status kstamp_tensor_map_encode(const kstamp_runtime* runtime, const kstamp_tensor* tensor,
                                       const int64_t* box, int32_t swizzle_bytes, void* map, char** message) {
  return c::guarded(message, [&] {
    const Tensor given = c::read_tensor(tensor, 0, "tensor");
    const Dims extents = c::read_shape(static_cast<std::int32_t>(given.shape.size()), box, "box");
    const TensorMap made =
        make_tensor_map(c::open(runtime, "runtime").runtime, given, {extents, swizzle_bytes});
    static_assert(sizeof made == KSTAMP_TENSOR_MAP_BYTES);
    std::memcpy(c::not_null(map, "map"), &made, sizeof made);
  });
}
