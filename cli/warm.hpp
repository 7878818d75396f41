// `kstamp warm`: compiles the kernels of workload files and networks into the cache.
#pragma once

#include <string>
#include <vector>

#include "cli/models.hpp"
#include "cli/report.hpp"

namespace kstamp::cli {

struct WarmOptions {
  std::vector<std::string> files{};
  ModelFlags model{};
  std::vector<std::string> targets{};  ///< None: this machine's GPU.
  std::vector<std::string> records{};
  std::string cache_dir{};
  std::string shard{};  ///< `I/N`, or empty for all the work.
  unsigned jobs = 0;    ///< 0: one a core.
  bool check = false;
  bool json = false;
};

/// After SIGINT or SIGTERM this reports what is done, and then ends the process by that signal.
Exit warm(const WarmOptions& options);

}  // namespace kstamp::cli
