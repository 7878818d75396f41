#include "plan/recorded.hpp"

#include "base/json.hpp"
#include "base/printable.hpp"
#include "plan/cost_model.hpp"
#include "plan/records.hpp"
#include "plan/setting.hpp"

namespace kstamp::detail {
namespace {

/// Offers the records that were tuned under the demands' pins, or under none: exact ones, then near ones.
/// What won under other pins says nothing of the tiles that those left out.
bool offer_tuned(const RuntimeState& runtime, const Op& op, const Demands& demands, const Take& take) {
  const auto offer = [&](const tuning::Record& record, ChosenBy chosen_by) {
    NamedChoice named = named_choice(op, runtime.target, record.winner);
    if (named.choice) {
      named.choice->chosen_by = chosen_by;
      return demands.allow(*named.choice) && take(*named.choice);
    }
    // Another problem's tile may well be impossible for this one.
    if (named.is_unknown || chosen_by == ChosenBy::exact_record) {
      runtime.store->warn_once(
          record.place, text("{}: this tuning record is ignored: {}. Run `kstamp tune` again.", record.place,
                             named.rejection));
    }
    return false;
  };

  std::vector<ProblemKey> keys{op.key(demands.pins)};
  if (!demands.pins.strategy.empty() || !demands.pins.tile.empty()) keys.push_back(op.key({}));
  for (const ProblemKey& key : keys) {
    const std::optional<tuning::Record> record = runtime.records->exact(key);
    if (record && offer(*record, ChosenBy::exact_record)) return true;
  }
  for (const ProblemKey& key : keys) {
    for (const tuning::Record& record : runtime.records->near(key)) {
      if (offer(record, ChosenBy::near_record)) return true;
    }
  }
  return false;
}

/// Whether the problem gets a deterministic plan even where none is demanded.
bool is_deterministic_anyway(const RuntimeState& runtime, const Op& op) {
  const std::optional<Choice> tuned = first_offered([&](const Take& take) {
    offer_tuned(runtime, op, {op, {}}, take);
  });
  return (tuned ? *tuned : first_choice(op, runtime.target)).recipe.precision.deterministic;
}

}  // namespace

NamedChoice named_choice(const Op& op, const Target& target, const tuning::Setting& setting) {
  Tile tile;
  for (const auto& [name, value] : setting.values) {
    const auto* whole = std::get_if<i64>(&value);
    if (whole == nullptr) {
      return {.rejection = text("{} is {}, but must be an integer", json::excerpt(name),
                                printable(tuning::to_json(value))),
              .is_unknown = true};
    }
    tile.emplace(name, *whole);
  }
  return named_choice(op, target, setting.strategy, tile);
}

bool offer_recorded(const RuntimeState& runtime, const Op& op, const Demands& demands, const Take& take) {
  if (!runtime.records || runtime.records->empty()) return false;
  if (offer_tuned(runtime, op, demands, take)) return true;
  if (!demands.deterministic || !demands.pins.strategy.empty() || is_deterministic_anyway(runtime, op))
    return false;
  // A row can ask for determinism only by forcing a strategy, so that is how such a problem was tuned.
  Demands forced = demands;
  forced.pins.strategy = first_choice(op, runtime.target, {.deterministic = true}).strategy;
  return offer_tuned(runtime, op, forced, take);
}

}  // namespace kstamp::detail
