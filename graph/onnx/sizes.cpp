#include "graph/onnx/sizes.hpp"

#include <set>

#include "base/json.hpp"
#include "base/printable.hpp"
#include "base/text.hpp"

namespace kstamp::graph::onnx {
namespace {

/// The most sizes that a message names.
constexpr std::size_t listed_sizes = 16;

/// Axes past these are never asked for, since such an input is refused.
std::size_t named_axes(const ValueInfoProto& input) {
  return input.shape && input.shape->size() <= Dims::max_rank ? input.shape->size() : 0;
}

std::string symbol_of(const ValueInfoProto& input, std::size_t axis) {
  const std::string_view symbol = (*input.shape)[axis].symbol;
  return symbol.empty() || symbol == "?" ? text("{}.{}", input.name, axis) : std::string(symbol);
}

void check_given(const std::set<std::string>& symbols, const Sizes& sizes) {
  for (const auto& [name, value] : sizes) {
    if (!symbols.contains(name)) {
      std::vector<std::string> shown;
      for (const std::string& symbol : symbols) {
        if (shown.size() < listed_sizes) shown.push_back(printable(symbol));
      }
      fail(ErrorKind::invalid_problem, "it has no symbolic size {}. {}", json::excerpt(name),
           shown.empty() ? "Its inputs have fixed shapes: export it with dynamic ones to set them."
                         : suggest(name, shown));
    }
    if (value < 1 || value > max_int32)
      fail(ErrorKind::invalid_problem, "the size {} is {}, but must be from 1 to {}", json::excerpt(name),
           value, max_int32);
  }
}

const ValueInfoProto& input_named(const std::vector<const ValueInfoProto*>& needed, const std::string& name) {
  if (name.empty() && needed.size() == 1) return *needed[0];
  std::vector<std::string> shown;
  for (const ValueInfoProto* input : needed) {
    if (input->name == name) return *input;
    if (shown.size() < listed_sizes) shown.push_back(printable(input->name));
  }
  if (needed.empty()) fail(ErrorKind::invalid_problem, "its outputs depend on no input");
  if (name.empty())
    fail(ErrorKind::invalid_problem, "it has {} inputs, so name the one that is given: {}", needed.size(),
         join(shown));
  fail(ErrorKind::invalid_problem, "it reads no input {}. {}", json::excerpt(name), suggest(name, shown));
}

/// Adds the symbolic sizes that an input's whole shape gives, and checks the rest of that shape.
void take_sizes(const ValueInfoProto& input, const Dims& shape, Sizes& sizes) {
  if (!input.shape) return;
  if (shape.size() != input.shape->size()) {
    fail(ErrorKind::invalid_problem, "the input {} has {} axes, but is given the shape {}",
         json::excerpt(input.name), input.shape->size(), to_string(shape));
  }
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const std::optional<i64> fixed = (*input.shape)[axis].value;
    const i64 wanted = fixed ? *fixed : sizes.emplace(symbol_of(input, axis), shape[axis]).first->second;
    if (wanted == shape[axis]) continue;
    fail(ErrorKind::invalid_problem, "the input {} is given the shape {}, but its axis {}{} must be {}",
         json::excerpt(input.name), to_string(shape), axis,
         fixed ? "" : text(", the size {},", json::excerpt(symbol_of(input, axis))), wanted);
  }
}

}  // namespace

std::vector<std::vector<i64>> input_shapes(const GraphProto& graph,
                                           const std::vector<const ValueInfoProto*>& needed,
                                           const OnnxOptions& options) {
  Sizes sizes = options.sizes;
  for (const auto& [name, shape] : options.shapes) take_sizes(input_named(needed, name), shape, sizes);
  std::set<std::string> symbols;
  Sizes values = sizes;
  for (const ValueInfoProto& input : graph.inputs) {
    for (std::size_t axis = 0; axis < named_axes(input); ++axis) {
      if ((*input.shape)[axis].value) continue;
      symbols.insert(symbol_of(input, axis));
      if (axis == 0) values.emplace(symbol_of(input, axis), 1);
    }
  }
  check_given(symbols, sizes);

  std::vector<std::vector<i64>> shapes;
  std::vector<std::string> missing, flags;
  for (const ValueInfoProto* input : needed) {
    std::vector<i64>& shape = shapes.emplace_back(input->shape ? input->shape->size() : 0, 1);
    for (std::size_t axis = 0; axis < named_axes(*input); ++axis) {
      if (const std::optional<i64> fixed = (*input->shape)[axis].value) {
        shape[axis] = *fixed;
        continue;
      }
      const auto [entry, is_missing] = values.emplace(symbol_of(*input, axis), 1);
      shape[axis] = entry->second;
      if (!is_missing || missing.size() == listed_sizes) continue;
      missing.push_back(
          text("{} (axis {} of {})", json::excerpt(entry->first), axis, json::excerpt(input->name)));
      flags.push_back(text("--size {}=VALUE", printable(entry->first)));
    }
  }
  if (missing.empty()) return shapes;
  const bool is_one = missing.size() == 1;
  fail(ErrorKind::invalid_problem, "the {} {} {} not set. Set {} with {}, or in OnnxOptions::sizes.",
       is_one ? "size" : "sizes", join(missing), is_one ? "is" : "are", is_one ? "it" : "them",
       join(flags, " "));
}

}  // namespace kstamp::graph::onnx
