// Loading a user's kernel, and checked launches.
#include <algorithm>

#include "base/integer.hpp"
#include "base/text.hpp"
#include "ops/custom/row.hpp"
#include "ops/custom/state.hpp"
#include "plan/capture.hpp"
#include "plan/signature.hpp"

namespace kstamp {
namespace detail::custom {
namespace {

constexpr i64 max_cluster_blocks = 8;

using ParameterKind = jit::Parameter::Kind;

bool is_within(const Size3& size, i64 least, const Size3& most) {
  return std::min({size.x, size.y, size.z}) >= least && size.x <= most.x && size.y <= most.y &&
         size.z <= most.z;
}

i64 count_of(const Size3& size) { return size.x * size.y * size.z; }
std::string words_of(const Size3& size) { return text("{} x {} x {}", size.x, size.y, size.z); }

jit::Dim3 dim3_of(const Size3& size) {
  return {static_cast<std::uint32_t>(size.x), static_cast<std::uint32_t>(size.y),
          static_cast<std::uint32_t>(size.z)};
}

jit::LaunchShape shape_of(const LaunchGeometry& geometry) {
  return {dim3_of(geometry.block), static_cast<std::uint32_t>(geometry.shared_bytes),
          dim3_of(geometry.cluster), geometry.dependent, geometry.cooperative};
}

ParameterKind kind_of(const KernelArgument& argument) {
  if (argument.kind == KernelArgument::Kind::opaque) return ParameterKind::bytes;
  return argument.kind == KernelArgument::Kind::floating ? ParameterKind::floating : ParameterKind::integer;
}

bool fits(const KernelArgument& argument, const jit::Parameter& parameter) {
  const ParameterKind kind = kind_of(argument);
  return argument.value != nullptr && argument.bytes == parameter.bytes &&
         (kind == parameter.kind || kind == ParameterKind::bytes || parameter.kind == ParameterKind::bytes);
}

std::string words_of(const jit::Parameter& parameter) {
  const std::string_view kind = parameter.kind == ParameterKind::floating ? "a float"
                                : parameter.kind == ParameterKind::bytes  ? "a value"
                                : parameter.bytes == sizeof(void*)        ? "a pointer or integer"
                                                                          : "an integer";
  return text("{} of {} bytes", kind, parameter.bytes);
}

bool is_dense(const Tensor& tensor) {
  if (tensor.strides.empty() || std::ranges::count(tensor.shape, 0) > 0) return true;
  if (tensor.strides.size() != tensor.shape.size()) return false;
  const Dims dense = dense_strides(tensor.shape);
  for (std::size_t axis = 0; axis < dense.size(); ++axis) {
    if (tensor.shape[axis] != 1 && tensor.strides[axis] != dense[axis]) return false;
  }
  return true;
}

std::shared_ptr<const jit::Binary> launchable_binary(const RuntimeState& runtime,
                                                     const jit::KernelSpec& spec) {
  std::shared_ptr<const jit::Binary> binary = runtime.store->get(spec, runtime.target.architecture());
  if (binary->interface.parameters.size() > max_parameters) {
    fail(ErrorKind::unsupported,
         "{} has {} parameters, but kstamp launches at most {}. Put some in a struct.", spec.entry,
         binary->interface.parameters.size(), max_parameters);
  }
  return binary;
}

}  // namespace

LaunchLimits::LaunchLimits(const Target& target, const jit::Binary* binary)
    : shared_bytes(target.shared_per_block), has_clusters(target.compute_capability >= 90) {
  if (binary == nullptr) return;
  if (binary->interface.max_threads > 0) threads = std::min<i64>(threads, binary->interface.max_threads);
  shared_bytes -= binary->static_shared_bytes;
}

std::string LaunchLimits::rejection(const LaunchGeometry& geometry) const {
  static constexpr Size3 max_grid{max_int32, 65535, 65535};
  static constexpr Size3 max_block{1024, 1024, 64};
  const auto& [grid, block, shared, cluster, cooperative, dependent] = geometry;
  if (!is_within(grid, 0, max_grid))
    return text("the grid is {}, but must be within {}", words_of(grid), words_of(max_grid));
  if (!is_within(block, 1, max_block) || count_of(block) > threads) {
    return text("the block is {}, but must have 1 to {} threads{}, within {}", words_of(block), threads,
                threads < max_block.x ? " by __launch_bounds__" : "", words_of(max_block));
  }
  if (shared < 0 || shared > shared_bytes)
    return text("shared_bytes is {}, but must be 0 to {}", shared, shared_bytes);
  if (cluster.x == 1 && cluster.y == 1 && cluster.z == 1) return {};
  if (!has_clusters) return text("the cluster is {}, but clusters need sm_90 or later", words_of(cluster));
  if (!is_within(cluster, 1, {max_cluster_blocks, max_cluster_blocks, max_cluster_blocks}) ||
      count_of(cluster) > max_cluster_blocks)
    return text("the cluster is {}, but must have 1 to {} blocks", words_of(cluster), max_cluster_blocks);
  if (grid.x % cluster.x != 0 || grid.y % cluster.y != 0 || grid.z % cluster.z != 0)
    return text("the grid is {}, but must be a multiple of the cluster, {}", words_of(grid),
                words_of(cluster));
  return {};
}

KernelState::KernelState(RuntimeState on, jit::KernelSpec stamped, Constants values)
    : runtime(std::move(on)),
      spec(std::move(stamped)),
      constants(std::move(values)),
      binary(launchable_binary(runtime, spec)),
      variables(jit::variables_of(binary->cubin)),
      limits(runtime.target, binary.get()),
      // Each launch brings its own geometry, so any of them may want all the shared memory.
      kernel(runtime, spec, static_cast<std::uint32_t>(limits.shared_bytes), binary) {}

void KernelState::check(const LaunchGeometry& geometry, std::span<const KernelArgument> arguments) const {
  const std::span<const jit::Parameter> parameters = binary->interface.parameters;
  if (arguments.size() != parameters.size()) {
    fail(ErrorKind::invalid_problem, "{} takes {} arguments, but {} were given.", spec.entry,
         parameters.size(), arguments.size());
  }
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    if (const Tensor* tensor = arguments[i].tensor; tensor != nullptr && !is_dense(*tensor)) {
      fail(ErrorKind::invalid_problem,
           "argument {} of {} has the shape {} and the strides {}, but a kernel gets only its address. Make "
           "it "
           "contiguous. If the kernel follows those strides, pass tensor.data, or in Python "
           "kstamp.Address(tensor).",
           i + 1, spec.entry, to_string(tensor->shape), to_string(tensor->strides));
    }
    // One with no shape is a bare address, whose type was never set.
    if (const Tensor* tensor = arguments[i].tensor; tensor != nullptr && !tensor->shape.empty())
      check_elements(i, tensor->dtype);
    if (fits(arguments[i], parameters[i])) continue;
    fail(ErrorKind::invalid_problem,
         "argument {} of {} must be {}, but is {}. Give it the parameter's own type.", i + 1, spec.entry,
         words_of(parameters[i]),
         arguments[i].value == nullptr ? "missing"
                                       : words_of(jit::Parameter{kind_of(arguments[i]), arguments[i].bytes}));
  }
  if (const std::string rejection = limits.rejection(geometry); !rejection.empty())
    fail(ErrorKind::invalid_problem, "cannot launch {}: {}.", spec.entry, rejection);
}

void KernelState::check_elements(std::size_t place, DType given) const {
  const std::span<const jit::Parameter> parameters = binary->interface.parameters;
  const DType wanted = place < parameters.size() ? parameters[place].points_at.value_or(given) : given;
  if (wanted == given || is_integer(wanted) != is_integer(given)) return;
  fail(ErrorKind::invalid_problem, "argument {} of {} holds {}, but its parameter points at {}. Convert it.",
       place + 1, spec.entry, to_string(given), to_string(wanted));
}

void KernelState::launch(Stream stream, const LaunchGeometry& geometry,
                         std::span<const KernelArgument> arguments) const {
  check(geometry, arguments);
  attach_device(runtime, spec.entry);
  std::array<void*, max_parameters> values;
  for (std::size_t i = 0; i < arguments.size(); ++i) values[i] = const_cast<void*>(arguments[i].value);
  kernel.launch(dim3_of(geometry.grid), shape_of(geometry), values.data(), stream);
}

std::vector<std::shared_ptr<KernelState>> compile(const Runtime& runtime, const CustomTemplate& source,
                                                  const std::vector<std::string>& entries,
                                                  const Constants& constants) {
  const RuntimeState& state = detail::Access::state(runtime);
  const TemplateState& read = Access::state(source);
  jit::KernelSpec spec = spec_of(read.source, entries, constants);
  if (is_capturing() && read.path.empty()) {
    state.store->warn_once(
        "capture of " + read.source->main.name,
        text("KSTAMP_CAPTURE will lack {}, since a row can name only files. To warm it, compile it "
             "with a Runtime that has a named target.",
             read.source->main.name));
  } else if (is_capturing()) {
    capture_row(state, row_of(read, entries, constants));
  }
  std::vector<std::shared_ptr<KernelState>> kernels;
  for (const std::string& entry : entries) {
    spec.entry = entry;
    kernels.push_back(std::make_shared<KernelState>(state, spec, constants));
  }
  return kernels;
}

}  // namespace detail::custom

