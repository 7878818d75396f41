#include "base/text.hpp"

#include <algorithm>

namespace kstamp {

std::string join(const std::vector<std::string>& words, std::string_view separator) {
  std::string joined;
  for (const std::string& word : words) {
    if (&word != words.data()) joined += separator;
    joined += word;
  }
  return joined;
}

std::vector<std::string_view> split(std::string_view whole, char separator) {
  std::vector<std::string_view> parts;
  while (!whole.empty()) {
    const std::string_view part = whole.substr(0, whole.find(separator));
    if (!part.empty()) parts.push_back(part);
    whole.remove_prefix(std::min(part.size() + 1, whole.size()));
  }
  return parts;
}

std::string lower_case(std::string_view word) {
  std::string lowered(word);
  for (char& letter : lowered) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lowered;
}

}  // namespace kstamp
