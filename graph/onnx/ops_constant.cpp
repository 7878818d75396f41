// Operators that make constants and shapes, and those on sequences. None of them launches a kernel.
#include <cmath>

#include "graph/onnx/limits.hpp"
#include "graph/onnx/operators.hpp"

namespace kstamp::graph::onnx {
namespace {

Value constant_op(Call& call) {
  expect(call.attributes.size() == 1, "it has {} attributes, but needs one value", call.attributes.size());
  return call.constant(call.attributes[0]);
}

Value constant_of_shape_op(Call& call) {
  const AttributeProto* given = call.find("value");
  const Value value =
      given != nullptr ? call.constant(*given) : Builder::constant(Type::f32, {}, Numbers{{0}});
  expect(value->count() == 1, "its value is {}, but must be one number", to_string(value->shape));
  bool to_batch = true;
  const Dims shape = dims_of(call.read_shape(0, "shape", to_batch));
  return call.builder.expand(call.builder.reshape(value, {}), shape, to_batch);
}

Value shape_op(Call& call) {
  const Numbers extents = call.builder.extents(call.in(0));
  const i64 rank = std::ssize(extents);
  const auto bound = [&](i64 axis) { return std::clamp<i64>(axis < 0 ? axis + rank : axis, 0, rank); };
  const i64 start = bound(call.integer("start", 0)), end = std::max(start, bound(call.integer("end", rank)));
  return Builder::constant(Type::i64, {end - start}, Numbers(extents.begin() + start, extents.begin() + end));
}

Value size_op(Call& call) {
  const Numbers extents = call.builder.extents(call.in(0));
  const Number size{static_cast<Real>(call.in(0)->count()),
                    extents.empty() ? BatchUse::none : extents[0].batch};
  return Builder::constant(Type::i64, {}, Numbers{size});
}

Value range_op(Call& call) {
  call.same_types();
  const auto read = [&](std::size_t index, std::string_view role) {
    const Numbers numbers = call.builder.read(call.in(index), role);
    expect(numbers.size() == 1, "its {} must be one number", role);
    call.builder.depend_on(numbers[0]);
    return numbers[0].value;
  };
  const Real start = read(0, "start"), limit = read(1, "limit"), delta = read(2, "delta");
  const Type type = call.in(0)->type;
  // The count is worked out in f64, as NumPy and ONNX Runtime do.
  const double steps = std::ceil(static_cast<double>(limit - start) / static_cast<double>(delta));
  expect(std::isfinite(steps), "its delta is 0, or a bound is not finite");
  if (steps > max_host_elements)
    refuse("it computes {} elements on the host, but the limit is {}", steps, max_host_elements);
  const auto count = static_cast<i64>(std::max(steps, 0.0));
  call.builder.spend(count);
  Numbers numbers;
  for (i64 i = 0; i < count; ++i) numbers.push_back({round_to(type, start + static_cast<Real>(i) * delta)});
  return Builder::constant(type, {count}, std::move(numbers));
}

const Values& items_of(const Call& call) {
  expect(call.has(0) && call.inputs[0]->items, "its first input must be a sequence");
  return *call.inputs[0]->items;
}

Value counted_sequence(const Call& call, Values items) {
  if (std::ssize(items) > max_sequence_length)
    refuse("its sequence has {} tensors, but the limit is {}", items.size(), max_sequence_length);
  call.builder.spend(std::ssize(items));
  return Builder::sequence(std::move(items));
}

/// A place from 0 to `last` in the sequence, which is `last` where the input is left out.
i64 position_in(const Call& call, std::size_t index, i64 last) {
  const i64 length = std::ssize(items_of(call));
  const List given = call.has(index) ? call.read_integers(index, "position") : List{last};
  expect(given.size() == 1, "its position must be one number");
  expect(given[0] >= -length && given[0] <= last && last >= 0, "a sequence of {} tensors has no position {}",
         length, given[0]);
  return given[0] < 0 ? given[0] + length : given[0];
}

Value sequence_empty_op(Call& /*call*/) { return Builder::sequence({}); }

Value sequence_construct_op(Call& call) {
  Values items;
  for (std::size_t i = 0; i < call.inputs.size(); ++i) items.push_back(call.in(i));
  return counted_sequence(call, std::move(items));
}

Value sequence_at_op(Call& call) {
  const Values& items = items_of(call);
  expect(call.has(1), "its position is missing");
  return items[static_cast<std::size_t>(position_in(call, 1, std::ssize(items) - 1))];
}

Value sequence_length_op(Call& call) {
  return Builder::constant(Type::i64, {}, Numbers{{static_cast<Real>(items_of(call).size())}});
}

Value sequence_insert_op(Call& call) {
  Values items = items_of(call);
  items.insert(items.begin() + position_in(call, 2, std::ssize(items)), call.in(1));
  return counted_sequence(call, std::move(items));
}

Value sequence_erase_op(Call& call) {
  Values items = items_of(call);
  items.erase(items.begin() + position_in(call, 1, std::ssize(items) - 1));
  return counted_sequence(call, std::move(items));
}

Value split_to_sequence_op(Call& call) {
  const Value& x = call.in(0);
  const i64 axis = axis_in(call.integer("axis", 0), x->rank()), extent = x->extent(axis);
  List sizes = call.has(1) ? call.read_integers(1, "split") : List{1};
  if (!call.has(1) || call.in(1)->rank() == 0) {
    const i64 size = sizes[0];
    expect(size > 0, "its split is {}, but must be positive", size);
    sizes.clear();
    for (i64 rest = extent; rest > 0 && std::ssize(sizes) <= max_sequence_length; rest -= size)
      sizes.push_back(std::min(size, rest));
  }
  if (std::ssize(sizes) > max_sequence_length)
    refuse("its sequence has more than {} tensors, which is the limit", max_sequence_length);
  Values items = split_along(call.builder, x, axis, sizes);
  if (!call.has(1) && !call.flag("keepdims", true)) {
    for (Value& item : items) item = call.builder.reshape(item, without_axes(item->shape, {axis}));
  }
  return counted_sequence(call, std::move(items));
}

Value concat_from_sequence_op(Call& call) {
  Values items = items_of(call);
  expect(!items.empty(), "its sequence is empty");
  call.builder.spend(std::ssize(items));
  if (call.flag("new_axis")) {
    for (Value& item : items)
      item = call.builder.reshape(item, with_new_axes(item->shape, {call.integer("axis")}));
  }
  return call.builder.concat(items, axis_in(call.integer("axis"), items[0]->rank()));
}

constexpr Operator constant_table[] = {
    {"ConcatFromSequence", 1, "axis new_axis", concat_from_sequence_op},
    {"Constant", 0, "value value_float value_floats value_int value_ints", constant_op},
    {"ConstantOfShape", 1, "value", constant_of_shape_op},
    {"Range", 3, "stash_type=1", range_op},
    {"SequenceAt", 2, "", sequence_at_op},
    {"SequenceConstruct", any_number, "", sequence_construct_op},
    {"SequenceEmpty", 0, "dtype", sequence_empty_op},
    {"SequenceErase", 2, "", sequence_erase_op},
    {"SequenceInsert", 3, "", sequence_insert_op},
    {"SequenceLength", 1, "", sequence_length_op},
    {"Shape", 1, "start end", shape_op},
    {"Size", 1, "", size_op},
    {"SplitToSequence", 2, "axis keepdims", split_to_sequence_op},
};

}  // namespace

std::span<const Operator> constant_operators() { return constant_table; }

}  // namespace kstamp::graph::onnx
