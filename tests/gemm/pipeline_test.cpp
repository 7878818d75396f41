// templates/gemm/ on its own.
#include <bit>

#include "templates/embedded.hpp"
#include "tests/harness/probe.hpp"

namespace kstamp::test {

TEST_CASE("the shared templates include nothing of an op") {
  int checked = 0;
  for (const EmbeddedFile& file : embedded_files()) {
    if (!file.name.starts_with("gemm/") && !file.name.starts_with("expression/")) continue;
    for (const std::string& name : jit::included_names(file.text))
      CHECK_MESSAGE(!name.starts_with("conv"), file.name);
    ++checked;
  }
  CHECK(checked > 0);
}

HOPPER_TEST("the wgmma pipeline multiplies plain matrices") {
  constexpr int m = 192;
  constexpr int n = 64;
  constexpr int k = 192;
  const auto a_at = [](int i) { return i * 7 % 11 - 5; };
  const auto b_at = [](int i) { return i * 5 % 13 - 6; };
  const auto to_bf16 = [](int value) {
    return std::bit_cast<std::uint32_t>(static_cast<float>(value)) >> 16;
  };
  const Runtime runtime = backend.runtime();
  const Buffer a(runtime, tabulate<std::uint16_t>(m * k, [&](int i) { return to_bf16(a_at(i)); }));
  const Buffer b(runtime, tabulate<std::uint16_t>(n * k, [&](int i) { return to_bf16(b_at(i)); }));
  const auto map_of = [&](const void* matrix, std::uint64_t rows, std::uint32_t box_rows) {
    return encoded(runtime,
                   {.rank = 2,
                    .swizzle_bytes = 128,
                    .extent = {k, rows},
                    .stride_bytes = {std::uint64_t{2} * k},
                    .box = {64, box_rows}},
                   matrix);
  };

  constexpr int shared_bytes = 32 << 10;
  const Probe gemm(runtime, "plain_gemm.cu", "plain_gemm",
                   {.block = {2 * 128 + 32}, .shared_bytes = shared_bytes},
                   {{"T", jit::TypeName{"bf16"}},
                    {"N", n},
                    {"K", k},
                    {"BLOCK_M", 64},
                    {"BLOCK_N", 32},
                    {"BLOCK_K", 64},
                    {"CONSUMERS", 1},
                    {"TEAMS", 2},
                    {"STAGES", 2},
                    {"SPLIT_K", 1},
                    {"PARTS_REUSE_STAGES", false},
                    {"SHARED_BYTES", shared_bytes}});

  const std::vector<float> wanted = tabulate<float>(m * n, [&](int i) {
    int sum = 0;
    for (int j = 0; j < k; ++j) sum += a_at(i / n * k + j) * b_at(i % n * k + j);
    return sum;
  });
  for (const bool backwards : {false, true}) {
    const Buffer d(runtime, std::vector<float>(std::size_t{m} * n, -1));
    gemm({2}, map_of(a.data(), m, 64), map_of(b.data(), n, 32), std::uint32_t{m}, d.data(), backwards);
    CHECK(difference(d.read(), wanted) == "");
  }
}

}  // namespace kstamp::test
