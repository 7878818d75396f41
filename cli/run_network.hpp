// `kstamp run` for ONNX files: checks each network, times the whole and each launch, and saves its outputs.
#pragma once

#include "cli/models.hpp"
#include "cli/run.hpp"
#include "cli/tensor_files.hpp"

namespace kstamp::cli {

/// A network whose files have been read and checked, which needs no GPU.
struct NetworkRun {
  Model model;
  HostTensors inputs{};
  TensorPaths saved{};  ///< Where the outputs go; empty with no `--save`.
};

/// Takes the ONNX files out of `files`.
std::vector<NetworkRun> take_network_runs(std::vector<std::string>& files, const RunOptions& options);

struct NetworkReport {
  Exit exit = Exit::done;
  std::string table{};
  std::string json{};
};

/// Tells why the network failed, if it did.
NetworkReport run_network(const Runtime& runtime, const NetworkRun& run, const RunOptions& options);

}  // namespace kstamp::cli
