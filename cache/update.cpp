// A writer's temporary file is its lock: it may go on if, after making that file, it sees no other. Of two
// writers at least one sees the other's. The commit renames the same file, so deleting it both frees the lock
// and makes certain that its owner commits nothing out of date.
#include "cache/update.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <climits>
#include <map>
#include <tuple>

#include "base/digest.hpp"
#include "base/text.hpp"
#include "cache/file.hpp"

namespace kstamp::cache {
namespace {

using Clock = std::chrono::steady_clock;

/// The paths of the `AtomicFile`s that are to replace `path`.
std::vector<std::string> temporary_files_of(const std::string& path) {
  const std::string folder = path.substr(0, path.rfind('/') + 1);
  std::vector<std::string> found;
  for (const std::string& name : list_folder(folder + '.')) {
    std::string_view target = name;
    if (take_temporary_ending(target) && target == path.substr(folder.size())) found.push_back(folder + name);
  }
  return found;
}

/// The file that a chain of symbolic links ends in, which need not exist.
std::string behind_links(std::string path) {
  constexpr int most_links = 40;
  for (int links = 0; links < most_links; ++links) {
    std::string target(PATH_MAX, '\0');
    const ssize_t length = readlink(path.c_str(), target.data(), target.size());
    if (length <= 0) return path;
    target.resize(static_cast<std::size_t>(length));
    path.erase(target.starts_with('/') ? 0 : path.rfind('/') + 1).append(target);
  }
  errno = ELOOP;
  fail_on("write", path);
}

/// As far as the file system and this user's rights allow.
void copy_permissions(const std::string& from, const std::string& to) {
  struct stat status {};
  if (stat(from.c_str(), &status) != 0) return;
  std::ignore = chown(to.c_str(), static_cast<uid_t>(-1), status.st_gid);
  chmod(to.c_str(), status.st_mode & ACCESSPERMS);
}

/// Waits for the other writers of one file.
class Backoff {
 public:
  Backoff(std::string path, double patience_seconds) : path_(std::move(path)), patience_(patience_seconds) {}

  void wait_for_others() {
    while (has_other_writers()) pause();
  }

  /// For a random time, so that writers that met do not meet again.
  void pause() {
    constexpr std::uint64_t longest_microseconds = 500'000;
    pause_microseconds_ = std::min(2 * pause_microseconds_, longest_microseconds);
    const std::string seed = text("{} {}", getpid(), Clock::now().time_since_epoch().count());
    usleep(static_cast<useconds_t>(digest(seed).low % pause_microseconds_));
  }

  /// So that writers that are all slow do not overtake each other for ever.
  void double_patience() { patience_ *= 2; }

 private:
  bool has_other_writers() {
    bool found = false;
    for (const std::string& other : temporary_files_of(path_)) {
      if (remove_if_abandoned(other)) continue;
      found = true;
      // By this process's clock, since those of a file server and its clients may differ.
      const Clock::time_point first_seen = first_seen_.try_emplace(other, Clock::now()).first->second;
      if (Clock::now() - first_seen > patience_ && unlink(other.c_str()) != 0 && errno != ENOENT)
        fail_on("delete the abandoned file", other);
    }
    return found;
  }

  std::string path_;
  std::chrono::duration<double> patience_;
  std::uint64_t pause_microseconds_ = 500;
  std::map<std::string, Clock::time_point> first_seen_;
};

}  // namespace

void update_file(const std::string& path, const std::function<std::optional<std::string>()>& revise,
                 double patience_seconds) {
  const auto write = [&](AtomicFile& file) {
    const std::optional<std::string> contents = revise();
    if (contents) file.append(*contents);
    return contents.has_value();
  };
  rewrite_file(path, write, patience_seconds);
}

void rewrite_file(const std::string& path, const std::function<bool(AtomicFile&)>& write,
                  double patience_seconds) {
  const std::string target = behind_links(path);
  for (Backoff backoff(target, patience_seconds);; backoff.pause()) {
    backoff.wait_for_others();
    AtomicFile file(target);
    const auto was_overtaken = [&] { return access(file.temporary_path().c_str(), F_OK) != 0; };
    const std::vector<std::string> writers = temporary_files_of(target);
    if (writers.empty() && !was_overtaken())
      fail(ErrorKind::cache, "cannot write {}: its folder cannot be listed", path);
    if (writers != std::vector{file.temporary_path()}) continue;
    try {
      copy_permissions(target, file.temporary_path());
      if (write(file)) file.commit(true);
      return;
    } catch (const Error&) {
      if (!was_overtaken()) throw;
      backoff.double_patience();
    }
  }
}

}  // namespace kstamp::cache
