// Read-modify-write of a file that many processes change, where a lost update would be lost data.
#pragma once

#include <functional>
#include <optional>
#include <string>

namespace kstamp::cache {

class AtomicFile;

/// Replaces the file, atomically and durably, with what `revise` returns, unless that is nothing. No other
/// update lands between the call of `revise`, which reads the file, and the replacement. This needs no
/// `flock`. A writer that stalls for `patience_seconds` is overtaken, and then calls `revise` again.
/// A symbolic link is followed, and the file keeps its permissions.
void update_file(const std::string& path, const std::function<std::optional<std::string>()>& revise,
                 double patience_seconds = 10);

/// `update_file` for contents that are written in parts. `write` returns whether they are to replace the
/// file.
void rewrite_file(const std::string& path, const std::function<bool(AtomicFile&)>& write,
                  double patience_seconds = 10);

}  // namespace kstamp::cache
