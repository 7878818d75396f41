// NumPy's .npy files.
#pragma once

#include <string>

#include "kstamp/network_plan.hpp"

namespace kstamp::detail {

/// Reads versions 1 to 3, in either byte order and in C or Fortran order. Booleans and narrow integers widen
/// to i32, and u32 to i64. Throws `bad_file`, with the path and the cause.
HostTensor read_npy(const std::string& path);

/// The file appears whole or not at all. NumPy has no bf16, so that is written as f32.
void write_npy(const std::string& path, const HostTensor& tensor);

}  // namespace kstamp::detail
