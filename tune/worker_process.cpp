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
#include <csignal>
#include <nlohmann/json.hpp>
#include <system_error>

#include "base/text.hpp"
#include "cache/file.hpp"
#include "cache/layers.hpp"
#include "jit/paths.hpp"
#include "plan/setting.hpp"

namespace kstamp::tuning {
namespace {

constexpr double start_seconds = 120;
/// For making a problem's tensors and running its f64 reference.
constexpr double load_seconds = 600;
constexpr int tick_milliseconds = 100;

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

std::vector<std::string> find_command(const TuneOptions& options) {
  if (!options.command.empty()) return options.command;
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

Message message_of(const TrialRequest& request) {
  json::Object setting;
  return {{"type", "trial"},
          {"problem", request.bench},
          {"check", request.must_check},
          {"setting", json::parse_object(write_setting(setting, request.setting).text())},
          {"cutoff", request.cutoff},
          {"kernels", write_binaries(request.kernels)}};
}

}  // namespace

std::string own_program() { return jit::real_path("/proc/self/exe"); }

WorkerProcess::WorkerProcess(const SweepContext& context, const TuneOptions& options,
                             std::function<bool()> should_continue)
    : context_(context),
      command_(find_command(options)),
      timeout_seconds_(options.timeout_seconds),
      should_continue_(std::move(should_continue)) {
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
         "the PATH, or name it in KSTAMP_COMMAND.",
         command_[0], std::generic_category().message(error));
  }
  socket_ = ends[0];
  is_ready_ = false;
  const cache::Layers& layers = context_.store.layers();
  std::vector<std::string> cache_path;
  for (const cache::Folder& folder : layers.read_only) cache_path.push_back(folder.root());
  send_message(socket_, {{"type", "hello"},
                         {"build", build_identity()},
                         {"gpu", context_.gpu_ordinal},
                         {"cache_dir", layers.writable ? layers.writable->root() : ""},
                         {"cache_path", cache_path}});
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

WorkerProcess::Wait WorkerProcess::wait_for_message(double seconds, Message& message) const {
  const auto start = std::chrono::steady_clock::now();
  for (pollfd watched{socket_, POLLIN, 0}; poll(&watched, 1, tick_milliseconds) <= 0;) {
    if (std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() > seconds)
      return Wait::timed_out;
    if (!should_continue_()) return Wait::stopped;
  }
  std::optional<Message> received = receive_message(socket_);
  // A scheduler that ends a job signals the worker too, which is no fault of its candidate.
  if (!received) return should_continue_() ? Wait::died : Wait::stopped;
  message = std::move(*received);
  return Wait::message;
}

bool WorkerProcess::await_ready() {
  Message reply;
  const Wait wait = wait_for_message(start_seconds, reply);
  if (wait == Wait::stopped) return false;
  const std::string name = join(command_, " ");
  if (wait != Wait::message) {
    fail(ErrorKind::unsupported,
         "the tuning worker `{}` did not answer ({}). It must be the `kstamp` command of this release.", name,
         wait == Wait::timed_out ? text("within {} s", start_seconds) : end());
  }
  if (reply.at("type") == "error") {
    fail(reply.at("kind").get<ErrorKind>(), "the tuning worker `{}` cannot start: {}", name,
         reply.at("message").get<std::string>());
  }
  const auto model = reply.at("model").get<std::string>();
  if (model != context_.target.model()) {
    fail(ErrorKind::no_device, "tuning for {} needs that GPU, but GPU {} here is {}.",
         context_.target.model(), context_.gpu_ordinal, model);
  }
  return is_ready_ = true;
}

std::optional<TrialResult> WorkerProcess::run(const TrialRequest& request) {
  if (process_ < 0) start();
  if (!is_ready_ && !await_ready()) return std::nullopt;
  send_message(socket_, message_of(request));
  for (double timeout = load_seconds;;) {
    Message reply;
    const Wait wait = wait_for_message(timeout, reply);
    if (wait != Wait::message) {
      const std::string ending = end();
      if (wait == Wait::stopped) return std::nullopt;
      if (wait == Wait::died)
        return TrialResult{Trial::Outcome::faulted, 0, "the worker ended with " + ending};
      return TrialResult{Trial::Outcome::timed_out, 0, text("it did not end within {} s", timeout)};
    }
    if (reply.at("type") == "running") {
      timeout = timeout_seconds_;
    } else if (reply.at("type") == "need_job") {
      send_message(socket_, {{"type", "job"},
                             {"kind", request.task.kind},
                             {"job", write_bytes(request.task.job)},
                             {"tools", write_binaries(request.tools)}});
    } else {
      if (reply.at("exiting").get<bool>()) end();
      return TrialResult{reply.at("outcome").get<Trial::Outcome>(), reply.at("microseconds").get<double>(),
                         reply.at("message").get<std::string>()};
    }
  }
}

void WorkerProcess::close(std::size_t bench) const {
  if (process_ >= 0 && is_ready_) send_message(socket_, {{"type", "close"}, {"problem", bench}});
}

}  // namespace kstamp::tuning
