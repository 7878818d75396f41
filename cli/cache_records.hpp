// What `kstamp cache` does to keep tuning records from being lost.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "cache/folder.hpp"

namespace kstamp::cli {

struct CheckedRecords {
  std::uint64_t sound = 0;
  std::vector<std::string> damaged{};  ///< As `file:line`, or a file that cannot be read at all.
};

/// Reads every record of the folders as `select` does, and tells of each that would be ignored.
CheckedRecords check_records(const std::vector<cache::Folder>& folders);

/// Throws where `bundle` exists, and exporting the folders over it would drop a problem's tuning record or
/// leave it empty.
void check_nothing_is_lost(const std::vector<cache::Folder>& folders, const std::string& bundle);

}  // namespace kstamp::cli
