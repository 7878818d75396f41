// A network's options and a node's attributes as JSON objects, which is how C and Python pass them.
#pragma once

#include <string_view>

#include "kstamp/network_plan.hpp"

namespace kstamp::detail {

/// `{"sizes": {"batch": 8}, "outputs": ["features"], "shapes": {"image": [8, 3, 64, 64]}}`
OnnxOptions read_onnx_options(std::string_view json);

/// `{"dtype": "f16", "math": "tf32", "channels_last": true, "tensors": {"image": {"align": 2}}}`
NetworkOptions read_network_options(std::string_view json);

/// `{"strides": [2, 2], "alpha": 0.1, "mode": "linear"}`. A number with a point or an exponent is a float.
Attributes read_attributes(std::string_view json);

}  // namespace kstamp::detail
