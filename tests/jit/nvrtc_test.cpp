#include "jit/nvrtc.hpp"

#include <elf.h>
#include <unistd.h>

#include "tests/cache/samples.hpp"
#include "tests/jit/fake_library.hpp"
#include "tests/support/child.hpp"
#include "tests/support/environment.hpp"
#include "tests/support/throws.hpp"

namespace kstamp::test {
namespace {

using namespace jit;

KernelSpec kernel_of(const std::string& source) {
  const auto header = [](const std::string& name) -> std::optional<std::string> {
    if (name != "broken.cuh") return std::nullopt;
    return "\nint f() { return not_declared; }\n";
  };
  return {Template::from_source({"mine/kernel.cu", source}, header), "kernel", {{"A", 1}, {"B", 2}}};
}

NvrtcFile found_at(const std::string& path) {
  const ScopedVariable named("KSTAMP_NVRTC", path);
  return find_nvrtc();
}

TEST_CASE("a compile error names the template's file and line, and stores nothing") {
  const TemporaryFolder scratch;
  KernelStore store({.cache_dir = scratch.path()});
  const auto fails_with = [&](const std::string& source, std::initializer_list<std::string_view> parts) {
    return throws(ErrorKind::compile_failed, parts, [&] { store.get(kernel_of(source), any_architecture); });
  };
  CHECK(fails_with("// One.\n// Two.\nint f() { return missing; }\n",
                   {"mine/kernel.cu(3)", "missing", "A=1 B=2"}));
  CHECK(fails_with("#include \"broken.cuh\"\n", {"broken.cuh(2)", "not_declared"}));
  CHECK(fails_with("__global__ void kernel() {}\n", {"no extern \"C\" __global__ function named kernel"}));
  // The tests run in the project's root, where this file is.
  CHECK(fails_with("#include \"templates/common/types.cuh\"\n", {"could not open"}));
  CHECK(throws(ErrorKind::compile_failed, "no cubin", [&] { store.get(tiny_kernel(1), "compute_80"); }));
  CHECK(scratch.files().empty());
}

TEST_CASE("registers, shared memory and spills are those of the named kernel, and are cached with it") {
  const KernelSpec spec = kernel_of(R"(
    extern "C" __global__ void before(int* p) { *p = 0; }
    extern "C" __global__ void __launch_bounds__(1024, 2) kernel(volatile float* p) {
      __shared__ volatile float shared[100];
      float held[64];
      for (int i = 0; i < 64; ++i) held[i] = p[i];
      shared[threadIdx.x] = held[0];
      for (int i = 0; i < 64; ++i) p[i] = held[63 - i];
    }
    extern "C" __global__ void after(int* p) { *p = 1; })");
  const TemporaryFolder scratch;
  for (const std::uint64_t compiles : {1, 0}) {
    KernelStore store({.cache_dir = scratch.path()});
    const auto binary = store.get(spec, any_architecture);
    CHECK(store.counters().compiled == compiles);
    CHECK(binary->cubin.starts_with(ELFMAG));
    CHECK(binary->registers == 32);
    CHECK(binary->static_shared_bytes == 400);
    CHECK(binary->spill_bytes > 100);
  }
}

TEST_CASE("PTX is for the architecture that was asked for") {
  CHECK(mentions(compile_ptx(tiny_kernel(1), "sm_90a"), ".target sm_90a"));
}

TEST_CASE("a compiler's identity is its build, not its place") {
  const TemporaryFolder scratch;
  const NvrtcFile first = found_at(scratch.write("one/libnvrtc.so.13", library_with_id("abcd")));
  REQUIRE(first);
  scratch.write("moved/lib64/libnvrtc.so.12", library_with_id("abcd") + "unstripped");
  CHECK(found_at(scratch / "moved").build == first.build);
  CHECK(found_at(scratch.write("other.so", library_with_id("abce"))).build != first.build);
}

TEST_CASE("a relative KSTAMP_NVRTC is fixed when it is found") {
  const TemporaryFolder scratch;
  scratch.write("other.so", library_with_id("abcd"));
  const auto find = [&] { return chdir(scratch.path().c_str()) == 0 ? found_at("other.so").path : ""; };
  CHECK(Child(find).finish().starts_with('/'));
}

TEST_CASE("KSTAMP_NVRTC is the only place, and what is wrong with it is named") {
  const TemporaryFolder scratch;
  const std::string library = library_with_id("abcd");
  for (const std::string& path : {scratch / "none", scratch.path(), scratch.write("text.so", "text"),
                                  scratch.write("cut.so", library.substr(0, library.size() - 1))}) {
    CHECK(throws(ErrorKind::no_compiler, {"KSTAMP_NVRTC", path}, [&] { Nvrtc::load(found_at(path)); }));
  }
  CHECK(throws(ErrorKind::no_compiler, {"cannot load", "hollow.so"},
               [&] { Nvrtc::load(found_at(scratch.write("hollow.so", library))); }));
}

TEST_CASE("another compiler build misses, unless nothing may be compiled") {
  const TemporaryFolder scratch;
  KernelStore({.cache_dir = scratch.path()}).get(tiny_kernel(1), any_architecture);
  const ScopedVariable other("KSTAMP_NVRTC", scratch.write("other.so", library_with_id("abcd")));
  const auto hits = [&](OnMiss on_miss) {
    return KernelStore({.cache_dir = scratch.path(), .on_miss = on_miss})
               .find(tiny_kernel(1), any_architecture) != nullptr;
  };
  CHECK_FALSE(hits(OnMiss::compile));
  CHECK_FALSE(hits(OnMiss::fail));
  CHECK(hits(OnMiss::substitute));
}

}  // namespace
}  // namespace kstamp::test
