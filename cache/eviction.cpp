#include "cache/eviction.hpp"

#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "base/text.hpp"
#include "cache/bytes.hpp"
#include "cache/file.hpp"

namespace kstamp::cache {
namespace {

constexpr std::uint64_t block_bytes = 4096;
constexpr double eviction_wait_seconds = 30;

/// The `usage` file. It is only a hint: a damaged one causes a scan.
struct Usage {
  std::uint64_t bytes = 0;
  /// The total misses what was copied in by hand or left by a killed process, so it is trusted for a number
  /// of stores in proportion to the cost of a scan.
  std::uint64_t stores_until_scan = 0;
};

std::string with_checksum(const Usage& usage) {
  return std::string(bytes_of(usage)).append(bytes_of(digest(bytes_of(usage))));
}

Usage read_usage(const File& file) {
  const std::string bytes = file.read(0, sizeof(Usage) + sizeof(Digest));
  Usage usage;
  return read_from(bytes, usage) && bytes == with_checksum(usage) ? usage : Usage{};
}

void write_usage(const File& file, const Usage& usage) { (void)file.write(0, with_checksum(usage)); }

void remove_file(const std::string& path) {
  if (unlink(path.c_str()) != 0 && errno != ENOENT) fail_on("delete", path);
}

struct Limits {
  std::uint64_t max_size;
  std::uint64_t evict_to;  ///< What a folder over `max_size` is cut to, where that spares its newest entry.
  std::int64_t used_before_nanoseconds;
};

Removed sweep(const Folder& folder, const Limits& limits, Usage& usage) {
  Removed removed;
  std::vector<OwnFile> files = folder.scan();
  usage = {.bytes = block_bytes, .stores_until_scan = files.size() / 16};
  std::vector<const OwnFile*> entries;
  for (const OwnFile& file : files) {
    if (file.kind == OwnFile::Kind::scratch && remove_if_abandoned(file.path)) {
      ++removed.leftovers;
      removed.bytes += footprint(file.bytes);
      continue;
    }
    usage.bytes += footprint(file.bytes);
    if (file.kind == OwnFile::Kind::entry) entries.push_back(&file);
  }
  std::sort(entries.begin(), entries.end(),
            [](const OwnFile* a, const OwnFile* b) { return a->used_nanoseconds < b->used_nanoseconds; });
  const std::uint64_t goal = usage.bytes > limits.max_size ? limits.evict_to : limits.max_size;
  for (const OwnFile* entry : entries) {
    const bool fits = usage.bytes <= (entry == entries.back() ? limits.max_size : goal);
    if (fits && entry->used_nanoseconds >= limits.used_before_nanoseconds) break;
    remove_file(entry->path);
    ++removed.entries;
    removed.bytes += footprint(entry->bytes);
    usage.bytes -= footprint(entry->bytes);
  }
  return removed;
}

}  // namespace

std::uint64_t footprint(std::uint64_t bytes) {
  return std::max<std::uint64_t>(1, (bytes + block_bytes - 1) / block_bytes) * block_bytes;
}

void require_room(std::uint64_t bytes, std::uint64_t max_size) {
  if (footprint(bytes) + block_bytes <= max_size) return;
  fail(ErrorKind::cache, "{} bytes do not fit under the cap of {} (KSTAMP_CACHE_MAX_SIZE)", bytes, max_size);
}

Removed prune(const Folder& folder, std::uint64_t max_size, std::int64_t used_before_nanoseconds) {
  // This writes nothing, so that it works on a full disk. The next store counts the folder again.
  Usage unused;
  const Removed removed = sweep(folder, {max_size, max_size, used_before_nanoseconds}, unused);
  unlink(folder.usage_path().c_str());
  return removed;
}

Removed clear(const Folder& folder) {
  Removed removed = prune(folder, 0);
  for (const OwnFile& file : folder.scan()) {
    if (file.kind != OwnFile::Kind::records) continue;
    remove_file(file.path);
    ++removed.records_files;
    removed.bytes += footprint(file.bytes);
  }
  return removed;
}

Removed account_for(const Folder& folder, std::uint64_t bytes, std::uint64_t max_size) {
  const LockedFile held(folder.usage_path(), eviction_wait_seconds);
  Usage usage = read_usage(held.file());
  usage.bytes += footprint(bytes);
  Removed removed;
  if (usage.stores_until_scan == 0 || usage.bytes > max_size) {
    // With room to spare, a full cache is not scanned at every store.
    removed = sweep(folder, {max_size, max_size - max_size / 16, 0}, usage);
  } else {
    --usage.stores_until_scan;
  }
  write_usage(held.file(), usage);
  return removed;
}

}  // namespace kstamp::cache
