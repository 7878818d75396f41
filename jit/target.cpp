#include "kstamp/target.hpp"

#include <algorithm>
#include <charconv>
#include <optional>

#include "base/text.hpp"
#include "jit/known_targets.hpp"

namespace kstamp {
namespace {

using jit::known_targets;
using jit::KnownTarget;

constexpr int kib = 1024;
constexpr std::size_t longest_name = 64;
constexpr std::string_view description_help =
    "Any GPU can be described as `kstamp doctor` prints it, by model, architecture, SM count and shared "
    "memory of an SM: orin:sm_87:8sm:164kib.";

/// In lower case, as `-tesla-t4-`, and with `-rtx4090-` for `RTX 4090`.
std::string dashed_words(std::string_view name) {
  std::string words = "-";
  for (const char c : lower_case(name) + ' ') {
    if ((c >= 'a' && c <= 'z') || (c >= '0' && c <= '9')) {
      words += c;
    } else if (!words.ends_with('-') && !words.ends_with("-rtx")) {
      words += '-';
    }
  }
  return words;
}

/// The same without the maker, as `tesla-t4-`.
std::string model_words(std::string_view name) {
  const std::string words = dashed_words(name);
  return words.substr(words.starts_with("-nvidia-") ? std::string_view("-nvidia-").size() : 1);
}

bool mentions(std::string_view name, const KnownTarget& known) {
  return dashed_words(name).find(dashed_words(known.name)) != std::string::npos;
}

/// The number in `sm_90` or `16sm`, where `word` has that form.
std::optional<int> number_in(std::string_view word, std::string_view before, std::string_view after) {
  if (!word.starts_with(before)) return std::nullopt;
  int number = 0;
  const auto [end, error] = std::from_chars(word.begin() + before.size(), word.end(), number);
  if (error != std::errc() || std::string_view(end, word.end()) != after) return std::nullopt;
  return number;
}

/// A GPU gets the same kernels under `sm_100`, `sm_100a` and `sm_100f`.
std::optional<int> capability_in(std::string_view word) {
  for (const std::string_view variant : {"", "a", "f"}) {
    if (const std::optional<int> capability = number_in(word, "sm_", variant)) return capability;
  }
  return std::nullopt;
}

/// Of a target's name, the part that tells its model: empty where it begins with an architecture.
std::string_view model_part(std::string_view name) {
  return name.starts_with("sm_") ? std::string_view() : name.substr(0, name.find(":sm_"));
}

/// From Ampere on, CUDA keeps 1 KiB of shared memory for each block.
int usual_shared_per_block(int compute_capability, int shared_per_sm) {
  return shared_per_sm - (compute_capability >= 80 ? kib : 0);
}

const KnownTarget* find_known(std::string_view name) {
  const auto* known = std::ranges::find(known_targets, name, &KnownTarget::name);
  return known == std::end(known_targets) ? nullptr : known;
}

/// A name that is a letter away from a known one is usually another GPU's, so only a slip in punctuation or a
/// repeated letter is corrected.
std::string hint_for(std::string_view name) {
  const auto skeleton = [](std::string_view spelled) {
    std::string letters = model_words(spelled);
    std::erase(letters, '-');
    const auto is_repeat = [](char a, char b) { return a == b && a >= 'a'; };
    letters.erase(std::unique(letters.begin(), letters.end(), is_repeat), letters.end());
    return letters;
  };
  const std::string wanted = skeleton(name);
  for (const KnownTarget& known : known_targets) {
    if (skeleton(known.name) == wanted) return text("Did you mean {:?}?", known.name);
  }
  return text("Known names: {}.", join(Target::names()));
}

/// As `Target::model` spells a GPU that has no name: `quadro-rtx8000-72sm`.
bool is_unnamed_model(std::string_view name) {
  return name.size() > 2 && name.ends_with("sm") && number_in(name.substr(name.size() - 3), "", "sm") &&
         name.find_first_of(": ") == std::string_view::npos;
}

/// The model in a driver's name whose other words tell only of brand, memory and board. Any further word, as
/// `MIG`, `Laptop` or `Ti`, means another number of SMs.
std::string_view model_in_driver_name(std::string_view name) {
  constexpr std::string_view harmless[] = {"nvidia", "tesla", "geforce", "sxm", "hbm", "pcie", "nvl", "ac"};
  std::string_view model;
  for (const KnownTarget& known : known_targets) {
    if (!known.name.starts_with("sm_") && known.name.size() > model.size() && mentions(name, known))
      model = known.name;
  }
  const std::string words = dashed_words(name);
  for (const std::string_view word : split(words, '-')) {
    const bool is_memory_size = word.front() <= '9' && (word.ends_with("gb") || word.ends_with('g'));
    const auto starts_word = [&](std::string_view start) { return word.starts_with(start); };
    if (word != model.substr(0, model.find('-')) && !is_memory_size &&
        std::ranges::none_of(harmless, starts_word))
      return {};
  }
  return model;
}

/// `[MODEL:]sm_NN[:Nsm[:Nkib[:Nkib]]]`, the last being what one block can have.
Target read_description(const std::string& description) {
  const auto reject = [&](const std::string& reason) {
    fail(ErrorKind::invalid_problem, "the target {:?} {}. {}", description.substr(0, 2 * longest_name),
         reason, description_help);
  };
  const std::string_view model = model_part(description);
  if (model.size() > 4 * longest_name ||
      model.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") != std::string_view::npos)
    reject("must name its model in at most 256 letters, digits and dashes");
  const std::vector<std::string_view> parts = split(std::string_view(description).substr(model.size()), ':');
  const int capability = parts.empty() ? 0 : capability_in(parts[0]).value_or(0);
  if (capability < 50 || capability > 999) reject("names no architecture from sm_50 on");
  if (parts.size() > 4) reject("has too many parts");
  const KnownTarget* usual = find_known(text("sm_{}", capability));
  if (usual == nullptr && parts.size() < 3)
    reject(text("lacks an SM count or shared memory, and kstamp knows no GPU of sm_{}", capability));

  const auto read = [&](std::size_t index, std::string_view unit, int least, int most) {
    const int number = number_in(parts[index], "", unit).value_or(0);
    if (number < least || number > most) {
      reject(text("has {0:?} where {1}{3} to {2}{3} belongs", parts[index].substr(0, longest_name), least,
                  most, unit));
    }
    return number;
  };
  Target target{description, capability};
  target.sm_count = parts.size() > 1 ? read(1, "sm", 1, 4096) : usual->sm_count;
  target.shared_per_sm = kib * (parts.size() > 2 ? read(2, "kib", 48, 4096) : usual->shared_kib_per_sm);
  target.shared_per_block = parts.size() > 3 ? kib * read(3, "kib", 32, target.shared_per_sm / kib)
                                             : usual_shared_per_block(capability, target.shared_per_sm);
  return jit::with_known_bandwidth(target);
}

}  // namespace

const KnownTarget* jit::known_model(const Target& target) { return find_known(target.model()); }

Target jit::with_known_bandwidth(Target target) {
  const KnownTarget* known = known_model(target);
  target.memory_gb_per_second = known != nullptr ? known->memory_gb_per_second : 0;
  return target;
}

std::string jit::canonical_model(std::string_view filed) {
  if (!filed.starts_with("sm_") && find_known(filed) != nullptr) return std::string(filed);
  if (!is_unnamed_model(filed)) {
    try {
      return Target::named(filed).model();
    } catch (const Error&) {
      return std::string(model_in_driver_name(filed));
    }
  }
  const std::optional<int> sm_count = number_in(filed.substr(filed.rfind('-') + 1), "", "sm");
  for (const KnownTarget& known : known_targets) {
    if (known.sm_count == sm_count && mentions(filed, known)) return std::string(known.name);
  }
  return std::string(filed);
}

Target Target::named(std::string_view name) {
  const std::string wanted = lower_case(name);
  if (wanted.starts_with("sm_") || wanted.find(':') != std::string::npos) return read_description(wanted);
  const std::string words = model_words(name);
  for (const KnownTarget& known : known_targets) {
    if (words != model_words(known.name)) continue;
    const int per_sm = known.shared_kib_per_sm * kib;
    return jit::with_known_bandwidth({std::string(known.name), known.compute_capability, known.sm_count,
                                      usual_shared_per_block(known.compute_capability, per_sm), per_sm});
  }
  fail(ErrorKind::invalid_problem, "unknown target {:?}. {} {}", name.substr(0, longest_name), hint_for(name),
       description_help);
}

std::vector<std::string> Target::names() {
  std::vector<std::string> all;
  for (const KnownTarget& known : known_targets) all.emplace_back(known.name);
  return all;
}

std::string Target::description() const {
  std::string words = model_words(model_part(name));
  if (!words.empty()) words.replace(words.size() - (words.ends_with('-') ? 1 : 0), 1, ":");
  words += text("{}:{}sm:{}kib", architecture(), sm_count, shared_per_sm / kib);
  if (shared_per_block == usual_shared_per_block(compute_capability, shared_per_sm)) return words;
  return text("{}:{}kib", words, shared_per_block / kib);
}

std::string Target::model() const {
  const bool is_architecture = name.starts_with("sm_");
  // The count of SMs tells apart a model's variants, and the slices of a partitioned GPU.
  for (const KnownTarget& known : known_targets) {
    if (known.compute_capability != compute_capability || known.sm_count != sm_count) continue;
    if (is_architecture || mentions(model_part(name), known)) return std::string(known.name);
  }
  const std::string words =
      model_words(std::string_view(name).substr(0, name.find(is_architecture ? ":" : ":sm_")));
  return text("{}{}sm", words.substr(0, longest_name), sm_count);
}

std::string Target::architecture() const {
  // wgmma exists only in Hopper's own variant.
  return "sm_" + std::to_string(compute_capability) + (compute_capability == 90 ? "a" : "");
}

}  // namespace kstamp
