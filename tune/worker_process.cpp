#include "tune/worker_process.hpp"

#include <dlfcn.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <climits>
#include <cmath>
#include <csignal>
#include <system_error>

#include "base/text.hpp"
#include "cache/file.hpp"
#include "cache/layers.hpp"
#include "plan/setting.hpp"

namespace kstamp::tuning {
namespace {

constexpr double start_seconds = 120;
/// For making a problem's tensors and running its f64 reference.
constexpr double load_seconds = 600;
constexpr int tick_milliseconds = 100;

std::string real_path(const char* path) {
  char resolved[PATH_MAX];
  return realpath(path, resolved) != nullptr ? resolved : "";
}

std::string own_library() {
  Dl_info info{};
  const bool found = dladdr(reinterpret_cast<void*>(&own_library), &info) != 0 && info.dli_fname != nullptr;
  // For the main program this is only its argv[0], which need not lead to it.
  return found && info.dli_fname[0] == '/' ? real_path(info.dli_fname) : "";
}

std::vector<std::string> find_command(const TuneOptions& options) {
  if (!options.command.empty()) return options.command;
  if (std::string named = cache::environment("KSTAMP_COMMAND"); !named.empty()) return {named};
  for (const std::string& file : {own_program(), own_library()}) {
    if (file.empty()) continue;
    // Side by side, as installed (lib/ or lib/x86_64-linux-gnu/), and in a build tree.
    for (const char* way : {"", "../bin/", "../../bin/", "cli/", "../cli/"}) {
      const std::string path = text("{}{}kstamp", file.substr(0, file.rfind('/') + 1), way);
      struct stat status {};
      if (stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) && access(path.c_str(), X_OK) == 0)
        return {path};
    }
  }
  return {"kstamp"};
}

/// Returns 0 or an error number. The child's results can go only to `socket`, never to the parent's stdout.
int spawn(std::vector<std::string> command, int socket, pid_t& child) {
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

Message request_for(const Errand& errand) {
  json::Object setting;
  Message request{errand.must_check ? "try" : "time", std::to_string(errand.bench),
                  write_setting(setting, errand.setting).text(), std::to_string(std::llround(errand.cutoff))};
  append_binaries(request, errand.kernels);
  return request;
}

}  // namespace

std::string own_program() { return real_path("/proc/self/exe"); }

WorkerProcess::WorkerProcess(const Site& site, const TuneOptions& options, std::function<bool()> go_on)
    : site_(site),
      command_(find_command(options)),
      timeout_seconds_(options.timeout_seconds),
      go_on_(std::move(go_on)) {
  start();
}

void WorkerProcess::start() {
  int ends[2] = {-1, -1};
  int error = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0 ? 0 : errno;
  if (error == 0) {
    error = spawn(command_, ends[1], process_);
    ::close(ends[1]);
    if (error != 0) ::close(ends[0]);
  }
  if (error != 0) {
    process_ = -1;
    fail(ErrorKind::unsupported,
         "tuning runs kernels in a worker process, but {} cannot be started: {}. Put the `kstamp` command on "
         "the "
         "PATH, or name it in KSTAMP_COMMAND.",
         command_[0], std::generic_category().message(error));
  }
  socket_ = ends[0];
  has_greeted_ = false;
  const cache::Layers& layers = site_.store.layers();
  Message hello{"hello", build_identity(), std::to_string(site_.gpu_ordinal),
                layers.writable ? layers.writable->root() : ""};
  for (const cache::Folder& folder : layers.read_only) hello.push_back(folder.root());
  send_message(socket_, hello);
}

std::string WorkerProcess::end() {
  if (process_ < 0) return {};
  kill(-process_, SIGKILL);
  int status = 0;
  while (waitpid(process_, &status, 0) < 0 && errno == EINTR) continue;
  ::close(socket_);
  process_ = socket_ = -1;
  return WIFSIGNALED(status) ? text("signal {}", WTERMSIG(status))
                             : text("exit status {}", WEXITSTATUS(status));
}

WorkerProcess::Heard WorkerProcess::listen(double seconds, Message& message) const {
  const auto start = std::chrono::steady_clock::now();
  for (pollfd watched{socket_, POLLIN, 0}; poll(&watched, 1, tick_milliseconds) <= 0;) {
    if (std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() > seconds)
      return Heard::silence;
    if (!go_on_()) return Heard::stop;
  }
  std::optional<Message> received = receive_message(socket_);
  // A scheduler that ends a job signals the worker too, which is no fault of its candidate.
  if (!received) return go_on_() ? Heard::death : Heard::stop;
  message = std::move(*received);
  return Heard::message;
}

bool WorkerProcess::await_greeting() {
  Message greeting;
  const Heard heard = listen(start_seconds, greeting);
  if (heard == Heard::stop) return false;
  const std::string name = join(command_, " ");
  if (heard != Heard::message) {
    fail(ErrorKind::unsupported,
         "the tuning worker `{}` did not answer ({}). It must be the `kstamp` command.", name,
         heard == Heard::silence ? text("within {} s", start_seconds) : end());
  }
  if (greeting[0] == "error") {
    fail(static_cast<ErrorKind>(std::stoi(greeting.at(1))), "the tuning worker `{}` cannot start: {}", name,
         greeting.at(2));
  }
  if (greeting.at(1) != site_.target.model()) {
    fail(ErrorKind::no_device, "tuning for {} needs that GPU, but GPU {} here is {}.", site_.target.model(),
         site_.gpu_ordinal, greeting[1]);
  }
  return has_greeted_ = true;
}

std::optional<Finding> WorkerProcess::run(const Errand& errand) {
  if (process_ < 0) start();
  if (!has_greeted_ && !await_greeting()) return std::nullopt;
  send_message(socket_, request_for(errand));
  for (double patience = load_seconds;;) {
    Message reply;
    const Heard heard = listen(patience, reply);
    if (heard != Heard::message) {
      const std::string ending = end();
      if (heard == Heard::stop) return std::nullopt;
      if (heard == Heard::death)
        return Finding{Trial::Outcome::faulted, 0, "the worker ended with " + ending};
      return Finding{Trial::Outcome::timed_out, 0, text("it did not end within {} s", patience)};
    }
    if (reply[0] == "running") {
      patience = timeout_seconds_;
    } else if (reply[0] == "job") {
      Message job{errand.task.kind, errand.task.job};
      append_binaries(job, errand.tools);
      send_message(socket_, job);
    } else {
      if (reply[0] == "dying") end();
      return Finding{outcome_named(reply.at(1)).value(), parse_object(reply.at(2)).items.at(0).number,
                     reply.at(3)};
    }
  }
}

void WorkerProcess::close(std::size_t bench) const {
  if (process_ >= 0 && has_greeted_) send_message(socket_, {"close", std::to_string(bench)});
}

}  // namespace kstamp::tuning
