// Carrying a cache to another machine as one file.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "cache/folder.hpp"

namespace kstamp::cache {

struct Exported {
  std::uint64_t entries = 0;
  std::uint64_t records = 0;
  std::uint64_t bytes = 0;
  std::vector<std::string> damaged{};  ///< The entries that were left out.
};

struct BundleContents {
  std::uint64_t entries = 0;
  std::string records{};  ///< The lines of all its files of records.
};

/// Throws to keep the old bundle. No other export lands between this check and the replacement.
using ReplacementCheck = std::function<void(const BundleContents& old, const BundleContents& fresh)>;

/// Writes all that the folders hold to `path`, atomically. Equal contents give equal bytes. Only an empty
/// file, or a bundle that can be read whole, is replaced.
Exported export_bundle(const std::vector<Folder>& folders, const std::string& path,
                       const ReplacementCheck& check = {});

struct Imported {
  std::uint64_t entries = 0;  ///< That were new.
  std::uint64_t present = 0;
  std::uint64_t records = 0;  ///< That were new.
  std::uint64_t evicted = 0;
};

/// Merges bundles into the folder. All are verified first: if one is damaged (`bad_file`), or together they
/// pass `max_size` (`cache`), nothing changes.
Imported import_bundles(const Folder& folder, const std::vector<std::string>& paths, std::uint64_t max_size);

}  // namespace kstamp::cache
