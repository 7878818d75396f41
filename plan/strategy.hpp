// A strategy: one kernel family, applied to one problem on one target.
#pragma once

#include <array>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

#include "base/text.hpp"
#include "plan/recipe.hpp"

namespace kstamp::detail {

/// One value for each of a strategy's axes, in their order.
using TileValues = std::array<int, 12>;

/// A tile constant, and the values worth trying. A user may pin any value from 1 to `max_tile_value` in their
/// place. An axis with the one value 0 is left for `Strategy::cost` to work out, unless it is pinned.
struct TileAxis {
  std::string_view name;
  std::vector<int> values;
  /// Whether its first value turns a feature off, as it is then for a record or pins that do not name it.
  bool is_optional = false;
};

inline constexpr int max_tile_value = 4096;

/// Takes the reason why a tile is impossible. It is put into words only when someone will read it.
class Rejection {
 public:
  static constexpr double impossible = std::numeric_limits<double>::infinity();

  explicit Rejection(std::string* words = nullptr) : words_(words) {}

  template <class... Args>
  double operator()(fmt::format_string<const Args&...> reason, const Args&... args) const {
    if (words_ != nullptr) *words_ = format_arguments(reason, fmt::make_format_args(args...));
    return impossible;
  }

 private:
  std::string* words_;
};

/// How problems that differ only in their batch come to share kernels: each takes a tile that the cost model
/// picks at a round batch.
enum class Rounding {
  none,          ///< The model picks few tiles anyway.
  neighbours,    ///< The better of the tiles of the powers of two, or three times one, below and above.
  power_of_two,  ///< The tile of the next power of two.
};

/// Sizes that are launch arguments (batch, num_rois, ...) may steer `cost`, but neither `axes` nor a recipe's
/// constants. So a process needs few kernels, and one warmed for another batch can serve. `WarmedTiles` finds
/// it if a kernel of the recipe has each axis as a constant of that name.
class Strategy {
 public:
  virtual ~Strategy() = default;

  virtual std::string_view name() const = 0;
  /// Empty if the strategy takes this problem. Else why not, continuing "strategy NAME ...".
  virtual std::string refusal() const = 0;
  /// False for one that is only worth running when forced, or when nothing else can serve.
  virtual bool recommended() const { return true; }
  /// A strategy that has a tile is ranked, by their costs, with the later ones that name the same model.
  virtual std::string_view cost_model() const { return {}; }
  /// Whether it is ranked with any earlier strategy too, whatever that one's model.
  virtual bool rivals_all() const { return false; }
  /// That of the first strategy that takes a problem counts. A model that ranks several strategies tells many
  /// tiles apart, and so rounds by default.
  virtual Rounding rounding() const { return cost_model().empty() ? Rounding::none : Rounding::neighbours; }

  virtual std::vector<TileAxis> axes() const = 0;
  /// False for a mix of values that another always beats. Such a tile is offered only where pins leave no
  /// other.
  virtual bool worth_trying(const TileValues& /*tile*/) const { return true; }
  /// Fills in the tile's zeros, and estimates its microseconds; or returns `reject(...)`.
  virtual double cost(TileValues& tile, Rejection reject) const = 0;
  /// For a tile that `cost` accepted.
  virtual Recipe recipe(const TileValues& tile) const = 0;

 protected:
  /// Appends each axis as an `int` constant of its name.
  void stamp_tile(const TileValues& tile, jit::KernelSpec& kernel) const {
    const std::vector<TileAxis> all = axes();
    for (std::size_t i = 0; i < all.size(); ++i)
      kernel.constants.push_back({std::string(all[i].name), tile[i]});
  }
};

}  // namespace kstamp::detail
