// The files of `kstamp run --input` and `--save`.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "kstamp/network_plan.hpp"

namespace kstamp::cli {

/// Paths by the name of an input or output.
using TensorPaths = std::map<std::string, std::string>;

/// Reads each `NAME=FILE` or `FILE`. The second has the empty name, which stands for the only input.
TensorPaths parse_input_paths(const std::vector<std::string>& given);

/// A distinct path in `folder` for each output. A file's name keeps only the letters, digits, `.`, `-` and
/// `_` of the output's, and distinct means in any letter case.
TensorPaths output_paths(const std::string& folder, const std::vector<Argument>& arguments);

/// Makes the folder, and throws `bad_file` if an output cannot be written there or would overwrite an input.
void check_output_paths(const std::string& folder, const TensorPaths& outputs, const TensorPaths& inputs);

}  // namespace kstamp::cli
