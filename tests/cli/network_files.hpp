// Small ONNX models and .npy files, for the tests of the command and of the C interface.
#pragma once

#include "base/text.hpp"
#include "tests/onnx/writer.hpp"

namespace kstamp::test {

/// `x` is `[batch, 2, 1, width]`. `mixed` is a 1x1 convolution of it by {{1, 2}, {3, 4}} with the bias {0,
/// -20}, and the output, called `result`, is the ReLU of that.
inline std::string conv_relu_model(const std::string& result = "y") {
  return onnx::model(onnx::input("x", {"batch", "2", "1", "width"}) + onnx::floats("w", {2, 2, 1, 1}) +
                     onnx::floats("b", {2}, {0, -20}) + onnx::node("Conv", {"x", "w", "b"}, {"mixed"}) +
                     onnx::node("Relu", {"mixed"}, {result}) + onnx::output(result));
}

/// A file of format version 1, or of `version`, with this header.
inline std::string npy_file(std::string header, std::string_view data, char version = 1) {
  header += '\n';
  std::string length = onnx::raw(std::vector{static_cast<std::uint32_t>(header.size())});
  length.resize(version == 1 ? 2 : 4);
  return "\x93NUMPY" + std::string{version, 0} + length + header + std::string(data);
}

inline std::string npy_header(std::string_view type, std::string_view shape, bool is_fortran_order = false) {
  return text("{{'descr': '{}', 'fortran_order': {}, 'shape': ({}), }}", type,
              is_fortran_order ? "True" : "False", shape);
}

}  // namespace kstamp::test
