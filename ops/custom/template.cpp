// Templates, constants and spaces.
#include <algorithm>
#include <cmath>
#include <set>

#include "base/printable.hpp"
#include "base/text.hpp"
#include "jit/paths.hpp"
#include "jit/source_lines.hpp"
#include "jit/user_template.hpp"
#include "ops/custom/options.hpp"
#include "ops/custom/state.hpp"
#include "plan/setting.hpp"

namespace kstamp {
namespace detail::custom {
namespace {

constexpr std::size_t max_combinations = std::size_t{1} << 20;
constexpr std::size_t max_entries = 256;

/// Links are not followed, since includes are looked for beside the name that was given.
std::string absolute(const std::string& path) {
  return path.starts_with('/') ? path : jit::real_path(".") + '/' + path;
}

/// Whether this could name a type or a function, and so leaves the code around it alone.
bool is_cpp_name(const std::string& name) {
  const auto is_allowed = [](char c) {
    return jit::is_identifier(std::string{'_', c}) ||
           std::string_view(" :<>,*&()[]{}+-./%=?!|^~'").find(c) != std::string_view::npos;
  };
  return name.find_first_not_of(' ') != std::string::npos && std::ranges::all_of(name, is_allowed) &&
         name.find("//") == std::string::npos && name.find("/*") == std::string::npos;
}

jit::Constant constant_of(const std::string& name, const TuneValue& value) {
  if (!jit::is_identifier(name))
    fail(ErrorKind::invalid_problem, "the constant's name {} is no identifier.", json::excerpt(name));
  if (const auto* flag = std::get_if<bool>(&value)) return {name, *flag};
  if (const auto* whole = std::get_if<std::int64_t>(&value)) {
    const auto small = static_cast<int>(*whole);
    return small == *whole ? jit::Constant{name, small} : jit::Constant{name, *whole};
  }
  if (const auto* number = std::get_if<double>(&value)) {
    if (!std::isfinite(*number))
      fail(ErrorKind::invalid_problem, "constant {} is {}, but must be finite.", name, *number);
    return {name, *number};
  }
  const std::string& type = std::get<std::string>(value);
  if (!is_cpp_name(type) || std::string_view("0123456789+-.").find(type.front()) != std::string_view::npos) {
    fail(ErrorKind::invalid_problem,
         "constant {} is the string {}, but a string must name a type, as \"float\" does.", printable(name),
         json::excerpt(type));
  }
  return {name, jit::TypeName{type}};
}

void add_constant(jit::KernelSpec& spec, const std::string& name, const TuneValue& value) {
  if (is_option(name)) return add_option(spec, name, value);
  spec.constants.push_back(constant_of(name, value));
}

template <class T>
const T& value_of(const TuneValues& values, const std::string& name, std::string_view kind) {
  const auto found = values.find(name);
  if (found == values.end()) {
    std::vector<std::string> names;
    for (const auto& value : values) names.push_back(value.first);
    fail(ErrorKind::invalid_problem, "there is no constant {}. {}", json::excerpt(name),
         suggest(name, names));
  }
  if (const T* value = std::get_if<T>(&found->second)) return *value;
  fail(ErrorKind::invalid_problem, "constant {} is {}, not {}.", name, tuning::to_json(found->second), kind);
}

}  // namespace

std::vector<Space::Axis> distinct_axes(const std::vector<Space::Axis>& axes) {
  std::vector<Space::Axis> distinct;
  std::set<std::string> names;
  std::size_t count = 1;
  for (const Space::Axis& axis : axes) {
    if (!names.insert(axis.name).second)
      fail(ErrorKind::invalid_problem, "{} is listed twice.{}", printable(axis.name),
           axis.name.find("ptxas") != std::string::npos ? " Give it once, with spaces between its options."
                                                        : "");
    if (axis.values.empty())
      fail(ErrorKind::invalid_problem, "constant {} has no values.", printable(axis.name));
    std::vector<TuneValue>& values = distinct.emplace_back(Space::Axis{axis.name}).values;
    std::set<TuneValue> seen;
    for (const TuneValue& value : axis.values) {
      jit::KernelSpec unused;
      add_constant(unused, axis.name, value);
      if (seen.insert(value).second) values.push_back(value);
    }
    count *= values.size();
    if (count > max_combinations) {
      fail(ErrorKind::invalid_problem, "the constants have more than {} combinations. List fewer values.",
           max_combinations);
    }
  }
  return distinct;
}

std::size_t count_combinations(const std::vector<Space::Axis>& axes) {
  std::size_t count = 1;
  for (const Space::Axis& axis : axes) count *= axis.values.size();
  return count;
}

Constants fixed_constants(const std::vector<Space::Axis>& axes) {
  TuneValues fixed;
  for (const Space::Axis& axis : axes) {
    if (axis.values.size() == 1) fixed[axis.name] = axis.values[0];
  }
  return fixed;
}

Constants combination(const std::vector<Space::Axis>& axes, std::size_t index) {
  TuneValues values;
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    values[axis->name] = axis->values[index % axis->values.size()];
    index /= axis->values.size();
  }
  return Constants(std::move(values));
}

jit::KernelSpec spec_of(std::shared_ptr<const jit::Template> source, const std::vector<std::string>& entries,
                        const Constants& constants) {
  if (entries.empty() || entries.size() > max_entries)
    fail(ErrorKind::invalid_problem, "there are {} entries, but must be 1 to {}.", entries.size(),
         max_entries);
  for (const std::string& entry : entries) {
    if (!is_cpp_name(entry)) {
      fail(ErrorKind::invalid_problem,
           "the entry is {}, but must name a kernel, as scale or blas::scale<T, 4> does.",
           json::excerpt(entry));
    }
    if (std::ranges::count(entries, entry) > 1)
      fail(ErrorKind::invalid_problem, "the entry {} is listed twice.", json::excerpt(entry));
  }
  jit::KernelSpec spec{std::move(source), entries.front(), {}};
  if (entries.size() > 1) spec.entries = entries;
  for (const auto& [name, value] : constants.values()) {
    if (constants.values().contains(std::string(macro_prefix) + name))
      fail(ErrorKind::invalid_problem, "{} is both a constant and a macro.", printable(name));
    add_constant(spec, name, value);
  }
  return spec;
}

}  // namespace detail::custom

