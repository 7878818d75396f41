// Choosing an NVRTC, and cached kernels, that the driver and the GPU can use.
#include "jit/gpu.hpp"
#include "jit/nvrtc.hpp"
#include "tests/cache/samples.hpp"
#include "tests/jit/fake_library.hpp"
#include "tests/support/command.hpp"
#include "tests/support/environment.hpp"
#include "tests/support/mock_driver.hpp"
#include "tests/support/throws.hpp"

namespace kstamp::test {
namespace {

using namespace jit;

constexpr CudaVersion cuda_12{12, 4};
constexpr CudaVersion cuda_13{13, 0};

struct OldDriver {
  /// As NVIDIA's wheel has it. Returns the library.
  std::string install(const std::string& name, int major, int minor) const {
    folder.write(text("{}/libnvrtc-builtins.so.{}.{}", name, major, minor), "");
    return folder.write(text("{}/libnvrtc.so.{}", name, major), library_with_id(text("{}.{}", major, minor)));
  }

  /// Files a copy of each kernel in `cache` under another build, as if that NVRTC had made it.
  void copy_kernels(std::uint64_t build, std::string_view nvrtc) const {
    for (const std::string& path : entry_paths(cache)) {
      const std::string bytes = file_contents(path);
      cache::Entry entry = cache::decode(bytes).value();
      const std::string notes = text("nvrtc={}{}", nvrtc, entry.notes.substr(entry.notes.find(' ')));
      entry = {{entry.name.key, build}, entry.words, notes, nvrtc};
      cache::Folder(copies).write(entry.name, cache::encode(entry));
    }
  }

