#include "tune/worker.hpp"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <map>
#include <nlohmann/json.hpp>
#include <thread>

#include "base/text.hpp"
#include "plan/setting.hpp"
#include "tune/channel.hpp"
#include "tune/compiler_pool.hpp"
#include "tune/recycling_device.hpp"
#include "tune/trial_log.hpp"

namespace kstamp::tuning {
namespace {

using Outcome = Trial::Outcome;

constexpr int parent = STDIN_FILENO;

/// An endless kernel would otherwise keep the GPU after its parent was killed.
void die_with_parent() {
  std::thread([] {
    pollfd socket{parent, POLLRDHUP, 0};
    while (poll(&socket, 1, -1) < 0 && errno == EINTR) continue;
    _exit(0);
  }).detach();
}

struct Request {
  explicit Request(const Message& message)
      : must_check(message.at("check").get<bool>()),
        must_time(message.at("time").get<bool>()),
        bench(message.at("problem").get<std::size_t>()),
        setting(read_setting(message.at("setting"))),
        cutoff(message.at("cutoff").get<double>()),
        kernels(read_binaries(message.at("kernels"))) {}

  bool must_check;
  bool must_time;
  std::size_t bench;
  Setting setting;
  double cutoff;  ///< A glance above so many microseconds drops the candidate. 0: none is dropped.
  Binaries kernels;
};

class Worker {
 public:
  Worker(std::span<const JobKind> kinds, WorkerContext context)
      : kinds_(kinds), context_(std::move(context)) {}

  /// False once the process is of no further use.
  bool answer(const Message& message) {
    if (message.at("type") == "close") {
      benches_.erase(message.at("problem").get<std::size_t>());
      return true;
    }
    const TrialResult trial = try_out(Request(message));
    send_message(parent, {{"type", "result"},
                          {"outcome", trial.outcome},
                          {"microseconds", trial.microseconds},
                          {"message", trial.message},
                          {"exiting", is_poisoned_}});
    return !is_poisoned_;
  }

 private:
  TrialResult try_out(const Request& request) {
    bool is_loaded = false;
    try {
      Bench& bench = load_making_room(request);
      is_loaded = true;
      return run(bench, request);
    } catch (const Error& error) {
      // After a fault, every CUDA call of the process fails.
      is_poisoned_ = error.kind() == ErrorKind::driver;
      // A launch that was refused has touched nothing.
      if (!is_poisoned_ && error.kind() != ErrorKind::invalid_problem) benches_.erase(request.bench);
      const Outcome outcome = is_loaded && is_poisoned_                   ? Outcome::faulted
                              : error.kind() == ErrorKind::compile_failed ? Outcome::compile_failed
                                                                          : Outcome::refused;
      return {outcome, 0, error.what()};
    }
  }

  TrialResult run(Bench& bench, const Request& request) {
    if (request.must_check) {
      send_message(parent, {{"type", "running"}});
      if (std::string fault = bench.check(); !fault.empty()) {
        // Its stray writes may have hit any tensor.
        benches_.clear();
        return {Outcome::wrong, 0, std::move(fault)};
      }
    }
    if (!request.must_time) return {Outcome::timed};
    send_message(parent, {{"type", "running"}});
    const double rough = request.cutoff > 0 ? bench.glance() : 0;
    if (rough > request.cutoff) return {Outcome::dropped, rough};
    return {Outcome::timed, bench.time()};
  }

  Bench& load_making_room(const Request& request) {
    try {
      return load(request);
    } catch (const Error& error) {
      // The other problems' tensors may have filled the GPU.
      if (error.kind() != ErrorKind::driver || benches_.size() == benches_.count(request.bench)) throw;
      benches_.clear();
      return load(request);
    }
  }

  Bench& load(const Request& request) {
    if (!benches_.contains(request.bench)) benches_.emplace(request.bench, open());
    for (const auto& kernel : request.kernels) context_.store->adopt(kernel);
    Bench& bench = *benches_.at(request.bench);
    bench.load(request.setting);
    return bench;
  }

  std::unique_ptr<Bench> open() const {
    send_message(parent, {{"type", "need_job"}});
    const Message job = receive_message(parent).value();
    const auto name = job.at("kind").get<std::string>();
    const auto kind =
        std::find_if(kinds_.begin(), kinds_.end(), [&](const JobKind& k) { return k.name == name; });
    if (kind == kinds_.end()) fail(ErrorKind::unsupported, "the worker knows no job of the kind {:?}", name);
    for (const auto& tool : read_binaries(job.at("tools"))) context_.store->adopt(tool);
    std::unique_ptr<Bench> bench = kind->open(context_, read_bytes(job.at("job")));
    send_message(parent, {{"type", "opened"}});
    return bench;
  }

  std::span<const JobKind> kinds_;
  WorkerContext context_;
  std::map<std::size_t, std::unique_ptr<Bench>> benches_;
  bool is_poisoned_ = false;
};

WorkerContext set_up(const Message& hello, const OpenDevice& open_device) {
  // The parent has warned of whatever is wrong with the cache.
  const RuntimeOptions options{.cache_dir = hello.at("cache_dir").get<std::string>(),
                               .cache_path = hello.at("cache_path").get<std::vector<std::string>>(),
                               .log = [](const Event&) {}};
  return {recycling(open_device(hello.at("gpu").get<int>())), std::make_shared<jit::KernelStore>(options),
          [] {
            send_message(parent, {{"type", "referring"}});
          }};
}

}  // namespace

int serve(std::span<const JobKind> kinds, const OpenDevice& open_device) {
  const std::optional<Message> hello = receive_message(parent);
  if (!hello || hello->at("type") != "hello") {
    std::fprintf(stderr, "%s is started by `kstamp tune`, not by hand.\n", worker_argument);
    return 2;
  }
  die_with_parent();
  WorkerContext context;
  try {
    if (hello->at("build") != build_identity()) {
      fail(ErrorKind::unsupported,
           "it is of another kstamp build than this program. Set KSTAMP_COMMAND to the matching `kstamp`");
    }
    if (hello->at("role") == "compiler") {
      serve_compiles(parent);
      return 0;
    }
    context = set_up(*hello, open_device);
  } catch (const Error& error) {
    send_message(parent, {{"type", "error"}, {"kind", error.kind()}, {"message", error.what()}});
    return 1;
  }
  send_message(parent, {{"type", "ready"}, {"model", context.device->target().model()}});
  Worker worker(kinds, context);
  while (const std::optional<Message> message = receive_message(parent)) {
    if (!worker.answer(*message)) return 1;
  }
  return 0;
}

}  // namespace kstamp::tuning
