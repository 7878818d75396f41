#include "bench/cost_model/probe.hpp"

#include <algorithm>
#include <bit>
#include <iostream>

#include "ops/conv/wgmma_constants.hpp"
#include "ops/conv/wgmma_pipeline.hpp"
#include "plan/cost_model.hpp"
#include "plan/tiles.hpp"
#include "tune/trial/trial.hpp"
#include "tune/tuning_choices.hpp"

namespace kstamp::bench {
namespace {

using namespace detail;
using Words = std::vector<std::string>;

struct NamedTile {
  explicit NamedTile(std::string_view spelled) {
    for (const std::string_view word : split(spelled, ' ')) {
      if (const std::size_t equals = word.find('='); equals != std::string_view::npos) {
        tile.emplace(word.substr(0, equals), std::stoi(std::string(word.substr(equals + 1))));
      } else {
        strategy = word;
      }
    }
  }

  std::string strategy;
  Tile tile;
};

std::string spell(const Choice& choice) {
  std::string spelled = choice.strategy;
  for (const auto& [name, value] : choice.tile) spelled += text(" {}={}", name, value);
  return spelled;
}

/// A problem with its strategies, which refer to it.
struct Subject {
  Subject(std::string_view json, const Target& target)
      : problem(Problem::from_json(json)), strategies(op().strategies(target)) {}

  const Op& op() const { return Access::op(problem); }

  /// Null unless the strategy takes the problem and has the Hopper model.
  const Strategy* modelled(std::string_view name) const {
    const auto found = std::ranges::find_if(strategies, [&](const auto& s) { return s->name() == name; });
    if (found == strategies.end() || !(*found)->refusal().empty()) return nullptr;
    return (*found)->cost_model() == conv::wgmma_cost_model ? found->get() : nullptr;
  }

  Problem problem;
  std::vector<std::unique_ptr<Strategy>> strategies;
};

struct KeptTile {
  std::shared_ptr<const Subject> subject;
  const Strategy* strategy = nullptr;  ///< Null for a tile whose strategy or constants no longer exist.
  TileValues values{};
};

class Probe {
 public:
  explicit Probe(Runtime runtime) : runtime_(std::move(runtime)) {}

  Words answer(std::string_view request, std::span<const std::string_view> fields) {
    if (request == "target") return {target().model(), target().description()};
    if (request == "estimate") return estimate(fields);
    if (request == "forget") {
      kept_.clear();
      return {};
    }
    if (request == "problem" && fields.size() == 1) {
      stopwatch_.reset();
      subject_.reset();
      subject_ = std::make_shared<Subject>(fields[0], target());
      return {subject_->problem.to_json()};
    }
    if (!subject_) fail(ErrorKind::invalid_problem, "{:?} needs a \"problem\" request before it", request);
    if (request == "pick") return {spell(first_choice(subject_->op(), target()))};
    if (request == "candidates") return candidates();
    if (request == "keep") {
      for (const std::string_view tile : fields) kept_.push_back(resolve(NamedTile(tile)));
      return {};
    }
    if (request == "compile" && fields.size() == 1) {
      plan_of(NamedTile(fields[0]));
      return {};
    }
    if (request == "time" && fields.size() == 1) {
      const Plan plan = plan_of(NamedTile(fields[0]));
      if (!stopwatch_) stopwatch_.emplace(plan);
      return {text("{}", stopwatch_->measure(plan).microseconds)};
    }
    fail(ErrorKind::invalid_problem, "there is no request {:?} with {} fields", request, fields.size());
  }

 private:
  const Target& target() const { return runtime_.target(); }

  Words candidates() const {
    const Strategy* first = subject_->modelled(first_choice(subject_->op(), target()).strategy);
    if (first == nullptr) return {};
    Words tiles;
    for (const Choice& choice : tuning_choices(subject_->op(), target(), {}, {})) {
      const Strategy* strategy = subject_->modelled(choice.strategy);
      if (strategy == nullptr || strategy->recommended() != first->recommended()) continue;
      tiles.push_back(spell(choice));
    }
    return tiles;
  }

  KeptTile resolve(const NamedTile& named) const {
    KeptTile kept{subject_, subject_->modelled(named.strategy)};
    if (kept.strategy == nullptr) return {};
    const std::vector<TileAxis> axes = kept.strategy->axes();
    if (axes.size() != named.tile.size()) return {};
    for (std::size_t i = 0; i < axes.size(); ++i) {
      const auto found = named.tile.find(std::string(axes[i].name));
      if (found == named.tile.end()) return {};
      const int value = static_cast<int>(found->second);
      if ((value < 1 || value > max_tile_value) && std::ranges::count(axes[i].values, value) == 0) return {};
      kept.values[i] = value;
    }
    return kept;
  }

  Words estimate(std::span<const std::string_view> fields) const {
    std::array<double, sizeof(conv::WgmmaConstants) / sizeof(double)> constants{};
    if (fields.size() != constants.size()) {
      fail(ErrorKind::invalid_problem, "got {} constants, but this build has {}. Run scripts/build.",
           fields.size(), constants.size());
    }
    for (std::size_t i = 0; i < constants.size(); ++i) constants[i] = std::stod(std::string(fields[i]));
    conv::set_wgmma_constants(std::bit_cast<conv::WgmmaConstants>(constants));
    Words times;
    for (const KeptTile& kept : kept_) {
      TileValues values = kept.values;
      times.push_back(kept.strategy == nullptr ? "inf"
                                               : text("{}", kept.strategy->cost(values, Rejection())));
    }
    conv::set_wgmma_constants({});
    return times;
  }

  Plan plan_of(const NamedTile& named) const {
    NamedChoice found = named_choice(subject_->op(), target(), named.strategy, named.tile);
    if (!found.choice) throw Error(ErrorKind::unsupported, found.rejection);
    return make_plan(runtime_, subject_->problem, std::move(*found.choice));
  }

  Runtime runtime_;
  std::shared_ptr<const Subject> subject_;
  std::optional<Stopwatch> stopwatch_;
  std::vector<KeptTile> kept_;
};

}  // namespace

void serve_probe(const Runtime& runtime) {
  Probe probe(runtime);
  for (std::string line; std::getline(std::cin, line);) {
    const std::vector<std::string_view> fields = split(line, '\t');
    if (fields.empty()) continue;
    std::string reply = "ok";
    try {
      for (const std::string& word : probe.answer(fields[0], std::span(fields).subspan(1)))
        reply += '\t' + word;
    } catch (const std::exception& error) {
      reply = std::string("error\t") + error.what();
      std::ranges::replace(reply, '\n', ' ');
    }
    std::cout << reply << '\n' << std::flush;
  }
}

}  // namespace kstamp::bench
