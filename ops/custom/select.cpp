#include "ops/custom/select.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "ops/custom/row.hpp"
#include "ops/custom/row_state.hpp"
#include "ops/custom/state.hpp"
#include "plan/records.hpp"
#include "plan/setting.hpp"

namespace kstamp {
namespace detail::custom {
namespace {

CustomKernel select_kernel(const Runtime& runtime, const CustomDescriptor& descriptor,
                           const std::string& launch) {
  const Variants variants(detail::Access::state(runtime), descriptor, launch);
  // Unlike a built-in op's tiles, these need not all be right, so no other one stands in for a missing
  // kernel.
  auto kernel = compile(runtime, descriptor.source, {descriptor.entry}, variants.chosen().constants).front();
  kernel->is_tuned = variants.winner.has_value();
  if (descriptor.geometry) kernel->geometry = variants.chosen().geometry;
  return Access::kernel(std::move(kernel));
}

}  // namespace

Variants::Variants(const RuntimeState& runtime, const CustomDescriptor& descriptor,
                   const std::string& launch) {
  const LaunchLimits limits(runtime.target);
  std::string first_rejection;
  for (Constants& constants : descriptor.space.combinations()) {
    const LaunchGeometry geometry = descriptor.geometry ? descriptor.geometry(constants) : LaunchGeometry{};
    const std::string rejection = limits.rejection(geometry);
    if (!rejection.empty() && first_rejection.empty())
      first_rejection = text("With {}, {}", to_string(constants), rejection);
    if (rejection.empty()) all.push_back({std::move(constants), geometry});
  }
  if (all.empty() && first_rejection.empty())
    fail(ErrorKind::invalid_problem, "the constraints leave {} no combination.", descriptor.entry);
  if (all.empty()) {
    fail(ErrorKind::unsupported, "{} can launch no combination of {}. {}.", runtime.target.name,
         descriptor.entry, first_rejection);
  }
  const auto record =
      runtime.records->empty() ? std::nullopt : runtime.records->exact(record_key(descriptor, launch));
  for (std::size_t i = 0; record && i < all.size(); ++i) {
    if (all[i].constants.values() == record->winner.values) winner = i;
  }
}

std::string record_key(const CustomDescriptor& descriptor, const std::string& launch) {
  const jit::Template& source = *Access::state(descriptor.source).source;
  json::Object key;
  key.string("op", op_name)
      .string("template", source.main.name)
      .string("source", source.user.value().own_digest.hex());
  key.string("entry", descriptor.entry)
      .raw("fixed", tuning::to_json(fixed_constants(descriptor.space.axes).values()));
  if (!launch.empty()) key.string("launch", launch);
  return key.raw("sizes", tuning::to_json(TuneValues(descriptor.sizes.begin(), descriptor.sizes.end())))
      .text();
}

std::vector<CustomKernel> select_all(const Runtime& runtime, const Problem& row) {
  const std::shared_ptr<const RowState> state = row_state_of(row);
  if (!state) fail(ErrorKind::invalid_problem, "the row's op is {}, but must be {}.", row.op(), op_name);
  if (!state->geometry)
    return CustomKernel::compile_all(runtime, state->source, state->entries, constants_of(row));
  return {select_kernel(runtime, descriptor_of(*state, detail::Access::state(runtime).target),
                        state->launch_digest())};
}

std::pair<Problem, ChosenBy> chosen_row(const RuntimeState& runtime, const RowState& row) {
  const Variants variants(runtime, descriptor_of(row, runtime.target), row.launch_digest());
  auto chosen = std::make_shared<RowState>(RowState{row.source, row.entries});
  for (const auto& [name, value] : variants.chosen().constants.values())
    chosen->axes.push_back({name, {value}});
  return {problem_of(std::move(chosen), 0), variants.winner ? ChosenBy::exact_record : ChosenBy::cost_model};
}

}  // namespace detail::custom

CustomKernel CustomKernel::select(const Runtime& runtime, const CustomDescriptor& descriptor) {
  return detail::custom::select_kernel(runtime, descriptor, {});
}

CustomKernel CustomKernel::select(const Runtime& runtime, const Problem& row) {
  const std::vector<CustomKernel> kernels = detail::custom::select_all(runtime, row);
  if (kernels.size() > 1)
    fail(ErrorKind::invalid_problem, "the row has {} entries, but `select` gives one kernel.",
         kernels.size());
  return kernels.front();
}

}  // namespace kstamp
