#include "ops/custom/numbers.hpp"

#include <cmath>

#include "base/text.hpp"

namespace kstamp::detail::custom {

TuneArgument number_for(const Number& number, const jit::Interface& kernel, std::size_t place) {
  // The launch refuses an argument too many.
  const jit::Parameter parameter = place < kernel.parameters.size()
                                       ? kernel.parameters[place]
                                       : jit::Parameter{jit::Parameter::Kind::integer, 8};
  if (parameter.kind == jit::Parameter::Kind::bytes) {
    fail(ErrorKind::invalid_problem,
         "argument {} is a plain number, but its parameter is a struct of {} bytes, as __half is one of 2. "
         "Give it a "
         "type, as numpy.float16(3) in Python or {{\"dtype\": \"f16\", \"value\": 3}} in a row.",
         place + 1, parameter.bytes);
  }
  if (const double* real = std::get_if<double>(&number)) {
    const auto narrow = static_cast<float>(*real);
    if (parameter.bytes != sizeof narrow) return TuneArgument::scalar(*real);
    if (std::isfinite(narrow) == std::isfinite(*real)) return TuneArgument::scalar(narrow);
    fail(ErrorKind::invalid_problem, "argument {} is {}, which does not fit a float.", place + 1, *real);
  }
  const i64 whole = std::get<i64>(number);
  TuneArgument argument = TuneArgument::scalar(whole);
  if (parameter.bytes >= sizeof whole) return argument;
  argument.data.resize(parameter.bytes);  // The host is little-endian.
  const i64 half = i64{1} << (8 * parameter.bytes - 1);
  if (whole >= -half && whole < (parameter.is_unsigned ? 2 * half : half)) return argument;
  fail(ErrorKind::invalid_problem, "argument {} is {}, which does not fit the {} bytes of its parameter.{}",
       place + 1, whole, parameter.bytes,
       whole > 0 && whole < 2 * half ? text(" If that is unsigned, give the number a type, as numpy.uint{0} "
                                            "in Python or \"dtype\": \"u{0}\" in a row.",
                                            8 * parameter.bytes)
                                     : "");
}

}  // namespace kstamp::detail::custom
