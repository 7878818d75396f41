#include "cli/tensor_files.hpp"

#include <set>

#include "base/json.hpp"
#include "base/printable.hpp"
#include "cache/file.hpp"
#include "jit/paths.hpp"

namespace kstamp::cli {
namespace {

/// Both a name and a path may hold `=`, so the path is the longest ending that exists.
std::pair<std::string, std::string> split_name_and_path(const std::string& words) {
  const std::size_t first = words.find('=');
  if (first == std::string::npos || !jit::real_path(words).empty()) return {"", words};
  std::size_t equals = first;
  while (equals != std::string::npos && jit::real_path(words.substr(equals + 1)).empty())
    equals = words.find('=', equals + 1);
  if (equals == std::string::npos) equals = first;
  return {words.substr(0, equals), words.substr(equals + 1)};
}

/// Never hidden, empty, or like an option.
std::string file_stem_for(std::string_view name) {
  constexpr std::size_t longest = 100;
  constexpr std::string_view kept = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-";
  const std::size_t start = name.find_first_of(kept.substr(0, kept.find('.')));
  if (start == std::string_view::npos) return "output";
  std::string stem(name.substr(start, longest));
  for (char& letter : stem) {
    if (kept.find(letter) == std::string_view::npos) letter = '_';
  }
  return stem;
}

}  // namespace

TensorPaths parse_input_paths(const std::vector<std::string>& given) {
  TensorPaths paths;
  for (const std::string& words : given) {
    const auto [name, path] = split_name_and_path(words);
    if (path.empty())
      fail(ErrorKind::invalid_problem, "--input is {}, but must be like image=cat.npy.",
           json::excerpt(words));
    if (name.empty() && given.size() > 1) {
      fail(ErrorKind::invalid_problem,
           "--input is {}, but each of several needs a name, as in image=cat.npy.", json::excerpt(words));
    }
    if (!paths.emplace(name, path).second)
      fail(ErrorKind::invalid_problem, "--input gives {} twice.", json::excerpt(name));
  }
  return paths;
}

TensorPaths output_paths(const std::string& folder, const std::vector<Argument>& arguments) {
  TensorPaths paths;
  std::set<std::string> taken;
  // Names that need no change go first, so that no other output takes their file.
  for (const bool is_unchanged : {true, false}) {
    for (const Argument& argument : arguments) {
      const std::string stem = file_stem_for(argument.name);
      if (!argument.is_output || paths.contains(argument.name)) continue;
      if (is_unchanged && (stem != argument.name || taken.contains(lower_case(stem)))) continue;
      std::string distinct = stem;
      for (int number = 2; !taken.insert(lower_case(distinct)).second; ++number)
        distinct = text("{}-{}", stem, number);
      paths[argument.name] = text("{}{}{}.npy", folder, folder.ends_with('/') ? "" : "/", distinct);
    }
  }
  return paths;
}

void check_output_paths(const std::string& folder, const TensorPaths& outputs, const TensorPaths& inputs) {
  try {
    cache::make_folders(folder);
    for (const auto& [name, path] : outputs) {
      const cache::AtomicFile never_committed(cache::regular_file_behind(path));
      for (const auto& input : inputs) {
        if (jit::real_path(input.second) == jit::real_path(path))
          fail(ErrorKind::bad_file, "{} would overwrite the input {}", json::excerpt(name), input.second);
      }
    }
  } catch (const Error& error) {
    fail(ErrorKind::bad_file, "the outputs cannot go to {}: {}.", escape_controls(folder),
         escape_controls(error.what()));
  }
}

}  // namespace kstamp::cli
