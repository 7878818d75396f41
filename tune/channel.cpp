#include "tune/channel.hpp"

#include <sys/socket.h>

#include <cerrno>
#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "jit/kernel_key.hpp"
#include "kstamp/version.h"
#include "templates/embedded.hpp"

namespace kstamp::tuning {
namespace {

constexpr int protocol_version = 3;

/// It precedes each message.
struct FrameHeader {
  static constexpr std::uint64_t expected_magic = 0x726f6263'706d7473;

  std::uint64_t magic = expected_magic;
  std::uint64_t bytes = 0;
};

bool send_bytes(int socket, const void* from, std::size_t count) {
  for (std::size_t done = 0; done < count;) {
    const ssize_t sent = send(socket, static_cast<const char*>(from) + done, count - done, MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return false;
    if (sent > 0) done += static_cast<std::size_t>(sent);
  }
  return true;
}

bool receive_bytes(int socket, void* into, std::size_t count) {
  for (std::size_t done = 0; done < count;) {
    const ssize_t got = recv(socket, static_cast<char*>(into) + done, count - done, 0);
    if (got > 0) {
      done += static_cast<std::size_t>(got);
    } else if (got == 0 || errno != EINTR) {
      return false;
    }
  }
  return true;
}

}  // namespace

std::string build_identity() {
  std::string all = text("{} {} {}", protocol_version, jit::stamp_version, KSTAMP_VERSION);
  for (const EmbeddedFile& file : embedded_files()) all += digest(file.text).hex();
  return digest(all).hex();
}

json::Value write_binaries(const Binaries& binaries) {
  json::Value list = json::Value::array();
  for (const auto& binary : binaries) {
    json::Value& entry = list.emplace_back();
    entry["cubin"] = write_bytes(binary->cubin);
    entry["key_high"] = binary->key.high;
    entry["key_low"] = binary->key.low;
    entry["registers"] = binary->registers;
    entry["static_shared_bytes"] = binary->static_shared_bytes;
    entry["spill_bytes"] = binary->spill_bytes;
    entry["interface"] = binary->interface.to_notes();
  }
  return list;
}

Binaries read_binaries(const json::Value& list) {
  Binaries binaries;
  for (const json::Value& entry : list) {
    binaries.push_back(std::make_shared<jit::Binary>(
        jit::Binary{read_bytes(entry.at("cubin")),
                    {entry.at("key_high"), entry.at("key_low")},
                    entry.at("registers"),
                    entry.at("static_shared_bytes"),
                    entry.at("spill_bytes"),
                    jit::Interface::from_notes(entry.at("interface").get<std::string>())}));
  }
  return binaries;
}

json::Value write_bytes(std::string_view bytes) {
  return json::Value::binary(std::vector<std::uint8_t>(bytes.begin(), bytes.end()));
}

std::string read_bytes(const json::Value& value) {
  return {value.get_binary().begin(), value.get_binary().end()};
}

std::string to_cbor(const json::Value& value) {
  std::string bytes;
  json::Value::to_cbor(value, bytes);
  return bytes;
}

json::Value from_cbor(const std::string& bytes) {
  return json::Value::from_cbor(bytes, /*strict=*/true, /*allow_exceptions=*/false);
}

bool send_message(int socket, const Message& message) {
  const std::string bytes = to_cbor(message);
  const FrameHeader header{.bytes = bytes.size()};
  return send_bytes(socket, &header, sizeof header) && send_bytes(socket, bytes.data(), bytes.size());
}

std::optional<Message> receive_message(int socket) {
  FrameHeader header;
  if (!receive_bytes(socket, &header, sizeof header) || header.magic != FrameHeader::expected_magic)
    return std::nullopt;
  std::string bytes(header.bytes, '\0');
  if (!receive_bytes(socket, bytes.data(), bytes.size())) return std::nullopt;
  Message message = from_cbor(bytes);
  if (!message.contains("type")) return std::nullopt;
  return std::make_optional(std::move(message));
}

}  // namespace kstamp::tuning
