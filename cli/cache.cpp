#include "cli/cache.hpp"

#include <fcntl.h>

#include <algorithm>
#include <cmath>
#include <ctime>

#include "base/json.hpp"
#include "base/printable.hpp"
#include "cache/bundle.hpp"
#include "cache/eviction.hpp"
#include "cache/file.hpp"
#include "cache/layers.hpp"
#include "cache/records.hpp"
#include "cli/cache_records.hpp"
#include "cli/options.hpp"

namespace kstamp::cli {
namespace {

using cache::Folder;
using cache::OwnFile;

constexpr std::int64_t nanoseconds_a_second = 1'000'000'000;

/// What to do about a folder that was named, but is not there.
enum class IfAbsent {
  go_on,
  fail,
  fail_unless_layered,  ///< As `fail`, but KSTAMP_CACHE_DIR may be absent over read-only layers.
};

cache::Layers layers_of(const CacheOptions& options, IfAbsent if_absent = IfAbsent::go_on) {
  cache::Layers layers = cache::Layers::locate(options.cache_dir, std::nullopt, std::nullopt);
  if (!options.cache_dir.empty()) layers.read_only.clear();
  if (layers.read_only.empty()) layers.require_writable();
  for (const Folder& folder : layers.all()) {
    if (const std::string why = folder.why_unreadable(); !why.empty()) throw Error(ErrorKind::cache, why);
  }
  for (const Folder& folder : layers.all()) {
    if (folder.exists()) continue;
    const bool is_writable = layers.writable && folder.root() == layers.writable->root();
    const std::string complaint = text("{} does not exist. Check {}.", folder.root(),
                                       !is_writable                ? "KSTAMP_CACHE_PATH"
                                       : options.cache_dir.empty() ? "KSTAMP_CACHE_DIR"
                                                                   : "--cache-dir");
    // The first store makes the writable folder, and where the layers have every kernel there is none.
    const bool is_excused =
        if_absent == IfAbsent::fail_unless_layered && is_writable && !layers.read_only.empty();
    if (if_absent != IfAbsent::go_on && !is_excused) throw Error(ErrorKind::cache, complaint);
    if (!is_writable || is_excused) tell("warning: {}", complaint);
  }
  return layers;
}

std::string size_text(std::uint64_t bytes) {
  auto size = static_cast<double>(bytes) / 1024;
  std::string_view prefixes = "KMGT";
  for (; size >= 1024 && prefixes.size() > 1; size /= 1024) prefixes.remove_prefix(1);
  return text("{:.1f} {}iB", size, prefixes.front());
}

std::string time_text(std::time_t seconds) {
  std::tm parts{};
  char words[32] = {};
  if (localtime_r(&seconds, &parts) != nullptr) std::strftime(words, sizeof(words), "%F %R", &parts);
  return words;
}

std::string path_list(const std::vector<std::string>& paths) {
  std::vector<std::string> quoted(paths.size());
  std::transform(paths.begin(), paths.end(), quoted.begin(), json::quoted);
  return json::list(quoted);
}

Exit conclude(const CacheOptions& options, const json::Object& result, std::string_view words) {
  print_line(options.json ? result.text() : words);
  return Exit::done;
}

Exit conclude(const CacheOptions& options, const Folder& folder, const cache::Removed& removed) {
  json::Object result;
  result.string("folder", folder.root()).integer("kernels", removed.entries);
  result.integer("tuning_files", removed.records_files).integer("leftovers", removed.leftovers);
  return conclude(
      options, result.integer("bytes", removed.bytes),
      text("{}: removed {} kernels, {} files of tuning records and {} leftovers; {} freed", folder.root(),
           removed.entries, removed.records_files, removed.leftovers, size_text(removed.bytes)));
}

struct Totals {
  Totals() = default;
  explicit Totals(const Folder& folder) {
    for (const OwnFile& file : folder.scan()) {
      kernels += file.kind == OwnFile::Kind::entry ? 1 : 0;
      bytes += cache::footprint(file.bytes);
    }
    for (const std::string& name : folder.records_names()) {
      records += cache::count_records(cache::read_records(folder, name));
    }
  }

  json::Object json(const std::string& folder) const {
    json::Object object;
    object.string("folder", folder).integer("kernels", kernels).integer("tuning_records", records);
    return object.integer("bytes", bytes);
  }

  std::string words(const std::string& folder) const {
    return text("{}: {} kernels, {} tuning records, {}", folder, kernels, records, size_text(bytes));
  }

