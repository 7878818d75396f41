#include "plan/records.hpp"

#include <fcntl.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <ctime>
#include <tuple>

#include "base/printable.hpp"
#include "base/text.hpp"
#include "cache/file.hpp"
#include "cache/layers.hpp"
#include "cache/records.hpp"
#include "jit/kernel_store.hpp"
#include "jit/known_targets.hpp"
#include "plan/setting.hpp"

namespace kstamp::tuning {
namespace {

using detail::ProblemKey;

/// The sizes of a near problem differ by at most this factor, all multiplied. Beyond it the work fills the
/// GPU so differently that the cost model is the better guide.
constexpr double near_factor = 3;
constexpr double unrelated = std::numeric_limits<double>::infinity();

/// The sum of the logarithms of the factors between two keys' sizes.
double distance(const std::vector<i64>& a, const std::vector<i64>& b) {
  double sum = 0;
  for (std::size_t i = 0; i < a.size(); ++i) {
    if (a[i] == b[i]) continue;
    if (a[i] <= 0 || b[i] <= 0) return unrelated;
    sum += std::abs(std::log(real(a[i]) / real(b[i])));
  }
  return sum;
}

/// The lines of one file that cannot be read, by their reason, so that no reason hides another.
class Faults {
 public:
  void note(std::size_t line, const std::string& reason) {
    constexpr std::size_t most_reasons = 4;
    const auto known =
        std::find_if(faults_.begin(), faults_.end(), [&](const Fault& f) { return f.reason == reason; });
    if (known == faults_.end() && faults_.size() < most_reasons) {
      faults_.push_back({reason, line, 0});
    } else {
      ++(known == faults_.end() ? faults_.back() : *known).more;
    }
  }

  void tell(const std::string& path, std::vector<std::string>& warnings) const {
    for (const auto& [reason, line, more] : faults_) {
      warnings.push_back(text("{}:{}: {}{}", path, line, reason,
                              more > 0 ? text(" (and {} more lines of the file)", more) : ""));
    }
  }

 private:
  struct Fault {
    std::string reason;
    std::size_t first_line;
    std::size_t more;
  };

