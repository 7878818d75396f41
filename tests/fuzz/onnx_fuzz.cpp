// A libFuzzer target for the reader and translator of ONNX models.
#include <cstdint>

#include "tests/onnx/properties.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  kstamp::test::model_is_taken({reinterpret_cast<const char*>(data), size});
  return 0;
}
