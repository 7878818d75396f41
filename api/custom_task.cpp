#include "api/custom_task.hpp"

#include <algorithm>
#include <cmath>

#include "api/workload/npy.hpp"
#include "base/printable.hpp"
#include "base/random.hpp"
#include "ops/custom/row_state.hpp"
#include "ops/custom/state.hpp"
#include "plan/fields.hpp"
#include "tune/custom/task.hpp"

namespace kstamp::detail::custom {
namespace {

/// Of all of a row's tensors. The worker holds them on the host too.
constexpr double most_tensor_bytes = 0x1p34;

/// In the argument's type. Sets `shape`, or holds the file to it.
std::vector<std::byte> read_elements(const RowArgument& argument, const std::string& path,
                                     std::optional<Dims>& shape) {
  HostTensor tensor = read_npy(path);
  if (shape && *shape != tensor.shape) {
    reject_field(argument.label, "has the shape {}, but {} has {}.", to_string(*shape), escape_controls(path),
                 to_string(tensor.shape));
  }
  shape = tensor.shape;
  if (tensor.dtype == argument.dtype) return std::move(tensor.data);
  const std::size_t count = tensor.data.size() / size_of(tensor.dtype);
  std::vector<std::byte> converted(count * element_bytes(argument.dtype));
  for (std::size_t i = 0; i < count; ++i) {
    const Exact value = number_at(&tensor.data[i * size_of(tensor.dtype)], tensor.dtype);
    if (store_number(value, argument.dtype, &converted[i * element_bytes(argument.dtype)])) continue;
    reject_field(argument.label, "is {}, which cannot hold {}, element {} of {}.", name_of(argument.dtype),
                 static_cast<double>(value), i, escape_controls(path));
  }
  return converted;
}

void check_range(const RowArgument& argument) {
  const auto [low, high] = argument.random;
  const double last = is_float(argument.dtype) || low == high ? high : high - 1;
  std::array<std::byte, 8> unused{};
  if (store_number(low, argument.dtype, unused.data()) && store_number(last, argument.dtype, unused.data()) &&
      std::isfinite(high - low))
    return;
  reject_field(argument.label, "is {}, which cannot hold values from {} to {}.", name_of(argument.dtype), low,
               last);
}

/// Takes its size from `bytes_left`.
JobArgument tensor_argument(const RowArgument& given, const TuneValues& names, std::uint64_t seed,
                            double& bytes_left) {
  JobArgument argument{
      {.role = given.role, .dtype = given.dtype, .tolerance = given.tolerance, .name = given.variable}};
  std::optional<Dims> shape;
  if (given.shape) shape = dims_of(*given.shape, names);
  if (!given.file.empty()) argument.data = read_elements(given, given.file, shape);
  if (!given.expected.empty()) argument.expected = read_elements(given, given.expected, shape);
  argument.shape = shape.value();

  auto bytes = static_cast<double>(element_bytes(given.dtype));
  for (const i64 extent : argument.shape) {
    if (extent < 0)
      reject_field(given.label, "has the shape {}, but no extent can be negative.",
                   to_string(argument.shape));
    bytes *= real(extent);
  }
  if ((bytes_left -= bytes) < 0) {
    reject_field(given.label, "has the shape {}, which brings the row's tensors over the limit of {} GiB.",
                 to_string(argument.shape), most_tensor_bytes / 0x1p30);
  }
  argument.bytes = static_cast<std::size_t>(bytes);
  if (given.file.empty() && given.role != TuneArgument::Role::output &&
      given.role != TuneArgument::Role::scratch) {
    check_range(given);
    argument.random = RandomValues{seed, given.random};
  }
  return argument;
}

void check_outputs_are_known(const RowState& row) {
  if (std::ranges::none_of(row.arguments, is_compared)) {
    reject_field(
        "arguments",
        R"(has nothing to compare, so a wrong kernel could pass. Give a tensor the "role" "output" or "in_out".)");
  }
  for (const RowArgument& argument : row.arguments) {
    if (is_compared(argument) && argument.expected.empty() && !row.reference)
      reject_field(argument.label, R"(needs an "expected" file, or the row a "reference" kernel.)");
  }
}

}  // namespace

tuning::Task row_task(const RuntimeState& runtime, const RowState& row, Outputs outputs) {
  if (!row.geometry) {
    fail(
        ErrorKind::unsupported,
        R"(to be run or tuned, a custom row needs "grid", "block" and "arguments". See docs/custom_rows.md.)");
  }
  if (outputs == Outputs::checked) check_outputs_are_known(row);

  Job job;
  const TuneValues fixed = row.names(row.fixed(), &runtime.target);
  SplitMix64 seeds(row.seed);
  double bytes_left = most_tensor_bytes;
  for (const RowArgument& given : row.arguments) {
    const std::uint64_t seed = seeds.next();
    job.arguments.push_back(given.role == TuneArgument::Role::scalar
                                ? JobArgument{{.dtype = given.dtype}, given.unsigned_bytes}
                                : tensor_argument(given, fixed, seed, bytes_left));
  }

  const auto has_results = [](const JobArgument& each) { return is_compared(each) && each.bytes > 0; };
  if (outputs == Outputs::checked && std::ranges::none_of(job.arguments, has_results))
    reject_field("arguments", "has only empty outputs, so a wrong kernel could pass.");

  const auto complete = [&](const Constants& constants, JobLaunch& launch) {
    const TuneValues names = row.names(constants, &runtime.target);
    for (std::size_t i = 0; i < row.arguments.size(); ++i) {
      const RowArgument& given = row.arguments[i];
      if (given.role == TuneArgument::Role::scalar) launch.numbers[i] = given.value.number(names);
      if (given.box.empty()) continue;
      const i64 swizzle_bytes = std::clamp(given.swizzle_bytes.integer(names), -max_int32, max_int32);
      launch.boxes[i] = {dims_of(given.box, names), static_cast<int>(swizzle_bytes)};
    }
  };
  if (row.reference && outputs == Outputs::checked) {
    const RowReference& given = *row.reference;
    JobReference reference{{Access::state(given.source).source, given.entry},
                           given.constants.values(),
                           {given.geometry.at(row.names(given.known, &runtime.target))}};
    complete(given.known, reference.launch);
    job.reference = std::move(reference);
  }
  return task_of(runtime, descriptor_of(row, runtime.target), std::move(job), complete, row.launch_digest());
}

}  // namespace kstamp::detail::custom
