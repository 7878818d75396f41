#include "tune/worker_process.hpp"

#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "cache/layers.hpp"
#include "plan/setting.hpp"

namespace kstamp::tuning {
namespace {

/// For making a problem's tensors and running its reference.
constexpr double load_seconds = 600;

Message message_of(const TrialRequest& request) {
  json::Object setting;
  write_setting(setting, request.task->candidates[request.candidate].setting);
  return {{"type", "trial"},
          {"problem", request.bench},
          {"check", request.must_check},
          {"time", request.must_time},
          {"setting", json::parse_object(setting.text())},
          {"cutoff", request.cutoff},
          {"kernels", write_binaries(request.kernels)}};
}

}  // namespace

WorkerProcess::WorkerProcess(const SweepContext& context, int gpu, const TuneOptions& options)
    : context_(context),
      gpu_(gpu),
      command_(find_command(options.command)),
      timeout_seconds_(options.timeout_seconds) {
  start();
}

void WorkerProcess::enter(Stage stage) {
  stage_ = stage;
  entered_ = std::chrono::steady_clock::now();
}

double WorkerProcess::limit_seconds() const {
  if (stage_ == Stage::running || stage_ == Stage::referring) return timeout_seconds_;
  return stage_ == Stage::starting ? start_seconds : load_seconds;
}

void WorkerProcess::start() {
  const cache::Layers& layers = context_.store.layers();
  std::vector<std::string> cache_path;
  for (const cache::Folder& folder : layers.read_only) cache_path.push_back(folder.root());
  process_ = std::make_unique<ChildProcess>(
      command_, Message{{"role", "bench"},
                        {"gpu", gpu_},
                        {"cache_dir", layers.writable ? layers.writable->root() : ""},
                        {"cache_path", cache_path}});
  enter(Stage::starting);
}

void WorkerProcess::greet() {
  const auto model = process_->greeting().at("model").get<std::string>();
  if (model != context_.target.model()) {
    fail(ErrorKind::no_device, "tuning for {} needs that GPU, but GPU {} here is {}.",
         context_.target.model(), gpu_, model);
  }
  enter(Stage::idle);
}

void WorkerProcess::begin(TrialRequest request) {
  request_ = std::move(request);
  send_message(socket(), message_of(request_));
  enter(Stage::loading);
}

std::optional<TrialResult> WorkerProcess::poll() {
  if (!process_) start();
  while (!is_idle()) {
    const bool has_news = process_->has_news(0);
    const std::chrono::duration<double> waited = std::chrono::steady_clock::now() - entered_;
    if (!has_news && waited.count() <= limit_seconds()) break;
    if (stage_ == Stage::starting) {
      greet();
    } else if (!has_news) {
      return finish({Trial::Outcome::timed_out, 0, text("it did not end within {} s", limit_seconds())},
                    true);
    } else if (const std::optional<Message> message = receive_message(socket())) {
      if (std::optional<TrialResult> trial = hear(*message)) return trial;
    } else {
      return finish({Trial::Outcome::faulted, 0, "the worker ended with " + process_->end()}, true);
    }
  }
  return std::nullopt;
}

std::optional<TrialResult> WorkerProcess::hear(const Message& message) {
  const auto type = message.at("type").get<std::string>();
  if (type == "result") {
    return finish({message.at("outcome").get<Trial::Outcome>(), message.at("microseconds").get<double>(),
                   message.at("message").get<std::string>()},
                  message.at("exiting").get<bool>());
  }
  if (type == "need_job") {
    send_message(socket(), {{"type", "job"},
                            {"kind", request_.task->kind},
                            {"job", write_bytes(request_.task->job)},
                            {"tools", write_binaries(request_.tools)}});
  }
  enter(type == "need_job"    ? Stage::opening
        : type == "referring" ? Stage::referring
        : type == "opened"    ? Stage::loading
                              : Stage::running);
  return std::nullopt;
}

TrialResult WorkerProcess::finish(TrialResult trial, bool must_restart) {
  trial.blames_problem = stage_ == Stage::opening || stage_ == Stage::referring;
  for (const auto& kernel : request_.kernels) trial.spill_bytes += kernel->spill_bytes;
  enter(Stage::idle);
  if (!must_restart) return trial;
  process_.reset();
  enter(Stage::starting);
  return trial;
}

TrialResult WorkerProcess::run(TrialRequest request) {
  constexpr int tick_milliseconds = 100;
  for (poll(); !is_idle(); poll()) process_->has_news(tick_milliseconds);
  begin(std::move(request));
  for (;; process_->has_news(tick_milliseconds)) {
    if (std::optional<TrialResult> trial = poll()) return std::move(*trial);
  }
}

void WorkerProcess::close(std::size_t bench) const {
  send_message(socket(), {{"type", "close"}, {"problem", bench}});
}

}  // namespace kstamp::tuning