  TemporaryFolder folder;
  std::string cache = folder / "cache";
  std::string copies = folder / "copies";
  NvrtcFile real = find_nvrtc({0, cuda_13});
  ScopedVariable driver{"KSTAMP_DRIVER", mock_driver_path()};
  ScopedVariable version{"MOCK_CUDA_VERSION", "12040"};
  ScopedVariable named{"KSTAMP_NVRTC", real.path};
  ScopedVariable own_cache{"KSTAMP_CACHE_DIR", cache};
};

/// For what needs a real NVRTC that a CUDA 12 driver cannot serve.
bool lacks_nvrtc_13() { return find_nvrtc({0, cuda_13}).version.major < 13; }

TEST_CASE_FIXTURE(OldDriver, "the search passes over an NVRTC that the driver or the GPU cannot use") {
  const std::string newest = install("a", 13, 0);
  const std::string old = install("b", 12, 4);
  const std::string later = install("c", 12, 9);
  const ScopedVariable unnamed("KSTAMP_NVRTC", std::nullopt);
  const auto found = [&](std::string_view order, const CompilerNeeds& needs) {
    std::string list;
    for (const char name : order) list += folder / std::string(1, name) + ':';
    const ScopedVariable path("KSTAMP_NVRTC_PATH", list);
    return find_nvrtc(needs).path;
  };
  CHECK(found("abc", {90, cuda_13}) == newest);
  CHECK(found("abc", {90, cuda_12}) == old);
  CHECK(found("abc", {120, {12, 8}}) == later);
  CHECK(found("abc", {70, cuda_13}) == old);
  CHECK(found("bca", {90, cuda_13}) == old);
  CHECK(found("bca", {110, cuda_13}) == newest);

  // A named target prefers what this machine's driver loads, but may be for another machine.
  CHECK(found("abc", {90}) == old);
  CHECK(found("abc", {110}) == newest);
  const ScopedVariable updated("MOCK_CUDA_VERSION", "13000");
  CHECK(found("abc", {90}) == newest);
  const ScopedVariable no_driver("KSTAMP_DRIVER", folder / "none");
  CHECK(found("abc", {90}) == newest);
}

TEST_CASE_FIXTURE(OldDriver, "the wheels that scripts/setup and the docs unpack are found") {
  const ScopedVariable unnamed("KSTAMP_NVRTC", std::nullopt);
  const CompilerNeeds needs{70, cuda_12};
  if (find_nvrtc(needs)) return;  // This machine's own would come first.
  const ScopedVariable data("XDG_DATA_HOME", folder / "data");
  CHECK_FALSE(find_nvrtc(needs));
  const std::string beside = install("data/kstamp/nvrtc/cu12/nvidia/cuda_nvrtc/lib", 12, 9);
  CHECK(find_nvrtc(needs).path == beside);
  const std::string unpacked = install("data/kstamp/nvrtc/nvidia/cuda_nvrtc/lib", 12, 4);
  CHECK(find_nvrtc(needs).path == unpacked);
}

TEST_CASE_FIXTURE(OldDriver, "a named NVRTC that will not do is refused with what to install") {
  const std::string old = install("both", 12, 4);
  const std::string newest = install("both", 13, 0);
  const auto found = [](const std::string& path, const CompilerNeeds& needs) {
    const ScopedVariable named("KSTAMP_NVRTC", path);
    return find_nvrtc(needs);
  };
  CHECK(found(folder / "both", {90, cuda_12}).path == old);
  CHECK(found(newest, {90}).path == newest);
  CHECK(throws(ErrorKind::no_compiler, {newest, "NVRTC 13.0", "CUDA 12.4", "nvidia-cuda-nvrtc-cu12"}, [&] {
    Nvrtc::load(found(newest, {90, cuda_12}));
  }));
  CHECK(throws(ErrorKind::no_compiler, {old, "sm_121 needs 12.9"}, [&] { Nvrtc::load(found(old, {121})); }));
  // A file's name may hide its version.
  CHECK(throws(ErrorKind::no_compiler, "CUDA 11.8", [&] { Nvrtc::load({real.path}, {90, {11, 8}}); }));
}

TEST_CASE_FIXTURE(OldDriver, "of several cached builds, one is taken that the driver can load") {
  KernelStore({.cache_dir = cache}).get(tiny_kernel(1), any_architecture);
  const ScopedVariable none("KSTAMP_NVRTC", folder / "none");
  const auto kernel_for = [&](const CudaVersion& driver) {
    return KernelStore({.cache_dir = copies, .on_miss = OnMiss::substitute}, {80, driver})
        .get(tiny_kernel(1), any_architecture)
        ->cubin;
  };
  copy_kernels(1, "13.1");
  copy_kernels(3, "13.1");
  CHECK(kernel_for(cuda_13) == "13.1");
  CHECK(throws(ErrorKind::not_cached, {"NVRTC 13.1", "CUDA 12.4", "Warm it with NVRTC 12"},
               [&] { kernel_for(cuda_12); }));
  copy_kernels(2, "12.9");
  CHECK(kernel_for(cuda_12) == "12.9");
}

TEST_CASE_FIXTURE(OldDriver, "with a CUDA 11 driver doctor says to update the driver") {
  const ScopedVariable ancient("MOCK_CUDA_VERSION", "11080");
  for (const std::string& nvrtc : {real.path, std::string()}) {
    const ScopedVariable chosen("KSTAMP_NVRTC", nvrtc);
    const Finished doctor = run_command({"doctor"});
    check_exit(doctor, 1);
    CHECK(mentions(doctor.out, "Update the driver"));
    CHECK_FALSE(mentions(doctor.out, "NVRTC 11"));
  }
}

TEST_CASE_FIXTURE(OldDriver, "with only a newer NVRTC the commands say what to install" *
                                 doctest::skip(lacks_nvrtc_13())) {
  const std::string rows = folder.write("rows.jsonl", small_conv(8));
  for (const char* command : {"run", "warm", "show"})
    check_exit(run_command({command, rows}), 1, {"CUDA 12.4", "Install NVRTC 12"});
  CHECK(entry_paths(cache).empty());

  check_exit(run_command({"warm", rows, "--target", "mock-0:sm_90:100sm:164kib"}), 0);
  check_exit(run_command({"run", rows}), 1, {"Install NVRTC 12", "The cache has kernels from NVRTC 13"});
  check_exit(run_command({"warm", rows, "--check"}), 1, {"The cache has kernels from NVRTC 13"});
  const Finished doctor = run_command({"doctor"});
  check_exit(doctor, 1);
  for (const char* part :
       {"unusable", "Install NVRTC 12", "1 kernels are from NVRTC 13", "cannot run kernels"})
    CHECK_MESSAGE(mentions(doctor.out, part), doctor.out);

  copy_kernels(1, "12.8");
  const ScopedVariable layer("KSTAMP_CACHE_PATH", copies);
  check_exit(run_command({"warm", rows, "--check"}), 0);
  CHECK(mentions(run_command({"doctor"}).out, "warmed for it with NVRTC 12.x, but cannot compile"));
  const ScopedVariable updated("MOCK_CUDA_VERSION", "13000");
  CHECK(mentions(run_command({"doctor"}).out, "can compile and run kernels"));
}

TEST_CASE("a cubin that the driver refuses names the NVRTC to install" * doctest::skip(lacks_nvrtc_13())) {
  const ScopedVariable version("MOCK_CUDA_VERSION", "12040");
  if (!has_mock_driver("a cubin that the driver refuses names the NVRTC to install")) return;
  // As in a tuning worker, whose kernels come from another process.
  const ScopedVariable named("KSTAMP_NVRTC", find_nvrtc({0, cuda_13}).path);
  KernelStore store({});
  CHECK(throws(ErrorKind::driver, {"cannot load kernel tiny", "CUDA 12.4", "Install NVRTC 12"},
               [&] { current_gpu()->load(tiny_kernel(1), 0, store); }));
}

}  // namespace
}  // namespace kstamp::test
