#include "jit/user_stamp.hpp"

#include <algorithm>
#include <limits>
#include <map>
#include <set>
#include <utility>

#include "base/text.hpp"
#include "jit/source_lines.hpp"

namespace kstamp::jit {
namespace {

using Tokens = std::vector<std::string_view>;
using ConstantList = std::vector<const Constant*>;

Tokens tokens_of(std::string_view code) {
  Tokens tokens;
  for (const SourceLine& line : source_lines(code))
    tokens.insert(tokens.end(), line.tokens.begin(), line.tokens.end());
  return tokens;
}

/// Whether the constant is a type that may need a declaration from the template or its includes.
bool must_wait(const Constant& constant) {
  static const std::set<std::string_view> keywords{"bool",   "char",     "const", "double",
                                                   "float",  "int",      "long",  "short",
                                                   "signed", "unsigned", "void",  "volatile"};
  const auto* type = std::get_if<TypeName>(&constant.value);
  if (type == nullptr) return false;
  const Tokens tokens = tokens_of(type->text);
  return std::any_of(tokens.begin(), tokens.end(), [](std::string_view token) {
    return is_identifier(token) && !keywords.contains(token);
  });
}

/// A string is an error in an `#if`, where a name that is no macro would be 0.
std::string value_in_conditions(const Constant& constant) {
  if (const auto* flag = std::get_if<bool>(&constant.value)) return *flag ? "1" : "0";
  if (const auto* small = std::get_if<int>(&constant.value)) return text("({})", *small);
  const auto* large = std::get_if<std::int64_t>(&constant.value);
  if (large == nullptr) return text("\"{} is a type or a float: test it with if constexpr\"", constant.name);
  return *large == std::numeric_limits<std::int64_t>::min() ? text("({} - 1)", *large + 1)
                                                            : text("({})", *large);
}

bool opens_condition(std::string_view directive) { return directive.starts_with("if"); }
bool is_other_branch(std::string_view directive) { return directive.starts_with("el"); }

/// Which constants a name leads to, through macros and the names in types.
class Names {
 public:
  explicit Names(const std::vector<Constant>& constants) {
    for (const Constant& constant : constants) {
      constants_[constant.name] = &constant;
      if (const auto* type = std::get_if<TypeName>(&constant.value))
        meanings_[constant.name] = tokens_of(type->text);
    }
  }

  void learn_macros(const std::vector<SourceLine>& lines) {
    for (const SourceLine& line : lines) {
      if (line.directive() != "define" || line.tokens.size() < 3 || is_constant(line.tokens[2])) continue;
      Tokens& meaning = meanings_[line.tokens[2]];
      meaning.insert(meaning.end(), line.tokens.begin() + 3, line.tokens.end());
    }
  }

  bool is_constant(std::string_view name) const { return constants_.contains(name); }

  /// Each comes after those that it is made of. Names in `hidden` mean something else here.
  ConstantList reached_from(const Tokens& tokens, std::set<std::string_view> hidden = {}) const {
    ConstantList reached;
    follow(tokens, hidden, reached);
    return reached;
  }

 private:
  void follow(const Tokens& tokens, std::set<std::string_view>& seen, ConstantList& reached) const {
    for (const std::string_view token : tokens) {
      const auto meaning = meanings_.find(token);
      const auto constant = constants_.find(token);
      if ((meaning == meanings_.end() && constant == constants_.end()) || !seen.insert(token).second)
        continue;
      if (meaning != meanings_.end()) follow(meaning->second, seen, reached);
      if (constant != constants_.end()) reached.push_back(constant->second);
    }
  }

  std::map<std::string_view, const Constant*> constants_;
  std::map<std::string_view, Tokens> meanings_;
};

/// The aliases that a declaration needs, on one line. C++ lets an alias be repeated.
std::string aliases_for(const Tokens& declaration, const Names& names) {
  std::set<std::string_view> template_parameters;
  for (std::size_t i = 1; i + 1 < declaration.size(); ++i) {
    const bool is_declared = declaration[i - 1] == "typename" || declaration[i - 1] == "class";
    if (is_declared && declaration[i + 1] != ":") template_parameters.insert(declaration[i]);
  }
  std::string aliases;
  for (const Constant* constant : names.reached_from(declaration, std::move(template_parameters))) {
    if (must_wait(*constant)) aliases += definition(*constant) + ' ';
  }
  return aliases;
}

/// Cuts a file's code into its declarations at namespace scope.
class Declarations {
 public:
  explicit Declarations(const std::vector<SourceLine>& lines) {
    for (const SourceLine& line : lines) {
      if (!line.is_code()) {
        read_directive(line.directive());
        continue;
      }
      // After a brace on its own line comes the name of a typedef, or the next of a list.
      if (depth_ == 0 && !open_.empty() && open_.back() == "}" && is_identifier(line.tokens[0])) close();
      for (const std::string_view token : line.tokens) read_token(token);
    }
    close();
  }

  const std::vector<Tokens>& all() const { return all_; }

 private:
  void close() {
    if (!open_.empty()) all_.push_back(std::exchange(open_, {}));
  }

  void read_directive(std::string_view directive) {
    if (opens_condition(directive)) depths_.push_back(depth_);
    // Each branch may open the same brace.
    if (is_other_branch(directive) && !depths_.empty()) depth_ = depths_.back();
    if (directive == "endif" && !depths_.empty()) depths_.pop_back();
    if (depth_ == 0 && directive == "include") close();
  }

