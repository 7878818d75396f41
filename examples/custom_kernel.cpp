// Stamps, tunes and launches the kernel in custom_kernel.cu. Its argument is that file's path.
#include <cstdio>
#include <kstamp/kstamp.hpp>

#include "device_memory.hpp"

int main(int argc, char** argv) try {
  using kstamp::Constants, kstamp::TuneArgument;
  constexpr int n = 1'000'000;
  const std::vector<float> x(n, 2), y(n, 1), expected(n, 7);

  const kstamp::Runtime runtime;
  const kstamp::CustomDescriptor axpy{
      .source = kstamp::CustomTemplate::from_file(argc > 1 ? argv[1] : "examples/custom_kernel.cu"),
      .entry = "axpy",
      .space = {.axes = {{"T", {"float"}}, {"BLOCK", {128, 256, 512}}, {"ITEMS", {1, 2, 4, 8}}},
                .constraints = {[](const Constants& c) {
                  return c.integer("BLOCK") * c.integer("ITEMS") <= 2048;
                }}},
      .geometry =
          [](const Constants& c) {
            const auto each = c.integer("BLOCK") * c.integer("ITEMS");
            return kstamp::LaunchGeometry{.grid = (n + each - 1) / each, .block = c.integer("BLOCK")};
          },
      .sizes = {{"n", n}}};

  auto kernel = kstamp::CustomKernel::select(runtime, axpy);
  if (!kernel.is_tuned()) {  // Only the first time on this GPU model.
    const auto result =
        kstamp::tune(runtime, axpy,
                     {TuneArgument::in_out(y, expected, {.relative = 1e-6}), TuneArgument::input(x),
                      TuneArgument::scalar(3.0F), TuneArgument::scalar(n)});
    if (result.error) throw kstamp::Error(*result.error);
    kernel = kstamp::CustomKernel::select(runtime, axpy);
  }

  const DeviceBuffer device_x(x), device_y(y);
  kernel.launch(nullptr, kernel.geometry(), device_y.data(), device_x.data(), 3.0F, n);
  const bool right = device_y.download<float>() == expected;
  std::printf("%s is %s.\n", to_string(kernel.constants()).c_str(), right ? "right" : "wrong");
  return right ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
