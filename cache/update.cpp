// A writer's temporary file is its lock: it may go on if, after making that file, it sees no other. Of two
// writers at least one sees the other's. The commit renames the same file, so deleting it both frees the lock
// and makes certain that its owner commits nothing out of date.
#include "cache/update.hpp"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <map>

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
  for (Backoff backoff(path, patience_seconds);; backoff.pause()) {
    backoff.wait_for_others();
    AtomicFile file(path);
    const auto was_overtaken = [&] { return access(file.temporary_path().c_str(), F_OK) != 0; };
    const std::vector<std::string> writers = temporary_files_of(path);
    if (writers.empty() && !was_overtaken())
      fail(ErrorKind::cache, "cannot write {}: its folder cannot be listed", path);
    if (writers != std::vector{file.temporary_path()}) continue;
    try {
      const std::optional<std::string> contents = revise();
      if (!contents) return;
      file.append(*contents);
      file.commit(true);
      return;
    } catch (const Error&) {
      if (!was_overtaken()) throw;
      backoff.double_patience();
    }
  }
}

}  // namespace kstamp::cache
