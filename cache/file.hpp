// Files and folders that many processes use at once. What fails throws a `cache` error that names the path.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace kstamp::cache {

/// Throws "cannot `action` `path`: " and what `errno` says.
[[noreturn]] void fail_on(std::string_view action, const std::string& path);

/// An open file descriptor, or none.
class File {
 public:
  File() = default;
  /// Does not throw, and does not wait on a FIFO. After a failure the file is false and `errno` says why.
  File(const std::string& path, int flags);
  File(File&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  File& operator=(File&& other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  ~File();

  explicit operator bool() const { return descriptor_ >= 0; }
  int descriptor() const { return descriptor_; }

  /// Nothing for what is no regular file.
  std::optional<std::uint64_t> size() const;
  /// Fewer than `count` bytes where the file ends or a read fails.
  std::string read(std::uint64_t offset, std::size_t count) const;
  /// False, with `errno` set, unless every byte was written.
  [[nodiscard]] bool write(std::uint64_t offset, std::string_view bytes) const;

 private:
  int descriptor_ = -1;
};

/// An open file and the exclusive lock on it, which the kernel frees if the process dies.
class LockedFile {
 public:
  /// Makes the file if need be. Where the file system has no locks, or the holder has not let go after
  /// `patience_seconds`, this goes on without the lock: a stopped process must not stall a fleet. So
  /// this only saves work; data that must not be lost goes through `update_file`.
  LockedFile(const std::string& path, double patience_seconds);
  LockedFile(const LockedFile&) = delete;
  LockedFile& operator=(const LockedFile&) = delete;
  ~LockedFile();

  const File& file() const { return file_; }
  /// True where another holder outlasted the patience.
  bool timed_out() const { return timed_out_; }
  /// True where the file system has no locks.
  bool is_unsupported() const { return is_unsupported_; }

 private:
  File file_;
  bool timed_out_ = false;
  bool is_unsupported_ = false;
};

/// A lock whose file exists only while it is held, or after its holder was killed.
class Lock {
 public:
  Lock(std::string path, double patience_seconds) : path_(std::move(path)), held_(path_, patience_seconds) {}
  ~Lock();

  bool timed_out() const { return held_.timed_out(); }

 private:
  std::string path_;
  LockedFile held_;
};

/// A file that appears under its name whole or not at all. Until then it is `path.<16 digits>.tmp`.
class AtomicFile {
 public:
  explicit AtomicFile(std::string path);
  ~AtomicFile();

  const std::string& temporary_path() const { return temporary_; }
  void append(std::string_view bytes);
  /// `durable` waits for the disk, which a file that is checksummed and can be made again need not.
  void commit(bool durable = false);

 private:
  std::string path_;
  std::string temporary_;
  LockedFile held_;  ///< The lock tells a live writer's file from a killed one's.
  std::uint64_t size_ = 0;
  bool committed_ = false;
};

/// Takes the ending of an `AtomicFile`'s temporary name off `name`. False if it has none.
bool take_temporary_ending(std::string_view& name);

/// Deletes the file of a `Lock` or an `AtomicFile` unless a live process holds it.
bool remove_if_abandoned(const std::string& path);

/// For a file that a user named as an output: `path` with its links followed. Throws where that exists and is
/// a folder, a device or a pipe.
std::string regular_file_behind(const std::string& path);

/// Makes `path` and its missing parents.
void make_folders(const std::string& path, unsigned mode = 0777);

/// The sorted names in a folder; none where it does not exist or cannot be read.
std::vector<std::string> list_folder(const std::string& path);

}  // namespace kstamp::cache
