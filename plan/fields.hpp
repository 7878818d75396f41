// A descriptor's fields, listed once for both reading and writing a workload row.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/integer.hpp"
#include "base/text.hpp"
#include "kstamp/epilogue.hpp"
#include "kstamp/problem.hpp"

namespace kstamp::detail {

/// An invalid problem whose cause is one field, so that a reader can point at its line.
class FieldError : public Error {
 public:
  FieldError(std::string_view field, const std::string& complaint)
      : Error(ErrorKind::invalid_problem, text("\"{}\" {}", field, complaint)), field_(field) {}
  const std::string& field() const noexcept { return field_; }

 private:
  std::string field_;
};

/// The complaint continues the field's name: `reject_field("batch", "is {}, but cannot be negative", -1)`.
template <class... Args>
[[noreturn]] void reject_field(std::string_view field, fmt::format_string<const Args&...> complaint,
                               const Args&... args) {
  throw FieldError(field, format_arguments(complaint, fmt::make_format_args(args...)));
}

/// For an enum that counts from 0 to `last`. A cast can make any other value.
template <class Enum>
void check_enum(std::string_view field, Enum value, Enum last) {
  if (value < Enum{} || value > last)
    reject_field(field, "has the value {}, which has no name", static_cast<int>(value));
}

inline void check_float_dtype(DType dtype, std::string_view field = "dtype") {
  check_enum(field, dtype, dtype_table.back().dtype);
  if (is_integer(dtype)) reject_field(field, "is {}, but must be f16, bf16, f32 or f64", to_string(dtype));
}

/// One way to write an enum value. The first spelling of a value is the one that is written.
struct Spelling {
  template <class Enum>
  constexpr Spelling(std::string_view spelled, Enum meaning)
      : word(spelled), value(static_cast<int>(meaning)) {}

  std::string_view word;
  int value;
};

/// The spellings of the floating-point types of `dtype_table`, and those of its integer types.
std::span<const Spelling> float_spellings();
std::span<const Spelling> integer_spellings();

inline constexpr Spelling broadcast_spellings[] = {{"scalar", Broadcast::scalar},
                                                   {"channel", Broadcast::channel},
                                                   {"image_channel", Broadcast::image_channel},
                                                   {"element", Broadcast::element}};

/// An op calls one method per field. A reader fills the member in, and leaves it alone where an optional
/// field is absent; a writer takes the member's value.
class Fields {
 public:
  enum Need { optional, required };

  virtual ~Fields() = default;

  virtual void integer(std::string_view name, i64& value, Need need) = 0;
  virtual void integer(std::string_view name, std::optional<i64>& value) = 0;
  /// Lists of any length. A bare number stands for a list of one, and an empty list is not written.
  virtual void integers(std::string_view name, std::vector<i64>& values, Need need) = 0;
  virtual void integers(std::string_view name, std::vector<std::optional<i64>>& values) = 0;
  virtual void number(std::string_view name, double& value, Need need) = 0;
  virtual void flag(std::string_view name, bool& value) = 0;
  virtual void words(std::string_view name, std::vector<std::string>& value) = 0;
  /// A bare number stands for a list of `least_rank` equal values.
  virtual void per_axis(std::string_view name, Dims& value, Need need, std::size_t least_rank) = 0;
  /// A list of lists, which is required.
  virtual void shapes(std::string_view name, std::vector<Dims>& value) = 0;
  /// `value` is empty where an optional field is absent.
  virtual void choice(std::string_view name, std::optional<int>& value, std::span<const Spelling> spellings,
                      Need need) = 0;
  /// The steps of an epilogue or a prologue, and what is declared of their tensors.
  virtual void steps(std::string_view name, std::vector<EpilogueStep>& value) = 0;
  virtual void operands(std::string_view name, EpilogueOperands& value) = 0;
  /// `strategy`, `tile` and `tensors`, which every op has.
  virtual void common(std::string& strategy, Tile& tile, TensorLayouts& tensors) = 0;

  template <class Enum>
  void one_of(std::string_view name, Enum& value, std::span<const Spelling> spellings, Need need) {
    std::optional<int> chosen = static_cast<int>(value);
    choice(name, chosen, spellings, need);
    if (chosen) value = static_cast<Enum>(*chosen);
  }

  void epilogue(std::vector<EpilogueStep>& value) { steps("epilogue", value); }
  void dtype(DType& value) { one_of("dtype", value, float_spellings(), required); }
  void dtype(std::string_view name, std::optional<DType>& value) {
    std::optional<int> chosen;
    if (value) chosen = static_cast<int>(*value);
    choice(name, chosen, float_spellings(), optional);
    if (chosen) value = static_cast<DType>(*chosen);
  }
  void layout(Layout& value, Need need) { one_of("layout", value, layout_spellings, need); }

 private:
  static constexpr Spelling layout_spellings[] = {{"channels_last", Layout::channels_last},
                                                  {"channels_first", Layout::channels_first}};
};

}  // namespace kstamp::detail
