// `kstamp tune`: finds each row's fastest right kernel, and records it.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "cli/models.hpp"
#include "cli/report.hpp"
#include "kstamp/tune.hpp"

namespace kstamp::cli {

struct TuneCommand {
  std::vector<std::string> files{};
  ModelFlags model{};
  /// The options that need no parsing. With no `command`, this program is the worker.
  TuneOptions tuning{};
  std::string budget{};   ///< As `60s`, or empty.
  std::string timeout{};  ///< Likewise.
  std::string shard{};
  std::vector<std::string> sweeps{};  ///< Each as `BLOCK_N=32,64`.
  std::vector<std::string> records{};
  std::string cache_dir{};
  std::string report{};
  bool json = false;
  bool csv = false;
};

/// GPU 0, without a context: all of it is left to the worker.
Target first_gpu();

/// `find_target` is called once the files and options are known to be right. After SIGINT or SIGTERM this
/// reports what is done, and then ends the process by that signal.
Exit tune(const TuneCommand& command, const std::function<Target()>& find_target = first_gpu);

}  // namespace kstamp::cli
