// What `kstamp cache` does to keep tuning records from being lost.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "cache/bundle.hpp"

namespace kstamp::cli {

struct CheckedRecords {
  std::uint64_t sound = 0;
  std::vector<std::string> damaged{};   ///< As `file:line`, or a file that cannot be read at all.
  std::size_t unread_files = 0;         ///< Among the damaged.
  std::vector<std::string> outdated{};  ///< Well-formed, but with a strategy or tile that cannot serve.
};

/// Reads every record of the folders as `select` does, and tells of each that would be ignored.
CheckedRecords check_records(const std::vector<cache::Folder>& folders);

/// Throws where exporting the folders over the old bundle would drop a problem's latest tuning record, or
/// every kernel.
cache::ReplacementCheck nothing_is_lost(const std::vector<cache::Folder>& folders, const std::string& bundle);

}  // namespace kstamp::cli
