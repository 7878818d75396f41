// A `kstamp` command that serves this process over a socket.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "tune/channel.hpp"

namespace kstamp::tuning {

using Command = std::vector<std::string>;

/// How long a child may take to answer its hello.
inline constexpr double start_seconds = 120;

/// The path of the running program.
std::string own_program();
/// `given`, or where that is empty, the first of the places that docs/tuning.md lists.
Command find_command(const Command& given);

class ChildProcess {
 public:
  /// Starts it and sends `hello`, with the type and the build added. Throws `unsupported` if it cannot start.
  ChildProcess(const Command& command, Message hello);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess() { end(); }

  int socket() const { return socket_; }
  /// Whether a message, or its death, is there to be received within the time.
  bool has_news(int milliseconds) const;
  /// Receives the answer to the hello. Throws unless that has come, and says that it is ready.
  Message greeting();
  /// Kills it if it still runs, and says how it ended.
  std::string end();

 private:
  std::string name_;
  pid_t process_ = -1;
  int socket_ = -1;
};

}  // namespace kstamp::tuning
