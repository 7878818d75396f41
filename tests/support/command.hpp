// Running the `kstamp` command of this build, as a user would.
#pragma once

#include <functional>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.hpp"
#include "tests/support/process.hpp"

namespace kstamp::test {

struct Finished : ProcessResult {
  /// stdout, which must be one JSON object and nothing else.
  json::Value json() const;
};

std::string command_path();

/// Waits for the command. It has this process's environment, and no standard input.
Finished run_command(const std::vector<std::string>& arguments);

/// Calls a subcommand's function, so that it can be given the emulator, and collects what it prints.
Finished run_in_process(const std::function<int()>& command);

/// Asserts the exit code, and that stderr holds every one of `parts`.
void check_exit(const Finished& finished, int exit_code, std::initializer_list<std::string_view> parts = {});

}  // namespace kstamp::test
