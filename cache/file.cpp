#include "cache/file.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <ctime>
#include <memory>
#include <system_error>

#include "base/digest.hpp"
#include "base/text.hpp"

namespace kstamp::cache {
namespace {

bool is_still_at(const File& file, const std::string& path) {
  struct stat open {};
  struct stat named {};
  return fstat(file.descriptor(), &open) == 0 && stat(path.c_str(), &named) == 0 &&
         open.st_dev == named.st_dev && open.st_ino == named.st_ino;
}

/// Containers that share a cache have equal process ids, so the clock and an address go in too.
std::string temporary_name(const std::string& path) {
  static std::atomic<std::uint64_t> serial;
  const auto now = std::chrono::system_clock::now().time_since_epoch().count();
  const Digest unique = digest(text("{} {} {} {}", getpid(), now, serial++, static_cast<void*>(&serial)));
  return text("{}.{:016x}.tmp", path, unique.low);
}

}  // namespace

void fail_on(std::string_view action, const std::string& path) {
  const std::string reason = std::generic_category().message(errno);
  fail(ErrorKind::cache, "cannot {} {}: {}", action, path, reason);
}

File::File(const std::string& path, int flags)
    : descriptor_(open(path.c_str(), flags | O_CLOEXEC | O_NONBLOCK | O_NOCTTY, 0666)) {}

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

std::optional<std::uint64_t> File::size() const {
  struct stat status {};
  if (fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  return status.st_size;
}

std::string File::read(std::uint64_t offset, std::size_t count) const {
  std::string bytes(count, '\0');
  std::size_t done = 0;
  while (done < count) {
    const ssize_t got = pread(descriptor_, &bytes[done], count - done, static_cast<off_t>(offset + done));
    if (got < 0 && errno == EINTR) continue;
    if (got <= 0) break;
    done += static_cast<std::size_t>(got);
  }
  bytes.resize(done);
  return bytes;
}

bool File::write(std::uint64_t offset, std::string_view bytes) const {
  // Writing past `ulimit -f` would raise a signal that kills the host program.
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && offset + bytes.size() > limit.rlim_cur) {
    errno = EFBIG;
    return false;
  }
  while (!bytes.empty()) {
    const ssize_t put = pwrite(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (put < 0 && errno == EINTR) continue;
    if (put <= 0) return false;
    bytes.remove_prefix(static_cast<std::size_t>(put));
    offset += static_cast<std::uint64_t>(put);
  }
  return true;
}

LockedFile::LockedFile(const std::string& path, double patience_seconds) {
  using Clock = std::chrono::steady_clock;
  constexpr useconds_t longest_pause = 20'000;
  const auto deadline = Clock::now() + std::chrono::duration<double>(patience_seconds);
  for (useconds_t pause = 200;; pause = std::min(2 * pause, longest_pause)) {
    file_ = File(path, O_RDWR | O_CREAT | O_NOFOLLOW);
    if (!file_) fail_on("write", path);
    if (flock(file_.descriptor(), LOCK_EX | LOCK_NB) == 0) {
      // The last holder may have deleted the file between our opening and our locking it.
      if (is_still_at(file_, path)) return;
    } else if (errno != EWOULDBLOCK && errno != EINTR) {
      is_unsupported_ = true;
      return;
    }
    timed_out_ = Clock::now() >= deadline;
    if (timed_out_) return;
    usleep(pause);
  }
}

// Closing alone would leave the lock with any child that was forked meanwhile.
LockedFile::~LockedFile() { flock(file_.descriptor(), LOCK_UN); }

Lock::~Lock() {
  if (!timed_out()) unlink(path_.c_str());
}

AtomicFile::AtomicFile(std::string path)
    : path_(std::move(path)), temporary_(temporary_name(path_)), held_(temporary_, 1) {}

AtomicFile::~AtomicFile() {
  if (!committed_) unlink(temporary_.c_str());
}

void AtomicFile::append(std::string_view bytes) {
  if (!held_.file().write(size_, bytes)) fail_on("write", path_);
  size_ += bytes.size();
}

void AtomicFile::commit(bool durable) {
  const int descriptor = held_.file().descriptor();
  if (durable && fsync(descriptor) != 0 && errno != EINVAL) fail_on("write", path_);
  // A network file system reports a full disk only when a descriptor is closed.
  const int copy = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
  if (copy >= 0 && close(copy) != 0 && errno != EINTR) fail_on("write", path_);
  if (rename(temporary_.c_str(), path_.c_str()) != 0) fail_on("write", path_);
  committed_ = true;
}

bool take_temporary_ending(std::string_view& name) {
  constexpr std::size_t digits = 16;
  constexpr std::string_view ending = ".tmp";
  if (name.size() < 1 + digits + ending.size() || !name.ends_with(ending)) return false;
  const std::size_t dot = name.size() - ending.size() - digits - 1;
  if (name[dot] != '.' || name.find_first_not_of("0123456789abcdef", dot + 1) != dot + 1 + digits)
    return false;
  name = name.substr(0, dot);
  return true;
}

bool remove_if_abandoned(const std::string& path) {
  // Where there are no locks, only age can tell.
  constexpr time_t oldest_live_seconds = 3600;
  const File file(path, O_RDWR | O_NOFOLLOW);
  const bool is_locked = file && flock(file.descriptor(), LOCK_EX | LOCK_NB) == 0;
  if (!is_locked && errno == EWOULDBLOCK) return false;
  struct stat status {};
  const bool is_abandoned = is_locked ? is_still_at(file, path)
                                      : lstat(path.c_str(), &status) == 0 &&
                                            status.st_mtime < std::time(nullptr) - oldest_live_seconds;
  return is_abandoned && unlink(path.c_str()) == 0;
}

std::string regular_file_behind(const std::string& path) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0) return path;
  const std::unique_ptr<char, void (*)(void*)> real(realpath(path.c_str(), nullptr), std::free);
  if (!S_ISREG(status.st_mode) || !real) fail(ErrorKind::bad_file, "{} is not a regular file", path);
  return real.get();
}

void make_folders(const std::string& path, unsigned mode) {
  if (mkdir(path.c_str(), mode) == 0 || errno == EEXIST) return;
  const std::size_t slash = path.rfind('/');
  if (errno == ENOENT && slash != 0 && slash != std::string::npos) {
    make_folders(path.substr(0, slash), mode);
    if (mkdir(path.c_str(), mode) == 0 || errno == EEXIST) return;
  }
  fail_on("make the folder", path);
}

std::vector<std::string> list_folder(const std::string& path) {
  std::vector<std::string> names;
  const std::unique_ptr<DIR, int (*)(DIR*)> folder(opendir(path.c_str()), closedir);
  while (const dirent* item = folder ? readdir(folder.get()) : nullptr) {
    const std::string_view name = item->d_name;
    if (name != "." && name != "..") names.emplace_back(name);
  }
  std::sort(names.begin(), names.end());
  return names;
}

}  // namespace kstamp::cache
