#include "tune/custom/job.hpp"

#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "tune/channel.hpp"

namespace kstamp::detail::custom {
namespace {

using json::Value;

Value write_digest(const Digest& digest) { return Value::array({digest.high, digest.low}); }
Digest read_digest(const Value& value) { return {value.at(0), value.at(1)}; }

Value write_size(const Size3& size) { return Value::array({size.x, size.y, size.z}); }
Size3 read_size(const Value& value) {
  return {value.at(0).get<i64>(), value.at(1).get<i64>(), value.at(2).get<i64>()};
}

Value write_source(const jit::SourceFile& file) {
  return {{"name", file.name}, {"text", tuning::write_bytes(file.text)}};
}
jit::SourceFile read_source(const Value& value) {
  return {value.at("name"), tuning::read_bytes(value.at("text"))};
}

Value write_data(const std::vector<std::byte>& data) {
  return tuning::write_bytes({reinterpret_cast<const char*>(data.data()), data.size()});
}

std::vector<std::byte> read_data(const Value& value) {
  const std::span<const std::byte> bytes = std::as_bytes(std::span(value.get_binary()));
  return {bytes.begin(), bytes.end()};
}

Value write_template(const jit::Template& source) {
  Value value{{"main", write_source(source.main)},
              {"headers", Value::array()},
              {"digest", write_digest(source.digest)}};
  for (const jit::SourceFile& header : source.headers) value["headers"].push_back(write_source(header));
  if (!source.user) return value;
  const jit::UserTraits& user = *source.user;
  value["user"] = {{"uses_toolkit", user.uses_toolkit},     {"uses_runtime_api", user.uses_runtime_api},
                   {"folders", user.toolkit.folders},       {"fingerprint", user.toolkit.fingerprint},
                   {"is_lacking", user.toolkit.is_lacking}, {"own_digest", write_digest(user.own_digest)}};
  return value;
}

jit::Template read_template(const Value& value) {
  jit::Template source{read_source(value.at("main")), {}, read_digest(value.at("digest")), {}};
  for (const Value& header : value.at("headers")) source.headers.push_back(read_source(header));
  if (!value.contains("user")) return source;
  const Value& user = value.at("user");
  source.user = jit::UserTraits{
      user.at("uses_toolkit"),
      user.at("uses_runtime_api"),
      {user.at("folders").get<std::vector<std::string>>(), user.at("fingerprint"), user.at("is_lacking")},
      read_digest(user.at("own_digest"))};
  return source;
}

Value write_argument(const TuneArgument& argument) {
  Value value{{"role", argument.role},
              {"absolute", argument.tolerance.absolute},
              {"relative", argument.tolerance.relative},
              {"kind", argument.kind},
              {"scratch_bytes", argument.scratch_bytes}};
  if (argument.dtype) value["dtype"] = *argument.dtype;
  value["data"] = write_data(argument.data);
  value["expected"] = write_data(argument.expected);
  return value;
}

TuneArgument read_argument(const Value& value) {
  return {.role = value.at("role"),
          .data = read_data(value.at("data")),
          .expected = read_data(value.at("expected")),
          .dtype = value.contains("dtype") ? std::optional(value.at("dtype").get<DType>()) : std::nullopt,
          .tolerance = {value.at("absolute"), value.at("relative")},
          .kind = value.at("kind"),
          .scratch_bytes = value.at("scratch_bytes")};
}

}  // namespace

std::string encode(const Job& job) {
  Value value{{"source", write_template(job.source)},
              {"entry", job.entry},
              {"geometries", Value::array()},
              {"arguments", Value::array()}};
  for (const auto& [constants, geometry] : job.geometries) {
    value["geometries"].push_back({{"constants", constants},
                                   {"grid", write_size(geometry.grid)},
                                   {"block", write_size(geometry.block)},
                                   {"shared_bytes", geometry.shared_bytes},
                                   {"cluster", write_size(geometry.cluster)}});
  }
  for (const TuneArgument& argument : job.arguments) value["arguments"].push_back(write_argument(argument));
  return tuning::to_cbor(value);
}

Job decode(const std::string& bytes) {
  const Value value = tuning::from_cbor(bytes);
  if (value.is_discarded()) fail(ErrorKind::unsupported, "the worker got a job that is cut short");
  Job job{read_template(value.at("source")), value.at("entry")};
  for (const Value& geometry : value.at("geometries")) {
    job.geometries[geometry.at("constants").get<std::string>()] = {
        read_size(geometry.at("grid")), read_size(geometry.at("block")), geometry.at("shared_bytes"),
        read_size(geometry.at("cluster"))};
  }
  for (const Value& argument : value.at("arguments")) job.arguments.push_back(read_argument(argument));
  return job;
}

}  // namespace kstamp::detail::custom
