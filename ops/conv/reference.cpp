#include "ops/conv/reference.hpp"

#include <algorithm>
#include <cstring>

#include "base/text.hpp"
#include "plan/epilogue.hpp"
#include "templates/conv/reference_params.cuh"
#include "templates/expression/reference_params.cuh"

namespace kstamp::detail::conv {
namespace {

static_assert(ReferenceEpilogue::max_steps == max_epilogue_steps);
static_assert(ReferenceEpilogue::max_operands == max_epilogue_operands);

ConvReference reference_params(const Geometry& g, Layout layout, Math math) {
  ConvReference r{};
  std::copy(g.weight.stride.begin(), g.weight.stride.end(), r.weight_strides);
  r.has_bias = g.operands.empty() ? 0 : 1;
  r.bias_stride = g.operands.empty() ? 0 : g.operands[0].stride[channel_axis];
  r.in_channels = static_cast<int>(g.in_channels);
  r.out_channels = static_cast<int>(g.out_channels);
  r.groups = static_cast<int>(g.groups);
  for (std::size_t axis = 0; axis < 3; ++axis) {
    r.kernel[axis] = static_cast<int>(g.kernel[axis]);
    r.stride[axis] = static_cast<int>(g.stride[axis]);
    r.padding[axis] = static_cast<int>(g.padding[axis]);
    r.dilation[axis] = static_cast<int>(g.dilation[axis]);
  }
  r.dtype = static_cast<int>(g.dtype);
  r.output_dtype = static_cast<int>(g.output_dtype);
  r.channels_first = layout == Layout::channels_first ? 1 : 0;
  r.tf32 = math == Math::tf32 ? 1 : 0;
  return r;
}

/// The descriptor's own steps, and not the expression that the strategies make of them. Adds the code of each
/// `expr` to `constants`.
ReferenceEpilogue reference_epilogue(const ConvDescriptor& d, const Geometry& g,
                                     std::vector<jit::Constant>& constants) {
  ReferenceEpilogue e{};
  for (std::size_t i = 0; i < g.operands.size(); ++i) {
    const ExpressionOperand& tensor = g.epilogue.operands()[i];
    e.operands[e.operand_count++] = {static_cast<int>(tensor.dtype),
                                     static_cast<int>(g.epilogue.first_word(i)),
                                     tensor.is_pixel_operand() ? -1 : g.operands[i].stride[channel_axis]};
  }
  const Epilogue epilogue(d.epilogue, d.operands, d.dtype);
  std::vector<std::string> codes;
  for (std::size_t i = 0; i < d.epilogue.size(); ++i) {
    const EpilogueStep& given = d.epilogue[i];
    ReferenceEpilogue::Step& step = e.steps[e.step_count++];
    std::memcpy(&step.tag, given.name.data(), std::min(given.name.size(), sizeof step.tag));
    std::ranges::copy(given.constants, step.constants);
    std::vector<std::string> arguments{text("EXPRESSION_{}", codes.size())};
    for (std::size_t j = 0; j < epilogue.read_by(i).size(); ++j) {
      const std::size_t operand = g.epilogue.operand(epilogue.read_by(i)[j]) - 1;
      step.operand_mask |= 1U << operand;
      if (j < std::size(step.operands)) step.operands[j] = static_cast<unsigned char>(operand);
      arguments.push_back(std::to_string(operand));
    }
    if (given.name != expr_step) continue;
    constants.push_back({arguments[0], jit::Expression{given.expression, epilogue.read_by(i)}});
    codes.push_back(text("UserCode<{}>", join(arguments)));
  }
  codes.insert(codes.begin(), type_of(codes.empty() ? DType::f32 : accumulator_of(d.dtype)).text);
  constants.push_back({"EXPRESSIONS", jit::TypeName{text("UserCodes<{}>", join(codes))}});
  return e;
}

}  // namespace

Launch reference_launch(jit::KernelSpec kernel, const Geometry& geometry, Layout layout, Math math,
                        std::function<i64(const ConvParams&)> work_items) {
  static constexpr i64 threads = 128;
  static constexpr i64 most_blocks = 1 << 16;
  return {std::move(kernel),
          {.block = {threads}},
          [&geometry, rest = reference_params(geometry, layout, math), items = std::move(work_items)](
              const Call& call, Binding& binding) {
            const ConvParams params = geometry.params(call);
            binding.set_grid(std::min(ceil_div(items(params), threads), most_blocks));
            binding.pass(params);
            binding.pass(rest);
          }};
}

Launch forward_reference(const ConvDescriptor& descriptor, const Geometry& geometry,
                         const PrecisionGuarantee& precision) {
  jit::KernelSpec kernel{jit::Template::builtin("conv/reference.cu"), "conv_reference", {}};
  const ReferenceEpilogue epilogue = reference_epilogue(descriptor, geometry, kernel.constants);
  Launch launch = reference_launch(
      std::move(kernel), geometry, descriptor.layout, precision.math,
      [channels = geometry.out_channels](const ConvParams& params) { return pixels_of(params) * channels; });
  launch.bind = [bind = std::move(launch.bind), epilogue](const Call& call, Binding& binding) {
    bind(call, binding);
    binding.pass(epilogue);
  };
  return launch;
}

}  // namespace kstamp::detail::conv
