// `kstamp show` for an ONNX file: its launches, its tensors and its memory.
#pragma once

#include "cli/models.hpp"
#include "cli/report.hpp"

namespace kstamp::cli {

/// Tells why the network has no plan, if it has none.
Exit show_network(const Runtime& runtime, const Model& model);

}  // namespace kstamp::cli
