// The versions of NVRTC that tests compile with.
#pragma once

#include <vector>

#include "jit/nvrtc.hpp"

namespace kstamp::test {

/// The copies that KSTAMP_TEST_NVRTC lists, with colons between; if it is not set, the one that kstamp finds.
/// Throws `no_compiler` for a copy that is missing.
std::vector<const jit::Nvrtc*> compilers();

}  // namespace kstamp::test
