// The kernels in the caches as a source of candidates, for a process that cannot compile.
#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "kstamp/plan.hpp"

namespace kstamp::detail {

class Op;
struct Choice;
struct Demands;
struct RuntimeState;

/// A strategy's own list lacks some tiles that are legal: those that were pinned or tuned, and those in which
/// the cost model filled in a constant for another batch. A cached kernel's constants give its tile.
class WarmedTiles {
 public:
  /// Offers `take` each cached tile that can serve the op, a strategy's cheapest first, until it returns
  /// true. The tile may be another problem's, so `take` must still look for the kernels.
  bool offer(const RuntimeState& runtime, const Op& op, const Demands& demands,
             const std::function<bool(Choice&)>& take);

 private:
  using Names = std::vector<std::string>;

  /// Reads the head of every entry, once for each list of names.
  const std::set<Tile>& with_constants(const RuntimeState& runtime, const Names& names);

  std::mutex mutex_;
  std::map<Names, std::set<Tile>> known_;
};

}  // namespace kstamp::detail
