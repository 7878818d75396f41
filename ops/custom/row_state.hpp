// All that a custom row says: its kernels and, where it has a grid, how to launch and check them.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "kstamp/custom.hpp"
#include "ops/custom/formula.hpp"

namespace kstamp::detail::custom {

using Formulas = std::vector<Formula>;

Dims dims_of(const Formulas& formulas, const TuneValues& names);

struct RowGeometry {
  Formulas grid{};  ///< Like `block` and `cluster`, up to three extents.
  Formulas block{};
  Formulas cluster{};
  Formula shared_bytes{"shared_bytes", "0"};
  bool cooperative = false;
  bool dependent = false;

  LaunchGeometry at(const TuneValues& names) const;
};

/// A kernel parameter, or a variable.
struct RowArgument {
  TuneArgument::Role role = TuneArgument::Role::scalar;
  std::string label{};  ///< Its place in the row, as `arguments.2`.
  std::string variable{};
  Formula value{};  ///< Of a scalar.
  /// A tensor with none holds unsigned bytes. A scalar with none takes its parameter's size.
  std::optional<DType> dtype{};
  std::size_t unsigned_bytes = 0;   ///< Of a scalar that is given an unsigned type.
  std::optional<Formulas> shape{};  ///< Unset: that of its files.
  std::string file{};
  std::string expected{};
  std::array<double, 2> random{};  ///< The range of its values, where no file has them.
  Tolerance tolerance{};
  Formulas box{};  ///< Not empty: the kernel gets a tensor map.
  Formula swizzle_bytes{"swizzle_bytes", "0"};
};

/// The kernel whose outputs are right.
struct RowReference {
  CustomTemplate source;
  std::string entry;
  Constants constants;
  Constants known;  ///< For formulas: those, and the default of any other constant of the row.
  RowGeometry geometry;
};

/// What the problems of one row share.
struct RowState {
  CustomTemplate source;
  std::vector<std::string> entries{};
  std::vector<Space::Axis> axes{};
  std::map<std::string, i64> sizes{};
  Formulas constraints{};

  // The rest need a grid.
  std::optional<RowGeometry> geometry{};
  std::vector<RowArgument> arguments{};  ///< The variables come last.
  std::optional<RowReference> reference{};
  std::uint64_t seed = 0;
  std::string text{};  ///< The row on one line, with absolute paths.

  /// What formulas can name: the constants, the macros and the sizes. With a target, also `SM_COUNT`.
  TuneValues names(const Constants& constants, const Target* target = nullptr) const;
  /// The constants that have one value.
  Constants fixed() const;
  bool allows(const Constants& constants) const;
  /// Of the geometry and the arguments, which decide what a winner was checked for. Empty for a row with no
  /// arguments. Tuning records hold it, so no release may change it.
  std::string launch_digest() const;
};

/// For a row with a grid. The descriptor refers to `row` and `target`.
CustomDescriptor descriptor_of(const RowState& row, const Target& target);

}  // namespace kstamp::detail::custom
