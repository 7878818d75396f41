// Serving a problem through another, with launches before and after those of the other's strategy.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "ops/conv/strategies.hpp"

namespace kstamp::detail::conv {

class Adapter : public std::enable_shared_from_this<Adapter> {
 public:
  virtual ~Adapter() = default;

  /// What goes before the name of each inner strategy.
  virtual std::string_view prefix() const = 0;
  /// After a refusal this is still some valid problem, for a strategy to name its axes by.
  virtual const Geometry& inner() const = 0;
  /// As `Strategy::refusal`.
  virtual std::string refusal(const Strategy& inner) const = 0;
  virtual bool recommended() const { return true; }
  /// From a recipe for `inner()`, one for the problem. It keeps this object alive.
  virtual Recipe complete(Recipe inner) const = 0;
  /// What that adds to the time.
  virtual double microseconds() const = 0;
  /// How many times it runs the inner launches.
  virtual i64 repeats() const { return 1; }

 protected:
  /// The call as the inner problem sees it: its tensors, and its share of the memory.
  virtual Call inner_call(const Call& call) const = 0;
  /// Adds the inner launches, and their memory after the recipe's own.
  void append(Recipe& recipe, Recipe inner) const;
};

/// Adds some families, such as `add_gemm_mma`.
using AddFamilies = std::function<void(Strategies&, const Geometry&, const Target&)>;

/// Those families for the adapter's inner problem, each as a strategy of the outer one with its own axes.
void add_adapted(Strategies& strategies, const std::shared_ptr<const Adapter>& adapter, const Target& target,
                 const AddFamilies& add);

/// Adds no launch, and only keeps a geometry for the strategies that refer to theirs.
std::shared_ptr<const Adapter> as_it_is(const Geometry& geometry);

/// Copies the pixels under each filter window to a row of a matrix, and so leaves a 1x1 convolution. It
/// serves the weight gradient too.
std::shared_ptr<const Adapter> unfolded(const Geometry& geometry);

/// From about here, a launch of `wgmma` for each group beats one of `mma.sync` for all.
inline constexpr double least_group_operations = 2.5e9;

/// Adds those of the families that run on `wgmma`, for one group after another as a convolution of its own.
/// That pays where a group has at least `least_operations`. Nothing is added for one group, or for very many.
void add_per_group(Strategies& strategies, const Geometry& geometry, const Target& target,
                   double least_operations, Strategies (*families)(const Geometry&, const Target&));

/// Gives the inner problem a channels-last input and output, by copies. With `is_data_gradient`, the geometry
/// is the forward problem's, whose `input` is written.
std::shared_ptr<const Adapter> through_channels_last(const Geometry& geometry, bool is_data_gradient = false);

}  // namespace kstamp::detail::conv
