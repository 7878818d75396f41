// ONNX files on the command line: their flags, and reading and planning them.
#pragma once

#include <string>
#include <vector>

#include "kstamp/network_plan.hpp"

namespace kstamp::cli {

/// The flags that apply to every `.onnx` file of a command, as they were typed.
struct ModelFlags {
  std::vector<std::string> sizes{};    ///< Each as `batch=8`.
  std::vector<std::string> outputs{};  ///< Each as `boxes,scores`.
  std::string dtype{};
  std::string math{};
  bool channels_last = false;
};

struct ModelOptions {
  OnnxOptions reading{};
  NetworkOptions network{};
};

std::size_t count_models(const std::vector<std::string>& files);

/// Throws if a flag is wrong, or if one is given and none of `files` is an ONNX file.
ModelOptions parse_model_flags(const ModelFlags& flags, const std::vector<std::string>& files);

/// An ONNX file that is known to compile.
struct Model {
  std::string file;
  Network network;
  NetworkOptions options;
  NetworkSchedule schedule{};
};

/// Takes the ONNX files out of `files`, and reads them. Whatever is wrong with one, the error is of kind
/// `bad_file`. `strategy` is the command's `--strategy`, which a network refuses.
std::vector<Model> take_models(std::vector<std::string>& files, const ModelOptions& options,
                               const std::string& strategy);

/// Compiles on `jobs` threads (0: one a core).
NetworkPlan plan_model(const Runtime& runtime, const Model& model, unsigned jobs);

/// As `"stem", "stem.bn", ... 7 more ..., "stem.relu"`.
std::string nodes_text(const NetworkLaunch& launch);

}  // namespace kstamp::cli
