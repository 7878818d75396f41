// Usage: cost_model_probe TARGET | --compile | --time
// The first plans for a named target. The others are for GPU 0, on which only `--time` makes a context.
#include <cstdio>

#include "bench/cost_model/probe.hpp"
#include "jit/gpu.hpp"
#include "plan/access.hpp"
#include "tune/recycling_device.hpp"

int main(int argc, char** argv) try {
  using namespace kstamp;
  if (argc != 2) {
    std::fputs("Usage: cost_model_probe TARGET | --compile | --time\n", stderr);
    return 2;
  }
  const std::string_view role = argv[1];
  RuntimeOptions options;
  if (role != "--time") options.target = role == "--compile" ? jit::visible_gpus()[0] : Target::named(role);
  const Runtime runtime(options);
  if (auto& device = detail::Access::state(runtime).device) device = tuning::recycling(device);
  bench::serve_probe(runtime);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
