// Every driver function that the mock does not model exists, and fails.
#include "jit/driver.hpp"

namespace kstamp::jit::cu {

#define KSTAMP_UNSUPPORTED(NAME, ...) \
  extern "C" [[gnu::weak]] Result NAME(__VA_ARGS__) { return not_supported; }
KSTAMP_DRIVER_FUNCTIONS(KSTAMP_UNSUPPORTED)

}  // namespace kstamp::jit::cu
