// Where each of a program's buffers lies.
#pragma once

#include "graph/program.hpp"

namespace kstamp::graph {

enum class Region {
  argument,   ///< The caller's tensor.
  prepared,   ///< Constants that a run reads.
  temporary,  ///< What only the preparing steps use.
  workspace,
};

struct Location {
  Region region = Region::argument;
  std::size_t offset = 0;  ///< In bytes; for an argument, its index.
};

/// What the plan of one step needs beside its tensors.
struct StepNeeds {
  std::size_t scratch_bytes = 0;
  std::size_t prepared_bytes = 0;
};

struct MemoryPlan {
  std::vector<Location> buffers{};
  std::vector<Location> scratch{}, prepared{};  ///< By step.
  std::size_t prepared_bytes = 0, temporary_bytes = 0, workspace_bytes = 0;
  std::size_t live_bytes = 0;  ///< Of the workspace.
};

/// `needs` is by step.
MemoryPlan plan_memory(const Program& program, const std::vector<StepNeeds>& needs);

}  // namespace kstamp::graph
