// Compiling in child processes.
#include "tune/compiler_pool.hpp"

#include <nlohmann/json.hpp>

#include "jit/nvrtc_search.hpp"
#include "ops/custom/state.hpp"
#include "plan/select.hpp"
#include "tests/cache/samples.hpp"
#include "tests/custom/fixture.hpp"
#include "tests/support/command.hpp"
#include "tests/support/tuning.hpp"
#include "tune/wire_kernel.hpp"

namespace kstamp::test {
namespace {

TEST_CASE_FIXTURE(UserFolder, "a child process makes the very kernel that this one does") {
  const Problem conv =
      Problem::from_json(small_conv(8, R"("epilogue": [{"leaky_relu": 0.1}, {"expr": "x * x"}])"));
  const auto source = CustomTemplate::from_string("mine.cu",
                                                  "// caf\xe9\n#include \"two.cuh\"\ntemplate <class U> "
                                                  "__global__ void k(U* p) { *p = ACT(A) * B + two; }",
                                                  {.headers = {{"two.cuh", "constexpr int two = 2;"}}});
  const jit::KernelSpec specs[] = {
      detail::first_choice(detail::Access::op(conv), Target::named("h100")).recipe.launches.back().kernel,
      detail::custom::spec_of(
          detail::custom::Access::state(source).source, {"k<T>", "k<int>"},
          {{"A", 0.1}, {"B", i64{1} << 40}, {"T", "float"}, {"-DACT", "sinf"}, {"--use_fast_math", true}})};
  tuning::CompilerPool pool({command_path()});
  for (const jit::KernelSpec& spec : specs) {
    CHECK(describe(tuning::read_spec(tuning::from_cbor(tuning::to_cbor(tuning::write_spec(spec))))) ==
          describe(spec));
    const jit::CompileRequest request{jit::find_nvrtc(), {}, spec, "sm_90a"};
    const jit::Built there = pool.compiler()(request);
    const jit::Built here = jit::compile_here(request);
    CHECK((there.cubin == here.cubin));
    CHECK(there.notes == here.notes);
  }
}

TEST_CASE_FIXTURE(UserFolder, "a crash of the compiler costs one candidate") {
  const ScopedVariable cache_dir("KSTAMP_CACHE_DIR", cache.path());
  // The second candidate keeps the compiler busy until its limit of processor time kills it.
  const CustomDescriptor descriptor{CustomTemplate::from_string("slow.cu", R"(
      #if MODE == 1
      #define TEN(X) X X X X X X X X X X
      __device__ void spin(volatile float* p) { TEN(TEN(TEN(TEN(TEN(p[1] = sinf(p[0]);))))) }
      #else
      __device__ void spin(volatile float*) {}
      #endif
      __global__ void k(float* y) { spin(y); *y = 1; })"),
                                    "k",
                                    {{{"MODE", {0, 1, 2}}}},
                                    [](const Constants&) { return LaunchGeometry(); }};
  TuneOptions options = tune_options();
  options.threads = 1;
  options.command.insert(options.command.begin(), {"sh", "-c", R"(ulimit -t 2; exec "$@")", "sh"});
  const Runtime own = runtime();
  const TuneResult result = tune(own, descriptor, {TuneArgument::output(std::vector{1.0F})}, options);
  REQUIRE(result.trials.size() == 3);
  CHECK(result.trials[1].outcome == Trial::Outcome::compile_failed);
  CHECK_MESSAGE(holds(result.trials[1].message, "the compiler crashed, with signal"),
                result.trials[1].message);
  CHECK((result.best && result.trials[2].microseconds > 0));
  CHECK(own.counters().compiled == 5);  // With the three kernels that restore and screen arguments.
}

}  // namespace
}  // namespace kstamp::test
