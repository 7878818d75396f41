#include "tune/child_process.hpp"

#include <dlfcn.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <nlohmann/json.hpp>
#include <system_error>

#include "base/text.hpp"
#include "cache/layers.hpp"
#include "jit/paths.hpp"

namespace kstamp::tuning {
namespace {

std::string own_library() {
  Dl_info info{};
  const bool found = dladdr(reinterpret_cast<void*>(&own_library), &info) != 0 && info.dli_fname != nullptr;
  // For the main program this is only its argv[0], which need not lead to it.
  return found && info.dli_fname[0] == '/' ? jit::real_path(info.dli_fname) : "";
}

bool is_program(const std::string& path) {
  struct stat status {};
  return stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) && access(path.c_str(), X_OK) == 0;
}

/// Returns 0 or an error number. The child's results can go only to `socket`, never to the parent's stdout.
int spawn(Command command, int socket, pid_t& child) {
  command.emplace_back(worker_argument);
  std::vector<char*> arguments;
  for (std::string& word : command) arguments.push_back(word.data());
  arguments.push_back(nullptr);

  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, socket, STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&files, STDERR_FILENO, STDOUT_FILENO);
  // In a group of its own, so that a Ctrl-C is not taken for a candidate's crash.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  const int error = posix_spawnp(&child, arguments[0], &files, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  return error;
}

}  // namespace

std::string own_program() { return jit::real_path("/proc/self/exe"); }

Command find_command(const Command& given) {
  if (!given.empty()) return given;
  if (std::string named = cache::environment("KSTAMP_COMMAND"); !named.empty()) return {named};
  const std::string program = jit::folder_of(own_program());
  const std::string library = jit::folder_of(own_library());
  // An installed library lies in lib/ or in lib/x86_64-linux-gnu/, and a build tree has the command in cli/.
  const std::pair<const std::string&, const char*> places[] = {
      {program, ""},        {program, "../bin/"},    {program, "../cli/"}, {library, ""},
      {library, "../bin/"}, {library, "../../bin/"}, {library, "../cli/"}};
  for (const auto& [folder, relative] : places) {
    const std::string path = folder + relative + "kstamp";
    if (!folder.empty() && is_program(path)) return {path};
  }
  return {"kstamp"};
}

ChildProcess::ChildProcess(const Command& command, Message hello) : name_(join(command, " ")) {
  int ends[2] = {-1, -1};
  int error = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0 ? 0 : errno;
  if (error == 0) {
    error = spawn(command, ends[1], process_);
    ::close(ends[1]);
    if (error != 0) ::close(ends[0]);
  }
  if (error != 0) {
    fail(
        ErrorKind::unsupported,
        "this needs a worker process, but {} cannot be started: {}. Put the `kstamp` command on the PATH, or "
        "name it in KSTAMP_COMMAND.",
        command[0], std::generic_category().message(error));
  }
  socket_ = ends[0];
  hello["type"] = "hello";
  hello["build"] = build_identity();
  send_message(socket_, hello);
}

bool ChildProcess::has_news(int milliseconds) const {
  pollfd watched{socket_, POLLIN, 0};
  return poll(&watched, 1, milliseconds) > 0;
}

Message ChildProcess::greeting() {
  const bool has_answered = has_news(0);
  std::optional<Message> reply = has_answered ? receive_message(socket_) : std::nullopt;
  if (!reply) {
    fail(ErrorKind::unsupported,
         "the worker `{}` did not answer ({}). It must be the `kstamp` command of this release.", name_,
         has_answered ? end() : text("within {} s", start_seconds));
  }
  if (reply->at("type") == "error") {
    fail(reply->at("kind").get<ErrorKind>(), "the worker `{}` cannot start: {}", name_,
         reply->at("message").get<std::string>());
  }
  return std::move(*reply);
}

std::string ChildProcess::end() {
  if (process_ < 0) return {};
  kill(-process_, SIGKILL);
  int status = 0;
  while (waitpid(process_, &status, 0) < 0 && errno == EINTR) continue;
  ::close(socket_);
  process_ = socket_ = -1;
  return WIFSIGNALED(status) ? text("signal {}", WTERMSIG(status))
                             : text("exit status {}", WEXITSTATUS(status));
}

}  // namespace kstamp::tuning
