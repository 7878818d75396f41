// Each include is rewritten to `<a name>` that only a header in memory or the toolkit can answer. One that is
// at fault becomes an `#error`, which counts only if the preprocessor gets there.
#include "jit/user_template.hpp"

#include <fcntl.h>

#include <algorithm>
#include <cerrno>
#include <deque>
#include <set>
#include <system_error>

#include "base/text.hpp"
#include "cache/file.hpp"
#include "jit/paths.hpp"
#include "jit/source_lines.hpp"

namespace kstamp::jit {
namespace {

constexpr std::size_t max_file_bytes = std::size_t{64} << 20;
/// Raise this with any change to what `stamp` makes of a user's template, or to its compiler options.
constexpr int user_stamp_version = 1;

/// NVRTC has no standard library, so these files of templates/standard/ stand in for the usual C headers.
constexpr std::pair<const char*, const char*> standard_headers[] = {
    {"assert", "basics"}, {"float", "float"},   {"limits", "limits"},
    {"math", "math"},     {"stddef", "basics"}, {"stdint", "stdint"},
    {"stdio", "basics"},  {"stdlib", "basics"}, {"string", "basics"}};

/// With no byte order mark, and LF at the end of every line.
std::string plain_text(std::string_view bytes, const std::string& name) {
  if (bytes.find('\0') != std::string_view::npos)
    fail(ErrorKind::bad_file,
         "{} holds zero bytes, so it is no CUDA source. If it is UTF-16, save it as UTF-8.", name);
  if (bytes.starts_with("\xEF\xBB\xBF")) bytes.remove_prefix(3);
  std::string plain;
  plain.reserve(bytes.size() + 1);
  for (std::size_t at = 0; at < bytes.size(); ++at) {
    if (bytes[at] != '\r' || !bytes.substr(at).starts_with("\r\n"))
      plain += bytes[at] == '\r' ? '\n' : bytes[at];
  }
  if (!plain.ends_with('\n')) plain += '\n';
  return plain;
}

std::string read_source(const std::string& path) {
  const cache::File file(path, O_RDONLY);
  if (!file) fail(ErrorKind::bad_file, "cannot read {}: {}.", path, std::generic_category().message(errno));
  const std::optional<std::uint64_t> size = file.size();
  if (!size) fail(ErrorKind::bad_file, "cannot read {}: it is no regular file.", path);
  if (*size > max_file_bytes)
    fail(ErrorKind::bad_file, "{} has {} bytes, but a source file may have {}.", path, *size, max_file_bytes);
  return file.read(0, *size);
}

struct HeaderName {
  std::string name;
  bool is_quoted;
  std::string_view written;  ///< With its quotes or brackets.
};

/// The `"name"` or `<name>` that starts at a token.
std::optional<HeaderName> header_name_at(const SourceLine& line, std::size_t token) {
  if (token >= line.tokens.size()) return std::nullopt;
  const char* open = line.tokens[token].data();
  if (*open != '"' && *open != '<') return std::nullopt;
  const std::string_view rest(open, line.text.data() + line.text.size());
  const std::size_t close = rest.find(*open == '<' ? '>' : '"', 1);
  if (close == std::string_view::npos) return std::nullopt;
  return HeaderName{std::string(rest.substr(1, close - 1)), *open == '"', rest.substr(0, close + 1)};
}

struct Source {
  std::string shown;                  ///< Its name in the compiler's log.
  std::optional<std::string> folder;  ///< Nothing for a text in memory.
  std::string text;
  std::vector<SourceLine> lines{};
  /// By offset: how many characters to take out, and what to put there.
  std::map<std::size_t, std::pair<std::size_t, std::string>> edits{};
  bool is_included = false;

  /// Keeps the numbers of the lines that follow. False if that part already has another replacement.
  bool replace(std::string_view part, std::string with) {
    with.append(static_cast<std::size_t>(std::count(part.begin(), part.end(), '\n')), '\n');
    const auto offset = static_cast<std::size_t>(part.data() - text.data());
    return edits.try_emplace(offset, part.size(), with).first->second.second == with;
  }

  std::string edited() const {
    std::string result;
    std::size_t done = 0;
    for (const auto& [offset, edit] : edits) {
      if (offset < done) continue;
      result.append(text, done, offset - done).append(edit.second);
      done = offset + edit.first;
    }
    return result.append(text, done);
  }
};

class Gatherer {
 public:
  explicit Gatherer(const IncludeSearch& search) {
    for (const auto& [name, source] : search.headers) in_memory_[without_dots(name)] = source;
    for (const std::string& folder : search.folders) {
      if (real_path(folder + "/.").empty())
        fail(ErrorKind::bad_file, "the include folder {} does not exist.", folder);
      if (!holds_toolkit(folder)) folders_.push_back(folder + '/');
    }
  }

