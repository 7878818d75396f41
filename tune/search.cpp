#include "tune/search.hpp"

#include <algorithm>
#include <cmath>

namespace kstamp::tuning {
namespace {

constexpr std::size_t least_batch = 4;
constexpr std::size_t widest_batch = 16;
constexpr std::size_t least_trials = 6;
constexpr std::size_t most_batches = 6;  // Twice that with no cost model.

// All in logarithms of time, and chosen on recorded sweeps of convolutions.
constexpr double trust_in_estimates = 0.8;
constexpr double doubt_in_trust = 0.3;
constexpr double model_error = 0.15;
constexpr double spread_without_model = 0.4;
constexpr double strategy_error = 0.15;  // What all of one strategy's estimates share.
constexpr double noise = 0.01;
constexpr double decay = 0.25;    // Of the likeness of two candidates, for each unit of distance.
constexpr double optimism = 1.3;  // In standard deviations.
constexpr double least_gain = 0.01;
/// A candidate that spills can be many times slower, which says little about its neighbours.
constexpr double worst_surprise = 0.7;

constexpr double infinity = std::numeric_limits<double>::infinity();

double magnitude(const TuneValue& value) {
  if (const auto* whole = std::get_if<std::int64_t>(&value)) return static_cast<double>(*whole);
  const auto* number = std::get_if<double>(&value);
  return number != nullptr ? *number : 0;
}

/// A constant adds 1 where it is doubled or unordered, and 1.5 at most.
double distance(const TuneValues& a, const TuneValues& b) {
  double sum = 0;
  for (const auto& [name, value] : a) {
    const auto other = b.find(name);
    if (other->second == value) continue;
    const double x = magnitude(value);
    const double y = magnitude(other->second);
    sum += x > 0 && y > 0 ? 0.5 + 0.5 * std::min(2.0, std::abs(std::log2(x / y))) : 1;
  }
  return sum;
}

bool are_of_one_family(const Setting& a, const Setting& b) {
  return a.strategy == b.strategy &&
         std::equal(a.values.begin(), a.values.end(), b.values.begin(), b.values.end(),
                    [](const auto& x, const auto& y) { return x.first == y.first; });
}

double covariance(double hint, double other_hint, double likeness, double spread) {
  // The 1 is the error that all estimates share.
  const double common = 1 + doubt_in_trust * doubt_in_trust * hint * other_hint;
  return likeness < 0 ? common : common + strategy_error * strategy_error + spread * spread * likeness;
}

}  // namespace

/// Each candidate's mean and variance, conditioned on one observation after another.
class Search::Posterior {
 public:
  explicit Posterior(const Search& search) : search_(search), spread_(search.spread()) {
    for (std::size_t i = 0; i < search.points_.size(); ++i) {
      mean_.push_back(trust_in_estimates * search.points_[i].hint);
      variance_.push_back(covariance(search.points_[i].hint, search.points_[i].hint, 1, spread_));
    }
  }

  double lower_bound(std::size_t i) const {
    return mean_[i] - optimism * std::sqrt(std::max(0.0, variance_[i]));
  }

  /// With no value, the candidate is only known to be under way, so that the next pick looks elsewhere.
  void observe(std::size_t at, std::optional<double> value) {
    const double deviation = std::sqrt(std::max(0.0, variance_[at]) + noise * noise);
    const double surprise = value ? (*value - mean_[at]) / deviation : 0;
    std::vector<double> factor = search_.covariances(at, spread_);
    for (const std::vector<double>& earlier : factors_) {
      for (std::size_t i = 0; i < factor.size(); ++i) factor[i] -= earlier[at] * earlier[i];
    }
    for (std::size_t i = 0; i < factor.size(); ++i) {
      factor[i] /= deviation;
      mean_[i] += factor[i] * surprise;
      variance_[i] -= factor[i] * factor[i];
    }
    factors_.push_back(std::move(factor));
  }

