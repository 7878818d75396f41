// The expressions of a custom row.
#include "ops/custom/formula.hpp"

#include <doctest/doctest.h>

#include "tests/support/throws.hpp"

namespace kstamp::test {
namespace {

using detail::custom::Formula;
using detail::custom::Number;

constexpr i64 n = 1000, BLOCK = 128, order = 0;
constexpr double ALPHA = 0.5;
constexpr bool FAST = true;
const TuneValues names{{"n", n},         {"BLOCK", BLOCK}, {"order", order},
                       {"ALPHA", ALPHA}, {"FAST", FAST},   {"T", "__half"}};

Number value_of(const std::string& code) { return Formula{"grid", code}.number(names); }

template <class T>
Number as_number(T value) {
  return std::is_floating_point_v<T> ? Number(static_cast<double>(value)) : Number(static_cast<i64>(value));
}

TEST_CASE("a formula has the value that the compiler gives it") {
#pragma GCC diagnostic ignored "-Wparentheses"
#define AGREES(...) CHECK_MESSAGE((value_of(#__VA_ARGS__) == as_number(__VA_ARGS__)), #__VA_ARGS__)
  // NOLINTBEGIN
  AGREES((n + BLOCK - 1) / BLOCK);
  AGREES(n - BLOCK - 7 * 3 % 4);
  AGREES(-n / 7 + -n % 7);
  AGREES(1 << 4 + 1 >> 2);
  AGREES(n & 0xFF | 3 ^ 010);
  AGREES(n & BLOCK - 1 == 0);
  AGREES(~n + !n + +3 - -2);
  AGREES(n > BLOCK == FAST);
  AGREES(n <= 1000 && n >= 1000 && !(n < 1000) && n != 3);
  AGREES(order or not FAST and n);
  AGREES(order || FAST && BLOCK);
  AGREES(FAST ? n : order ? 2 : 3);
  AGREES(FAST ? 1 : ALPHA);
  AGREES(1.0f / BLOCK + .5 - 2e-1 * ALPHA);
  AGREES(ALPHA < 1 ? 4096LL * 4096 * 4096 : 0);
  AGREES(sizeof(unsigned long long) + sizeof(float) + true);
  // NOLINTEND
#undef AGREES
  CHECK((value_of("ceil_div(n, BLOCK) * sizeof(T)") == Number(i64{16})));
  CHECK((value_of("min(n, max(BLOCK, 3))") == Number(BLOCK)));
  CHECK((value_of("order != 0 && n / order > 1") == Number(i64{0})));
  CHECK((value_of("order ? n % order : 7") == Number(i64{7})));
}

TEST_CASE("a formula that C would get wrong, or not compile, is refused") {
  const std::pair<std::string, std::string_view> cases[] = {
      {"n / order", "divides by zero"},
      {"ceil_div(n, order)", "divides by 0"},
      {"n << 62", "overflows"},
      {"(-9223372036854775807 - 1) / -1", "overflows"},
      {"1 << 64", "shifts by 64"},
      {"99999999999999999999", "at most 64 bits"},
      {"1.0 / order", "no finite number"},
      {"32 <= BLOCK <= 64", "Join them with &&"},
      {"n // BLOCK", "needs a number or a name at \"/ BLOCK\""},
      {"2 ** 3", "needs a number or a name"},
      {"n = 3", "needs an operator"},
      {"(n", "needs \")\" at its end"},
      {"", "at its end"},
      {"09", "needs an operator"},
      {"order && BLOK", "Did you mean \"BLOCK\""},
      {"T + 1", "uses T as a number"},
      {"sizeof(Pair)", "the size of \"Pair\""},
      {"ALPHA % 2", "applies % to a float"},
      {"sqrt(n)", "the functions are"},
      {std::string(2000, '('), "limit of 1000"}};
  for (const auto& each : cases)
    CHECK(throws(ErrorKind::invalid_problem, {"\"grid\"", each.second}, [&] { value_of(each.first); }));
  CHECK(throws(ErrorKind::invalid_problem, "must give an integer", [] {
    Formula{"grid", "n / 2.0"}.integer(names);
  }));
}

}  // namespace
}  // namespace kstamp::test
