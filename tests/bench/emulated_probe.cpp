// bench/cost_model/main.cpp with an emulated H100 in place of GPU 0.
#include "bench/cost_model/probe.hpp"
#include "plan/access.hpp"
#include "tests/harness/emulator.hpp"
#include "tune/recycling_device.hpp"

int main(int argc, char** argv) {
  using namespace kstamp;
  if (argc != 2) return 2;
  const std::string_view role = argv[1];
  const Runtime runtime({.target = Target::named(role.starts_with("--") ? "h100" : role)});
  if (role == "--time")
    detail::Access::state(runtime).device = tuning::recycling(emulator::make_device(runtime.target()));
  bench::serve_probe(runtime);
}