 private:
  const Search& search_;
  double spread_;
  std::vector<double> mean_;
  std::vector<double> variance_;
  std::vector<std::vector<double>> factors_;  ///< The columns of a Cholesky factor.
};

Search::Search(std::span<const Candidate> candidates, std::size_t baselines, bool exhaustive,
               std::size_t compilers)
    : baselines_(std::min(baselines, candidates.size())),
      compilers_(compilers),
      exhaustive_(exhaustive),
      has_estimates_(std::all_of(candidates.begin(), candidates.end(),
                                 [](const Candidate& candidate) { return candidate.estimate > 0; })) {
  for (const Candidate& candidate : candidates) {
    points_.push_back(
        {&candidate.setting, has_estimates_ ? std::log(candidate.estimate / candidates[0].estimate) : 0});
  }
}

void Search::report(std::size_t candidate, std::optional<double> microseconds) {
  constexpr double least_microseconds = 1e-3;
  if (points_[candidate].is_proposed && !points_[candidate].tried) --under_way_;
  has_news_ = points_[candidate].tried = true;
  points_[candidate].log_time.reset();
  if (microseconds) points_[candidate].log_time = std::log(std::max(*microseconds, least_microseconds));
}

double Search::spread() const {
  std::vector<double> errors;
  for (const Point& point : points_) {
    if (point.log_time) errors.push_back(*point.log_time - trust_in_estimates * point.hint);
  }
  const auto [least, most] = std::minmax_element(errors.begin(), errors.end());
  const double seen = errors.empty() ? 0 : std::min(*most - *least, worst_surprise);
  return std::max(has_estimates_ ? model_error : spread_without_model, seen / 2);
}

std::vector<double> Search::covariances(std::size_t at, double spread) const {
  const Point& point = points_[at];
  for (std::size_t i = point.likeness.size(); i < points_.size(); ++i) {
    const Setting& other = *points_[i].setting;
    point.likeness.push_back(are_of_one_family(*point.setting, other)
                                 ? std::exp(-decay * distance(point.setting->values, other.values))
                                 : -1);
  }
  std::vector<double> all(points_.size());
  for (std::size_t i = 0; i < all.size(); ++i)
    all[i] = covariance(point.hint, points_[i].hint, point.likeness[i], spread);
  return all;
}

std::optional<double> Search::observe_times(Posterior& posterior) const {
  double best = infinity;
  double least_error = infinity;
  for (const Point& point : points_) {
    if (!point.log_time) continue;
    best = std::min(best, *point.log_time);
    least_error = std::min(least_error, *point.log_time - trust_in_estimates * point.hint);
  }
  for (std::size_t i = 0; i < points_.size(); ++i) {
    const Point& point = points_[i];
    if (!point.tried && !point.is_proposed) continue;
    const double worst = least_error + trust_in_estimates * point.hint + worst_surprise;
    posterior.observe(
        i, point.log_time ? std::optional(std::min(*point.log_time, worst) - least_error) : std::nullopt);
  }
  return best < infinity ? std::optional(best - least_error) : std::nullopt;
}

// A large space with no cost model needs more trials, and a wider batch takes no longer to compile. It is
// never so wide that there would be fewer batches to learn from.
std::size_t Search::batch_size() const {
  if (has_estimates_) return least_batch;
  return std::clamp(std::min(compilers_, points_.size() / 4 / (2 * most_batches)), least_batch, widest_batch);
}

std::vector<std::size_t> Search::propose() {
  const bool takes_all = exhaustive_ || points_.size() <= least_trials;
  const std::size_t width = takes_all ? widest_batch + 2 * compilers_ : batch_size();
  // Compile times differ tenfold, so a wide batch is filled up again before its slowest has ended.
  if (!has_news_ || under_way_ + least_batch > width) return {};
  has_news_ = false;
  std::vector<std::size_t> batch;
  std::vector<std::size_t> open;
  for (std::size_t i = 0; i < points_.size(); ++i) {
    if (!points_[i].tried && !points_[i].is_proposed) (i < baselines_ ? batch : open).push_back(i);
  }
  if (takes_all) {
    open.resize(std::min(open.size(), width - under_way_));
    batch.insert(batch.end(), open.begin(), open.end());
  } else {
    pick(batch, std::move(open));
  }
  for (const std::size_t i : batch) points_[i].is_proposed = true;
  under_way_ += batch.size();
  return batch;
}

void Search::pick(std::vector<std::size_t>& batch, std::vector<std::size_t> open) const {
  Posterior posterior(*this);
  const std::optional<double> best = observe_times(posterior);
  for (const std::size_t baseline : batch) posterior.observe(baseline, std::nullopt);
  // Failures do not count, so that a space with many still gets its share of times.
  const auto timed = static_cast<std::size_t>(std::count_if(
      points_.begin(), points_.end(), [](const Point& point) { return point.log_time.has_value(); }));
  const std::size_t batches = most_batches * (has_estimates_ ? 1 : 2);
  const std::size_t quota = std::clamp(points_.size() / 4, least_trials, batch_size() * batches);
  if (points_.size() - open.size() >= 2 * quota) return;
  while (under_way_ + batch.size() < batch_size() && timed + under_way_ + batch.size() < quota &&
         !open.empty()) {
    const auto next = std::min_element(open.begin(), open.end(), [&](std::size_t a, std::size_t b) {
      return posterior.lower_bound(a) < posterior.lower_bound(b);
    });
    // The first few times say too little of how wrong the cost model is.
    if (best && 2 * timed >= quota && posterior.lower_bound(*next) > *best - least_gain) break;
    batch.push_back(*next);
    posterior.observe(*next, std::nullopt);
    open.erase(next);
  }
}

}  // namespace kstamp::tuning
