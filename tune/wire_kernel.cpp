#include "tune/wire_kernel.hpp"

#include <nlohmann/json.hpp>

#include "tune/channel.hpp"

namespace kstamp::tuning {
namespace {

using json::Value;
using Strings = std::vector<std::string>;

Value write_digest(const Digest& digest) { return Value::array({digest.high, digest.low}); }
Digest read_digest(const Value& value) { return {value.at(0), value.at(1)}; }

Value write_source(const jit::SourceFile& file) {
  return {{"name", file.name}, {"text", write_bytes(file.text)}};
}
jit::SourceFile read_source(const Value& value) { return {value.at("name"), read_bytes(value.at("text"))}; }

struct ConstantWriter {
  Value operator()(bool value) const { return {{"bool", value}}; }
  Value operator()(int value) const { return {{"int", value}}; }
  Value operator()(std::int64_t value) const { return {{"long", value}}; }
  Value operator()(float value) const { return {{"float", value}}; }
  Value operator()(double value) const { return {{"double", value}}; }
  Value operator()(const jit::TypeName& type) const { return {{"type", type.text}}; }
  Value operator()(const jit::Expression& code) const {
    return {{"code", code.text}, {"parameters", code.parameters}, {"statements", code.statements}};
  }
};

jit::Constant read_constant(const Value& value) {
  const auto name = value.at("name").get<std::string>();
  if (value.contains("bool")) return {name, value.at("bool").get<bool>()};
  if (value.contains("int")) return {name, value.at("int").get<int>()};
  if (value.contains("long")) return {name, value.at("long").get<std::int64_t>()};
  if (value.contains("float")) return {name, value.at("float").get<float>()};
  if (value.contains("double")) return {name, value.at("double").get<double>()};
  if (value.contains("type")) return {name, jit::TypeName{value.at("type")}};
  return {name,
          jit::Expression{value.at("code"), value.at("parameters").get<Strings>(), value.at("statements")}};
}

}  // namespace

Value write_template(const jit::Template& source) {
  Value value{{"main", write_source(source.main)},
              {"headers", Value::array()},
              {"digest", write_digest(source.digest)}};
  for (const jit::SourceFile& header : source.headers) value["headers"].push_back(write_source(header));
  if (!source.user) return value;
  const jit::UserTraits& user = *source.user;
  value["user"] = {{"uses_toolkit", user.uses_toolkit},      {"uses_runtime_api", user.uses_runtime_api},
                   {"folders", user.toolkit.folders},        {"fingerprint", user.toolkit.fingerprint},
                   {"is_lacking", user.toolkit.is_lacking},  {"own_digest", write_digest(user.own_digest)},
                   {"included_macros", user.included_macros}};
  return value;
}

std::shared_ptr<const jit::Template> read_template(const Value& value) {
  auto source = std::make_shared<jit::Template>(
      jit::Template{read_source(value.at("main")), {}, read_digest(value.at("digest")), {}});
  for (const Value& header : value.at("headers")) source->headers.push_back(read_source(header));
  if (!value.contains("user")) return source;
  const Value& user = value.at("user");
  source->user =
      jit::UserTraits{user.at("uses_toolkit"),
                      user.at("uses_runtime_api"),
                      {user.at("folders").get<Strings>(), user.at("fingerprint"), user.at("is_lacking")},
                      read_digest(user.at("own_digest")),
                      user.at("included_macros").get<std::set<std::string>>()};
  return source;
}

Value write_spec(const jit::KernelSpec& spec) {
  Value value{{"entry", spec.entry},
              {"constants", Value::array()},
              {"macros", spec.macros},
              {"options", spec.options},
              {"entries", spec.entries}};
  for (const jit::Constant& constant : spec.constants)
    value["constants"].emplace_back(std::visit(ConstantWriter(), constant.value))["name"] = constant.name;
  value["source"] = write_template(*spec.source);
  return value;
}

jit::KernelSpec read_spec(const Value& value) {
  jit::KernelSpec spec{read_template(value.at("source")),
                       value.at("entry"),
                       {},
                       value.at("macros"),
                       value.at("options").get<Strings>(),
                       value.at("entries").get<Strings>()};
  for (const Value& constant : value.at("constants")) spec.constants.push_back(read_constant(constant));
  return spec;
}

Value write_needs(const jit::CompilerNeeds& needs) {
  return Value::array({needs.compute_capability, needs.driver.major, needs.driver.minor.value_or(0)});
}

jit::CompilerNeeds read_needs(const Value& value) {
  return {value.at(0), {value.at(1), value.at(2).get<int>()}};
}

}  // namespace kstamp::tuning
