#include "ops/custom/formula.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <compare>
#include <utility>

#include "base/json.hpp"
#include "base/text.hpp"
#include "plan/fields.hpp"

namespace kstamp::detail::custom {
namespace {

/// It also bounds the depth of the parser's recursion.
constexpr std::size_t longest_formula = 1000;

struct Operator {
  std::string_view spelling;
  int precedence;
};

constexpr int equality = 6;
constexpr int relation = 7;
/// One that begins another comes after it.
constexpr Operator operators[] = {{"||", 1},        {"or", 1},        {"&&", 2},        {"and", 2},
                                  {"|", 3},         {"^", 4},         {"&", 5},         {"<<", 8},
                                  {">>", 8},        {"==", equality}, {"!=", equality}, {"<=", relation},
                                  {">=", relation}, {"<", relation},  {">", relation},  {"+", 9},
                                  {"-", 9},         {"*", 10},        {"/", 10},        {"%", 10}};

struct TypeSize {
  i64 bytes;
  std::string_view names;
};

constexpr TypeSize type_sizes[] = {
    {1, "bool,char,signed char,unsigned char,int8_t,uint8_t,__nv_fp8_e4m3,__nv_fp8_e5m2"},
    {2, "short,unsigned short,int16_t,uint16_t,half,__half,nv_bfloat16,__nv_bfloat16"},
    {4, "int,unsigned,unsigned int,int32_t,uint32_t,float,half2,__half2,__nv_bfloat162"},
    {8, "long,unsigned long,long long,unsigned long long,int64_t,uint64_t,size_t,double,float2,int2,uint2"},
    {16, "float4,int4,uint4,double2"}};

bool is_word_letter(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_'; }
bool is_true(const Number& number) { return as_double(number) != 0; }

std::partial_ordering order_of(const Number& a, const Number& b) {
  return a.index() == b.index() ? a <=> b : as_double(a) <=> as_double(b);
}

/// Parses and evaluates in one pass.
class Evaluator {
 public:
  Evaluator(const Formula& formula, const TuneValues& names, bool is_skipped = false)
      : formula_(formula), names_(names), rest_(formula.code), is_skipped_(is_skipped) {}

  Number whole() {
    if (rest_.size() > longest_formula) refuse(text("is over the limit of {} characters", longest_formula));
    const Number value = conditional();
    if (!skip_spaces().empty()) unexpected("an operator");
    return value;
  }

  [[noreturn]] void refuse(const std::string& why) const {
    reject_field(formula_.field, "has {}, which {}.", json::excerpt(formula_.code), why);
  }

 private:
  [[noreturn]] void unexpected(std::string_view wanted) const {
    refuse(text("needs {} at {}", wanted, rest_.empty() ? "its end" : json::excerpt(rest_)));
  }

  /// An operand that C would skip may well divide by zero.
  Number undefined(const std::string& why) const {
    if (!is_skipped_) refuse(why);
    return i64{0};
  }

  std::string_view skip_spaces() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    return rest_;
  }

  bool is_next(std::string_view token) {
    if (!skip_spaces().starts_with(token)) return false;
    return !is_word_letter(token[0]) || rest_.size() == token.size() || !is_word_letter(rest_[token.size()]);
  }

  bool take(std::string_view token) {
    if (!is_next(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!take(token)) unexpected(json::quoted(token));
  }

  std::string word() {
    skip_spaces();
    std::string taken(rest_.begin(), std::ranges::find_if_not(rest_, is_word_letter));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  template <class Parse>
  Number skipped_if(bool is_skipped, const Parse& parse) {
    const bool was_skipped = std::exchange(is_skipped_, is_skipped_ || is_skipped);
    const Number value = parse();
    is_skipped_ = was_skipped;
    return value;
  }

  Number conditional() {
    const Number condition = binary(1);
    if (!take("?")) return condition;
    const Number yes = skipped_if(!is_true(condition), [&] { return conditional(); });
    expect(":");
    const Number no = skipped_if(is_true(condition), [&] { return conditional(); });
    const Number& chosen = is_true(condition) ? yes : no;
    return yes.index() == no.index() ? chosen : as_double(chosen);
  }

  Number binary(int least_precedence) {
    Number left = unary();
    for (int last = 0;;) {
      const Operator* op =
          std::ranges::find_if(operators, [&](const Operator& o) { return is_next(o.spelling); });
      if (op == std::end(operators) || op->precedence < least_precedence) return left;
      if (op->precedence == last && (last == relation || last == equality))
        refuse("chains comparisons, and C would compare the first one's 0 or 1. Join them with &&");
      last = op->precedence;
      take(op->spelling);
      const bool is_logical = op->precedence <= 2;
      const bool is_decided = is_logical && is_true(left) == (op->precedence == 1);
      const Number right = skipped_if(is_decided, [&] { return binary(op->precedence + 1); });
      left = is_logical ? i64{is_true(is_decided ? left : right)} : apply(*op, left, right);
    }
  }

  Number apply(const Operator& op, const Number& left, const Number& right) const {
    const std::string_view sign = op.spelling;
    if (op.precedence == equality) return i64{std::is_eq(order_of(left, right)) == (sign == "==")};
    if (op.precedence == relation) {
      const std::partial_ordering order = order_of(left, right);
      return i64{(sign[0] == '<' ? std::is_lt(order) : std::is_gt(order)) ||
                 (sign.size() == 2 && std::is_eq(order))};
    }
    if (left.index() == 0 && right.index() == 0)
      return on_integers(sign, std::get<i64>(left), std::get<i64>(right));
    const double a = as_double(left);
    const double b = as_double(right);
    if (sign.find_first_of("+-*/") == std::string_view::npos) refuse(text("applies {} to a float", sign));
    const double result = sign == "+" ? a + b : sign == "-" ? a - b : sign == "*" ? a * b : a / b;
    return std::isfinite(result) || is_skipped_ ? result : undefined("gives no finite number");
  }

  Number on_integers(std::string_view sign, i64 a, i64 b) const {
    if (sign == "|") return a | b;
    if (sign == "^") return a ^ b;
    if (sign == "&") return a & b;
    const bool divides = sign == "/" || sign == "%";
    if (divides && b == 0) return undefined("divides by zero");
    if (divides && (b != -1 || a != std::numeric_limits<i64>::min())) return sign == "/" ? a / b : a % b;
    if (sign.size() == 2 && (b < 0 || b > 62)) return undefined(text("shifts by {}", b));
    if (sign == ">>") return a >> b;
    i64 result = 0;
    const bool overflows =
        divides || (sign == "+"   ? __builtin_add_overflow(a, b, &result)
                    : sign == "-" ? __builtin_sub_overflow(a, b, &result)
                                  : __builtin_mul_overflow(a, sign == "*" ? b : i64{1} << b, &result));
    return overflows ? undefined("overflows 64 bits") : result;
  }

  Number unary() {
    if (take("!") || take("not")) return i64{!is_true(unary())};
    if (take("-")) return apply({"*", 0}, i64{-1}, unary());
    if (take("~")) return apply({"^", 0}, i64{-1}, unary());
    if (take("+")) return unary();
    if (take("(")) {
      const Number value = conditional();
      expect(")");
      return value;
    }
    if (rest_.find_first_of("0123456789.") == 0) return literal();
    const std::string name = word();
    if (name.empty()) unexpected("a number or a name");
    if (name == "true" || name == "false") return i64{name == "true"};
    if (!take("(")) return value_named(name);
    return name == "sizeof" ? size_of_type() : call(name);
  }

  Number literal() {
    const bool is_hex = rest_.starts_with("0x") || rest_.starts_with("0X");
    const int base = is_hex ? 16 : rest_[0] == '0' ? 8 : 10;
    i64 whole = 0;
    double real = 0;
    const auto as_whole = std::from_chars(rest_.begin() + (is_hex ? 2 : 0), rest_.end(), whole, base);
    const auto as_real = std::from_chars(rest_.begin(), rest_.end(), real);
    const bool is_real =
        !is_hex && std::string_view(rest_.begin(), as_real.ptr).find_first_of(".eE") != rest_.npos;
    const auto [end, error] = is_real ? as_real : as_whole;
    if (error != std::errc()) unexpected("a number of at most 64 bits");
    rest_ = {end, rest_.end()};
    rest_.remove_prefix(std::min(rest_.find_first_not_of(is_real ? "fF" : "uUlL"), rest_.size()));
    return is_real ? Number(real) : Number(whole);
  }

  Number value_named(const std::string& name) const {
    const auto found = names_.find(name);
    if (found == names_.end()) {
      std::vector<std::string> known;
      for (const auto& each : names_) known.push_back(each.first);
      reject_field(formula_.field, "has {}, but {} is no name that it can use. {}",
                   json::excerpt(formula_.code), name,
                   known.empty() ? "The row has no \"sizes\"." : suggest(name, known));
    }
    if (const auto* flag = std::get_if<bool>(&found->second)) return i64{*flag};
    if (const auto* whole = std::get_if<i64>(&found->second)) return *whole;
    if (const auto* real = std::get_if<double>(&found->second)) return *real;
    refuse(
        text("uses {} as a number, but it is {}", name, json::excerpt(std::get<std::string>(found->second))));
  }

  Number size_of_type() {
    std::vector<std::string> words;
    for (std::string next = word(); !next.empty(); next = word()) words.push_back(next);
    expect(")");
    std::string type = join(words, " ");
    const auto constant = names_.find(type);
    if (constant != names_.end() && std::holds_alternative<std::string>(constant->second))
      type = std::get<std::string>(constant->second);
    for (const auto& [bytes, names] : type_sizes) {
      if (std::ranges::count(split(names, ','), type) > 0) return bytes;
    }
    refuse(text("needs the size of {}, but only those of CUDA's own types are known", json::excerpt(type)));
  }

  Number call(const std::string& name) {
    if (name != "min" && name != "max" && name != "ceil_div")
      refuse(text("calls {}, but the functions are min, max, ceil_div and sizeof", name));
    const Number a = conditional();
    expect(",");
    const Number b = conditional();
    expect(")");
    if (name != "ceil_div") {
      const Number& chosen = std::is_lt(order_of(a, b)) == (name == "min") ? a : b;
      return a.index() == b.index() ? chosen : as_double(chosen);
    }
    if (a.index() != 0 || b.index() != 0) refuse("applies ceil_div to a float");
    if (std::get<i64>(b) <= 0) return undefined(text("divides by {} in ceil_div", std::get<i64>(b)));
    return std::get<i64>(a) / std::get<i64>(b) + (std::get<i64>(a) % std::get<i64>(b) > 0 ? 1 : 0);
  }

  const Formula& formula_;
  const TuneValues& names_;
  std::string_view rest_;
  bool is_skipped_;
};

}  // namespace

void Formula::check(const TuneValues& names) const { Evaluator(*this, names, true).whole(); }

Number Formula::number(const TuneValues& names) const { return Evaluator(*this, names).whole(); }

i64 Formula::integer(const TuneValues& names) const {
  Evaluator evaluator(*this, names);
  const Number value = evaluator.whole();
  if (value.index() != 0)
    evaluator.refuse(text("gives the float {}, but must give an integer", as_double(value)));
  return std::get<i64>(value);
}

bool Formula::holds(const TuneValues& names) const { return is_true(number(names)); }

}  // namespace kstamp::detail::custom
