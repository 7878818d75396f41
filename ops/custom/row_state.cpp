#include "ops/custom/row_state.hpp"

#include <algorithm>

#include "ops/custom/options.hpp"
#include "ops/custom/state.hpp"

namespace kstamp::detail::custom {
namespace {

Size3 extents_of(const Formulas& formulas, const TuneValues& names) {
  Dims extents = dims_of(formulas, names);
  while (extents.size() < 3) extents.push_back(1);
  return {extents[0], extents[1], extents[2]};
}

}  // namespace

Dims dims_of(const Formulas& formulas, const TuneValues& names) {
  Dims dims;
  for (const Formula& formula : formulas) dims.push_back(formula.integer(names));
  return dims;
}

LaunchGeometry RowGeometry::at(const TuneValues& names) const {
  return {extents_of(grid, names),
          extents_of(block, names),
          shared_bytes.integer(names),
          extents_of(cluster, names),
          cooperative,
          dependent};
}

TuneValues RowState::names(const Constants& constants, const Target* target) const {
  TuneValues all(sizes.begin(), sizes.end());
  for (const auto& [name, value] : constants.values()) {
    if (name.starts_with(macro_prefix)) all.emplace(name.substr(macro_prefix.size()), value);
    if (!is_option(name)) all.emplace(name, value);
  }
  if (target != nullptr) all.emplace("SM_COUNT", i64{target->sm_count});
  return all;
}

Constants RowState::fixed() const { return fixed_constants(axes); }

bool RowState::allows(const Constants& constants) const {
  if (constraints.empty()) return true;
  const TuneValues known = names(constants);
  return std::ranges::all_of(constraints, [&](const Formula& constraint) { return constraint.holds(known); });
}

std::string RowState::launch_digest() const {
  if (arguments.empty()) return {};
  std::string all;
  const auto add = [&](const Formulas& formulas) {
    for (const Formula& formula : formulas) all += formula.code + ',';
    all += ';';
  };
  const RowGeometry& launch = geometry.value();
  for (const Formulas& formulas : {launch.grid, launch.block, launch.cluster, {launch.shared_bytes}})
    add(formulas);
  for (const RowArgument& argument : arguments) {
    all += argument.dtype ? to_string(*argument.dtype) : "";
    for (const Formulas& formulas : {{argument.value}, argument.shape.value_or(Formulas()), argument.box})
      add(formulas);
  }
  std::erase(all, ' ');
  return digest(all).hex();
}

CustomDescriptor descriptor_of(const RowState& row, const Target& target) {
  return {row.source,
          row.entries.front(),
          {row.axes, {[&row](const Constants& constants) { return row.allows(constants); }}},
          [&row, &target](const Constants& constants) {
            return row.geometry.value().at(row.names(constants, &target));
          },
          row.sizes};
}

}  // namespace kstamp::detail::custom
