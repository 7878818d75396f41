#include "jit/interface.hpp"

#include <cxxabi.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <memory>

#include "base/text.hpp"

namespace kstamp::jit {
namespace {

/// The first number in `words`, or 0.
std::size_t first_number_in(std::string_view words) {
  words.remove_prefix(std::min(words.find_first_of("0123456789"), words.size()));
  std::size_t number = 0;
  std::from_chars(words.data(), words.data() + words.size(), number);
  return number;
}

/// What follows `label` up to one of `ends`; empty where there is no such label.
std::string_view after(std::string_view whole, std::string_view label, std::string_view ends) {
  const std::size_t at = whole.find(label);
  if (at == std::string_view::npos) return {};
  whole.remove_prefix(at + label.size());
  return whole.substr(0, whole.find_first_of(ends));
}

/// As `.param .u64 .ptr .align 1 k_param_0` or `.param .align 8 .b8 k_param_1[16]`.
Parameter read_parameter(std::string_view declaration) {
  const std::string_view count = after(declaration, "[", "]");
  for (const std::string_view word : split(declaration, ' ')) {
    if (word.size() < 3 || word[0] != '.' ||
        word.find_first_not_of("0123456789", 2) != std::string_view::npos)
      continue;
    const std::size_t bytes = first_number_in(word) / 8;
    if (!count.empty()) return {Parameter::Kind::bytes, bytes * first_number_in(count)};
    if (word[1] == 'b') return {Parameter::Kind::bytes, bytes};
    return {word[1] == 'f' ? Parameter::Kind::floating : Parameter::Kind::integer, bytes};
  }
  fail(ErrorKind::compile_failed, "kstamp cannot tell the size of the kernel parameter {:?}", declaration);
}

/// `type` is as the demangler spells it.
void learn_type(Parameter& parameter, std::string_view type) {
  constexpr std::pair<std::string_view, DType> pointees[] = {
      {"__half", DType::f16},   {"__nv_bfloat16", DType::bf16},
      {"float", DType::f32},    {"double", DType::f64},
      {"int", DType::i32},      {"long", DType::i64},
      {"long long", DType::i64}};
  if (type.starts_with(' ')) type.remove_prefix(1);
  parameter.is_unsigned = type.starts_with("unsigned ");
  for (const auto& [name, dtype] : pointees) {
    if (type.starts_with(name) && (type.substr(name.size()) == "*" || type.substr(name.size()) == " const*"))
      parameter.points_at = dtype;
  }
}

/// PTX calls every integer and pointer unsigned, but the kernel's name lists its parameters' types.
void learn_types(Interface& interface) {
  const std::string name = demangled(interface.symbol);
  std::size_t place = interface.parameters.size();
  int depth = 0;
  for (std::size_t at = name.size(), end = at - 1; at-- > 0 && place > 0 && name.ends_with(')');) {
    depth += (name[at] == ')' || name[at] == '>') - (name[at] == '(' || name[at] == '<');
    if (depth != 0 && (depth != 1 || name[at] != ',')) continue;
    learn_type(interface.parameters[--place], std::string_view(name).substr(at + 1, end - at - 1));
    end = at;
    if (depth == 0) return;
  }
}

}  // namespace

std::string demangled(const std::string& symbol) {
  // Any other symbol would be read as a type: `f` as `float`.
  if (!symbol.starts_with("_Z")) return symbol;
  const std::unique_ptr<char, void (*)(void*)> name(
      abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr), std::free);
  return name ? name.get() : symbol;
}

Interface Interface::from_ptx(std::string_view ptx, const std::string& symbol) {
  const std::string_view head = after(ptx, text(".entry {}(", symbol), "{");
  if (head.empty()) fail(ErrorKind::compile_failed, "the compiler's PTX has no kernel {}", symbol);
  Interface interface { .symbol = symbol };
  for (const std::string_view declaration : split(head.substr(0, head.find(')')), ',')) {
    if (declaration.find(".param") != std::string_view::npos)
      interface.parameters.push_back(read_parameter(declaration));
  }
  for (const std::string_view extent : split(after(head, ".maxntid", "\n"), ','))
    interface.max_threads = std::max(interface.max_threads, 1) * static_cast<int>(first_number_in(extent));
  return interface;
}

std::string Interface::to_notes() const {
  if (symbol.empty()) return {};
  std::vector<std::string> words;
  for (const Parameter& parameter : parameters)
    words.push_back(text("{}{}", static_cast<char>(parameter.kind), parameter.bytes));
  return text(" symbol={} bound={} parameters={}", symbol, max_threads, join(words, ","));
}

Interface Interface::from_notes(std::string_view notes) {
  Interface interface {
    .symbol = std::string(after(notes, " symbol=", " ")),
    .max_threads = static_cast<int>(first_number_in(after(notes, " bound=", " ")))
  };
  for (const std::string_view word : split(after(notes, " parameters=", " "), ','))
    interface.parameters.push_back({static_cast<Parameter::Kind>(word[0]), first_number_in(word)});
  learn_types(interface);
  return interface;
}

}  // namespace kstamp::jit
