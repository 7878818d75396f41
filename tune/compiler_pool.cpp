#include "tune/compiler_pool.hpp"

#include <chrono>
#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "tune/wire_kernel.hpp"

namespace kstamp::tuning {
namespace {

constexpr double compile_seconds = 600;

Message answer_compile(const Message& request) {
  try {
    const jit::Built built =
        jit::compile_here({.nvrtc = {read_bytes(request.at("nvrtc"))},
                           .needs = read_needs(request.at("needs")),
                           .spec = read_spec(request.at("spec")),
                           .architecture = request.at("architecture").get<std::string>()});
    return {{"type", "built"},
            {"cubin", write_bytes(built.cubin)},
            {"notes", built.notes},
            {"seconds", built.seconds}};
  } catch (const Error& error) {
    return {{"type", "error"}, {"kind", error.kind()}, {"message", error.what()}};
  }
}

}  // namespace

jit::Compiler CompilerPool::compiler() {
  return [this](const jit::CompileRequest& request) { return compile(request); };
}

bool CompilerPool::await(const ChildProcess& process, double seconds) const {
  constexpr int tick_milliseconds = 50;
  const auto end = std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds);
  do {
    if (is_cancelled_) fail(ErrorKind::unsupported, "the compile was cancelled");
    if (process.has_news(tick_milliseconds)) return true;
  } while (std::chrono::steady_clock::now() < end);
  return false;
}

std::unique_ptr<ChildProcess> CompilerPool::take_process() {
  std::unique_ptr<ChildProcess> process;
  if (const std::lock_guard lock(mutex_); !idle_.empty()) {
    process = std::move(idle_.back());
    idle_.pop_back();
  }
  // An idle one has nothing to say, unless it was killed.
  if (process && !process->has_news(0)) return process;
  process = std::make_unique<ChildProcess>(command_, Message{{"role", "compiler"}});
  await(*process, start_seconds);
  process->greeting();
  return process;
}

jit::Built CompilerPool::compile(const jit::CompileRequest& request) {
  std::unique_ptr<ChildProcess> process = take_process();
  send_message(process->socket(), {{"type", "compile"},
                                   {"nvrtc", write_bytes(request.nvrtc.path)},
                                   {"needs", write_needs(request.needs)},
                                   {"spec", write_spec(request.spec)},
                                   {"architecture", request.architecture}});
  if (!await(*process, compile_seconds)) {
    fail(ErrorKind::compile_failed, "the compiler did not end within {} s. The kernel was {}",
         compile_seconds, describe(request.spec));
  }
  const std::optional<Message> reply = receive_message(process->socket());
  if (!reply) {
    fail(ErrorKind::compile_failed, "the compiler crashed, with {}. The kernel was {}", process->end(),
         describe(request.spec));
  }
  {
    const std::lock_guard lock(mutex_);
    idle_.push_back(std::move(process));
  }
  if (reply->at("type") == "error")
    throw Error(reply->at("kind").get<ErrorKind>(), reply->at("message").get<std::string>());
  return {read_bytes(reply->at("cubin")), reply->at("notes").get<std::string>(),
          reply->at("seconds").get<double>()};
}

void serve_compiles(int socket) {
  send_message(socket, {{"type", "ready"}});
  while (const std::optional<Message> request = receive_message(socket))
    send_message(socket, answer_compile(*request));
}

}  // namespace kstamp::tuning
