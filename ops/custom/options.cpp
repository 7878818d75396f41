#include "ops/custom/options.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/json.hpp"
#include "base/printable.hpp"
#include "base/text.hpp"
#include "jit/source_lines.hpp"
#include "plan/setting.hpp"

namespace kstamp::detail::custom {
namespace {

// Only options that read no file and leave a whole cubin for the target are listed.
constexpr std::string_view option_flags[] = {"use_fast_math",      "lineinfo",
                                             "generate-line-info", "G",
                                             "device-debug",       "extra-device-vectorization",
                                             "restrict",           "device-int128",
                                             "device-float128",    "w",
                                             "disable-warnings"};
constexpr std::string_view options_with_values[] = {
    "maxrregcount", "ftz",       "prec-div",      "prec-sqrt",  "fmad",   "dopt",
    "std",          "diag-warn", "diag-suppress", "diag-error", "Xptxas", "ptxas-options"};
constexpr std::string_view ptxas_options[] = {"O0",
                                              "O1",
                                              "O2",
                                              "O3",
                                              "v",
                                              "dlcm",
                                              "def-load-cache",
                                              "dscm",
                                              "def-store-cache",
                                              "warn-spills",
                                              "warn-on-spills",
                                              "regUsageLevel",
                                              "register-usage-level",
                                              "allow-expensive-optimizations"};

/// NVRTC takes most names after one dash or two.
bool is_among(std::span<const std::string_view> names, std::string_view option) {
  if (!is_option(option)) return false;
  option.remove_prefix(option.starts_with("--") ? 2 : 1);
  return std::ranges::find(names, option) != names.end();
}

[[noreturn]] void refuse_option(const std::string& name) {
  if (name.starts_with("-I") || name.find("include") != std::string::npos) {
    fail(ErrorKind::invalid_problem,
         "the option {} would read files that the cache key does not cover. Give the template an include "
         "folder "
         "or an #include instead.",
         json::excerpt(name));
  }
  if (name.find("arch") != std::string::npos)
    fail(ErrorKind::invalid_problem, "the option {} is the runtime's target's to set.", json::excerpt(name));
  std::vector<std::string> known;
  const auto spell = [](std::string_view word) {
    return text("{}{}", word.size() == 1 || word == "lineinfo" || word == "Xptxas" ? "-" : "--", word);
  };
  std::ranges::transform(option_flags, std::back_inserter(known), spell);
  std::ranges::transform(options_with_values, std::back_inserter(known), spell);
  fail(ErrorKind::invalid_problem, "kstamp does not pass on the option {}. {}", json::excerpt(name),
       suggest(name, known));
}

std::string option_text(const std::string& name, const TuneValue& value) {
  if (const auto* number = std::get_if<double>(&value); number != nullptr && !std::isfinite(*number))
    fail(ErrorKind::invalid_problem, "{} is {}, but must be finite.", printable(name), *number);
  const auto* string = std::get_if<std::string>(&value);
  return string != nullptr ? *string : tuning::to_json(value);
}

void add_macro(jit::KernelSpec& spec, const std::string& option, const TuneValue& value) {
  const std::string name = option.substr(macro_prefix.size());
  if (!jit::is_identifier(name))
    fail(ErrorKind::invalid_problem, "the macro's name {} is no identifier.", json::excerpt(name));
  if (value == TuneValue(false)) return;
  const std::string body = value == TuneValue(true) ? "1" : option_text(option, value);
  const std::string line = text("#define {} {}\n", name, body);
  // An open comment or raw string, or a last backslash, would take in the line that follows.
  const std::string with_next = line + "#\n";
  if (std::ranges::any_of(body, [](unsigned char c) { return c < ' ' && c != '\t'; }) ||
      jit::source_lines(with_next).front().next_number != 2)
    fail(ErrorKind::invalid_problem, "the macro {} is {}, but must be one line.", name, json::excerpt(body));
  const bool names_header = spec.source && spec.source->user->included_macros.contains(name);
  if (names_header || body.find("__has_include") != std::string::npos) {
    fail(
        ErrorKind::invalid_problem,
        "the macro {} would choose a file that the cache key does not cover. Put each #include under an #if.",
        name);
  }
  spec.macros += line;
}

bool is_one_word(std::string_view words) {
  return std::ranges::all_of(words, [](char c) {
    return jit::is_identifier(std::string{'_', c}) || std::string_view("+-=,").find(c) != std::string::npos;
  });
}

/// NVRTC takes them one at a time.
void add_ptxas_options(jit::KernelSpec& spec, const std::string& list) {
  for (const std::string_view word : split(list, ' ')) {
    if (!is_among(ptxas_options, read_option(word).name) || !is_one_word(word)) {
      fail(ErrorKind::invalid_problem,
           "kstamp does not pass {} on to ptxas, whose options have spaces between them.",
           json::excerpt(word));
    }
    spec.options.push_back(text("--ptxas-options={}", word));
  }
}

}  // namespace

void add_option(jit::KernelSpec& spec, const std::string& name, const TuneValue& value) {
  if (name.starts_with(macro_prefix)) return add_macro(spec, name, value);
  if (is_among(option_flags, name)) {
    if (!std::holds_alternative<bool>(value))
      fail(ErrorKind::invalid_problem, "the option {} takes no value, only true or false.", name);
    if (std::get<bool>(value)) spec.options.push_back(name);
    return;
  }
  if (!is_among(options_with_values, name)) refuse_option(name);
  const std::string words = option_text(name, value);
  if (words.empty()) return;
  if (name.find("ptxas") != std::string::npos) return add_ptxas_options(spec, words);
  if (!is_one_word(words)) {
    fail(ErrorKind::invalid_problem, "the option {} is {}, but must be one word.", name,
         json::excerpt(words));
  }
  spec.options.push_back(name + '=' + words);
}

Option read_option(std::string_view word) {
  const std::size_t equals = word.find_first_of(word.find("ptxas") != word.npos ? "= " : "=");
  if (equals == std::string_view::npos) return {std::string(word), true};
  const std::string name(word.substr(0, equals));
  const std::string value(word.substr(equals + 1));
  std::int64_t whole = 0;
  std::from_chars(value.data(), value.data() + value.size(), whole);
  if (std::to_string(whole) == value) return {name, whole};
  return {name, value};
}

TuneValue absent_option(std::string_view name) {
  if (is_among(options_with_values, name)) return std::string();
  return false;
}

}  // namespace kstamp::detail::custom
