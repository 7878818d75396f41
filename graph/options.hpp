// How a graph is compiled.
#pragma once

#include "kstamp/network_plan.hpp"

namespace kstamp::graph {

struct Options {
  NetworkOptions network{};
  Math linear_math = network.math;
  /// The weights are read in each run, so nothing is prepared. All must be inputs.
  bool weights_change = false;
  /// Convolutions, max pools and pointwise kernels compile in no image size, at some cost in speed.
  bool shares_kernels = false;
  /// A kernel that cannot apply its prologue itself needs a workspace as large as its input.
  bool makes_prologues = true;
  /// Otherwise each node is a kernel with memory of its own.
  bool fuses = true;
};

}  // namespace kstamp::graph
