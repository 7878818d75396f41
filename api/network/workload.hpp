// ONNX files in the place of workload files.
#pragma once

#include "kstamp/network_plan.hpp"

namespace kstamp::detail {

/// Whether the path ends in `.onnx`, in any letter case.
bool is_onnx_path(std::string_view path);

/// `schedule`, with the file that the network came from in every error.
NetworkSchedule schedule_of_file(const std::string& path, const Network& network,
                                 const NetworkOptions& options);

/// The `workload_of` the file's network, with `file` set. Every error names the file.
std::vector<WorkloadRow> read_onnx_workload(const std::string& path, const OnnxOptions& reading = {},
                                            const NetworkOptions& options = {});

}  // namespace kstamp::detail
