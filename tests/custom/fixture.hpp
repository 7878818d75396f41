// What the tests of users' templates share.
#pragma once

#include "kstamp/custom.hpp"
#include "plan/access.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/environment.hpp"
#include "tests/support/temporary_folder.hpp"
#include "tests/support/throws.hpp"

namespace kstamp::test {

/// A folder for the user's files, and a cache of its own.
struct UserFolder {
  Runtime runtime(OnMiss on_miss = OnMiss::compile) const {
    return Runtime({.target = Target::named("h100"), .cache_dir = cache.path(), .on_miss = on_miss});
  }

  /// The kernel `k` of the file `main.cu`.
  CustomKernel compile_main(const Constants& constants = {}, const Includes& includes = {}) const {
    return CustomKernel::compile(runtime(), CustomTemplate::from_file(files / "main.cu", includes), "k",
                                 constants);
  }

  CustomKernel compile(const std::string& source, const Constants& constants = {},
                       const std::string& entry = "k") const {
    return CustomKernel::compile(runtime(), CustomTemplate::from_file(files.write("main.cu", source)), entry,
                                 constants);
  }

  Thrown fails(const std::string& source, const Constants& constants,
               std::initializer_list<std::string_view> parts) const {
    return throws(ErrorKind::compile_failed, parts, [&] { compile(source, constants); });
  }

  TemporaryFolder files;
  TemporaryFolder cache;
};

inline const std::string empty_kernel = "__global__ void k() {}\n";

inline bool holds(std::string_view whole, std::string_view part) {
  return whole.find(part) != std::string_view::npos;
}

template <class T>
class DeviceArray {
 public:
  DeviceArray(const Runtime& runtime, const std::vector<T>& values)
      : device_(device_of(runtime)), size_(values.size()), memory_(device_.allocate(size_ * sizeof(T))) {
    device_.upload(memory_.get(), values.data(), size_ * sizeof(T));
  }

  T* data() const { return reinterpret_cast<T*>(memory_.get()); }

  std::vector<T> values() const {
    std::vector<T> values(size_);
    device_.download(values.data(), memory_.get(), size_ * sizeof(T));
    return values;
  }

 private:
  jit::Device& device_;
  std::size_t size_;
  jit::Memory memory_;
};

}  // namespace kstamp::test
