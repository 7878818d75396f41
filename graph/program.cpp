// The order of the passes.
#include "graph/program.hpp"

#include <algorithm>

#include "base/json.hpp"
#include "base/text.hpp"
#include "graph/absorb.hpp"
#include "graph/arguments.hpp"
#include "graph/in_place.hpp"
#include "graph/passes/passes.hpp"
#include "graph/problems.hpp"
#include "plan/fields.hpp"

namespace kstamp::graph {
namespace {

Graph with_options(const Graph& graph, const NetworkOptions& options) {
  detail::check_enum("math", options.math, Math::tf32);
  if (!options.dtype) return graph;
  if (*options.dtype != DType::f16 && *options.dtype != DType::bf16 && *options.dtype != DType::f32)
    detail::reject_field("dtype", "is {}, but a network computes in f16, bf16 or f32",
                         info_of(*options.dtype).names[0]);
  return convert(graph, *options.dtype, false);
}

/// A node that moves the batch to another axis, or changes its extent, before a shape is read. The outputs
/// may not need that node, so it may be gone after the passes.
std::optional<std::string> obstacle_behind_shapes(const Graph& graph) {
  if (graph.measured.empty()) return std::nullopt;
  Graph measured = graph;
  measured.outputs.clear();
  for (const Id id : graph.measured) measured.outputs.push_back({"", id});
  return find_batching(prune(measured)).obstacle;
}

std::vector<ProgramStep> make_steps(const Graph& graph, const Placement& placement, const Options& options) {
  std::vector<ProgramStep> steps;
  std::vector<std::string> refusals;
  for (const Kernel& kernel : placement.kernels) {
    try {
      steps.push_back(make_step(graph, placement, kernel, options));
    } catch (const Error& error) {
      refusals.push_back(text("\n  {}: {}", json::excerpt(names_in(graph, kernel)[0]), error.what()));
    }
  }
  if (!refusals.empty()) {
    fail(ErrorKind::unsupported, "{} cannot be compiled:{}",
         refusals.size() == 1 ? "1 node" : text("{} nodes", refusals.size()), join(refusals, ""));
  }
  return steps;
}

std::vector<Lifetime> lifetimes_of(const Program& program) {
  std::vector<Lifetime> lifetimes(program.buffers.size());
  for (std::size_t step = 0; step < program.steps.size(); ++step) {
    for (const View& view : program.steps[step].views) {
      Lifetime& lifetime = lifetimes[view.buffer];
      lifetime = {program.buffers[view.buffer].bytes, lifetime.bytes == 0 ? step : lifetime.first, step};
    }
  }
  return lifetimes;
}

Program lower(const Graph& rewritten, const Options& options) {
  Program program{.graph = prune(rewritten), .weights_change = options.weights_change};
  const Graph& graph = program.graph;
  program.arguments = arguments_of(graph, options.network);
  program.batching = find_batching(graph);
  for (Id id = 0; id < graph.size(); ++id) {
    if (graph[id].as<Input>() != nullptr)
      program.is_batched_argument.push_back(program.batching.is_batched[id]);
  }
  for (const Output& output : graph.outputs)
    program.is_batched_argument.push_back(program.batching.is_batched[output.value]);

  const Fusion fusion = fuse(graph, options.fuses);
  Placement placement = place(graph, fusion, program.batching, program.arguments, options);
  if (options.fuses) absorb_neighbours(graph, fusion, options.makes_prologues, placement);
  program.steps = make_steps(graph, placement, options);
  const auto first_run_step =
      std::stable_partition(program.steps.begin(), program.steps.end(),
                            [](const ProgramStep& step) { return step.launch.prepares; });
  program.first_run_step = static_cast<std::size_t>(first_run_step - program.steps.begin());
  program.buffers = std::move(placement.buffers);
  if (options.fuses) work_in_place(program);
  program.lifetimes = lifetimes_of(program);
  return program;
}

}  // namespace

Program compile(const Graph& graph, const Options& options) {
  Graph rewritten = with_options(graph, options.network);
  if (!rewritten.reads_batch) rewritten.reads_batch = obstacle_behind_shapes(graph);
  for (const auto pass :
       {simplify, merge_embedding_bags, match_activations, match_norms, match_sums_of_squares, move_casts})
    rewritten = pass(rewritten);
  if (options.weights_change) rewritten = match_batch_norms(rewritten);
  if (!options.shares_kernels) rewritten = fold_upsampling(rewritten);
  for (const auto pass : {sink_views, hoist_means, hoist_over_concats, invert_leaky_relus, legalize})
    rewritten = pass(rewritten);
  rewritten = copy_images(rewritten, options);
  return lower(copy_filters(pack_filters(rewritten, options)), options);
}

Program compile_unfused(const Graph& graph, const NetworkOptions& options) {
  return lower(legalize(convert(with_options(graph, options), DType::f32, true)),
               {.network = {.math = options.math}, .fuses = false});
}

}  // namespace kstamp::graph
