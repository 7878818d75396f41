// Launches the GEMM of gemm.json with the constants that won in `kstamp tune`. docs/custom_gemm.md is the
// tutorial.
#include <cstdio>
#include <kstamp/kstamp.hpp>

#include "../device_memory.hpp"

int main(int argc, char** argv) try {
  constexpr int m = 2048, n = 2048, k = 1024;  // The row's sizes.
  const kstamp::Runtime runtime;
  const auto rows = kstamp::read_workload(argc > 1 ? argv[1] : "examples/hopper_gemm/gemm.json");
  const auto kernel = kstamp::CustomKernel::select(runtime, rows.at(0).problem);

  constexpr std::uint16_t one = 0x3c00, half = 0x3800;  // In f16.
  const DeviceBuffer a(std::vector(std::size_t{m} * k, one)), b(std::vector(std::size_t{n} * k, half));
  const DeviceBuffer c(sizeof(float) * m * n);
  const auto map_of = [&](const DeviceBuffer& matrix, int height, const char* tile) {
    return kstamp::make_tensor_map(runtime, matrix.tensor(kstamp::DType::f16, {height, k}),
                                   {.shape = {kernel.constants().integer(tile), 64}, .swizzle_bytes = 128});
  };
  kernel.set(nullptr, "polynomial", std::array{1.0F, 2.0F, 0.0F, 0.0F});
  kernel.launch(nullptr, kernel.geometry(), map_of(a, m, "BLOCK_M"), map_of(b, n, "BLOCK_N"), c.data(), m, n,
                k);

  const bool right = c.download<float>() == std::vector<float>(std::size_t{m} * n, 1 + k);
  std::printf("%s (%s) is %s.\n", to_string(kernel.constants()).c_str(),
              kernel.is_tuned() ? "tuned" : "untuned", right ? "right" : "wrong");
  return right ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
