// `kstamp tune`: finds each row's fastest right kernel, and records it.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "cli/models.hpp"
#include "cli/report.hpp"
#include "jit/gpu.hpp"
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

/// Tunes on the first GPU that `find_gpus` lists and on all others of its model. That is called once the
/// files and options are known to be right, and makes no context: the GPUs are left to the workers. After
/// SIGINT or SIGTERM this reports what is done, and then ends the process by that signal.
Exit tune(const TuneCommand& command,
          const std::function<std::vector<Target>()>& find_gpus = jit::visible_gpus);

}  // namespace kstamp::cli