  std::uint64_t kernels = 0;
  std::uint64_t records = 0;
  std::uint64_t bytes = 0;
};

}  // namespace

Exit cache_ls(const CacheOptions& options) {
  constexpr std::size_t longest_sku = 2000;
  std::vector<std::pair<std::string, OwnFile>> entries;
  for (const Folder& folder : layers_of(options).all()) {
    for (OwnFile& file : folder.scan()) {
      if (file.kind != OwnFile::Kind::entry) continue;
      std::string words = cache::read_words(cache::File(file.path, O_RDONLY)).value_or("(damaged)");
      entries.emplace_back(std::move(words), std::move(file));
    }
  }
  std::stable_sort(entries.begin(), entries.end(),
                   [](const auto& a, const auto& b) { return a.first < b.first; });

  std::vector<std::string> listed;
  for (const auto& [words, file] : entries) {
    const std::int64_t used = file.used_nanoseconds / nanoseconds_a_second;
    if (!options.json) {
      print("{:.12}  {:>10}  {}  {}", file.name.key.hex(), size_text(file.bytes), time_text(used),
            printable(words, longest_sku));
      continue;
    }
    json::Object entry;
    entry.string("key", file.name.key.hex()).string("compiler", text("{:016x}", file.name.maker));
    entry.string("sku", words)
        .integer("bytes", file.bytes)
        .integer("last_used", used)
        .string("path", file.path);
    listed.push_back(entry.text());
  }
  if (options.json) print_line(json::Object().raw("kernels", json::list(listed)).text());
  return Exit::done;
}

Exit cache_stats(const CacheOptions& options) {
  const cache::Layers layers = layers_of(options);
  const std::string root = layers.writable ? layers.writable->root() : "";
  const Totals totals = layers.writable ? Totals(*layers.writable) : Totals();
  std::string words = layers.writable
                          ? text("{} of at most {}", totals.words(root), size_text(layers.max_size))
                          : layers.why_none + ".";
  std::vector<std::string> read_only;
  for (const Folder& folder : layers.read_only) {
    const Totals layer(folder);
    read_only.push_back(layer.json(folder.root()).text());
    words += text("\n{}, read-only", layer.words(folder.root()));
  }
  return conclude(
      options,
      totals.json(root).integer("max_bytes", layers.max_size).raw("read_only", json::list(read_only)), words);
}

Exit cache_verify(const CacheOptions& options) {
  std::uint64_t sound = 0;
  std::uint64_t scratch = 0;
  std::vector<std::string> damaged;
  const std::vector<Folder> folders = layers_of(options, IfAbsent::fail_unless_layered).all();
  for (const Folder& folder : folders) {
    for (const OwnFile& file : folder.scan()) {
      scratch += file.kind == OwnFile::Kind::scratch ? 1 : 0;
      if (file.kind != OwnFile::Kind::entry) continue;
      const cache::Lookup::Outcome outcome = folder.read(file.name, false).outcome;
      sound += outcome == cache::Lookup::Outcome::found ? 1 : 0;
      if (outcome != cache::Lookup::Outcome::damaged) continue;
      tell("{} is damaged or unreadable.", file.path);
      damaged.push_back(file.path);
    }
  }
  if (!damaged.empty())
    tell("No damaged kernel is ever loaded. Warm again to rebuild it, or delete its file.");
  const CheckedRecords records = check_records(folders);
  if (!records.damaged.empty())
    tell("Mend or delete each damaged tuning record, and tune its problem again.");
  json::Object result;
  result.integer("kernels", sound + damaged.size()).integer("damaged", damaged.size());
  result.raw("damaged_paths", path_list(damaged)).integer("leftovers", scratch);
  const std::uint64_t all_records = records.sound + records.damaged.size() + records.outdated.size();
  result.integer("tuning_records", all_records).raw("damaged_records", path_list(records.damaged));
  result.raw("outdated_records", path_list(records.outdated));
  conclude(
      options, result,
      text("{} kernels, {} damaged; {} tuning records, {} damaged, {} outdated; {} locks and temporary files",
           sound + damaged.size(), damaged.size(), all_records, records.damaged.size(),
           records.outdated.size(), scratch));
  return damaged.empty() && records.damaged.empty() ? Exit::done : Exit::failed;
}

Exit cache_export(const CacheOptions& options) {
  const std::vector<Folder> folders = layers_of(options, IfAbsent::fail).all();
  const cache::Exported exported =
      cache::export_bundle(folders, options.output, nothing_is_lost(folders, options.output));
  const CheckedRecords records = check_records(folders);
  if (records.damaged.size() > records.unread_files) tell("warning: the bundle has those lines as they are.");
  if (records.unread_files > 0) tell("warning: the bundle lacks the files that could not be read.");
  if (exported.entries == 0 && exported.records == 0)
    tell("warning: {} holds nothing to export.", folders.front().root());
  for (const std::string& path : exported.damaged) tell("warning: {} is damaged, and was left out.", path);
  json::Object result;
  result.string("bundle", options.output).integer("kernels", exported.entries);
  result.integer("tuning_records", exported.records).integer("damaged", exported.damaged.size());
  return conclude(options, result.integer("bytes", exported.bytes),
                  text("{}: {} kernels, {} tuning records, {}", options.output, exported.entries,
                       exported.records, size_text(exported.bytes)));
}

Exit cache_prune(const CacheOptions& options) {
  const cache::Layers layers = layers_of(options);
  const std::uint64_t max_size =
      options.max_size.empty() ? layers.max_size : cache::parse_size(options.max_size, "--max-size");
  const std::int64_t used_before =
      options.older_than.empty()
          ? 0
          : std::max<std::int64_t>(
                0, std::time(nullptr) - std::llround(parse_seconds("--older-than", options.older_than)));
  const Folder& folder = layers.require_writable();
  return conclude(options, folder, cache::prune(folder, max_size, used_before * nanoseconds_a_second));
}

Exit cache_clear(const CacheOptions& options) {
  const Folder folder = layers_of(options).require_writable();
  if (options.with_records) return conclude(options, folder, cache::clear(folder));
  const Exit exit = conclude(options, folder, cache::prune(folder, 0));
  if (const std::size_t kept = folder.records_names().size(); kept > 0)
    tell("Kept {} files of tuning records. --with-records deletes them too.", kept);
  return exit;
}

Exit cache_import(const CacheOptions& options) {
  const cache::Layers layers = layers_of(options);
  const Folder& folder = layers.require_writable();
  const cache::Imported imported = cache::import_bundles(folder, options.bundles, layers.max_size);
  json::Object result;
  result.string("folder", folder.root())
      .integer("kernels", imported.entries)
      .integer("present", imported.present);
  result.integer("tuning_records", imported.records).integer("evicted", imported.evicted);
  return conclude(
      options, result,
      text("{}: added {} kernels and {} tuning records; {} kernels were there, {} evicted", folder.root(),
           imported.entries, imported.records, imported.present, imported.evicted));
}

}  // namespace kstamp::cli
