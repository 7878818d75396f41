// The pointwise op.
#include <algorithm>

#include "ops/pointwise/strategies.hpp"
#include "plan/access.hpp"
#include "plan/op.hpp"

namespace kstamp {
namespace detail {
namespace pointwise {
namespace {

static_assert(pointwise_max_rank == Dims::max_rank && pointwise_max_inputs == 1 + max_epilogue_operands);

constexpr std::size_t input_slot = 0;

std::vector<Axis> with_batch(const Dims& shape) {
  std::vector<Axis> axes;
  for (const i64 extent : shape) axes.push_back(axes.empty() ? sized(0) : fixed(extent));
  return axes;
}

class PointwiseOp final : public Op {
 public:
  explicit PointwiseOp(const PointwiseDescriptor& descriptor)
      : Op(descriptor.strategy, descriptor.tile),
        d_(normalised(descriptor)),
        epilogue_(d_.epilogue, d_.operands, is_integer(d_.dtype) ? output_dtype() : d_.dtype) {
    const std::size_t channel_axis = d_.shape.size() - 1;
    signature_.add_size({"shape", d_.shape[0], input_slot, 0});
    signature_.add("input", Signature::input, d_.dtype, with_batch(d_.input.empty() ? d_.shape : d_.input));
    output_slot_ =
        add_result_slots(signature_, epilogue_, output_dtype(), with_batch(d_.shape), channel_axis);
    signature_.finish(d_.tensors);
    operands_ = OperandViews(signature_, epilogue_.expression(), output_slot_, channel_axis);
    nest_ = make_nest(d_, signature_, output_slot_, epilogue_.expression(), operands_);
  }

  std::string_view name() const override { return "pointwise"; }

  Sku sku() const override {
    return {.category = "pointwise",
            .op = "pointwise",
            .dtype = d_.dtype,
            .epilogue = epilogue_sku(d_.epilogue, d_.output_dtype)};
  }

  void write(Fields& fields) const override {
    PointwiseDescriptor copy = d_;
    list_fields(fields, copy);
  }

  void check_call(const Call& call) const override {
    check_operands_in_place(signature_, nest_.epilogue, output_slot_, call);
    if (call.data[input_slot] != call.data[output_slot_]) return;
    const auto is_alike = [](const NestAxis& axis) {
      return !axis.map && axis.strides[input_tensor] == axis.strides[output_tensor];
    };
    if (d_.output_dtype || nest_.tensors[input_tensor].start != 0 ||
        !std::ranges::all_of(nest_.axes, is_alike)) {
      fail(ErrorKind::invalid_problem,
           "output is the same memory as input, so it must have the same type, shape and strides, and each "
           "element must stay in its place");
    }
  }

  std::vector<std::unique_ptr<Strategy>> strategies(const Target& target) const override {
    std::vector<std::unique_ptr<Strategy>> all;
    all.push_back(make_transpose(nest_, target));
    all.push_back(make_direct(nest_, target));
    all.push_back(make_general(nest_, target));
    return all;
  }

  Work work() const override {
    return {real(element_count(d_.shape)) * static_cast<double>(d_.epilogue.size()), nest_.bytes()};
  }

  /// Inputs spread over [-4, 4], so that every bend of an activation is met.
  Sample sample(std::size_t slot, const Sizes& /*sizes*/, std::uint64_t /*seed*/) const override {
    return slot == input_slot ? Sample{-4, 4} : Sample{};
  }

  Launch reference(const PrecisionGuarantee& /*precision*/) const override {
    jit::KernelSpec kernel{jit::Template::builtin("pointwise/reference.cu"), "pointwise_reference", {}};
    const ReferenceEpilogue steps =
        reference_epilogue(d_.epilogue, epilogue_, nest_.accumulator(), kernel.constants);
    return {std::move(kernel), {.block = {loop_threads}}, [this, steps](const Call& call, Binding& binding) {
              bind_reference(call, binding);
              binding.pass(steps);
              binding.pass(operands_.for_reference(call));
            }};
  }

 private:
  DType output_dtype() const { return d_.output_dtype.value_or(d_.dtype); }

  void bind_reference(const Call& call, Binding& binding) const {
    constexpr i64 most_blocks = 1 << 16;
    const Dims shape = signature_.shape(output_slot_, call.sizes);
    PointwiseLoops loops{.rank = static_cast<int>(shape.size()),
                         .border = static_cast<int>(d_.border),
                         .mapped = ~0U,
                         .fill = d_.fill,
                         .count = element_count(shape),
                         .extents = {},
                         .maps = {}};
    PointwiseReference rest{{call.data[input_slot], {}},
                            call.data[output_slot_],
                            static_cast<unsigned char>(d_.dtype),
                            static_cast<unsigned char>(output_dtype())};
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      loops.extents[axis] = shape[axis];
      loops.maps[axis] = index_map(d_, axis);
      rest.input.strides[axis] = signature_.slot(input_slot).argument.strides[axis];
    }
    binding.set_grid(std::min(ceil_div(loops.count, i64{loop_threads} * 4), most_blocks));
    binding.pass(loops);
    binding.pass(rest);
  }

  PointwiseDescriptor d_;
  Epilogue epilogue_;
  std::size_t output_slot_ = 0;
  OperandViews operands_;
  Nest nest_;
};

}  // namespace
}  // namespace pointwise

Problem read_pointwise(Fields& fields, const std::function<void()>& done) {
  return read_descriptor<PointwiseDescriptor, pointwise::list_fields>(fields, done);
}

}  // namespace detail

PointwiseDescriptor::operator Problem() const {
  return detail::Access::problem(std::make_shared<detail::pointwise::PointwiseOp>(*this));
}

}  // namespace kstamp
