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
  /// The next few to time; none when the search is over. Unless the sweep is exhaustive, report them all
  /// before the next call.
  std::vector<std::size_t> propose() const;

 private:
  class Posterior;

  struct Point {
    const Setting* setting = nullptr;
    double hint = 0;  ///< The logarithm of its estimate over the first candidate's.
    bool tried = false;
    std::optional<double> log_time{};
  };

  /// How far the errors of unlike candidates differ: by more than is usual, where the times show it.
  double spread() const;
  double covariance(std::size_t a, std::size_t b, double spread) const;
  /// Nothing while no candidate has a time.
  std::optional<double> observe_times(Posterior& posterior) const;

  std::vector<Point> points_;
  std::size_t baselines_;
  std::size_t compilers_;
  bool exhaustive_;
  bool has_estimates_;
};

}  // namespace kstamp::tuning
