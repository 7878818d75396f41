#include "jit/cached_kernels.hpp"

#include <fcntl.h>

#include <charconv>

#include "cache/file.hpp"
#include "cache/layers.hpp"

namespace kstamp::jit {
namespace {

/// Takes the text up to the next space off `rest`. Spaces within quotes, as an expression has, end no word.
std::string_view take_word(std::string_view& rest) {
  std::size_t end = 0;
  for (bool is_quoted = false; end < rest.size() && (is_quoted || rest[end] != ' '); ++end) {
    if (rest[end] == '"') is_quoted = !is_quoted;
    if (rest[end] == '\\' && is_quoted) ++end;
  }
  const std::string_view word = rest.substr(0, end);
  rest.remove_prefix(std::min(rest.size(), end + 1));
  return word;
}

}  // namespace

IntConstants int_constants(std::string_view description) {
  IntConstants constants;
  while (!description.empty()) {
    const std::string_view word = take_word(description);
    const std::size_t equals = word.find('=');
    if (equals == std::string_view::npos) continue;
    // The value of any other type has a suffix or is no number.
    int value = 0;
    const char* const end = word.data() + word.size();
    const auto [stop, error] = std::from_chars(word.data() + equals + 1, end, value);
    if (error == std::errc() && stop == end) constants[word.substr(0, equals)] = value;
  }
  return constants;
}

void for_each_cached_kernel(const cache::Layers& layers, const std::string& architecture,
                            const std::function<void(const IntConstants&)>& visit) {
  const std::string prefix = architecture + ' ';
  for (const cache::Folder& folder : layers.all()) {
    for (const cache::OwnFile& file : folder.scan()) {
      if (file.kind != cache::OwnFile::Kind::entry) continue;
      const std::string words = cache::read_words(cache::File(file.path, O_RDONLY)).value_or("");
      if (words.starts_with(prefix)) visit(int_constants(words));
    }
  }
}

}  // namespace kstamp::jit
