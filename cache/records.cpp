#include "cache/records.hpp"

#include <fcntl.h>

#include <algorithm>
#include <cerrno>
#include <set>

#include "base/encoding.hpp"
#include "base/printable.hpp"
#include "base/text.hpp"
#include "cache/file.hpp"
#include "cache/update.hpp"

namespace kstamp::cache {

void require_records_size(const std::string& path, std::uint64_t bytes) {
  if (bytes <= max_records_bytes) return;
  fail(ErrorKind::cache, "{}: {} bytes of tuning records are over the limit of {}", path, bytes,
       max_records_bytes);
}

std::string read_records_file(const std::string& path, bool must_exist) {
  const File file(path, O_RDONLY);
  if (!file && (errno == ENOENT || errno == ENOTDIR) && !must_exist) return {};
  if (!file) fail_on("read", path);
  const std::optional<std::uint64_t> size = file.size();
  if (!size) fail(ErrorKind::cache, "cannot read {}: it is no regular file", path);
  require_records_size(path, *size);
  std::string records = file.read(0, *size);
  if (records.size() != *size) fail_on("read", path);
  try {
    return to_utf8(std::move(records));
  } catch (const Error& error) {
    fail(ErrorKind::cache, "cannot read {}: {} Save it as UTF-8", path, error.what());
  }
}

std::string read_records(const Folder& folder, std::string_view name) {
  return read_records_file(folder.records_path(name), false);
}

bool holds_records(const std::string& path) {
  constexpr std::size_t head_bytes = 16384;
  const File file(path, O_RDONLY);
  std::string head = file.size() ? file.read(0, head_bytes) : "";
  std::erase(head, '\0');  // Of UTF-16.
  // The results that commands print have the same members, within a list of rows.
  const auto has = [&](std::string_view part) { return head.find(part) != std::string::npos; };
  return has("\"gpu\"") && has("\"problem\"") && !has("\"rows\": [");
}

std::vector<std::string> misnamed_records(const Folder& folder) {
  const std::vector<std::string> names = folder.records_names();
  std::vector<std::string> messages;
  for (const std::string& item : list_folder(folder.tuning_path())) {
    const std::string path = text("{}/{}", folder.tuning_path(), item);
    std::string_view rest = item;
    const bool is_hidden = item.starts_with('.') && !item.ends_with(".records");
    const auto is_this = [&](const std::string& name) { return item == name + ".records"; };
    if (is_hidden || take_temporary_ending(rest) || std::ranges::any_of(names, is_this)) continue;
    const auto has_records = [&](const std::string& inner) {
      return holds_records(text("{}/{}", path, inner));
    };
    if (!holds_records(path) && std::ranges::none_of(list_folder(path), has_records)) continue;
    messages.push_back(
        text("the tuning records in {} are ignored. To be read, a file must be in {} itself, "
             "with a name that ends in .records and does not start with a dot.",
             escape_controls(path), folder.tuning_path()));
  }
  return messages;
}

std::string portable_records_name(std::string_view name) {
  std::string portable(name.substr(0, max_records_name));
  std::ranges::replace_if(
      portable,
      [](char c) {
        return !is_records_name(std::string{'_', c});
      },
      '_');
  return portable;
}

std::uint64_t count_records(std::string_view lines) {
  return std::ranges::count_if(split(lines, '\n'), [](std::string_view line) {
    if (line.starts_with(byte_order_mark)) line.remove_prefix(byte_order_mark.size());
    const std::size_t start = line.find_first_not_of(" \t\r");
    return start != std::string_view::npos && line[start] != '#';
  });
}

std::uint64_t merge_lines(std::string& records, std::string_view more) {
  const std::vector<std::string_view> old = split(records, '\n');
  std::set<std::string_view> known(old.begin(), old.end());
  std::string added;
  for (const std::string_view line : split(more, '\n')) {
    if (known.insert(line).second) added.append(line).push_back('\n');
  }
  if (!added.empty() && !records.empty() && records.back() != '\n') records += '\n';
  records += added;
  return count_records(added);
}

std::uint64_t add_records(const Folder& folder, std::string_view name, std::string_view more) {
  if (!is_records_name(name)) fail(ErrorKind::cache, "{:?} is no name for tuning records", name);
  const std::string path = folder.records_path(name);
  make_folders(folder.tuning_path());
  std::uint64_t count = 0;
  update_file(path, [&]() -> std::optional<std::string> {
    std::string records = read_records(folder, name);
    const std::size_t old_size = records.size();
    count = merge_lines(records, more);
    if (records.size() == old_size) return std::nullopt;
    require_records_size(path, records.size());
    return records;
  });
  return count;
}

}  // namespace kstamp::cache
