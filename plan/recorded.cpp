#include "plan/recorded.hpp"

#include <nlohmann/json.hpp>

#include "base/printable.hpp"
#include "plan/records.hpp"
#include "plan/setting.hpp"

namespace kstamp {

std::string_view to_string(ChosenBy chosen_by) {
  if (chosen_by == ChosenBy::cost_model) return "cost_model";
  return chosen_by == ChosenBy::exact_record ? "exact_record" : "near_record";
}

namespace detail {
namespace {

std::string without_pins(const std::string& key) {
  json::Value row = json::parse_object(key);
  row.erase("strategy");
  row.erase("tile");
  return json::to_line(row);
}

}  // namespace

std::string record_key(const Problem& problem, const Preference& preference) {
  if (preference.strategy.empty()) return problem.to_json();
  json::Value row = json::parse_object(problem.to_json());
  row.erase("strategy");
  row["strategy"] = lower_case(preference.strategy);
  return json::to_line(row);
}

NamedChoice recall(const Op& op, const Target& target, const std::string& strategy,
                   const TuneValues& values) {
  Tile tile;
  for (const auto& [name, value] : values) {
    const auto* whole = std::get_if<i64>(&value);
    if (whole == nullptr)
      return {
          {},
          text("{} is {}, but must be an integer", json::excerpt(name), printable(tuning::to_json(value))),
          true};
    tile.emplace(name, *whole);
  }
  return named_choice(op, target, strategy, tile);
}

bool for_each_recorded(const RuntimeState& runtime, const Problem& problem, const Preference& preference,
                       const std::function<bool(Choice&)>& take) {
  if (!runtime.records || runtime.records->empty()) return false;
  const Op& op = Access::op(problem);
  const auto offer = [&](const tuning::Record& record, ChosenBy chosen_by) {
    NamedChoice named = recall(op, runtime.target, record.winner.strategy, record.winner.values);
    if (named.choice) {
      named.choice->chosen_by = chosen_by;
      return is_allowed(*named.choice, op, preference) && take(*named.choice);
    }
    // Another problem's tile may well be impossible for this one.
    if (named.is_unknown || chosen_by == ChosenBy::exact_record) {
      runtime.store->warn_once(
          record.place, text("{}: this tuning record is ignored: {}. Run `kstamp tune` again.", record.place,
                             named.objection));
    }
    return false;
  };

  std::vector<std::string> keys{record_key(problem, preference)};
  if (!preference.strategy.empty() || !op.forced_strategy().empty() || !op.pinned_tile().empty())
    keys.push_back(without_pins(keys[0]));
  for (const std::string& key : keys) {
    const std::optional<tuning::Record> record = runtime.records->exact(key);
    if (record && offer(*record, ChosenBy::exact_record)) return true;
  }
  std::vector<std::string_view> sizes;
  for (const SizeSpec& size : op.signature().sizes()) sizes.push_back(size.name);
  for (const std::string& key : keys) {
    for (const tuning::Record& record : runtime.records->near(key, sizes)) {
      if (offer(record, ChosenBy::near_record)) return true;
    }
  }

  // A row can ask for determinism only by forcing a strategy, so that is how such a problem was tuned.
  const bool is_forced = !preference.strategy.empty() || !op.forced_strategy().empty();
  if (!preference.deterministic || is_forced) return false;
  if (best_choice(runtime, problem, {}).recipe.precision.deterministic) return false;
  Preference forced = preference;
  forced.strategy = first_choice(op, runtime.target, {.deterministic = true}).strategy;
  return for_each_recorded(runtime, problem, forced, take);
}

Choice best_choice(const RuntimeState& runtime, const Problem& problem, const Preference& preference) {
  Choice best;
  const auto take = [&](Choice& choice) {
    best = std::move(choice);
    return true;
  };
  if (!for_each_recorded(runtime, problem, preference, take))
    for_each_choice(Access::op(problem), runtime.target, preference, take);
  return best;
}

}  // namespace detail
}  // namespace kstamp
