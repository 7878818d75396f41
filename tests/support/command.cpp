#include "tests/support/command.hpp"

#include <doctest/doctest.h>
#include <fcntl.h>
#include <unistd.h>

#include <filesystem>
#include <iostream>
#include <nlohmann/json.hpp>

#include "tests/support/temporary_folder.hpp"

namespace kstamp::test {
namespace {

class Redirection {
 public:
  Redirection(int stream, const std::string& path) : stream_(stream), saved_(dup(stream)) {
    std::cout.flush();
    const int file = open(path.c_str(), O_WRONLY | O_CREAT, 0600);
    dup2(file, stream_);
    close(file);
  }
  Redirection(const Redirection&) = delete;
  Redirection& operator=(const Redirection&) = delete;
  ~Redirection() {
    dup2(saved_, stream_);
    close(saved_);
  }

 private:
  int stream_;
  int saved_;
};

}  // namespace

json::Value Finished::json() const {
  CHECK(out.ends_with("}\n"));
  return json::parse_object(out);
}

std::string command_path() {
  return std::filesystem::canonical("/proc/self/exe").parent_path().parent_path() / "cli" / "kstamp";
}

Finished run_command(const std::vector<std::string>& arguments) {
  std::vector<std::string> words = {command_path()};
  words.insert(words.end(), arguments.begin(), arguments.end());
  Finished finished{run_process(words)};
  REQUIRE_MESSAGE(finished.exit_code != 127, ("cannot run " + words[0]));
  return finished;
}

Finished run_in_process(const std::function<int()>& command) {
  const TemporaryFolder folder;
  int exit_code = 0;
  {
    const Redirection out(STDOUT_FILENO, folder / "out");
    const Redirection err(STDERR_FILENO, folder / "err");
    exit_code = command();
  }
  return {{exit_code, file_contents(folder / "out"), file_contents(folder / "err")}};
}

void check_exit(const Finished& finished, int exit_code, std::initializer_list<std::string_view> parts) {
  INFO("stderr: ", finished.err);
  CHECK(finished.exit_code == exit_code);
  for (const std::string_view part : parts) {
    CHECK_MESSAGE(finished.err.find(part) != std::string::npos, ("it lacks: " + std::string(part)));
  }
}

}  // namespace kstamp::test
