// The files of a model. Each is read whole into one buffer, which its weights then point into.
#pragma once

#include <map>
#include <string>

#include "graph/onnx/model.hpp"

namespace kstamp::graph::onnx {

/// Throws `bad_file`, or `unsupported` past the limit. The message does not name the file.
Bytes read_model_file(const std::string& path);

/// The files beside a model that hold its large tensors. One is read when a tensor first needs it.
class ExternalFiles {
 public:
  explicit ExternalFiles(std::string model_path) : model_path_(std::move(model_path)) {}

  /// Throws `bad_file` where the data is missing, or is not inside the model's folder.
  Bytes data_of(const TensorProto& tensor);

 private:
  const Bytes& file_at(std::string_view location);

  std::string model_path_;
  std::map<std::string, Bytes> files_;  ///< By their paths, with links followed.
  i64 bytes_read_ = 0;
};

}  // namespace kstamp::graph::onnx
