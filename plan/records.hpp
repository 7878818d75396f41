// Finding the tuning record that serves a problem.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "plan/record_file.hpp"

namespace kstamp::tuning {

/// Now, or just after `earlier` where a clock that was ahead dated it.
std::string date_to_supersede(const std::optional<Record>& earlier);

/// The records for one GPU model. They are read at the first lookup. Safe from many threads.
class Records {
 public:
  /// Gives a stored key the spelling by which it is looked up, or throws `Error`.
  using Normaliser = std::string (*)(const std::string& key);

  /// Reads the `tuning/` folders of the store's caches, and `files` (unset: `KSTAMP_RECORDS`). Lines that
  /// cannot be read are warnings.
  Records(const Target& target, std::shared_ptr<jit::KernelStore> store,
          const std::optional<std::vector<std::string>>& files, Normaliser normalise);

  /// Ask this before making a key, so that having no records costs nothing.
  bool empty();
  std::optional<Record> exact(const std::string& key);
  /// The records whose keys differ from `key` only in the numbers under the members named in `sizes`, and
  /// not by much. The nearest is first.
  std::vector<Record> near(const std::string& key, const std::vector<std::string_view>& sizes);
  /// In memory alone. `is_saved` says whether a file has it too.
  void add(const Record& record, bool is_saved);
  /// How many of the added records no file has.
  std::size_t unsaved();

 private:
  struct Entry {
    Record record;
    std::shared_ptr<const json::Value> key;
  };

  std::unique_lock<std::mutex> lock_and_read();
  /// Adds to `models` those that the file has records for.
  void read_file(const std::string& path, std::set<std::string>& models, std::vector<std::string>& warnings);

  const Target target_;
  const std::shared_ptr<jit::KernelStore> store_;
  const Normaliser normalise_;
  std::vector<std::string> files_;
  std::mutex mutex_;
  bool was_read_ = false;
  std::size_t unsaved_ = 0;
  std::string gpu_;
  std::map<std::string, Entry> entries_;  ///< By the key's canonical text.
};

}  // namespace kstamp::tuning
