// Finding the tuning record that serves a problem.
#pragma once

#include <limits>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "plan/op.hpp"
#include "plan/record_file.hpp"

namespace kstamp::tuning {

/// A record's date, since 1970. Whatever follows the day may be left out.
i64 milliseconds_of(const std::string& date);
/// What `milliseconds_of` gives for text that is no date, which is thus older than any that is.
inline constexpr i64 no_date = std::numeric_limits<i64>::min();

/// Now, or just after `earlier` where a clock that was ahead dated it.
std::string date_to_supersede(const std::optional<Record>& earlier);

/// The records for one GPU model. They are read at the first lookup. Safe from many threads.
class Records {
 public:
  /// Reads the `problem` of a stored record, in any spelling, or throws `Error`.
  using KeyReader = detail::ProblemKey (*)(const std::string& problem);

  /// Reads the `tuning/` folders of the store's caches, and `files` (unset: `KSTAMP_RECORDS`). Lines that
  /// cannot be read are warnings.
  Records(const Target& target, std::shared_ptr<jit::KernelStore> store,
          const std::optional<std::vector<std::string>>& files, KeyReader read_key);

  /// Ask this before making a key, so that having no records costs nothing.
  bool empty();
  std::optional<Record> exact(const detail::ProblemKey& key);
  /// For a problem as a record stores it.
  std::optional<Record> exact(const std::string& problem) { return exact(key_of(problem)); }
  /// The records of the key's family whose sizes differ from its own, but not by much. The nearest is first.
  std::vector<Record> near(const detail::ProblemKey& key);
  /// In memory alone. `is_saved` says whether a file has it too.
  void add(const Record& record, bool is_saved);
  /// How many of the added records no file has.
  std::size_t unsaved();

 private:
  /// What `read_key_` refuses gets a key that only the same members and values have.
  detail::ProblemKey key_of(const std::string& problem) const;
  std::unique_lock<std::mutex> lock_and_read();
  /// Adds to `models` those that the file has records for.
  void read_file(const std::string& path, std::set<std::string>& models, std::vector<std::string>& warnings);

  const Target target_;
  const std::shared_ptr<jit::KernelStore> store_;
  const KeyReader read_key_;
  std::vector<std::string> files_;
  std::mutex mutex_;
  bool was_read_ = false;
  std::size_t unsaved_ = 0;
  std::string gpu_;
  std::map<std::string, std::map<std::vector<i64>, Record>> families_;  ///< By family, then by sizes.
};

}  // namespace kstamp::tuning
