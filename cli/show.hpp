// `kstamp show`: what a row's or a network's plan is made of.
#pragma once

#include <string>
#include <vector>

#include "cli/models.hpp"
#include "cli/report.hpp"

namespace kstamp::cli {

struct ShowOptions {
  std::vector<std::string> files{};
  ModelFlags model{};
  std::vector<std::string> records{};
  std::string target{};    ///< Empty: this machine's GPU, else an H100.
  std::string strategy{};  ///< Overrides each row's.
  bool source = false;
  bool ptx = false;
  bool sass = false;
  bool rows = false;
};

Exit show(const ShowOptions& options);

}  // namespace kstamp::cli
