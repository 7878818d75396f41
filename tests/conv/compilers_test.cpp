// What each version of NVRTC makes of the templates. These faults cost speed and leave the results right, so
// no other test sees them.
#include "tests/support/compilers.hpp"

#include <algorithm>
#include <set>

#include "kstamp/conv.hpp"
#include "kstamp/workload.hpp"
#include "plan/access.hpp"
#include "plan/select.hpp"
#include "templates/embedded.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/repository.hpp"
#include "tune/tuning_choices.hpp"

namespace kstamp::test {
namespace {

bool uses_wgmma(const jit::Template& source) {
  return std::ranges::any_of(source.headers, [](const auto& file) { return file.name == "ptx/wgmma.cuh"; });
}

/// For each row of wgmma_kernels.jsonl, the tile that the cost model picks and the last that the tuner tries.
std::vector<jit::KernelSpec> wgmma_kernels() {
  const Target target = Target::named("h100");
  std::vector<jit::KernelSpec> kernels;
  for (const WorkloadRow& row : read_workload(repository_path("tests/conv/wgmma_kernels.jsonl"))) {
    const detail::Op& op = detail::Access::op(row.problem);
    for (const detail::Choice& choice :
         {detail::first_choice(op, target), detail::tuning_choices(op, target, {}, {}).back()}) {
      const std::vector<detail::Launch>& launches = choice.recipe.launches;
      const auto found = std::ranges::find_if(
          launches, [](const auto& launch) { return uses_wgmma(*launch.kernel.source); });
      REQUIRE_MESSAGE((found != launches.end()), row.name, " has no wgmma kernel");
      kernels.push_back(found->kernel);
    }
  }
  return kernels;
}

/// The first line in which ptxas says that it serialised wgmma or added a wait or fence, or else nothing.
std::string wgmma_warning(const std::string& log) {
  for (const std::string_view line : split(log, '\n')) {
    for (const char* mark : {"(C75", "Potential Performance Loss"}) {
      if (line.find(mark) != std::string_view::npos) return std::string(line);
    }
  }
  return {};
}

jit::KernelSpec kernel_of(const std::string& source) {
  return {jit::Template::from_source({"kernel.cu", source}, jit::find_builtin), "kernel", {}};
}

}  // namespace

TEST_CASE("wgmma_kernels.jsonl reaches every template that uses wgmma") {
  std::set<std::string> reached;
  for (const jit::KernelSpec& kernel : wgmma_kernels()) reached.insert(kernel.source->main.name);
  for (const EmbeddedFile& file : embedded_files()) {
    const std::string name(file.name);
    if (name.ends_with(".cu"))
      CHECK_MESSAGE(reached.contains(name) == uses_wgmma(*jit::Template::builtin(name)), name);
  }
}

TEST_CASE("no compiler serialises the wgmma of a built-in kernel") {
  const std::vector<jit::KernelSpec> kernels = wgmma_kernels();
  const std::vector<const jit::Nvrtc*> all = compilers();
  std::vector<std::string> logs(kernels.size() * all.size());
  // Neighbours take different compilers, since each compiler's front end has one lock.
  in_parallel(logs.size(), [&](std::size_t i) {
    logs[i] = all[i % all.size()]->cubin(kernels[i / all.size()], "sm_90a").log;
  });
  for (std::size_t i = 0; i < logs.size(); ++i) {
    INFO("NVRTC ", all[i % all.size()]->version(), ": ", jit::describe(kernels[i / all.size()]));
    CHECK(wgmma_warning(logs[i]) == "");
  }
}

TEST_CASE("each compiler reports serialised wgmma in words that the test above knows") {
  const jit::KernelSpec kernel = kernel_of(R"(
    #include "ptx/wgmma.cuh"
    extern "C" __global__ void kernel(f32* out, u64 a, u64 b) {
      f32 d[4] = {};
      wgmma_fence();
      wgmma<f16, 8>(d, a, b, 1);
      d[0] = out[0];  // While the first wgmma runs.
      wgmma<f16, 8>(d, a, b, 1);
      wgmma_commit();
      wgmma_wait<0>();
      out[threadIdx.x] = d[0] + d[1] + d[2] + d[3];
    })");
  for (const jit::Nvrtc* compiler : compilers()) {
    INFO("NVRTC ", compiler->version());
    CHECK(wgmma_warning(compiler->cubin(kernel, "sm_90a").log) != "");
  }
}

TEST_CASE("no TMA load compiles to a call into the driver") {
  const jit::KernelSpec every_load = kernel_of(R"(
    #include "ptx/tma.cuh"
    extern "C" __global__ void kernel(const __grid_constant__ TensorMap map, int at) {
      u8* to = dynamic_shared();
      Mbarrier* done = reinterpret_cast<Mbarrier*>(to + 1024);
      tma_load(to, map, done, at, at);
      tma_load(to, map, done, at, at, at);
      tma_load(to, map, done, at, at, at, at);
      tma_load(to, map, done, at, at, at, at, at);
      tma_load_im2col<1>(to, map, done, at, at, {at, at, at}, {1, 1, 1});
      tma_load_im2col<2>(to, map, done, at, at, {at, at, at}, {1, 1, 1});
      tma_load_im2col<3>(to, map, done, at, at, {at, at, at}, {1, 1, 1});
    })");
  const Problem conv = ConvDescriptor{.dtype = DType::f16,
                                      .layout = Layout::channels_last,
                                      .in_channels = 64,
                                      .out_channels = 64,
                                      .input = {28, 28},
                                      .kernel = {3, 3},
                                      .strategy = "gemm_tma_mma"};
  const jit::KernelSpec gemm =
      detail::first_choice(detail::Access::op(conv), Target::named("sm_120")).recipe.launches.back().kernel;
  // Each with the first NVRTC that knows it.
  const std::pair<const char*, const char*> architectures[] = {
      {"sm_90a", "12.0"}, {"sm_100", "12.8"}, {"sm_120", "12.8"}, {"sm_121", "12.9"}};
  for (const jit::Nvrtc* compiler : compilers()) {
    for (const auto& [architecture, since] : architectures) {
      if (compiler->version() < since) continue;
      for (const jit::KernelSpec& kernel : {every_load, gemm}) {
        const std::string what = text("NVRTC {}, {}, {}", compiler->version(), architecture, kernel.entry);
        const std::string cubin = compiler->cubin(kernel, architecture).cubin;
        CHECK_MESSAGE(cubin.find("__cuda_syscall") == std::string::npos, what);
      }
    }
  }
}

}  // namespace kstamp::test
