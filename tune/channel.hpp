// Messages between the tuner and its worker, over a socket. Each is a JSON object with a "type", sent as CBOR
// after its length. The handshake makes sure that both ends are of one build.
//
//   tuner    worker
//   hello    ready, or error
//   trial    need_job if it lacks the problem, which the tuner answers with job, and then opened;
//            between those, referring, before each run of a user's reference;
//            running, before each stretch that the timeout limits; then result
//   close    no answer
//   compile  built, or error. Only a worker whose hello gave it the role of a compiler gets this.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/json.hpp"
#include "jit/kernel_store.hpp"

namespace kstamp::tuning {

using Message = json::Value;
using Binaries = std::vector<std::shared_ptr<const jit::Binary>>;

/// The argument that makes the `kstamp` command a worker.
inline constexpr const char* worker_argument = "tune-worker";

/// It differs between releases, and between builds whose messages or templates do.
std::string build_identity();

json::Value write_binaries(const Binaries& binaries);
Binaries read_binaries(const json::Value& list);

/// For bytes that are no text.
json::Value write_bytes(std::string_view bytes);
std::string read_bytes(const json::Value& value);

std::string to_cbor(const json::Value& value);
/// Gives a discarded value for bytes that are not CBOR.
json::Value from_cbor(const std::string& bytes);

/// False where the other end is gone.
bool send_message(int socket, const Message& message);
/// Waits for a whole message. Nothing where the other end is gone, or sends something else.
std::optional<Message> receive_message(int socket);

}  // namespace kstamp::tuning
