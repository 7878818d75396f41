#include "tune/custom/job.hpp"

#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "plan/setting.hpp"
#include "tune/channel.hpp"
#include "tune/wire_kernel.hpp"

namespace kstamp::detail::custom {
namespace {

using json::Value;

Value write_size(const Size3& size) { return Value::array({size.x, size.y, size.z}); }
Size3 read_size(const Value& value) {
  return {value.at(0).get<i64>(), value.at(1).get<i64>(), value.at(2).get<i64>()};
}

Value write_dims(const Dims& dims) { return std::vector(dims.begin(), dims.end()); }
Dims read_dims(const Value& value) {
  Dims dims;
  for (const Value& extent : value) dims.push_back(extent);
  return dims;
}

Value write_data(const std::vector<std::byte>& data) {
  return tuning::write_bytes({reinterpret_cast<const char*>(data.data()), data.size()});
}

std::vector<std::byte> read_data(const Value& value) {
  const std::span<const std::byte> bytes = std::as_bytes(std::span(value.get_binary()));
  return {bytes.begin(), bytes.end()};
}

Value write_kernel(const JobKernel& kernel) {
  return {{"entry", kernel.entry}, {"source", tuning::write_template(*kernel.source)}};
}
JobKernel read_kernel(const Value& value) {
  return {tuning::read_template(value.at("source")), value.at("entry")};
}

Value write_launch(const JobLaunch& launch) {
  const auto& [grid, block, shared_bytes, cluster, cooperative, dependent] = launch.geometry;
  Value value{{"grid", write_size(grid)},       {"block", write_size(block)}, {"shared_bytes", shared_bytes},
              {"cluster", write_size(cluster)}, {"cooperative", cooperative}, {"dependent", dependent},
              {"boxes", Value::array()},        {"numbers", Value::array()}};
  for (const auto& [place, box] : launch.boxes)
    value["boxes"].push_back(Value::array({place, write_dims(box.shape), box.swizzle_bytes}));
  for (const auto& [place, number] : launch.numbers)
    value["numbers"].push_back(
        Value::array({place, std::visit([](auto held) { return Value(held); }, number)}));
  return value;
}

JobLaunch read_launch(const Value& value) {
  JobLaunch launch{{read_size(value.at("grid")), read_size(value.at("block")), value.at("shared_bytes"),
                    read_size(value.at("cluster")), value.at("cooperative"), value.at("dependent")}};
  for (const Value& box : value.at("boxes"))
    launch.boxes[box.at(0).get<std::size_t>()] = {read_dims(box.at(1)), box.at(2)};
  for (const Value& pair : value.at("numbers")) {
    const Value& number = pair.at(1);
    launch.numbers[pair.at(0).get<std::size_t>()] =
        number.is_number_float() ? Number(number.get<double>()) : Number(number.get<i64>());
  }
  return launch;
}

Value write_argument(const JobArgument& argument) {
  Value value{{"role", argument.role},
              {"absolute", argument.tolerance.absolute},
              {"relative", argument.tolerance.relative},
              {"kind", argument.kind},
              {"bytes", argument.bytes},
              {"name", argument.name},
              {"shape", write_dims(argument.shape)}};
  if (argument.dtype) value["dtype"] = *argument.dtype;
  if (argument.random) value["random"] = Value::array({argument.random->seed, argument.random->range});
  value["data"] = write_data(argument.data);
  value["expected"] = write_data(argument.expected);
  return value;
}

JobArgument read_argument(const Value& value) {
  JobArgument argument{{.role = value.at("role"),
                        .data = read_data(value.at("data")),
                        .expected = read_data(value.at("expected")),
                        .tolerance = {value.at("absolute"), value.at("relative")},
                        .kind = value.at("kind"),
                        .name = value.at("name"),
                        .shape = read_dims(value.at("shape"))},
                       value.at("bytes")};
  if (value.contains("dtype")) argument.dtype = value.at("dtype").get<DType>();
  if (const Value* random = json::find(value, "random"))
    argument.random = RandomValues{random->at(0), random->at(1).get<std::array<double, 2>>()};
  return argument;
}

}  // namespace

std::string encode(const Job& job) {
  Value value{
      {"kernel", write_kernel(job.kernel)}, {"launches", Value::array()}, {"arguments", Value::array()}};
  if (const auto& reference = job.reference) {
    json::Object setting;
    value["reference"] = {
        {"kernel", write_kernel(reference->kernel)},
        {"setting", tuning::write_setting(setting, {.values = reference->constants}).text()},
        {"launch", write_launch(reference->launch)}};
  }
  for (const auto& [constants, launch] : job.launches)
    value["launches"].emplace_back(write_launch(launch))["constants"] = constants;
  for (const JobArgument& argument : job.arguments) value["arguments"].push_back(write_argument(argument));
  return tuning::to_cbor(value);
}

Job decode(const std::string& bytes) {
  const Value value = tuning::from_cbor(bytes);
  if (value.is_discarded()) fail(ErrorKind::unsupported, "the worker got a job that is cut short");
  Job job{read_kernel(value.at("kernel"))};
  for (const Value& launch : value.at("launches"))
    job.launches[launch.at("constants").get<std::string>()] = read_launch(launch);
  for (const Value& argument : value.at("arguments")) job.arguments.push_back(read_argument(argument));
  if (const Value* reference = json::find(value, "reference")) {
    job.reference = {
        read_kernel(reference->at("kernel")),
        tuning::read_setting(json::parse_object(reference->at("setting").get<std::string>())).values,
        read_launch(reference->at("launch"))};
  }
  return job;
}

}  // namespace kstamp::detail::custom
