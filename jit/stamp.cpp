#include "jit/stamp.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/text.hpp"
#include "jit/source_lines.hpp"
#include "jit/user_stamp.hpp"

namespace kstamp::jit {
namespace {

template <class... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <class... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

/// Hexadecimal, so that the kernel gets the very same bits.
std::string float_literal(const std::string& name, double value, std::string_view suffix) {
  if (!std::isfinite(value))
    fail(ErrorKind::invalid_problem, "constant {} is {}, but must be finite", name, value);
  return text("{:a}{}", value, suffix);
}

/// The offset just past the last `#include <...>` that only comments and blank lines precede.
std::size_t end_of_leading_includes(std::string_view source) {
  std::size_t end = 0;
  for (std::size_t at = 0; at < source.size();) {
    at = source.find_first_not_of(" \t\r\n", at);
    if (at == std::string_view::npos) break;
    const std::string_view rest = source.substr(at);
    const bool is_include = rest.starts_with("#include <");
    if (!is_include && !rest.starts_with("//") && !rest.starts_with("/*")) break;
    const std::string_view closer = rest.starts_with("/*") ? "*/" : "\n";
    at = source.find(closer, at + 2);
    if (at == std::string_view::npos) break;
    at += closer.size();
    if (is_include) end = at;
  }
  return end;
}

}  // namespace

std::string definition(const Constant& constant) {
  const std::string& name = constant.name;
  if (!is_identifier(name)) fail(ErrorKind::invalid_problem, "constant name \"{}\" is no identifier", name);
  return std::visit(
      Overloaded{
          [&](bool value) { return text("constexpr bool {} = {};", name, value); },
          [&](int value) { return text("constexpr int {} = {};", name, value); },
          [&](std::int64_t value) {
            if (value != std::numeric_limits<std::int64_t>::min()) {
              return text("constexpr long long {} = {}LL;", name, value);
            }
            return text("constexpr long long {} = {}LL - 1;", name, value + 1);
          },
          [&](float value) {
            return text("constexpr float {} = {};", name, float_literal(name, value, "f"));
          },
          [&](double value) {
            return text("constexpr double {} = {};", name, float_literal(name, value, ""));
          },
          [&](const TypeName& type) { return text("using {} = {};", name, type.text); },
          [&](const Expression& code) {
            std::string parameters = "[[maybe_unused]] X x";
            for (const std::string& each : code.parameters) parameters += ", [[maybe_unused]] X " + each;
            return text(
                "struct {0} {{ template <class X, bool FAST = false> static __device__ __forceinline__ X "
                "apply({1}) {{ {2}return static_cast<X>((\n#line 1 \"{0}\"\n{3}\n)); }} }};",
                name, parameters, code.statements, code.text);
          },
      },
      constant.value);
}

std::string stamp(const KernelSpec& spec) {
  if (spec.source->user) return stamp_user_template(spec).main;
  const SourceFile& main = spec.source->main;
  const std::size_t split = end_of_leading_includes(main.text);
  const std::string_view head = std::string_view(main.text).substr(0, split);
  std::string source(head);
  source += "#line 1 \"stamped constants\"\n";
  for (const Constant& constant : spec.constants) source += definition(constant) + '\n';
  source += text("#line {} {:?}\n", std::count(head.begin(), head.end(), '\n') + 1, main.name);
  source.append(main.text, split);
  return source;
}

Stamped stamp_with_headers(const KernelSpec& spec) {
  return spec.source->user ? stamp_user_template(spec) : Stamped{stamp(spec), spec.source->headers};
}

std::string describe(const KernelSpec& spec) {
  std::string words =
      spec.source->main.name + ' ' + (spec.entries.empty() ? spec.entry : join(spec.entries, "; "));
  for (const Constant& constant : spec.constants) {
    words += ' ';
    words += constant.name;
    words += '=';
    // Each type has a spelling of its own, so that two specs never read alike.
    words += std::visit(Overloaded{
                            [](bool value) { return std::string(value ? "true" : "false"); },
                            [](int value) { return std::to_string(value); },
                            [](std::int64_t value) { return std::to_string(value) + 'L'; },
                            [](float value) { return text("{}f", value); },
                            [](double value) { return text("{}d", value); },
                            [](const TypeName& type) { return text("<{}>", type.text); },
                            [](const Expression& code) {
                              const std::string list = join(code.parameters, ",");
                              return text("{}{:?}", list.empty() ? "" : '(' + list + ')',
                                          code.statements + code.text);
                            },
                        },
                        constant.value);
  }
  for (const std::string& option : spec.options) words += ' ' + option;
  return spec.macros.empty() ? words : text("{} {:?}", words, spec.macros);
}

}  // namespace kstamp::jit