CustomKernel CustomKernel::compile(const Runtime& runtime, const CustomTemplate& source,
                                   const std::string& entry, const Constants& constants) {
  return compile_all(runtime, source, {entry}, constants).front();
}

std::vector<CustomKernel> CustomKernel::compile_all(const Runtime& runtime, const CustomTemplate& source,
                                                    const std::vector<std::string>& entries,
                                                    const Constants& constants) {
  std::vector<CustomKernel> kernels;
  for (auto& state : detail::custom::compile(runtime, source, entries, constants))
    kernels.push_back(CustomKernel(std::move(state)));
  return kernels;
}

const Constants& CustomKernel::constants() const { return state_->constants; }

const LaunchGeometry& CustomKernel::geometry() const {
  if (state_->geometry) return *state_->geometry;
  fail(ErrorKind::invalid_problem,
       "{} has no geometry of its own. It takes one from a row's \"grid\" or a descriptor's `geometry`.",
       state_->spec.entry);
}

bool CustomKernel::is_tuned() const { return state_->is_tuned; }
const KernelInfo& CustomKernel::info() const { return state_->kernel.info(); }
std::string CustomKernel::source() const { return jit::stamp(state_->spec); }
std::string CustomKernel::ptx() const {
  return jit::compile_ptx(state_->spec, state_->runtime.target.architecture());
}

std::string CustomKernel::cubin() const { return state_->binary->cubin; }

std::vector<std::size_t> CustomKernel::parameter_sizes() const {
  std::vector<std::size_t> sizes;
  for (const jit::Parameter& parameter : state_->binary->interface.parameters)
    sizes.push_back(parameter.bytes);
  return sizes;
}

int CustomKernel::blocks_per_sm(const LaunchGeometry& geometry) const {
  const LaunchGeometry block{.block = geometry.block, .shared_bytes = geometry.shared_bytes};
  if (const std::string rejection = state_->limits.rejection(block); !rejection.empty())
    fail(ErrorKind::invalid_problem, "cannot launch {}: {}.", state_->spec.entry, rejection);
  detail::attach_device(state_->runtime, state_->spec.entry);
  return state_->kernel.loaded().blocks_per_sm(detail::custom::shape_of(block));
}

void CustomKernel::launch_list(Stream stream, const LaunchGeometry& geometry,
                               std::span<const KernelArgument> arguments) const {
  state_->launch(stream, geometry, arguments);
}

}  // namespace kstamp
