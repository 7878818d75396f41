#include "cache/bundle.hpp"

#include <fcntl.h>

#include <cerrno>
#include <map>
#include <set>
#include <system_error>

#include "base/text.hpp"
#include "cache/bundle_format.hpp"
#include "cache/eviction.hpp"
#include "cache/file.hpp"
#include "cache/records.hpp"
#include "cache/update.hpp"

namespace kstamp::cache {
namespace {

/// The lines of each file of records.
using Records = std::map<std::string, std::string>;

void read_file(const std::string& path, const BundleVisitor& visitor) {
  const File file(path, O_RDONLY);
  if (!file) fail(ErrorKind::bad_file, "cannot read {}: {}.", path, std::generic_category().message(errno));
  const std::optional<std::uint64_t> size = file.size();
  if (!size) fail(ErrorKind::bad_file, "{} is not a regular file, as a bundle must be.", path);
  read_bundle(
      {path, *size, [&](std::uint64_t offset, std::size_t count) { return file.read(offset, count); }},
      visitor);
}

/// Throws unless the file is absent, empty or a sound bundle.
BundleContents contents_to_replace(const std::string& path) {
  const File file(path, O_RDONLY);
  if (file ? file.size() == 0U : errno == ENOENT) return {};
  constexpr std::size_t head_bytes = 64;
  if (!starts_like_bundle(file.read(0, head_bytes))) {
    fail(ErrorKind::bad_file,
         "{} is not a kstamp bundle, and would be lost. Name another file, or delete it.", path);
  }
  BundleContents contents;
  try {
    read_file(path, {.entry = [&](const Name&, std::string_view) { ++contents.entries; },
                     .records = [&](std::string_view,
                                    std::string_view lines) { contents.records.append(lines) += '\n'; }});
  } catch (const Error& error) {
    fail(ErrorKind::bad_file,
         "the old bundle cannot be read, and what it holds would be lost. Name another file, or delete it "
         "first. {}",
         error.what());
  }
  return contents;
}

Exported write_bundle(const std::vector<Folder>& folders, AtomicFile& file, BundleContents& contents) {
  std::multimap<Name, const Folder*> entries;
  Records records;
  Exported exported;
  for (const Folder& folder : folders) {
    for (const OwnFile& own : folder.scan()) {
      if (own.kind == OwnFile::Kind::entry) entries.emplace(own.name, &folder);
    }
    for (const std::string& name : folder.records_names()) {
      exported.records += merge_lines(records[portable_records_name(name)], read_records(folder, name));
    }
  }

  BundleWriter writer([&](std::string_view bytes) {
    file.append(bytes);
    exported.bytes += bytes.size();
  });
  std::optional<Name> written;
  for (const auto& [name, folder] : entries) {
    if (written == name) continue;
    const Lookup lookup = folder->read(name, false);
    if (lookup.outcome == Lookup::Outcome::damaged) exported.damaged.push_back(folder->entry_path(name));
    if (lookup.outcome != Lookup::Outcome::found) continue;
    writer.add_entry(lookup.bytes);
    written = name;
    ++exported.entries;
  }
  contents.entries = exported.entries;
  for (const auto& [name, lines] : records) {
    writer.add_records(name, lines);
    contents.records += lines;
  }
  writer.finish();
  return exported;
}

}  // namespace

Exported export_bundle(const std::vector<Folder>& folders, const std::string& path,
                       const ReplacementCheck& check) {
  Exported exported;
  rewrite_file(regular_file_behind(path), [&](AtomicFile& file) {
    const BundleContents old = contents_to_replace(path);
    BundleContents fresh;
    exported = write_bundle(folders, file, fresh);
    if (check) check(old, fresh);
    return true;
  });
  return exported;
}

Imported import_bundles(const Folder& folder, const std::vector<std::string>& paths, std::uint64_t max_size) {
  std::set<Name> wanted;
  std::uint64_t bytes = 0;
  Records records;
  for (const std::string& path : paths) {
    read_file(path,
              {.entry =
                   [&](const Name& name, std::string_view entry) {
                     if (wanted.insert(name).second) bytes += footprint(entry.size());
                   },
               .records = [&](std::string_view name,
                              std::string_view lines) { records[std::string(name)].append(lines) += '\n'; }});
  }
  // Records are never evicted, so those that are there take room from the bundles' kernels too.
  for (const std::string& name : folder.records_names()) {
    if (!records.contains(name))
      bytes += footprint(File(folder.records_path(name), O_RDONLY).size().value_or(0));
  }
  for (const auto& [name, lines] : records) {
    std::string merged = read_records(folder, name);
    merge_lines(merged, lines);
    bytes += footprint(merged.size());
  }
  require_room(bytes, max_size);

  Imported imported;
  const auto add_entry = [&](const Name& name, std::string_view entry) {
    if (wanted.erase(name) == 0) return;
    const bool is_present = folder.read(name, true).outcome == Lookup::Outcome::found;
    if (!is_present) folder.write(name, entry);
    ++(is_present ? imported.present : imported.entries);
  };
  for (const std::string& path : paths)
    read_file(path, {add_entry, [](std::string_view, std::string_view) {}});
  for (const auto& [name, lines] : records) imported.records += add_records(folder, name, lines);
  imported.evicted = prune(folder, max_size).entries;
  return imported;
}

}  // namespace kstamp::cache
