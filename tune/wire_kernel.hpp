// Templates and kernels as they travel to a child process. Both ends are of one build, so this is no stored
// format.
#pragma once

#include "base/json.hpp"
#include "jit/cuda_version.hpp"
#include "jit/stamp.hpp"

namespace kstamp::tuning {

json::Value write_template(const jit::Template& source);
std::shared_ptr<const jit::Template> read_template(const json::Value& value);

json::Value write_spec(const jit::KernelSpec& spec);
jit::KernelSpec read_spec(const json::Value& value);

json::Value write_needs(const jit::CompilerNeeds& needs);
jit::CompilerNeeds read_needs(const json::Value& value);

}  // namespace kstamp::tuning
