#include "ops/reduce/op.hpp"

#include <algorithm>
#include <bit>

#include "ops/reduce/strategies.hpp"

namespace kstamp::detail::reduce {
namespace {

constexpr std::size_t input_slot = 0;

OperandViews::View whole_view(const Signature& signature, std::size_t slot) {
  const Argument& argument = signature.slot(slot).argument;
  return {slot, argument.dtype, argument.align, argument.strides};
}

}  // namespace

ReductionOp::ReductionOp(Definition definition, const Pins& pins, const TensorLayouts& tensors)
    : Op(pins.strategy, pins.tile),
      definition_(std::move(definition)),
      epilogue_(definition_.epilogue, definition_.operands, definition_.dtype) {
  const Definition& d = definition_;
  if (d.output_dtype) check_mixed_dtype("output_dtype", *d.output_dtype, d.dtype);
  if (d.has_batch) signature_.add_size({d.layout ? "batch" : "shape", d.shape[0], input_slot, 0});
  std::vector<Axis> input;
  std::vector<Axis> output;
  for (std::size_t axis = 0; axis < d.shape.size(); ++axis) {
    input.push_back(axis == 0 && d.has_batch ? sized(0) : fixed(d.shape[axis]));
    output.push_back(d.is_elementwise() || d.window[axis] == 1 ? input.back() : fixed(1));
  }
  signature_.add("input", Signature::input, d.dtype, input);
  if (d.is_softmax()) {
    signature_.add("output", Signature::output, d.dtype, output);
  } else {
    output_slot_ =
        add_result_slots(signature_, epilogue_, d.output_dtype.value_or(d.dtype), output, d.channel_axis);
  }
  signature_.finish(tensors);

  operands_ = OperandViews(signature_, epilogue_.expression(), output_slot_, d.channel_axis);
  std::vector views{whole_view(signature_, input_slot), whole_view(signature_, output_slot_)};
  views.insert(views.end(), operands_.views().begin(), operands_.views().end());
  geometry_ = make_geometry(d, epilogue_.expression(), views);
}

std::optional<i64> ReductionOp::round_batch() const {
  if (geometry_.batch == 0 || is_power_of_two(geometry_.batch)) return std::nullopt;
  return static_cast<i64>(std::bit_ceil(static_cast<std::uint64_t>(geometry_.batch)));
}

Sku ReductionOp::sku() const {
  const Definition& d = definition_;
  return {.category = d.kind >= ReduceKind::norm ? "normalization" : "reduction",
          .op = std::string(d.op),
          .dtype = d.dtype,
          .layout = d.layout,
          .epilogue = epilogue_sku(d.epilogue, d.output_dtype)};
}

ProblemKey ReductionOp::key(const Pins& pins) const {
  // Of a `shape`, only the first extent is a size: a tile that suits one row length does not suit the next.
  ProblemKey key = Op::key(pins);
  for (; key.sizes.size() > 1; key.sizes.pop_back()) key.family += text(" {}", key.sizes.back());
  return key;
}

void ReductionOp::check_call(const Call& call) const {
  check_operands_in_place(signature_, epilogue_.expression(), output_slot_, call);
  if (call.data[input_slot] != call.data[output_slot_]) return;
  const Argument& input = signature_.slot(input_slot).argument;
  const Argument& output = signature_.slot(output_slot_).argument;
  if (input.shape != output.shape || input.strides != output.strides || input.dtype != output.dtype) {
    fail(ErrorKind::invalid_problem,
         "output is the same memory as input, so it must have the same type, shape and strides. But input is "
         "{} "
         "{} with strides {}, and output is {} {} with strides {}.",
         to_string(input.dtype), to_string(input.shape), to_string(input.strides), to_string(output.dtype),
         to_string(output.shape), to_string(output.strides));
  }
}

std::vector<std::unique_ptr<Strategy>> ReductionOp::strategies(const Target& target) const {
  return all_strategies(geometry_, target);
}

Work ReductionOp::work() const {
  Work work{real(element_count(definition_.shape)) * (definition_.is_elementwise() ? 5 : 1)};
  for (const Argument& argument : signature_.arguments())
    work.bytes += real(element_count(argument.shape) * static_cast<i64>(size_of(argument.dtype)));
  return work;
}

Sample ReductionOp::sample(std::size_t slot, const Sizes& /*sizes*/, std::uint64_t /*seed*/) const {
  if (slot != input_slot || definition_.kind == ReduceKind::sum) return {};
  // A mean that is not zero, so that a miscount of the elements shows.
  return definition_.is_softmax() ? Sample{-4, 4} : Sample{-1, 3};
}

Launch ReductionOp::reference(const PrecisionGuarantee& /*precision*/) const {
  const Definition& d = definition_;
  ReduceReference r{};
  for (std::size_t axis = 0; axis < ReduceReference::max_rank; ++axis) {
    const bool exists = axis < d.shape.size();
    r.shape[axis] = exists ? d.shape[axis] : 1;
    r.window[axis] = exists ? d.window[axis] : 1;
    r.input_strides[axis] = exists ? signature_.slot(input_slot).argument.strides[axis] : 0;
  }
  r.eps = d.eps;
  r.kind = d.kind;
  r.dtype = static_cast<int>(d.dtype);
  r.output_dtype = static_cast<int>(d.output_dtype.value_or(d.dtype));
  constexpr i64 elements_per_thread = 64;
  const i64 window = element_count(d.window);
  for (r.team = 1; r.team < reduce_reference_threads && r.team * elements_per_thread < window;) r.team *= 2;

  jit::KernelSpec kernel{jit::Template::builtin("reduce/reference.cu"), "reduce_reference", {}};
  const ReferenceEpilogue steps = reference_epilogue(d.epilogue, epilogue_, d.dtype, kernel.constants);
  return {std::move(kernel),
          {.block = {reduce_reference_threads}, .shared_bytes = reduce_reference_threads * sizeof(double)},
          [this, r, steps, window](const Call& call, Binding& binding) {
            constexpr i64 most_blocks = 1 << 16;
            const Dims shape = signature_.shape(input_slot, call.sizes);
            ReduceReference of_call = r;
            of_call.input = call.data[input_slot];
            of_call.expected = call.data[output_slot_];
            of_call.shape[0] = shape[0];
            binding.pass(of_call);
            binding.pass(steps);
            binding.pass(operands_.for_reference(call));
            const i64 teams = reduce_reference_threads / r.team;
            binding.set_grid(std::min(ceil_div(element_count(shape) / window, teams), most_blocks));
          }};
}

}  // namespace kstamp::detail::reduce