  std::vector<Fault> faults_;
};

/// A total order, so that the result of a merge does not depend on the order of its lines.
bool supersedes(const Record& a, const Record& b) {
  const i64 time_of_a = milliseconds_of(a.date);
  const i64 time_of_b = milliseconds_of(b.date);
  return std::tie(time_of_a, b.microseconds, a.winner.strategy, a.winner.values) >
         std::tie(time_of_b, a.microseconds, b.winner.strategy, b.winner.values);
}

}  // namespace

i64 milliseconds_of(const std::string& date) {
  std::tm utc{};
  int milliseconds = 0;
  const int fields = std::sscanf(date.c_str(), "%5d-%2d-%2dT%2d:%2d:%2d.%3d", &utc.tm_year, &utc.tm_mon,
                                 &utc.tm_mday, &utc.tm_hour, &utc.tm_min, &utc.tm_sec, &milliseconds);
  if (fields < 3) return no_date;
  utc.tm_year -= 1900;
  utc.tm_mon -= 1;
  return i64{timegm(&utc)} * 1000 + milliseconds;
}

std::string date_to_supersede(const std::optional<Record>& earlier) {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  i64 milliseconds = std::chrono::duration_cast<std::chrono::milliseconds>(now).count();
  if (earlier) milliseconds = std::max(milliseconds, milliseconds_of(earlier->date) + 1);
  const std::time_t seconds = milliseconds / 1000;
  std::tm utc{};
  gmtime_r(&seconds, &utc);
  return text("{}-{:02}-{:02}T{:02}:{:02}:{:02}.{:03}Z", utc.tm_year + 1900, utc.tm_mon + 1, utc.tm_mday,
              utc.tm_hour, utc.tm_min, utc.tm_sec, milliseconds % 1000);
}

Records::Records(const Target& target, std::shared_ptr<jit::KernelStore> store,
                 const std::optional<std::vector<std::string>>& files, KeyReader read_key)
    : target_(target), store_(std::move(store)), read_key_(read_key) {
  if (!files) {
    const std::string list = cache::environment("KSTAMP_RECORDS");
    for (const std::string_view path : split(list, ':')) files_.push_back(cache::absolute(std::string(path)));
    return;
  }
  for (const std::string& path : *files) {
    if (!cache::File(path, O_RDONLY).size())
      fail(ErrorKind::bad_file, "the tuning records {} are no file that can be read", path);
    files_.push_back(cache::absolute(path));
  }
}

std::unique_lock<std::mutex> Records::lock_and_read() {
  std::unique_lock lock(mutex_);
  if (std::exchange(was_read_, true)) return lock;
  gpu_ = jit::canonical_model(target_.model());
  std::vector<std::string> warnings;
  std::set<std::string> models;
  for (const std::string& path : files_) read_file(path, models, warnings);
  // Whoever names records expects them to count, and a GPU's model is easy to mistake.
  if (!models.empty() && !models.contains(gpu_)) {
    warnings.push_back(text("the tuning records {} are for {}, and none is for {}.", join(files_),
                            printable(join(std::vector(models.begin(), models.end()))), gpu_));
  }
  for (const cache::Folder& folder : store_->layers().all()) {
    for (const std::string& name : folder.records_names())
      read_file(folder.records_path(name), models, warnings);
    for (std::string& warning : cache::misnamed_records(folder)) warnings.push_back(std::move(warning));
  }
  // The log hook may select.
  lock.unlock();
  for (const std::string& warning : warnings) store_->warn_once(warning, warning);
  lock.lock();
  return lock;
}

void Records::read_file(const std::string& path, std::set<std::string>& models,
                        std::vector<std::string>& warnings) {
  std::string contents;
  try {
    contents = cache::read_records_file(path, true);
  } catch (const Error& error) {
    warnings.push_back(text("tuning records are ignored: {}.", error.what()));
  }
  Faults faults;
  const auto keep = [&](const ProblemKey& key, const Record& record) {
    const auto [kept, is_new] = families_[key.family].try_emplace(key.sizes, record);
    if (!is_new && supersedes(record, kept->second)) kept->second = record;
  };
  const auto take = [&](const Record& record) {
    models.insert(record.gpu);
    if (record.gpu != gpu_) return;
    try {
      keep(read_key_(record.key), record);
    } catch (const Error&) {
      keep(key_of(record.key), record);
      throw;  // It becomes a warning.
    }
  };
  for (const UnreadLine& line : for_each_record(contents, escape_controls(path), take))
    faults.note(line.number, line.reason);
  faults.tell(escape_controls(path), warnings);
}

bool Records::empty() {
  const auto lock = lock_and_read();
  return families_.empty();
}

ProblemKey Records::key_of(const std::string& problem) const {
  try {
    return read_key_(problem);
  } catch (const Error&) {
    return {canonical_key(problem)};
  }
}

std::optional<Record> Records::exact(const ProblemKey& key) {
  const auto lock = lock_and_read();
  const auto family = families_.find(key.family);
  if (family == families_.end()) return std::nullopt;
  const auto found = family->second.find(key.sizes);
  return found == family->second.end() ? std::nullopt : std::optional(found->second);
}

std::vector<Record> Records::near(const ProblemKey& key) {
  const auto lock = lock_and_read();
  const auto family = families_.find(key.family);
  if (family == families_.end()) return {};
  std::multimap<double, const Record*> by_distance;
  for (const auto& [sizes, record] : family->second) {
    if (sizes.size() != key.sizes.size()) continue;
    const double apart = distance(key.sizes, sizes);
    if (apart > 0 && std::exp(apart) <= near_factor + 1e-9) by_distance.emplace(apart, &record);
  }
  std::vector<Record> records;
  for (const auto& [apart, record] : by_distance) records.push_back(*record);
  return records;
}

void Records::add(const Record& record, bool is_saved) {
  const ProblemKey key = key_of(record.key);
  const auto lock = lock_and_read();
  families_[key.family][key.sizes] = record;
  unsaved_ += is_saved ? 0 : 1;
}

std::size_t Records::unsaved() {
  const std::lock_guard lock(mutex_);
  return unsaved_;
}

}  // namespace kstamp::tuning
