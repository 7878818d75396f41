// Machine code as text, from the CUDA toolkit's disassembler.
#pragma once

#include <string>
#include <string_view>

namespace kstamp::cli {

/// Runs the `nvdisasm` on the PATH. Throws `unsupported` where there is none, or where it fails.
std::string disassemble(std::string_view cubin);

}  // namespace kstamp::cli
