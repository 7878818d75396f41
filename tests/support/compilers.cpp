#include "tests/support/compilers.hpp"

#include "base/text.hpp"
#include "cache/layers.hpp"
#include "tests/support/environment.hpp"

namespace kstamp::test {

std::vector<const jit::Nvrtc*> compilers() {
  const std::string paths = cache::environment("KSTAMP_TEST_NVRTC");
  std::vector<const jit::Nvrtc*> all;
  for (const std::string_view path : split(paths, ':')) {
    const ScopedVariable named("KSTAMP_NVRTC", std::string(path));
    all.push_back(&jit::Nvrtc::load(jit::find_nvrtc()));
  }
  if (all.empty()) all.push_back(&jit::Nvrtc::load(jit::find_nvrtc()));
  return all;
}

}  // namespace kstamp::test
