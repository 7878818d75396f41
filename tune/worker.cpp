#include "tune/worker.hpp"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <map>
#include <thread>

#include "base/text.hpp"
#include "plan/setting.hpp"
#include "tune/channel.hpp"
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
      : must_check(message.at(0) == "try"),
        bench(message.at(1)),
        setting(read_setting(parse_object(message.at(2)))),
        cutoff(static_cast<double>(std::stoll(message.at(3)))),
        kernels(read_binaries(std::span(message).subspan(4))) {}

  bool must_check;
  std::string bench;
  Setting setting;
  double cutoff;  ///< A glance above so many microseconds drops the candidate. 0: none is dropped.
  Binaries kernels;
};

class Worker {
 public:
  Worker(std::span<const JobKind> kinds, Workshop workshop) : kinds_(kinds), workshop_(std::move(workshop)) {}

  /// False once the process is of no further use.
  bool answer(const Message& message) {
    if (message[0] == "close") {
      benches_.erase(message.at(1));
      return true;
    }
    const Finding finding = try_out(Request(message));
    const std::string reply = json::Object().number("microseconds", finding.microseconds).text();
    send_message(parent, {is_poisoned_ ? "dying" : "done", std::string(to_string(finding.outcome)), reply,
                          finding.message});
    return !is_poisoned_;
  }

 private:
  Finding try_out(const Request& request) {
    bool is_loaded = false;
    try {
      Bench& bench = load_making_room(request);
      is_loaded = true;
      return run(bench, request);
    } catch (const Error& error) {
      // After a fault, every CUDA call of the process fails.
      is_poisoned_ = error.kind() == ErrorKind::driver;
      if (!is_poisoned_) benches_.erase(request.bench);
      const Outcome outcome = is_loaded && is_poisoned_                   ? Outcome::faulted
                              : error.kind() == ErrorKind::compile_failed ? Outcome::compile_failed
                                                                          : Outcome::refused;
      return {outcome, 0, error.what()};
    }
  }

  Finding run(Bench& bench, const Request& request) {
    if (request.must_check) {
      send_message(parent, {"running"});
      if (std::string fault = bench.check(); !fault.empty()) {
        // Its stray writes may have hit any tensor.
        benches_.clear();
        return {Outcome::wrong, 0, std::move(fault)};
      }
    }
    send_message(parent, {"running"});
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
    for (const auto& kernel : request.kernels) workshop_.store->adopt(kernel);
    Bench& bench = *benches_.at(request.bench);
    bench.load(request.setting);
    return bench;
  }

  std::unique_ptr<Bench> open() const {
    send_message(parent, {"job"});
    const Message job = receive_message(parent).value();
    const auto kind =
        std::find_if(kinds_.begin(), kinds_.end(), [&](const JobKind& k) { return k.name == job[0]; });
    if (kind == kinds_.end())
      fail(ErrorKind::unsupported, "the worker knows no job of the kind {:?}", job[0]);
    for (const auto& tool : read_binaries(std::span(job).subspan(2))) workshop_.store->adopt(tool);
    return kind->open(workshop_, job.at(1));
  }

  std::span<const JobKind> kinds_;
  Workshop workshop_;
  std::map<std::string, std::unique_ptr<Bench>> benches_;
  bool is_poisoned_ = false;
};

Workshop set_up(const Message& hello, const OpenDevice& open_device) {
  if (hello.at(1) != build_identity()) {
    fail(ErrorKind::unsupported,
         "it is of another kstamp build than this program. Set KSTAMP_COMMAND to the matching `kstamp`");
  }
  // The parent has warned of whatever is wrong with the cache.
  const RuntimeOptions options{.cache_dir = hello.at(3),
                               .cache_path = Message(hello.begin() + 4, hello.end()),
                               .log = [](const Event&) {}};
  return {recycling(open_device(std::stoi(hello.at(2)))), std::make_shared<jit::KernelStore>(options)};
}

}  // namespace

int serve(std::span<const JobKind> kinds, const OpenDevice& open_device) {
  const std::optional<Message> hello = receive_message(parent);
  if (!hello || hello->front() != "hello") {
    std::fprintf(stderr, "%s is started by `kstamp tune`, not by hand.\n", worker_argument);
    return 2;
  }
  die_with_parent();
  Workshop workshop;
  try {
    workshop = set_up(*hello, open_device);
  } catch (const Error& error) {
    send_message(parent, {"error", std::to_string(static_cast<int>(error.kind())), error.what()});
    return 1;
  }
  send_message(parent, {"ready", workshop.device->target().model()});
  Worker worker(kinds, workshop);
  while (const std::optional<Message> message = receive_message(parent)) {
    if (!worker.answer(*message)) return 1;
  }
  return 0;
}

}  // namespace kstamp::tuning
