#include "tune/custom/job.hpp"

#include <cstring>

#include "base/text.hpp"

namespace kstamp::detail::custom {
namespace {

/// Writes or reads, so that the members are listed once.
class Wire {
 public:
  Wire() = default;
  explicit Wire(std::string_view bytes) : unread_(bytes) {}

  std::string take_written() { return std::move(written_); }

  template <class... Values>
  void all(Values&... values) {
    (carry(values), ...);
  }

 private:
  void carry_bytes(void* bytes, std::size_t count) {
    if (count == 0) return;
    if (!unread_) {
      written_.append(static_cast<const char*>(bytes), count);
      return;
    }
    if (count > unread_->size()) fail(ErrorKind::unsupported, "the worker got a job that is cut short");
    std::memcpy(bytes, unread_->data(), count);
    unread_->remove_prefix(count);
  }

  template <class T>
  void carry(T& value) {
    if constexpr (requires { value.resize(0); }) {
      std::size_t size = value.size();
      carry(size);
      value.resize(size);
      if constexpr (sizeof(value[0]) == 1) {
        carry_bytes(value.data(), size);
      } else {
        for (auto& item : value) carry(item);
      }
    } else {
      static_assert(std::is_trivially_copyable_v<T>);
      carry_bytes(&value, sizeof value);
    }
  }

  /// Not as bytes: those of an empty one are arbitrary, and an interrupted sweep is known by its job's hash.
  template <class T>
  void carry(std::optional<T>& value) {
    bool is_set = value.has_value();
    carry(is_set);
    if (is_set) carry(value ? *value : value.emplace());
  }

  void carry(std::map<std::string, LaunchGeometry>& map) {
    std::vector<std::pair<std::string, LaunchGeometry>> items(map.begin(), map.end());
    carry(items);
    map.insert(items.begin(), items.end());
  }

  void carry(std::pair<std::string, LaunchGeometry>& item) { all(item.first, item.second); }
  void carry(jit::SourceFile& file) { all(file.name, file.text); }
  void carry(jit::Toolkit& toolkit) { all(toolkit.folders, toolkit.fingerprint, toolkit.is_lacking); }
  void carry(jit::UserTraits& user) {
    all(user.uses_toolkit, user.uses_runtime_api, user.toolkit, user.own_digest);
  }
  void carry(jit::Template& source) { all(source.main, source.headers, source.digest, source.user); }
  void carry(Job& job) { all(job.source, job.entry, job.geometries, job.arguments); }
  void carry(TuneArgument& it) {
    all(it.role, it.data, it.expected, it.dtype, it.tolerance, it.kind, it.scratch_bytes);
  }

  std::optional<std::string_view> unread_;
  std::string written_;
};

}  // namespace

std::string encode(Job job) {
  Wire wire;
  wire.all(job);
  return wire.take_written();
}

Job decode(std::string_view bytes) {
  Job job;
  Wire(bytes).all(job);
  return job;
}

}  // namespace kstamp::detail::custom
