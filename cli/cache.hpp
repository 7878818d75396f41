// `kstamp cache ...`: looking into the cache, trimming it, and carrying it elsewhere.
#pragma once

#include <string>
#include <vector>

#include "cli/report.hpp"

namespace kstamp::cli {

struct CacheOptions {
  std::string cache_dir{};  ///< This folder alone. Empty: the cache and its read-only layers.
  bool json = false;
  std::string max_size{};              ///< For prune. Empty: the cap.
  std::string older_than{};            ///< For prune, as `30d`.
  bool with_records = false;           ///< For clear.
  std::string output{};                ///< For export.
  std::vector<std::string> bundles{};  ///< For import.
};

// These four read every layer.
Exit cache_ls(const CacheOptions& options);
Exit cache_stats(const CacheOptions& options);
Exit cache_verify(const CacheOptions& options);
Exit cache_export(const CacheOptions& options);

// These change the writable folder only.
Exit cache_prune(const CacheOptions& options);
Exit cache_clear(const CacheOptions& options);
Exit cache_import(const CacheOptions& options);

}  // namespace kstamp::cli
