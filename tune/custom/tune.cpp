// A descriptor's candidates: tuning them, and selecting the recorded one.
#include <algorithm>
#include <cmath>

#include "base/text.hpp"
#include "ops/custom/row.hpp"
#include "ops/custom/state.hpp"
#include "plan/setting.hpp"
#include "tune/contexts.hpp"
#include "tune/custom/job.hpp"

namespace kstamp {
namespace detail::custom {
namespace {

using Role = TuneArgument::Role;

struct Variant {
  Constants constants;
  LaunchGeometry geometry;
};

/// The combinations that the target can launch. Throws if there is none.
std::vector<Variant> variants_of(const CustomDescriptor& descriptor, const Target& target) {
  const LaunchLimits limits(target);
  std::vector<Variant> variants;
  std::string first_rejection;
  for (Constants& constants : descriptor.space.combinations()) {
    const LaunchGeometry geometry = descriptor.geometry ? descriptor.geometry(constants) : LaunchGeometry{};
    const std::string rejection = limits.rejection(geometry);
    if (!rejection.empty() && first_rejection.empty())
      first_rejection = text("With {}, {}", to_string(constants), rejection);
    if (rejection.empty()) variants.push_back({std::move(constants), geometry});
  }
  if (!variants.empty()) return variants;
  if (first_rejection.empty())
    fail(ErrorKind::invalid_problem, "the constraints leave {} no combination.", descriptor.entry);
  fail(ErrorKind::unsupported, "{} can launch no combination of {}. {}.", target.name, descriptor.entry,
       first_rejection);
}

/// A winner was checked for one source, one set of fixed constants and one size, so it serves no other.
std::string record_key(const CustomDescriptor& descriptor) {
  const jit::Template& source = *Access::state(descriptor.source).source;
  TuneValues fixed;
  for (const Space::Axis& axis : descriptor.space.axes) {
    if (axis.values.size() == 1) fixed[axis.name] = axis.values[0];
  }
  json::Object key;
  key.string("op", op_name)
      .string("template", source.main.name)
      .string("source", source.user.value().own_digest.hex());
  key.string("entry", descriptor.entry).raw("fixed", tuning::to_json(fixed));
  return key.raw("sizes", tuning::to_json(TuneValues(descriptor.sizes.begin(), descriptor.sizes.end())))
      .text();
}

/// Moves the recorded winner to `place`. False if there is none among the variants.
bool promote_winner(const RuntimeState& runtime, const CustomDescriptor& descriptor,
                    std::vector<Variant>& variants, std::ptrdiff_t place) {
  const auto record =
      runtime.records->empty() ? std::nullopt : runtime.records->exact(record_key(descriptor));
  if (!record) return false;
  const auto winner = std::find_if(variants.begin(), variants.end(), [&](const Variant& variant) {
    return variant.constants.values() == record->winner.values;
  });
  if (winner - variants.begin() < place || winner == variants.end()) return false;
  std::rotate(variants.begin() + place, winner, winner + 1);
  return true;
}

bool is_compared(const TuneArgument& argument) {
  return argument.role == Role::output || argument.role == Role::in_out;
}

std::string fault_of(const TuneArgument& argument) {
  if (argument.role == Role::scalar && argument.data.empty()) return "is a scalar with no value";
  if (!argument.data.empty() && (argument.role == Role::output || argument.role == Role::scratch))
    return "has data, which only a scalar, an input or an in-out argument can have";
  if (!is_compared(argument)) return argument.expected.empty() ? "" : "has expected values, but is no output";
  const std::size_t bytes = argument.expected.size();
  if (argument.role == Role::in_out && argument.data.size() != bytes)
    return text("has {} bytes before the run, but {} expected", argument.data.size(), bytes);
  if (argument.dtype && bytes % size_of(*argument.dtype) != 0)
    return text("has {} bytes, which is no whole number of {} elements", bytes, to_string(*argument.dtype));
  const auto [absolute, relative] = argument.tolerance;
  if (!(absolute >= 0 && relative >= 0 && std::isfinite(absolute + relative)))
    return text("has the tolerance {} and {}, but both must be finite and 0 or more", absolute, relative);
  if (!argument.dtype && absolute + relative > 0)
    return "has a tolerance, but no dtype to read its elements by. Set `dtype`";
  return {};
}

void check_request(const CustomDescriptor& descriptor, const std::vector<TuneArgument>& arguments,
                   const TuneOptions& options) {
  if (!descriptor.geometry)
    fail(ErrorKind::invalid_problem, "tuning {} needs the descriptor's `geometry`.", descriptor.entry);
  if (!options.strategy.empty() || !options.sweep.empty())
    fail(ErrorKind::invalid_problem,
         "the options `strategy` and `sweep` are for built-in ops. Use the descriptor's `space`.");
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (const std::string fault = fault_of(arguments[i]); !fault.empty())
      fail(ErrorKind::invalid_problem, "argument {} of {} {}.", i + 1, descriptor.entry, fault);
  }
  if (std::all_of(arguments.begin(), arguments.end(),
                  [](const TuneArgument& a) { return a.expected.empty(); })) {
    fail(ErrorKind::invalid_problem,
         "no argument of {} has expected values, so a wrong kernel could win. Give an output or an in-out "
         "argument.",
         descriptor.entry);
  }
}

}  // namespace
}  // namespace detail::custom

using namespace detail::custom;

TuneResult tune(const Runtime& runtime, const CustomDescriptor& descriptor,
                const std::vector<TuneArgument>& arguments, const TuneOptions& options) {
  check_request(descriptor, arguments, options);
  const std::shared_ptr<const jit::Template>& source = Access::state(descriptor.source).source;
  std::vector<Variant> variants = variants_of(descriptor, detail::Access::state(runtime).target);
  tuning::Task task{.key = record_key(descriptor), .kind = std::string(job_kind)};
  if (promote_winner(detail::Access::state(runtime), descriptor, variants, 1)) task.baselines = 2;

  Job job{.source = *source, .entry = descriptor.entry, .arguments = arguments};
  for (const auto& [constants, geometry] : variants) {
    task.candidates.push_back(
        {{.values = constants.values()}, 0, {spec_of(source, {descriptor.entry}, constants)}});
    job.geometries.emplace(tuning::to_json(constants.values()), geometry);
  }
  task.job = encode(job);
  if (std::any_of(arguments.begin(), arguments.end(),
                  [](const TuneArgument& a) { return a.role == Role::in_out; }))
    task.tools.push_back(copy_kernel());
  return tuning::sweep(detail::sweep_context(runtime), {&task, 1}, options).front();
}

CustomKernel CustomKernel::select(const Runtime& runtime, const CustomDescriptor& descriptor) {
  const detail::RuntimeState& state = detail::Access::state(runtime);
  std::vector<Variant> variants = variants_of(descriptor, state.target);
  const bool has_winner = promote_winner(state, descriptor, variants, 0);
  // Unlike a built-in op's tiles, these need not all be right, so no other one stands in for a missing
  // kernel.
  auto kernel =
      detail::custom::compile(runtime, descriptor.source, {descriptor.entry}, variants[0].constants).front();
  kernel->is_tuned = has_winner;
  return CustomKernel(std::move(kernel));
}

}  // namespace kstamp
