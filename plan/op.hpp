// What an op provides. With that it gets plans, workload rows, and every command.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kstamp/plan.hpp"
#include "plan/fields.hpp"
#include "plan/signature.hpp"
#include "plan/strategy.hpp"

namespace kstamp::detail {

/// The values of one input in a trial: `values` in row-major order, or with none, uniform in [low, high).
struct Sample {
  double low = -1;
  double high = 1;
  std::vector<double> values{};
};

struct Work {
  double operations = 0;
  double bytes = 0;
};

/// The block of a reference or sampler kernel that loops with `grid_thread()` and `grid_threads()`.
inline constexpr std::uint32_t loop_threads = 128;

/// What a descriptor's `strategy` and `tile` fix of the choice. Either may be empty.
struct Pins {
  std::string strategy{};
  Tile tile{};
};

/// A problem as tuning records are looked up by it.
struct ProblemKey {
  std::string family{};      ///< All that is not a size. Problems of one family may serve each other's tiles.
  std::vector<i64> sizes{};  ///< The values of the fields that `Signature::sizes` names.
};

/// One checked problem.
class Op {
 public:
  virtual ~Op() = default;

  virtual std::string_view name() const = 0;
  /// The parts of the SKU that the descriptor decides.
  virtual Sku sku() const = 0;
  /// Passes a copy of the descriptor through the op's list of fields.
  virtual void write(Fields& fields) const = 0;
  /// The workload row and the key of the problem with `pins` in place of its own. Both come from `write`.
  virtual std::string row(const Pins& pins) const;
  virtual ProblemKey key(const Pins& pins) const;

  const Signature& signature() const { return signature_; }
  /// Works out the sizes that no tensor gives; throws `invalid_problem` if the others make no problem.
  virtual void derive(Sizes& /*sizes*/) const {}
  /// Throws if a call whose tensors all fit is wrong in another way.
  virtual void check_call(const Call& /*call*/) const {}

  /// The descriptor's own.
  const Pins& pins() const { return pins_; }
  /// Every strategy of the op, the most promising for this problem first. They may refer to the op and the
  /// target.
  virtual std::vector<std::unique_ptr<Strategy>> strategies(const Target& target) const = 0;

  /// The same problem at the sizes that its own round to; none if those are round already.
  virtual std::vector<std::unique_ptr<Op>> at_round_sizes(Rounding /*rounding*/) const { return {}; }

  // For trials.
  virtual Work work() const = 0;
  virtual Sample sample(std::size_t slot, const Sizes& sizes, std::uint64_t seed) const = 0;
  /// A kernel that works an input out from those in earlier slots. It serves where the sample has no
  /// `values`.
  virtual std::optional<Launch> sampler(std::size_t /*slot*/) const { return std::nullopt; }
  /// A plain f64 kernel that shares no logic with the strategies. In its `Call`, each output's slot points at
  /// a dense array of `Expected` (templates/check/expected.cuh), which it fills. It should stamp as little as
  /// it can, so that one compile serves many problems.
  virtual Launch reference(const PrecisionGuarantee& precision) const = 0;

 protected:
  Op(std::string strategy, Tile tile) : pins_{std::move(strategy), std::move(tile)} {}

  Signature signature_;

 private:
  Pins pins_;
};

/// An op as the workload reader knows it: `fields` fills a default descriptor in, and `read` returns it
/// checked. `read` calls `done` after its last field and before it checks the descriptor.
struct OpEntry {
  std::string_view name;
  Problem (*read)(Fields& fields, const std::function<void()>& done);
};

std::span<const OpEntry> registered_ops();

/// The entry of an op whose descriptor's fields are listed by `list`.
template <class Descriptor, void (*list)(Fields&, Descriptor&)>
Problem read_descriptor(Fields& fields, const std::function<void()>& done) {
  Descriptor descriptor;
  list(fields, descriptor);
  done();
  return descriptor;
}

}  // namespace kstamp::detail
