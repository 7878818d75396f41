#include "plan/warmed_tiles.hpp"

#include <fcntl.h>

#include <algorithm>
#include <charconv>

#include "cache/file.hpp"
#include "cache/layers.hpp"
#include "plan/access.hpp"
#include "plan/select.hpp"

namespace kstamp::detail {
namespace {

/// Nothing unless the SKU has an integer for every one of `names`.
std::optional<Tile> tile_in(std::string_view sku, const std::vector<std::string>& names) {
  Tile tile;
  for (const std::string& name : names) {
    const std::string label = ' ' + name + '=';
    // The tile follows the epilogue, in which an expression may hold any text.
    const std::size_t at = sku.rfind(label);
    if (at == std::string_view::npos) return std::nullopt;
    if (std::from_chars(&sku[at] + label.size(), sku.end(), tile[name]).ec != std::errc())
      return std::nullopt;
  }
  return tile;
}

}  // namespace

const std::set<Tile>& WarmedTiles::with_constants(const RuntimeState& runtime, const Names& names) {
  const std::lock_guard lock(mutex_);
  const auto [tiles, is_new] = known_.try_emplace(names);
  if (!is_new) return tiles->second;
  const std::string architecture = runtime.target.architecture() + ' ';
  for (const cache::Folder& folder : runtime.store->layers().all()) {
    for (const cache::OwnFile& file : folder.scan()) {
      if (file.kind != cache::OwnFile::Kind::entry) continue;
      const std::string sku = cache::read_words(cache::File(file.path, O_RDONLY)).value_or("");
      if (!sku.starts_with(architecture)) continue;
      if (std::optional<Tile> tile = tile_in(sku, names)) tiles->second.insert(std::move(*tile));
    }
  }
  return tiles->second;
}

bool WarmedTiles::for_each_choice(const RuntimeState& runtime, const Op& op, const Preference& preference,
                                  const std::function<bool(Choice&)>& take) {
  for (const auto& strategy : op.strategies(runtime.target)) {
    if (!strategy->refusal().empty()) continue;
    Names names;
    for (const TileAxis& axis : strategy->axes()) names.emplace_back(axis.name);
    std::vector<Choice> choices;
    for (const Tile& tile : with_constants(runtime, names)) {
      NamedChoice named = named_choice(op, runtime.target, std::string(strategy->name()), tile);
      if (named.choice && is_allowed(*named.choice, op, preference))
        choices.push_back(std::move(*named.choice));
    }
    sort_by_estimate(choices);
    if (std::any_of(choices.begin(), choices.end(), take)) return true;
  }
  return false;
}

}  // namespace kstamp::detail
