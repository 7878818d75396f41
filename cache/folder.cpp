#include "cache/folder.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "base/text.hpp"
#include "cache/file.hpp"

namespace kstamp::cache {
namespace {

constexpr std::string_view kernels_folder = "/kernels-v1";
constexpr std::string_view entry_ending = ".kernel";
constexpr std::string_view lock_ending = ".lock";
constexpr std::string_view records_ending = ".records";
constexpr std::string_view hex_digits = "0123456789abcdef";

void append_hex(std::string& path, std::uint64_t value) {
  char digits[16];
  for (int i = 15; i >= 0; --i, value >>= 4) digits[i] = hex_digits[value & 15];
  path.append(digits, sizeof(digits));
}

/// Takes 16 lower-case digits off the front of `rest`.
bool take_hex(std::string_view& rest, std::uint64_t& value) {
  if (rest.size() < 16) return false;
  for (const char digit : rest.substr(0, 16)) {
    const std::size_t nibble = hex_digits.find(digit);
    if (nibble == std::string_view::npos) return false;
    value = value << 4 | nibble;
  }
  rest.remove_prefix(16);
  return true;
}

bool take_ending(std::string_view& rest, std::string_view ending) {
  if (!rest.ends_with(ending)) return false;
  rest.remove_suffix(ending.size());
  return true;
}

/// Hidden files are those of editors and file servers, as `._h100.records`.
bool take_records_ending(std::string_view& rest) {
  return !rest.starts_with('.') && take_ending(rest, records_ending);
}

void add_if_regular(std::vector<OwnFile>& files, OwnFile file) {
  struct stat status {};
  if (lstat(file.path.c_str(), &status) != 0 || !(S_ISREG(status.st_mode) || S_ISLNK(status.st_mode))) return;
  file.bytes = static_cast<std::uint64_t>(status.st_size);
  // Clamped, since any time can be set on a file and nanoseconds overflow in the 23rd century.
  const std::int64_t seconds = std::clamp<std::int64_t>(status.st_mtim.tv_sec, 0, 9'000'000'000);
  file.used_nanoseconds = seconds * 1'000'000'000 + status.st_mtim.tv_nsec;
  files.push_back(std::move(file));
}

}  // namespace

bool is_records_name(std::string_view name) {
  const auto is_plain = [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '.' ||
           c == '_' || c == '-';
  };
  return !name.empty() && name.size() <= max_records_name && name.front() != '.' &&
         std::all_of(name.begin(), name.end(), is_plain);
}

std::string Folder::kernels_path() const { return std::string(root_).append(kernels_folder); }
std::string Folder::entry_path(const Name& name) const { return path_of(name, entry_ending); }
std::string Folder::lock_path(const Name& name) const { return path_of(name, lock_ending); }
std::string Folder::usage_path() const { return kernels_path() + "/usage"; }
std::string Folder::tuning_path() const { return root_ + "/tuning"; }

std::string Folder::records_path(std::string_view name) const {
  return tuning_path().append("/").append(name).append(records_ending);
}

std::string Folder::maker_path(std::uint64_t maker) const {
  std::string path;
  path.reserve(root_.size() + 80);  // Room for an entry's name too.
  path.append(root_).append(kernels_folder).push_back('/');
  append_hex(path, maker);
  return path;
}

std::string Folder::path_of(const Name& name, std::string_view ending) const {
  std::string path = maker_path(name.maker);
  path += '/';
  append_hex(path, name.key.high);
  append_hex(path, name.key.low);
  path += ending;
  return path;
}

Lookup Folder::read(const Name& name, bool touch) const {
  const File file(entry_path(name), O_RDONLY);
  if (!file)
    return {errno == ENOENT || errno == ENOTDIR ? Lookup::Outcome::absent : Lookup::Outcome::damaged};
  const std::uint64_t size = file.size().value_or(0);
  if (size > max_entry_bytes) return {Lookup::Outcome::damaged};
  Lookup lookup{Lookup::Outcome::found, file.read(0, size)};
  const std::optional<Entry> entry = decode(lookup.bytes);
  if (!entry || entry->name != name) return {Lookup::Outcome::damaged};
  lookup.payload_at = lookup.bytes.size() - entry->payload.size();
  lookup.notes_at = lookup.payload_at - entry->notes.size();
  // Access times are often switched off, so the time of change stands for the last use.
  if (touch) futimens(file.descriptor(), nullptr);
  return lookup;
}

bool Folder::has_file_for(std::string_view key, std::uint64_t maker) const {
  return access(maker_path(maker).append("/").append(key).append(entry_ending).c_str(), F_OK) == 0;
}

void Folder::write(const Name& name, std::string_view bytes) const {
  make_folders(maker_path(name.maker));
  AtomicFile file(entry_path(name));
  file.append(bytes);
  file.commit();
}

bool Folder::exists() const { return access(root_.c_str(), F_OK) == 0 || errno != ENOENT; }

std::string Folder::why_unreadable() const {
  std::vector<std::string> paths{root_, kernels_path(), tuning_path()};
  for (const std::uint64_t maker : makers()) paths.push_back(maker_path(maker));
  for (const std::string& path : paths) {
    // The dot needs the right to search the folder, as its files do.
    if (File(path + "/.", O_RDONLY | O_DIRECTORY) || errno == ENOENT) continue;
    const std::string reason = std::generic_category().message(errno);
    return text("cannot read the folder {}: {}", path, reason);
  }
  return {};
}

std::vector<std::uint64_t> Folder::makers() const {
  std::vector<std::uint64_t> found;
  for (const std::string& item : list_folder(kernels_path())) {
    std::string_view rest = item;
    std::uint64_t maker = 0;
    if (take_hex(rest, maker) && rest.empty()) found.push_back(maker);
  }
  return found;
}

std::vector<std::string> Folder::records_names() const {
  std::vector<std::string> names;
  for (const std::string& item : list_folder(tuning_path())) {
    std::string_view rest = item;
    if (!take_records_ending(rest)) continue;
    struct stat status {};
    const bool is_folder = stat(records_path(rest).c_str(), &status) == 0 && S_ISDIR(status.st_mode);
    if (!is_folder) names.emplace_back(rest);
  }
  return names;
}

std::vector<OwnFile> Folder::scan() const {
  using Kind = OwnFile::Kind;
  std::vector<OwnFile> files;
  for (const std::uint64_t maker : makers()) {
    const std::string folder = maker_path(maker) + '/';
    for (const std::string& item : list_folder(folder)) {
      std::string_view rest = item;
      const bool is_temporary = take_temporary_ending(rest);
      Name name{.key = {}, .maker = maker};
      if (!take_hex(rest, name.key.high) || !take_hex(rest, name.key.low)) continue;
      if (rest != entry_ending && rest != lock_ending) continue;
      const bool is_entry = rest == entry_ending && !is_temporary;
      add_if_regular(files, {is_entry ? Kind::entry : Kind::scratch, folder + item, name});
    }
  }
  const std::string folder = tuning_path() + '/';
  for (const std::string& item : list_folder(folder)) {
    std::string_view rest = item;
    // Release 0.1 locked a file of records with one beside it.
    const bool is_scratch = take_temporary_ending(rest) || take_ending(rest, lock_ending);
    if (!take_records_ending(rest)) continue;
    add_if_regular(files, {is_scratch ? Kind::scratch : Kind::records, folder + item});
  }
  return files;
}

}  // namespace kstamp::cache
