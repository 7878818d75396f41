// The did-you-mean hint of `base/text.hpp`. It names only what a slip of the hand explains, since a name that
// merely looks alike ("tf32" and "f32", "a10g" and "a100") means something else.
#include <algorithm>
#include <optional>

#include "base/text.hpp"

namespace kstamp {
namespace {

constexpr std::string_view separators = "_- ";

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

/// In lower case, and without separators.
std::string folded(std::string_view name) {
  std::string letters = lower_case(name);
  std::erase_if(letters, [](char letter) { return separators.find(letter) != std::string_view::npos; });
  return letters;
}

std::string digits_of(std::string name) {
  std::erase_if(name, [](char letter) { return !is_digit(letter); });
  return name;
}

/// The fewest insertions, deletions, substitutions and swaps of neighbours that make `b` of `a`.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector distance(a.size() + 1, std::vector<std::size_t>(b.size() + 1));
  for (std::size_t i = 0; i <= a.size(); ++i) {
    for (std::size_t j = 0; j <= b.size(); ++j) {
      std::size_t& least = distance[i][j] = std::max(i, j);
      if (i == 0 || j == 0) continue;
      least = std::min({distance[i - 1][j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1), distance[i - 1][j] + 1,
                        distance[i][j - 1] + 1});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
        least = std::min(least, distance[i - 2][j - 2] + 1);
    }
  }
  return distance.back().back();
}

bool repeats_a_letter_of(std::string_view typed, std::string_view name) {
  for (std::size_t at = 0; at < name.size(); ++at) {
    if (typed == std::string(name).insert(at, 1, name[at])) return true;
  }
  return false;
}

/// As BLOCK_K and BLOCK_N, whose last letter is all their meaning.
bool are_siblings(std::string_view a, std::string_view b) {
  const std::size_t stem = a.rfind('_') + 1;
  return stem > 0 && a.size() <= stem + 2 && b.size() <= stem + 2 && a.substr(0, stem) == b.substr(0, stem);
}

/// How far `given` is from `name`, if it may be a slip for it.
std::optional<std::size_t> slip_distance(std::string_view given, std::string_view name) {
  const std::string typed = folded(given);
  const std::string meant = folded(name);
  if (typed == meant) return 0;
  if (repeats_a_letter_of(typed, meant)) return 1;
  // A letter in front makes another word: "bfloat" and "cfloat" are not "float".
  if (!typed.empty() && typed.substr(1) == meant) return std::nullopt;
  if (digits_of(typed) != digits_of(meant) || are_siblings(lower_case(given), lower_case(name)))
    return std::nullopt;

  const std::size_t distance = edit_distance(typed, meant);
  const std::size_t length = std::max(typed.size(), meant.size());
  const bool has_digits = !digits_of(typed).empty();
  const bool is_swap = std::is_permutation(typed.begin(), typed.end(), meant.begin(), meant.end());
  if (distance == 1 && (is_swap || length >= (has_digits ? 7 : 5))) return 1;
  if (distance == 2 && length >= 12) return 2;
  const std::string first_word = lower_case(name.substr(0, name.find_first_of(separators)));
  const bool abbreviates =
      !has_digits && typed.size() >= 3 && first_word == meant && meant.starts_with(typed);
  return abbreviates ? std::optional<std::size_t>(3) : std::nullopt;
}

}  // namespace

std::string suggest(std::string_view given, const std::vector<std::string>& valid) {
  constexpr std::size_t longest_name = 64;
  std::vector<std::string> nearest;
  std::size_t least = longest_name;
  for (const std::string& name : valid) {
    if (given.size() > longest_name || name.size() > longest_name) continue;
    const std::optional<std::size_t> distance = slip_distance(given, name);
    if (!distance || *distance > least) continue;
    if (*distance < least) nearest.clear();
    least = *distance;
    nearest.push_back(name);
  }
  if (nearest.size() == 1) return text("Did you mean \"{}\"?", nearest.front());
  return text("Valid names: {}.", join(valid));
}

}  // namespace kstamp
