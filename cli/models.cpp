#include "cli/models.hpp"

#include <algorithm>
#include <charconv>

#include "api/network/workload.hpp"
#include "base/json.hpp"
#include "base/printable.hpp"
#include "cli/rows.hpp"

namespace kstamp::cli {
namespace {

std::string_view first_given_flag(const ModelFlags& flags) {
  if (!flags.sizes.empty()) return "--size";
  if (!flags.outputs.empty()) return "--output";
  if (!flags.dtype.empty()) return "--dtype";
  if (!flags.math.empty()) return "--math";
  return flags.channels_last ? "--channels-last" : "";
}

/// An exporter's name for a size may be an expression, so the last `=` ends it.
void add_size(OnnxOptions& options, std::string_view words) {
  const std::size_t equals = words.rfind('=');
  const std::string_view digits = equals == std::string_view::npos ? "" : words.substr(equals + 1);
  i64 value = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value);
  if (equals == 0 || error != std::errc() || end != digits.end())
    fail(ErrorKind::invalid_problem, "--size is {}, but must be like batch=8.", json::excerpt(words));
  const auto entry = options.sizes.emplace(words.substr(0, equals), value).first;
  if (entry->second != value) {
    fail(ErrorKind::invalid_problem, "--size sets {} to both {} and {}.", json::excerpt(entry->first),
         entry->second, value);
  }
}

void add_outputs(OnnxOptions& options, std::string_view words) {
  const std::vector<std::string_view> names = split(words, ',');
  if (names.empty()) fail(ErrorKind::invalid_problem, "--output names no value.");
  options.outputs.insert(options.outputs.end(), names.begin(), names.end());
}

DType parse_network_dtype(const std::string& word) {
  for (const DType dtype : {DType::f16, DType::bf16, DType::f32}) {
    if (std::ranges::count(info_of(dtype).names, lower_case(word)) > 0) return dtype;
  }
  fail(ErrorKind::invalid_problem, "--dtype is {}, but must be f16, bf16 or f32.", json::excerpt(word));
}

Math parse_math(const std::string& word) {
  for (const Math math : {Math::exact, Math::tf32}) {
    if (lower_case(word) == to_string(math)) return math;
  }
  fail(ErrorKind::invalid_problem, "--math is {}, but must be exact or tf32.", json::excerpt(word));
}

}  // namespace

std::size_t count_models(const std::vector<std::string>& files) {
  return static_cast<std::size_t>(std::ranges::count_if(files, detail::is_onnx_path));
}

ModelOptions parse_model_flags(const ModelFlags& flags, const std::vector<std::string>& files) {
  if (const std::string_view flag = first_given_flag(flags); !flag.empty() && count_models(files) == 0)
    fail(ErrorKind::invalid_problem, "{} is for networks, but no FILE ends in .onnx.", flag);
  ModelOptions options{.network = {.channels_last = flags.channels_last}};
  for (const std::string& words : flags.sizes) add_size(options.reading, words);
  for (const std::string& words : flags.outputs) add_outputs(options.reading, words);
  if (!flags.dtype.empty()) options.network.dtype = parse_network_dtype(flags.dtype);
  if (!flags.math.empty()) options.network.math = parse_math(flags.math);
  return options;
}

std::vector<Model> take_models(std::vector<std::string>& files, const ModelOptions& options,
                               const std::string& strategy) {
  if (!strategy.empty() && count_models(files) > 0) {
    fail(ErrorKind::invalid_problem,
         "--strategy cannot be forced on a network, whose ops have different ones. `kstamp show --rows` "
         "prints "
         "its rows, which take one.");
  }
  std::vector<Model> models;
  for (const std::string& file : files) {
    if (!detail::is_onnx_path(file)) continue;
    try {
      Network network = Network::from_onnx(file, options.reading);
      NetworkSchedule scheduled = detail::schedule_of_file(file, network, options.network);
      models.push_back({file, std::move(network), options.network, std::move(scheduled)});
    } catch (const Error& error) {
      throw Error(ErrorKind::bad_file, error.what());
    }
  }
  std::erase_if(files, detail::is_onnx_path);
  return models;
}

NetworkPlan plan_model(const Runtime& runtime, const Model& model, unsigned jobs) {
  // `select` uses every core, so for fewer it must find its kernels compiled.
  if (jobs != 0) plan_rows(runtime, workload_of(model.schedule), {}, jobs);
  return NetworkPlan::select(runtime, model.network, model.options);
}

std::string nodes_text(const NetworkLaunch& launch) {
  constexpr std::size_t most = 6;
  constexpr std::size_t longest_name = 60;
  const std::vector<std::string>& nodes = launch.nodes;
  const auto quote = [](const std::string& name) { return json::excerpt(shortened(name, longest_name)); };
  const std::size_t leading = nodes.size() > most ? most - 2 : nodes.size();
  std::vector<std::string> shown;
  for (std::size_t i = 0; i < leading; ++i) shown.push_back(quote(nodes[i]));
  if (leading < nodes.size())
    shown.insert(shown.end(), {text("... {} more ...", nodes.size() - leading - 1), quote(nodes.back())});
  return join(shown);
}

}  // namespace kstamp::cli
