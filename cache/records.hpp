// Tuning records: named text files of one record a line. The cache does not parse a line.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "cache/folder.hpp"

namespace kstamp::cache {

inline constexpr std::uint64_t max_records_bytes = std::uint64_t{64} << 20;  ///< Of one file.

/// Throws `cache` for a size over that limit.
void require_records_size(const std::string& path, std::uint64_t bytes);

/// In UTF-8. Throws `cache` unless the file can be read whole, or is absent and need not exist.
std::string read_records_file(const std::string& path, bool must_exist);
/// Empty where there is no such file.
std::string read_records(const Folder& folder, std::string_view name);

/// Whether the start of a file looks like tuning records, whatever its name.
bool holds_records(const std::string& path);

/// A message for each file or folder in `tuning/` that holds records, but is not read because of its name.
std::vector<std::string> misnamed_records(const Folder& folder);

/// The nearest name that `is_records_name` takes, for one of `Folder::records_names`.
std::string portable_records_name(std::string_view name);

/// The lines that are neither blank nor comments.
std::uint64_t count_records(std::string_view lines);

/// Adds to `records` the lines of `more` that it lacks, in their order, and returns how many are records.
std::uint64_t merge_lines(std::string& records, std::string_view more);

/// `merge_lines` on a file, atomically and safely from many processes.
std::uint64_t add_records(const Folder& folder, std::string_view name, std::string_view more);

}  // namespace kstamp::cache