  std::size_t add(const std::string& identity, std::string shown, std::optional<std::string> folder,
                  std::string_view bytes) {
    std::string source = plain_text(bytes, shown);
    Source& added = sources_.emplace_back(Source{std::move(shown), std::move(folder), std::move(source)});
    added.lines = source_lines(added.text);
    return known_[identity] = sources_.size() - 1;
  }

  std::shared_ptr<const Template> finish() {
    // A header that a computed include brings in may define more names for one.
    for (std::size_t done = 0; done < sources_.size();) {
      for (; done < sources_.size(); ++done) rewrite_includes(sources_[done]);
      for (const auto& [source, line] : computed_) rewrite_computed(*source, *line);
    }
    auto made = std::make_shared<Template>();
    made->main = {sources_[0].shown, sources_[0].edited()};
    for (std::size_t i = 0; i < sources_.size(); ++i) {
      if (!sources_[i].is_included) continue;
      // To NVRTC the main file and its copy among the headers are two files.
      const bool is_spent = i == 0 && has_pragma_once(sources_[0]);
      made->headers.push_back(
          {name_in_memory(i),
           is_spent ? "\n" : text("#line 1 {:?}\n{}", sources_[i].shown, sources_[i].edited())});
    }
    if (!outside_.empty()) add_standard_headers(*made);

    UserTraits& traits = made->user.emplace();
    traits.uses_toolkit = !outside_.empty();
    traits.uses_runtime_api = std::any_of(sources_.begin(), sources_.end(), names_runtime_api);
    if (traits.uses_toolkit) traits.toolkit = find_toolkit({outside_.begin(), outside_.end()});
    for (const auto& [source, line] : computed_) traits.included_macros.emplace(line->tokens.back());
    std::string own;
    for (const Source& source : sources_) own += text("{}\n{}\n", source.shown, digest(source.text).hex());
    traits.own_digest = digest(own);
    std::string digests =
        text("user {}\n{}\n{}", user_stamp_version, made->main.name, digest(made->main.text).hex());
    for (const SourceFile& header : made->headers)
      digests += text("\n{}\n{}", header.name, digest(header.text).hex());
    made->digest = digest(digests);
    return made;
  }

 private:
  static std::string name_in_memory(std::size_t index) { return text("kstamp_header_{}", index); }

  static bool has_pragma_once(const Source& source) {
    return std::any_of(source.lines.begin(), source.lines.end(), [](const SourceLine& line) {
      return line.directive() == "pragma" && line.tokens.back() == "once";
    });
  }

  static bool names_runtime_api(const Source& source) {
    return std::any_of(source.lines.begin(), source.lines.end(), [](const SourceLine& line) {
      return std::any_of(line.tokens.begin(), line.tokens.end(), [](std::string_view token) {
        return token.starts_with("cuda") || token.starts_with("CUDA");
      });
    });
  }

  /// All of them, since the toolkit's headers include some too. What is left in `outside_` is the toolkit's.
  void add_standard_headers(Template& made) {
    for (const auto& [stem, file] : standard_headers) {
      const std::string source = find_builtin(text("standard/{}.cuh", file)).value();
      made.headers.push_back({text("{}.h", stem), source});
      made.headers.push_back({text("c{}", stem), text("#include <{}.h>\n", stem)});
      outside_.erase(text("{}.h", stem));
      outside_.erase(text("c{}", stem));
    }
  }

  std::optional<std::size_t> from_memory(const std::string& written) {
    const std::string name = without_dots(written);
    const auto header = in_memory_.find(name);
    if (header == in_memory_.end()) return std::nullopt;
    const auto known = known_.find("memory:" + name);
    return known != known_.end() ? known->second : add("memory:" + name, name, std::nullopt, header->second);
  }

  std::optional<std::size_t> from_disk(const std::string& path, const std::string& shown) {
    const std::string real = real_path(path);
    if (real.empty() || !real_path(path + "/.").empty()) return std::nullopt;
    const auto known = known_.find(real);
    return known != known_.end() ? known->second
                                 : add(real, without_dots(shown), folder_of(path), read_source(path));
  }

