#include "jit/stalls.hpp"

#include <doctest/doctest.h>
#include <elf.h>

#include <array>
#include <cstdint>
#include <vector>

#include "cache/bytes.hpp"
#include "jit/driver.hpp"
#include "tests/harness/probe.hpp"
#include "tests/support/compilers.hpp"
#include "tests/support/repository.hpp"
#include "tests/support/temporary_folder.hpp"

namespace kstamp::test {
namespace {

using Instruction = std::array<std::uint64_t, 2>;

// As nvdisasm shows them.
constexpr Instruction zero_r30{0x00000000001e7805, 0x002fe4000001ff00};        // Stalls for 2 cycles.
constexpr Instruction slow_zero_r30{0x00000000001e7805, 0x002fec000001ff00};   // For 6.
constexpr Instruction clock_to_r30{0x00000000001e7805, 0x002fe40000015000};    // CS2R R30, SR_CLOCKLO
constexpr Instruction product_r30_if{0x000000112f1e8825, 0x000fe200078e0218};  // @!P0 IMAD.WIDE R30, ...
constexpr Instruction product_r26_if{0x00000011331a9825, 0x000fe200078e0218};  // @!P1 IMAD.WIDE R26, ...
constexpr Instruction product_r30_always{0x000000112f1e7825, 0x000fe200078e0218};
constexpr Instruction one_cycle{0x0000000000007918, 0x000fe20000000000};  // NOP

std::string cubin_of(const std::vector<Instruction>& code, std::uint64_t flags = SHF_EXECINSTR) {
  Elf64_Ehdr header{};
  header.e_shoff = sizeof(header);
  header.e_shnum = 1;
  Elf64_Shdr section{};
  section.sh_flags = flags;
  section.sh_offset = sizeof(header) + sizeof(section);
  section.sh_size = code.size() * sizeof(Instruction);
  std::string bytes = std::string(cache::bytes_of(header)).append(cache::bytes_of(section));
  for (const Instruction& instruction : code) bytes.append(cache::bytes_of(instruction));
  return bytes;
}

bool is_left_alone(const std::string& cubin, std::string_view architecture = "sm_90a") {
  std::string copy = cubin;
  return jit::lengthen_short_stalls(copy, architecture) == 0 && copy == cubin;
}

jit::KernelSpec short_stall_kernel() {
  const std::string source = file_contents(repository_path("tests/jit/short_stall.cu"));
  return {jit::Template::from_source({"short_stall.cu", source}, jit::find_builtin), "square_or_zero", {}};
}

/// Runs a cubin of short_stall.cu as it is, and counts the wrong results. It launches many times, since any
/// other delay, such as a miss in the instruction cache, hides the fault.
int wrong_results(const std::string& cubin) {
  constexpr int threads = 32;
  int limit = 0;  // The fault shows when no thread of the warp takes the product.
  std::int64_t offset = 1000;
  device_of(gpu()).attach();
  jit::cu::Handle library = nullptr;
  jit::cu::Handle kernel = nullptr;
  KSTAMP_CU(cuLibraryLoadData, &library, cubin.data(), nullptr, nullptr, 0, nullptr, nullptr, 0);
  KSTAMP_CU(cuLibraryGetKernel, &kernel, library, "square_or_zero");
  const jit::cu::LaunchConfig config{{1, 1, 1}, {threads, 1, 1}, 0, nullptr, nullptr, 0};

  int wrong = 0;
  for (int launch = 0; launch < 20; ++launch) {
    const Buffer values(gpu(), std::vector<std::int64_t>(std::size_t{2} * threads, 0x5555555555555555));
    std::int64_t* address = values.data();
    void* parameters[] = {&address, &limit, &offset};
    KSTAMP_CU(cuLaunchKernelEx, &config, kernel, parameters, nullptr);
    const std::vector<std::int64_t> results = values.read();
    for (int i = 0; i < threads; ++i) wrong += int{results[i] != offset};
  }
  return wrong;
}

}  // namespace

TEST_CASE("a zeroing that a predicated product could overtake waits for its result") {
  for (std::size_t between = 0; between < 6; ++between) {
    CAPTURE(between);
    std::vector<Instruction> code{zero_r30};
    code.insert(code.end(), between, one_cycle);
    code.push_back(product_r30_if);
    std::string cubin = cubin_of(code);
    const bool is_short = between < 4;
    CHECK(jit::lengthen_short_stalls(cubin, "sm_90a") == int{is_short});
    if (is_short) code[0] = slow_zero_r30;
    CHECK(cubin == cubin_of(code));
    CHECK(is_left_alone(cubin));
  }
}

TEST_CASE("other instructions, data, architectures and cut cubins keep their stalls") {
  CHECK(is_left_alone(cubin_of({zero_r30, product_r26_if})));
  CHECK(is_left_alone(cubin_of({zero_r30, product_r30_always})));
  CHECK(is_left_alone(cubin_of({clock_to_r30, product_r30_if})));
  CHECK(is_left_alone(cubin_of({product_r30_if, zero_r30})));
  CHECK(is_left_alone(cubin_of({zero_r30, product_r30_if}, SHF_ALLOC)));
  const std::string cubin = cubin_of({zero_r30, product_r30_if});
  CHECK(is_left_alone(cubin, "sm_80"));
  for (std::size_t size = 0; size < cubin.size(); ++size) CHECK(is_left_alone(cubin.substr(0, size)));
}

TEST_CASE("each compiler emits the pair of instructions, and kstamp's cubin has its stall lengthened") {
  const jit::KernelSpec kernel = short_stall_kernel();
  for (const jit::Nvrtc* compiler : compilers()) {
    INFO("NVRTC ", compiler->version());
    std::string cubin = compiler->unpatched_cubin(kernel, "sm_90a");
    REQUIRE_MESSAGE(jit::lengthen_short_stalls(cubin, "sm_90a") == 1,
                    "This compiler has lost the fault, or has it in a form that jit/stalls.cpp misses. "
                    "Disassemble short_stall.cu, and run the GPU test below, to tell which.");
    CHECK((compiler->cubin(kernel, "sm_90a").cubin == cubin));
  }
}

HOPPER_GPU_TEST("a kernel with a short stall is wrong as compiled, and right once patched") {
  const jit::Nvrtc& compiler = jit::Nvrtc::load(jit::find_nvrtc());
  INFO("NVRTC ", compiler.version());
  CHECK(wrong_results(compiler.cubin(short_stall_kernel(), "sm_90a").cubin) == 0);
  // NVRTC 13.5 emits the same instructions with a stall that is long enough.
  if (compiler.version() <= "13.0")
    CHECK(wrong_results(compiler.unpatched_cubin(short_stall_kernel(), "sm_90a")) > 0);
}

}  // namespace kstamp::test
