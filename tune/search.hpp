// Which candidates to time next. A pure function of the times so far, so recorded sweeps can replay it.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "tune/task.hpp"

namespace kstamp::tuning {

/// A Gaussian process models the logarithm of the factor by which the cost model errs: candidates that share
/// most values err alike. The next ones are those whose time could plausibly be lowest, and the search ends
/// when none could beat the best, or at a quarter of the candidates.
class Search {
 public:
  /// The first `baselines` candidates are always proposed. `compilers` kernels can be compiled at once.
  Search(std::span<const Candidate> candidates, std::size_t baselines, bool exhaustive,
         std::size_t compilers = 1);

  /// `microseconds` is nothing for a candidate that failed.
  void report(std::size_t candidate, std::optional<double> microseconds);
  /// The next few to time, which are then under way. With none under way, none means that the search is over.
  std::vector<std::size_t> propose();

 private:
  class Posterior;

  struct Point {
    const Setting* setting = nullptr;
    double hint = 0;  ///< The logarithm of its estimate over the first candidate's.
    bool is_proposed = false;
    bool tried = false;
    std::optional<double> log_time{};
    /// To each candidate, from 0 to 1, or negative for one of another family. Empty until it is needed.
    mutable std::vector<double> likeness{};
  };

  /// How far the errors of unlike candidates differ: by more than is usual, where the times show it.
  double spread() const;
  /// Of one candidate with each.
  std::vector<double> covariances(std::size_t at, double spread) const;
  std::size_t batch_size() const;
  /// Adds the most promising of `open` to the batch.
  void pick(std::vector<std::size_t>& batch, std::vector<std::size_t> open) const;
  /// Nothing while no candidate has a time.
  std::optional<double> observe_times(Posterior& posterior) const;

  std::vector<Point> points_;
  std::size_t baselines_;
  std::size_t compilers_;
  bool exhaustive_;
  bool has_estimates_;
  std::size_t under_way_ = 0;
  bool has_news_ = true;  ///< Since the last proposal.
};

}  // namespace kstamp::tuning
