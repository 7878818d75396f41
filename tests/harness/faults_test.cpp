#include "tests/harness/probe.hpp"
#include "tests/support/throws.hpp"

namespace kstamp::test {
namespace {

template <class... Parameters>
Thrown faults(std::initializer_list<std::string_view> parts, const std::string& entry,
              const jit::LaunchShape& shape, Parameters... parameters) {
  return throws(ErrorKind::driver, parts,
                [&] { Probe(emulated(), "faults.cu", entry, shape)({}, parameters...); });
}

EMULATED_TEST("a write outside an allocation is located") {
  const Buffer values(emulated(), std::vector<int>(10));
  CHECK(faults({"offset 40 of an allocation of 40 bytes"}, "write_at", {}, values.data(), 10));
  CHECK(faults({"offset -4 of an allocation"}, "write_at", {}, values.data(), -1));
  CHECK(faults({"thread 0 of block (0, 0, 0)", "offset 256 of an allocation"}, "write_at", {}, values.data(),
               64));
  CHECK(faults({"near no allocation"}, "write_at", {}, static_cast<int*>(nullptr), 0));

  Probe(emulated(), "faults.cu", "write_at", {})({}, values.data(), 9);
  CHECK(values.read()[9] == 1);
}

EMULATED_TEST("a write outside shared memory is located") {
  CHECK(faults({"offset 64 of shared memory of 64 bytes"}, "write_shared_at", {.shared_bytes = 64}, 16));
  CHECK(faults({"offset 1024 of shared memory"}, "write_shared_at", {.shared_bytes = 64}, 256));
  CHECK(faults({"offset 0 of shared memory of 0 bytes"}, "write_shared_at", {}, 0));
}

EMULATED_TEST("a misaligned vector access names its line") {
  const Buffer values(emulated(), std::vector<int>(16));
  CHECK(faults({"faults.cu:10: misaligned"}, "move_vector", {}, values.data(), 2, 8));
  CHECK(faults({"faults.cu:11: misaligned"}, "move_vector", {}, values.data(), 0, 9));
}

EMULATED_TEST("arithmetic whose result the CPU and the GPU would not share is refused") {
  const Buffer values(emulated(), std::vector<int>(4));
  CHECK(faults({"__float2int_rz"}, "cast", {}, values.data(), 1e30f));
  CHECK(faults({"index out of bounds"}, "pick", {}, values.data(), 3));
#if defined(__x86_64__)
  CHECK(faults({"division by zero"}, "divide", {}, values.data(), 0));
#endif
}

EMULATED_TEST("a deadlock says who waits on what") {
  CHECK(faults(
      {"deadlock", "threads 0 to 31: waiting at the mbarrier at shared offset 8", "lacks 1 of 2 arrivals",
       "threads 32 to 63: waiting at named barrier 2", "threads 64 to 95: exited"},
      "deadlock", {.block = {96}, .shared_bytes = 16}));
}

EMULATED_TEST("an mbarrier that is used before its init is refused") {
  CHECK(faults({"not initialised"}, "early_wait", {.block = {64}, .shared_bytes = 8}));
}

EMULATED_TEST("a kernel that overlaps the one before must wait for it") {
  const Buffer values(emulated(), std::vector<int>(1));
  CHECK(faults({"wait_for_prior_kernel"}, "write_at", {.overlap_prior = true}, values.data(), 0));
}

EMULATED_TEST("an instruction that the target lacks is refused") {
  const Probe deadlock(emulated("a100"), "faults.cu", "deadlock", {.block = {96}, .shared_bytes = 16});
  CHECK(throws(ErrorKind::driver, "needs sm_90, but the target is sm_80", [&] { deadlock({}); }));
}

EMULATED_TEST("a compile error names the template's line") {
  CHECK(throws(ErrorKind::compile_failed, "warp_product.cu:36",
               [] { Probe(emulated(), "warp_product.cu", "product", {}); }));
}

}  // namespace
}  // namespace kstamp::test
