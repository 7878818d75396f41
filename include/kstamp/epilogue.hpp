// The steps that a kernel applies to each result, in order and in the accumulator's type, before its one
// store. docs/conv.md is the reference.
#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kstamp/tensor.hpp"

namespace kstamp {

inline constexpr std::size_t max_epilogue_steps = 16;
inline constexpr std::size_t max_epilogue_operands = 16;

/// What a tensor has one value for. With N images and K channels, the shapes are `[1]`, `[K]`, `[N, K]` and
/// the output's own.
enum class Broadcast { scalar, channel, image_channel, element };

/// The broadcast and type of a tensor that an epilogue reads. A member that is left out keeps the default of
/// the step that reads the tensor. One that only an `expr` reads needs `per`.
struct EpilogueOperand {
  std::optional<Broadcast> per{};
  std::optional<DType> dtype{};

  friend bool operator==(const EpilogueOperand&, const EpilogueOperand&) = default;
};

/// By tensor name: `{{"gamma", {.per = Broadcast::channel}}}`.
using EpilogueOperands = std::map<std::string, EpilogueOperand>;

struct EpilogueStep {
  std::string name{};               ///< As in a workload row: `relu`.
  std::vector<double> constants{};  ///< The slope of `leaky_relu`, the bounds of `clamp`, or an `eps`.
  std::string tensor{};             ///< Renames the tensor of a step that reads one.
  std::string expression{};         ///< The code of `expr`.

  /// This step, reading another tensor than its default one: `residual.of("skip")`.
  EpilogueStep of(std::string tensor_name) const {
    return {name, constants, std::move(tensor_name), expression};
  }

  friend bool operator==(const EpilogueStep&, const EpilogueStep&) = default;
};

/// As `relu`, `leaky_relu(0.1)`, `residual(skip)` or `expr(x * x)`.
std::string to_string(const EpilogueStep& step);

inline const EpilogueStep bias{"bias"};
inline const EpilogueStep scale_shift{"scale_shift"};
inline const EpilogueStep residual{"residual"};
inline const EpilogueStep gate{"gate"};
inline const EpilogueStep prelu{"prelu"};
inline const EpilogueStep relu{"relu"};
inline const EpilogueStep relu6{"relu6"};
inline const EpilogueStep silu{"silu"};
inline const EpilogueStep gelu{"gelu"};
inline const EpilogueStep gelu_tanh{"gelu_tanh"};
inline const EpilogueStep sigmoid{"sigmoid"};
inline const EpilogueStep hardswish{"hardswish"};
inline const EpilogueStep mish{"mish"};

/// An inference batch-norm, of the tensors `gamma`, `beta`, `mean` and `variance`.
inline EpilogueStep batch_norm(double eps = 1e-5) { return {"batch_norm", {eps}}; }
inline EpilogueStep leaky_relu(double slope = 0.01) { return {"leaky_relu", {slope}}; }
inline EpilogueStep clamp(double low, double high) { return {"clamp", {low, high}}; }

/// The caller's own CUDA expression in `x` and the epilogue's tensors. It is compiled as code, so take it
/// only from a source you trust.
inline EpilogueStep expr(std::string expression) {
  return {.name = "expr", .expression = std::move(expression)};
}

/// The operands of the `scale_shift` step, in host memory.
template <class T>
struct ScaleShift {
  std::vector<T> scale{};
  std::vector<T> shift{};
};

/// Inference batch-norm as `scale = gamma / sqrt(variance + eps)` and `shift = beta - scale * mean`, worked
/// out in f64 and rounded once. Throws `Error` if the lengths differ or `variance + eps` is not positive.
ScaleShift<float> fold_batch_norm(std::span<const float> gamma, std::span<const float> beta,
                                  std::span<const float> mean, std::span<const float> variance,
                                  double eps = 1e-5);
ScaleShift<double> fold_batch_norm(std::span<const double> gamma, std::span<const double> beta,
                                   std::span<const double> mean, std::span<const double> variance,
                                   double eps = 1e-5);

}  // namespace kstamp
