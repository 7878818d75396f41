// `kstamp run`: launches each row or network on the GPU, checks it against a reference, and times it.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "cli/models.hpp"
#include "cli/report.hpp"
#include "kstamp/runtime.hpp"

namespace kstamp::cli {

struct RunOptions {
  std::vector<std::string> files{};
  ModelFlags model{};
  std::vector<std::string> records{};
  std::vector<std::string> inputs{};  ///< Each as `image=cat.npy` or `cat.npy`.
  std::string save{};                 ///< The folder for a network's outputs.
  std::string strategy{};             ///< Overrides each row's.
  unsigned jobs = 0;                  ///< 0: one a core.
  bool check_only = false;
  bool no_check = false;
  bool json = false;
  std::vector<std::string> worker{};  ///< The command that runs custom rows. Empty: this program.
};

/// `open_runtime` is called once the files are known to be right.
Exit run(const RunOptions& options, const std::function<Runtime()>& open_runtime);

}  // namespace kstamp::cli
