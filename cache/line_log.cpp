#include "cache/line_log.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <map>
#include <mutex>

#include "base/digest.hpp"
#include "base/text.hpp"
#include "cache/file.hpp"
#include "cache/update.hpp"

namespace kstamp::cache {
namespace {

constexpr double patience_seconds = 10;

/// The lines in the first `bytes` of one file. Rotation may empty the file, or reuse its inode, and others
/// may fill it again before this process looks. So nothing is believed until it is found in its place.
struct Seen {
  std::string path{};
  std::uint64_t bytes = 0;
  std::string last_line{};  ///< With its newline; it ends at `bytes`.
  std::map<Digest, std::uint64_t> offsets{};

  bool is_in_place(const File& file, std::string_view line) const {
    const auto found = offsets.find(digest(line));
    return found != offsets.end() && file.read(found->second, line.size() + 1) == text("{}\n", line);
  }

  /// For a `line` that is not in its place.
  bool is_stale(const File& file, std::string_view line) const {
    return offsets.contains(digest(line)) ||
           file.read(bytes - last_line.size(), last_line.size()) != last_line;
  }

  /// Takes in the whole lines of what follows the first `bytes`.
  void add(std::string_view fresh) {
    const std::vector<std::string_view> lines = split(fresh.substr(0, fresh.rfind('\n') + 1), '\n');
    if (lines.empty()) return;
    for (const std::string_view line : lines) offsets[digest(line)] = bytes + (line.data() - fresh.data());
    last_line = text("{}\n", lines.back());
    bytes += lines.back().data() - fresh.data() + last_line.size();
  }
};

/// The caller holds a lock on the file.
void append_unless_present(const File& file, std::string_view line, Seen& seen) {
  const std::string path = seen.path;
  if (seen.is_stale(file, line)) seen = {path};
  const std::optional<std::uint64_t> size = file.size();
  if (!size) fail_on("read", path);
  const std::string fresh = file.read(seen.bytes, *size - std::min(*size, seen.bytes));
  seen.add(fresh);
  const bool ends_in_mid_line = !fresh.empty() && fresh.back() != '\n';
  if (seen.is_in_place(file, line) || fresh.substr(fresh.rfind('\n') + 1) == line) return;

  // In append mode, lines stay whole even where a stalled holder of the lock was not waited for.
  fcntl(file.descriptor(), F_SETFL, O_APPEND);
  if (file.write(*size, text("{}{}\n", ends_in_mid_line ? "\n" : "", line))) return;
  const int reason = errno;
  if (ftruncate(file.descriptor(), static_cast<off_t>(*size)) != 0) fail_on("take a partial line off", path);
  errno = reason;
  fail_on("write", path);
}

}  // namespace

void append_line_once(const std::string& path, std::string_view line) {
  static std::mutex mutex;
  static Seen& seen = *new Seen;
  const std::lock_guard lock(mutex);
  if (seen.path != path) seen = {path};
  const std::string regular = regular_file_behind(path);
  if (seen.is_in_place(File(regular, O_RDONLY), line)) return;

  const LockedFile held(regular, patience_seconds);
  if (!held.is_unsupported()) return append_unless_present(held.file(), line, seen);
  // An update that replaces nothing is a lock. NFS shows others' lines only to a file that is opened after
  // it.
  update_file(regular, [&] {
    const File file(regular, O_RDWR | O_NOFOLLOW);
    if (!file) fail_on("write", path);
    append_unless_present(file, line, seen);
    return std::nullopt;
  });
}

}  // namespace kstamp::cache
