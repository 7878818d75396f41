#include "graph/functions.hpp"

#include <iterator>

#include "base/text.hpp"

namespace kstamp::graph {

// A function that is also an epilogue step (plan/functions.cpp) has that step's name. Its code here serves
// only on a branch of an expression, where no step can.
const FunctionInfo& info_of(Function function) {
  static constexpr FunctionInfo table[] = {
      {"identity", 1, "$0"},
      {"neg", 1, "(-$0)"},
      {"abs", 1, "fabs($0)"},
      {"sign", 1, "($0 > X(0) ? X(1) : $0 < X(0) ? X(-1) : $0)"},
      {"floor", 1, "floor($0)"},
      {"ceil", 1, "ceil($0)"},
      {"round", 1, "rint($0)"},
      {"sqrt", 1, "sqrt($0)"},
      {"exp", 1, "exp($0)"},
      {"expm1", 1, "expm1($0)"},
      {"log", 1, "log($0)"},
      {"log1p", 1, "log1p($0)"},
      {"sin", 1, "sin($0)"},
      {"cos", 1, "cos($0)"},
      {"tan", 1, "tan($0)"},
      {"asin", 1, "asin($0)"},
      {"acos", 1, "acos($0)"},
      {"atan", 1, "atan($0)"},
      {"sinh", 1, "sinh($0)"},
      {"cosh", 1, "cosh($0)"},
      {"asinh", 1, "asinh($0)"},
      {"acosh", 1, "acosh($0)"},
      {"atanh", 1, "atanh($0)"},
      {"erf", 1, "erf($0)"},
      {"tanh", 1, "tanh($0)"},
      {"softplus", 1, "($0 > X(20) ? $0 : log1p(exp($0)))"},
      {"relu", 1, "($0 < X(0) ? X(0) : $0)"},
      {"relu6", 1, "($0 < X(0) ? X(0) : $0 > X(6) ? X(6) : $0)"},
      {"sigmoid", 1, "(X(1) / (X(1) + exp(-$0)))"},
      {"silu", 1, "($0 / (X(1) + exp(-$0)))"},
      {"gelu", 1, "(X(0.5) * $0 * erfc(X(-0.7071067811865476) * $0))"},
      {"gelu_tanh", 1,
       "($0 / (X(1) + exp(-$0 * (X(1.5957691216057308) + X(0.07135481627260025) * $0 * $0))))"},
      {"hardswish", 1, "($0 * ($0 < X(-3) ? X(0) : $0 > X(3) ? X(1) : ($0 + X(3)) * X(1.0 / 6.0)))"},
      {"mish", 1, "($0 * tanh(log1p(exp($0))))"},
      {"add", 2, "($0 + $1)"},
      {"sub", 2, "($0 - $1)"},
      {"mul", 2, "($0 * $1)"},
      {"div", 2, "($0 / $1)"},
      {"fmod", 2, "fmod($0, $1)"},
      {"pow", 2, "pow($0, $1)"},
      {"min", 2, "($0 < $1 || $0 != $0 ? $0 : $1)"},
      {"max", 2, "($0 > $1 || $0 != $0 ? $0 : $1)"},
      {"prelu", 2, "($0 < X(0) ? $0 * $1 : $0)"},
      {"less", 2, "X($0 < $1)"},
      {"less_equal", 2, "X($0 <= $1)"},
      {"equal", 2, "X($0 == $1)"},
      {"where", 3, "($0 != X(0) ? $1 : $2)"},
      {"batch_norm", 6, "(($0 - $3) * ($1 * X(rsqrt($4 + $5))) + $2)"},
  };
  static_assert(std::size(table) == static_cast<std::size_t>(Function::batch_norm) + 1);
  return table[static_cast<std::size_t>(function)];
}

Function function_named(std::string_view name) {
  for (int i = 0; i <= static_cast<int>(Function::batch_norm); ++i) {
    if (info_of(static_cast<Function>(i)).name == name) return static_cast<Function>(i);
  }
  fail(ErrorKind::unsupported, "there is no function {}", name);
}

}  // namespace kstamp::graph