  std::optional<std::size_t> find(const Source& from, const HeaderName& header) {
    const std::string& name = header.name;
    if (name.starts_with('/')) return from_disk(name, name);
    std::optional<std::size_t> found;
    if (header.is_quoted) {
      const std::string beside = folder_of(from.shown) + name;
      found = from.folder ? from_disk(*from.folder + name, beside) : from_memory(beside);
    }
    if (!found) found = from_memory(name);
    for (const std::string& folder : folders_) {
      if (!found) found = from_disk(folder + name, name);
    }
    return found;
  }

  /// What NVRTC is to see in place of the name.
  std::string resolve(const Source& from, const HeaderName& header) {
    const std::optional<std::size_t> found = find(from, header);
    if (found) {
      sources_[*found].is_included = true;
    } else {
      outside_.insert(header.name);
    }
    return text("<{}>", found ? name_in_memory(*found) : header.name);
  }

  void rewrite_line(Source& source, const SourceLine& line) {
    if (line.directive() == "include") {
      const std::optional<HeaderName> header = header_name_at(line, 2);
      if (header) source.replace(header->written, resolve(source, *header));
      if (!header) computed_.emplace_back(&source, &line);
    } else if (line.directive() == "include_next" || line.directive() == "import") {
      fail(ErrorKind::unsupported, "a template cannot use #{}. Use #include.", line.directive());
    } else if (!line.directive().empty()) {
      for (std::size_t i = line.directive() == "define" ? 3 : 2; i + 1 < line.tokens.size(); ++i) {
        if (line.tokens[i] != "__has_include" || line.tokens[i + 1] != "(") continue;
        const std::optional<HeaderName> header = header_name_at(line, i + 2);
        if (header) source.replace(header->written, resolve(source, *header));
        // A string is an error in an `#if`.
        if (!header) source.replace(line.tokens[i], R"("kstamp cannot follow a computed __has_include")");
      }
    }
  }

  template <class Rewrite>
  static void or_error_line(Source& source, const SourceLine& line, const Rewrite& rewrite) {
    try {
      rewrite();
    } catch (const Error& error) {
      source.replace(line.text, text("#error {:?}", std::string_view(error.what())));
    }
  }

  void rewrite_includes(Source& source) {
    for (const SourceLine& line : source.lines) {
      if (line.directive() == "define" && line.tokens.size() > 2)
        macros_[line.tokens[2]].emplace_back(&source, &line);
      or_error_line(source, line, [&] { rewrite_line(source, line); });
    }
  }

  /// `#include NAME` can be followed where every definition of `NAME` is a header's name.
  void rewrite_computed(Source& source, const SourceLine& line) {
    const auto macro = line.tokens.size() == 3 ? macros_.find(line.tokens[2]) : macros_.end();
    const auto rewrite_definition = [&](const Place& place) {
      const std::optional<HeaderName> header = header_name_at(*place.second, 3);
      return header && place.first->replace(header->written, resolve(source, *header));
    };
    source.edits.erase(static_cast<std::size_t>(line.text.data() - source.text.data()));
    or_error_line(source, line, [&] {
      if (macro != macros_.end() &&
          std::all_of(macro->second.begin(), macro->second.end(), rewrite_definition))
        return;
      fail(ErrorKind::unsupported,
           "kstamp cannot tell which file this computed #include names. Name the file here, or use a macro "
           "that "
           "is defined as nothing but its name.");
    });
  }

  using Place = std::pair<Source*, const SourceLine*>;

  std::map<std::string, std::string_view> in_memory_;
  std::vector<std::string> folders_;
  std::deque<Source> sources_;  ///< The main file first. Lines point into them, so they must not move.
  std::map<std::string, std::size_t> known_;
  std::map<std::string_view, std::vector<Place>> macros_;
  std::vector<Place> computed_;
  std::set<std::string> outside_;  ///< Included names that are not the user's.
};

}  // namespace

std::shared_ptr<const Template> read_user_template(const std::string& path, const IncludeSearch& search) {
  const std::string bytes = read_source(path);
  Gatherer gatherer(search);
  const std::string folder = folder_of(path);
  gatherer.add(real_path(path), path.substr(folder.size()), folder, bytes);
  return gatherer.finish();
}

std::shared_ptr<const Template> make_user_template(SourceFile main, const IncludeSearch& search) {
  Gatherer gatherer(search);
  gatherer.add("main", std::move(main.name), std::nullopt, main.text);
  return gatherer.finish();
}

}  // namespace kstamp::jit
