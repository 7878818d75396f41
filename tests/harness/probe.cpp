#include "tests/harness/probe.hpp"

#include "plan/access.hpp"
#include "tests/support/repository.hpp"
#include "tests/support/temporary_folder.hpp"

namespace kstamp::test {

Probe::Probe(const Runtime& runtime, const std::string& file, const std::string& entry,
             const jit::LaunchShape& shape, std::vector<jit::Constant> constants)
    : shape(shape) {
  const std::string source = file_contents(repository_path("tests/harness/kernels/" + file));
  const jit::KernelSpec spec{jit::Template::from_source({file, source}, jit::find_builtin), entry,
                             std::move(constants)};
  detail::RuntimeState& state = detail::Access::state(runtime);
  kernel_ = state.device->load(spec, shape.shared_bytes, *state.store);
  // So that a machine with no GPU finds a probe that would not compile for one.
  if (state.target.compute_capability == 90 && state.store->can_compile()) {
    state.store->get(spec, state.target.architecture());
  }
}

jit::TensorMap encoded(const Runtime& runtime, const jit::TensorMapSpec& spec, const void* address) {
  jit::TensorMap map;
  device_of(runtime).encode(map, spec, address);
  return map;
}

}  // namespace kstamp::test
