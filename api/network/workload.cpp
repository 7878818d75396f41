#include "api/network/workload.hpp"

#include "base/printable.hpp"
#include "base/text.hpp"

namespace kstamp {

std::vector<WorkloadRow> workload_of(const NetworkSchedule& schedule) {
  std::vector<WorkloadRow> rows;
  std::map<std::string, std::size_t> index_of_row;
  for (const NetworkLaunch& launch : schedule.launches) {
    const auto [entry, is_new] = index_of_row.try_emplace(launch.problem.to_json(), rows.size());
    if (is_new)
      rows.push_back(
          {.problem = launch.problem, .name = launch.nodes[0], .count = 0, .line = std::ssize(rows) + 1});
    if (!launch.prepares) ++rows[entry->second].count;
  }
  return rows;
}

bool detail::is_onnx_path(std::string_view path) { return lower_case(path).ends_with(".onnx"); }

NetworkSchedule detail::schedule_of_file(const std::string& path, const Network& network,
                                         const NetworkOptions& options) {
  try {
    return schedule(network, options);
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", escape_controls(path), error.what());
  }
}

std::vector<WorkloadRow> detail::read_onnx_workload(const std::string& path, const OnnxOptions& reading,
                                                    const NetworkOptions& options) {
  std::vector<WorkloadRow> rows =
      workload_of(schedule_of_file(path, Network::from_onnx(path, reading), options));
  for (WorkloadRow& row : rows) row.file = path;
  return rows;
}

}  // namespace kstamp
