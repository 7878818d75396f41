#include "api/worker.hpp"

#include "jit/gpu.hpp"
#include "tune/custom/job.hpp"
#include "tune/op_task.hpp"

namespace kstamp::detail {
namespace {

/// The job of a built-in op is its workload row.
std::unique_ptr<tuning::Bench> open_op_bench(const tuning::WorkerContext& context, const std::string& job) {
  return op_bench(context, Problem::from_json(job));
}

}  // namespace

std::span<const tuning::JobKind> job_kinds() {
  static constexpr tuning::JobKind kinds[] = {
      {custom::job_kind, custom::open_bench},
      {op_job, open_op_bench},
  };
  return kinds;
}

int run_tuning_worker() { return tuning::serve(job_kinds(), jit::gpu_at); }

}  // namespace kstamp::detail