  bool opens_scope() const {
    return !open_.empty() &&
           (open_.back().starts_with('"') || std::count(open_.begin(), open_.end(), "namespace") > 0);
  }

  void read_token(std::string_view token) {
    if (depth_ == 0 && (token == ";" || token == "}" || (token == "{" && opens_scope()))) return close();
    open_.push_back(token);
    if (token == "{" || token == "(") ++depth_;
    if ((token == "}" || token == ")") && depth_ > 0) --depth_;
  }

  std::vector<Tokens> all_;
  Tokens open_;
  int depth_ = 0;
  std::vector<int> depths_;  ///< At each `#if` that is open.
};

class FileStamper {
 public:
  FileStamper(const std::vector<SourceLine>& lines, const Names& names, bool has_waiting_types)
      : lines_(lines), names_(names) {
    find_conditions();
    if (!has_waiting_types) return;
    const Declarations declarations(lines);
    for (const Tokens& declaration : declarations.all()) {
      if (std::string aliases = aliases_for(declaration, names); !aliases.empty())
        aliases_[declaration.front().data()] = std::move(aliases);
    }
  }

  std::string stamped() const {
    std::string result;
    for (const SourceLine& line : lines_) {
      if (line.is_code()) {
        append_code(line, result);
      } else {
        append_directive(line, result);
      }
    }
    return result;
  }

 private:
  /// An `#elif` is read while the group before it is skipped, so the macros for a whole chain are defined
  /// before its `#if`, and every way out of the chain undefines them.
  void find_conditions() {
    std::vector<std::vector<const SourceLine*>> open;
    for (const SourceLine& line : lines_) {
      const std::string_view directive = line.directive();
      if (opens_condition(directive)) open.emplace_back();
      if (open.empty() || !(opens_condition(directive) || is_other_branch(directive) || directive == "endif"))
        continue;
      open.back().push_back(&line);
      if (directive != "endif") continue;
      Tokens read;
      for (const SourceLine* part : open.back())
        read.insert(read.end(), part->tokens.begin() + 2, part->tokens.end());
      const ConstantList constants = names_.reached_from(read);
      adds_lines_ = adds_lines_ || !constants.empty();
      for (const SourceLine* part : open.back()) conditions_[part] = constants;
      open.pop_back();
    }
  }

  void append_code(const SourceLine& line, std::string& result) const {
    const char* done = line.text.data();
    const char* const end = done + line.text.size();
    for (auto alias = aliases_.lower_bound(done); alias != aliases_.end() && alias->first < end; ++alias) {
      result.append(done, alias->first).append(alias->second);
      done = alias->first;
    }
    result.append(done, end) += '\n';
  }

  void append_directive(const SourceLine& line, std::string& result) const {
    const auto breaks = static_cast<int>(std::count(line.text.begin(), line.text.end(), '\n'));
    if (line.directive() == "define" && line.tokens.size() > 2 && names_.is_constant(line.tokens[2])) {
      result += text("#error this would override the constant {0}. For a default, put it inside #ifndef {0}",
                     line.tokens[2]);
      result.append(static_cast<std::size_t>(breaks) + 1, '\n');
      return;
    }
    const auto condition = adds_lines_ ? conditions_.find(&line) : conditions_.end();
    if (condition == conditions_.end()) {
      result.append(line.text) += '\n';
      return;
    }
    if (opens_condition(line.directive())) {
      for (const Constant* constant : condition->second)
        result += text("#define {} {}\n", constant->name, value_in_conditions(*constant));
      result += text("#line {}\n", line.next_number - 1 - breaks);
    }
    result.append(line.text) += '\n';
    for (const Constant* constant : condition->second) result += text("#undef {}\n", constant->name);
    // Also where this chain reads no constant, since the lines added to a group that it skips are counted.
    result += text("#line {}\n", line.next_number);
  }

  const std::vector<SourceLine>& lines_;
  const Names& names_;
  std::map<const SourceLine*, ConstantList> conditions_;  ///< By each directive of a chain.
  bool adds_lines_ = false;
  std::map<const char*, std::string> aliases_;  ///< By the token that they go before.
};

}  // namespace

Stamped stamp_user_template(const KernelSpec& spec) {
  const Template& source = *spec.source;
  Names names(spec.constants);
  const std::vector<SourceLine> main = source_lines(source.main.text);
  names.learn_macros(main);
  names.learn_macros(source_lines(spec.macros));
  std::vector<std::vector<SourceLine>> headers;
  for (const SourceFile& header : source.headers)
    names.learn_macros(headers.emplace_back(source_lines(header.text)));
  const bool has_waiting_types = std::any_of(spec.constants.begin(), spec.constants.end(), must_wait);

  Stamped stamped{.main = "#line 1 \"stamped constants\"\n" + spec.macros};
  for (const Constant& constant : spec.constants) {
    if (!must_wait(constant)) stamped.main += definition(constant) + '\n';
  }
  stamped.main +=
      text("#line 1 {:?}\n", source.main.name) + FileStamper(main, names, has_waiting_types).stamped();
  for (const std::string& entry : spec.compiled_entries()) {
    if (const std::string aliases = aliases_for(tokens_of(entry), names); !aliases.empty())
      stamped.main += text("#line 1 \"stamped constants\"\n{}\n", aliases);
  }
  for (std::size_t i = 0; i < headers.size(); ++i)
    stamped.headers.push_back(
        {source.headers[i].name, FileStamper(headers[i], names, has_waiting_types).stamped()});
  return stamped;
}

}  // namespace kstamp::jit
