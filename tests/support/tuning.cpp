#include "tests/support/tuning.hpp"

#include "api/worker.hpp"
#include "jit/gpu.hpp"
#include "tests/harness/emulator.hpp"
#include "tests/tune/jobs.hpp"
#include "tune/worker_process.hpp"

namespace kstamp::test {

TuneOptions tune_options(const Backend& backend) {
  // The emulator is slow, and more so on a busy machine.
  return {.timeout_seconds = backend.pick(300.0, 10.0),
          .command = {tuning::own_program(), backend.pick("emulator", "gpu")}};
}

std::optional<int> serve_if_worker(int argc, char** argv) {
  if (argc != 3 || std::string_view(argv[2]) != tuning::worker_argument) return std::nullopt;
  std::vector<tuning::JobKind> kinds{{scripted_job, open_scripted_bench}, {trapped_job, open_trapped_bench}};
  kinds.insert(kinds.end(), detail::job_kinds().begin(), detail::job_kinds().end());
  if (std::string_view(argv[1]) == "gpu") return tuning::serve(kinds, jit::gpu_at);
  // GPUs 0 to 2 are of one model.
  return tuning::serve(
      kinds, [](int gpu) { return emulator::make_device(Target::named(gpu < 3 ? "h100" : "a100")); });
}

}  // namespace kstamp::test