using detail::custom::TemplateState;
using detail::custom::value_of;

CustomTemplate CustomTemplate::from_file(const std::string& path, const Includes& includes) {
  auto state = std::make_shared<TemplateState>();
  state->source = jit::read_user_template(path, {includes.headers, includes.folders});
  if (includes.headers.empty()) state->path = detail::custom::absolute(path);
  for (const std::string& folder : includes.folders)
    state->folders.push_back(detail::custom::absolute(folder));
  return CustomTemplate(std::move(state));
}

CustomTemplate CustomTemplate::from_string(const std::string& name, const std::string& source,
                                           const Includes& includes) {
  if (name.empty() || std::any_of(name.begin(), name.end(), [](unsigned char c) { return c < ' '; }))
    fail(ErrorKind::invalid_problem, "the template's name is {}, but must be like a file's, as \"scale.cu\".",
         json::excerpt(name));
  auto state = std::make_shared<TemplateState>();
  state->source = jit::make_user_template({name, source}, {includes.headers, includes.folders});
  return CustomTemplate(std::move(state));
}

std::int64_t Constants::integer(const std::string& name) const {
  return value_of<std::int64_t>(values_, name, "an integer");
}

bool Constants::flag(const std::string& name) const { return value_of<bool>(values_, name, "a bool"); }

double Constants::number(const std::string& name) const {
  const auto found = values_.find(name);
  const bool is_whole = found != values_.end() && std::holds_alternative<std::int64_t>(found->second);
  return is_whole ? static_cast<double>(integer(name)) : value_of<double>(values_, name, "a number");
}

const std::string& Constants::type_name(const std::string& name) const {
  return value_of<std::string>(values_, name, "a type's name");
}

std::string to_string(const Constants& constants) { return tuning::to_words(constants.values()); }

std::vector<Constants> Space::combinations() const {
  const std::vector<Axis> distinct = detail::custom::distinct_axes(axes);
  const std::size_t count = detail::custom::count_combinations(distinct);
  std::vector<Constants> allowed;
  for (std::size_t index = 0; index < count; ++index) {
    Constants constants = detail::custom::combination(distinct, index);
    const auto holds = [&](const auto& constraint) { return constraint(constants); };
    if (std::all_of(constraints.begin(), constraints.end(), holds)) allowed.push_back(std::move(constants));
  }
  return allowed;
}

}  // namespace kstamp
