// Where a value lives: on the host, in the graph, or in both.
#include "graph/onnx/builder.hpp"

#include "base/printable.hpp"
#include "graph/onnx/limits.hpp"

namespace kstamp::graph::onnx {
namespace {

/// Values of this size may be shapes, scales or pads, so they are always known on the host if they can be.
constexpr i64 shape_like_elements = 16;
/// A value that comes from more weights than this is no shape.
constexpr std::size_t shape_like_weights = 8;
/// Floats beyond this are left to the GPU.
constexpr i64 folded_float_elements = 4096;

Value share(ValueState state) { return std::make_shared<const ValueState>(std::move(state)); }

bool kernels_compute(Type type) { return is_kernel_float(type) || type == Type::boolean; }

std::shared_ptr<const std::byte> encoded(Type type, const Numbers& numbers) {
  const std::size_t width = width_of(type);
  const auto bytes = std::make_shared<std::vector<std::byte>>(numbers.size() * width);
  for (std::size_t i = 0; i < numbers.size(); ++i)
    store_element(type, numbers[i].value, &(*bytes)[i * width]);
  return {bytes, bytes->data()};
}

/// The type of a value's node.
DType stored_dtype(Type type) {
  if (type == Type::boolean) return DType::f32;
  if (const std::optional<DType> dtype = dtype_of(type)) return *dtype;
  refuse("it computes in {}, but kernels compute in floats", name_of(type));
}

}  // namespace

void Builder::set_name(std::string_view name) { name_ = shortened(name, 256); }

void Builder::atomically(const std::function<void()>& change) {
  const std::size_t nodes = graph_.size(), compiled = graph_.compiled_weights.size(), placed = placed_.size();
  const std::size_t measured = graph_.measured.size();
  const bool read_batch = graph_.reads_batch.has_value();
  const i64 batch = batch_, work = work_;
  try {
    change();
  } catch (...) {
    graph_.truncate(nodes);
    graph_.measured.resize(measured);
    for (auto& names = graph_.compiled_weights; names.size() > compiled; names.pop_back())
      compiled_.erase(names.back());
    for (; placed_.size() > placed; placed_.pop_back()) placed_.back()->node.reset();
    if (!read_batch) graph_.reads_batch.reset();
    batch_ = batch;
    work_ = work;
    throw;
  }
}

void Builder::spend(i64 work) {
  work_ += work;
  if (work_ > max_host_work)
    refuse("the network's constants take more than {} steps on the host, which is the limit", max_host_work);
}

bool Builder::is_exhausted() const { return work_ > max_host_work || std::ssize(graph_) >= max_graph_nodes; }

Value Builder::input(std::string_view name, Type type, const Dims& shape) {
  if (!dtype_of(type) || type == Type::f64)
    refuse("it is {}, but an input must be f16, bf16, f32, i32 or i64", name_of(type));
  const Id node = add_node(Input{*dtype_of(type), shape}, {}, name);
  if (batch_ == 0) batch_ = shape.empty() ? 1 : shape[0];
  return share({.type = type, .shape = shape, .node = node, .follows_batch = true});
}

Value Builder::weight(std::string_view name, Type type, const Dims& shape,
                      std::shared_ptr<const std::byte> bytes) {
  ValueState state = *constant(type, shape, std::move(bytes));
  if (is_kernel_float(type) && !shape.empty() && state.count() > 0) {
    state.weights.push_back(std::make_shared<const std::string>(name));
  } else {
    compile_in(std::string(name));
  }
  return share(std::move(state));
}

Value Builder::constant(Type type, const Dims& shape, std::shared_ptr<const std::byte> bytes) {
  check_supported(type);
  if (count_of(shape) == 0) return constant(type, shape, Numbers{});
  return share({.type = type, .shape = shape, .bytes = std::move(bytes)});
}

Value Builder::constant(Type type, const Dims& shape, Numbers numbers) {
  return share(
      {.type = type, .shape = shape, .numbers = std::make_shared<const Numbers>(std::move(numbers))});
}

Value Builder::sequence(Values items) { return share({.items = std::move(items)}); }

void Builder::output(std::string_view name, const Value& value) {
  expect(!output_names_.contains(name), "it is an output already");
  if (value->items) refuse("it is a sequence, but an output must be a tensor");
  if (!is_kernel_float(value->type))
    refuse("it is {}, but an output must be f16, bf16 or f32", name_of(value->type));
  set_name(name);
  graph_.outputs.push_back({std::string(name), node_of(value)});
  output_names_.emplace(name);
}

void Builder::compile_in(const std::string& weight) {
  if (compiled_.insert(weight).second) graph_.compiled_weights.push_back(weight);
}

Numbers Builder::elements(const Value& value) {
  const i64 count = value->count();
  if (count > max_host_elements)
    refuse("it reads {} elements on the host, but the limit is {}", count, max_host_elements);
  if (count > shape_like_elements) spend(count);
  if (value->numbers) return *value->numbers;
  Numbers numbers(static_cast<std::size_t>(count));
  const std::size_t width = width_of(value->type);
  for (std::size_t i = 0; i < numbers.size(); ++i)
    numbers[i].value = load_element(value->type, value->bytes.get() + i * width);
  return numbers;
}

Numbers Builder::read(const Value& value, std::string_view role) {
  if (!value->is_known()) refuse("its {} must be constant, or computed from shapes alone", role);
  for (const auto& weight : value->weights) compile_in(*weight);
  return elements(value);
}

void Builder::depend_on(const Number& number) {
  if (number.batch != BatchUse::none && !graph_.reads_batch) graph_.reads_batch = name_;
}

Numbers Builder::extents(const Value& value) {
  if (value->follows_batch && value->node) graph_.measured.push_back(*value->node);
  Numbers numbers;
  for (const i64 extent : value->shape) numbers.push_back({static_cast<Real>(extent)});
  if (value->follows_batch && batch_ > 1 && value->rank() > 0 && value->extent(0) % batch_ == 0)
    numbers[0].batch = BatchUse::multiple;
  return numbers;
}

Id Builder::add_node(Operation operation, std::vector<Id> inputs, std::string_view name) {
  if (std::ssize(graph_) >= max_graph_nodes)
    refuse("the network needs more than {} operations, which is the limit", max_graph_nodes);
  const Id id = graph_.add(std::move(operation), std::move(inputs), std::string(name));
  if (graph_[id].dtype == DType::f64)
    refuse("it computes in f64, but a network's types are f16, bf16 and f32");
  return id;
}

Id Builder::node_of(const Value& value) {
  if (value->node) return *value->node;
  Weight weight{stored_dtype(value->type), value->shape, value->bytes, !value->weights.empty()};
  if (!value->bytes || value->type == Type::boolean) {
    const Numbers numbers = elements(value);
    for (const Number& number : numbers) depend_on(number);
    weight.data = encoded(type_of(weight.dtype), numbers);
  }
  value->node = add_node(weight, {}, weight.replaceable ? *value->weights[0] : name_);
  placed_.push_back(value);
  return *value->node;
}

Value Builder::make(Type type, const Dims& shape, const Values& inputs, const Fold& fold, const Emit& emit) {
  const i64 count = count_of(shape);
  if (count == 0) return constant(type, shape, Numbers{});

  ValueState result{.type = type, .shape = shape};
  bool folds = fold != nullptr, needs_host = !kernels_compute(type);
  i64 largest = count;
  for (const Value& input : inputs) {
    folds = folds && input->is_known();
    needs_host = needs_host || !kernels_compute(input->type);
    largest = std::max(largest, input->count());
    result.follows_batch = result.follows_batch || input->follows_batch;
    result.weights.insert(result.weights.end(), input->weights.begin(), input->weights.end());
  }
  std::ranges::sort(result.weights, {}, [](const auto& name) -> const std::string& { return *name; });
  result.weights.erase(std::unique(result.weights.begin(), result.weights.end()), result.weights.end());
  if (folds && needs_host) {
    if (largest > max_host_elements)
      refuse("it computes {} elements on the host, but the limit is {}", largest, max_host_elements);
    for (const auto& weight : result.weights) compile_in(*weight);
    result.weights.clear();
  } else if (!result.weights.empty()) {
    folds = folds && largest <= shape_like_elements && result.weights.size() <= shape_like_weights;
  } else if (largest > shape_like_elements) {
    folds = folds && largest <= folded_float_elements && work_ < max_host_work / 2;
  }

  if (folds) {
    if (count > shape_like_elements) spend(count);
    result.numbers = std::make_shared<const Numbers>(fold());
  } else {
    result.weights.clear();
  }
  if (!result.is_fixed()) result.node = emit();
  return share(std::move(result));
}

Value Builder::add(Operation operation, const Values& inputs) {
  ValueState result{.type = inputs[0]->type};
  std::vector<Id> nodes;
  for (const Value& input : inputs) {
    nodes.push_back(node_of(input));
    result.follows_batch = result.follows_batch || input->follows_batch;
  }
  result.node = add_node(std::move(operation), std::move(nodes), name_);
  result.shape = graph_[*result.node].shape;
  return share(std::move(result));
}

Id Builder::add_pointwise(Function function, const Values& inputs, const Dims& shape,
                          std::optional<DType> dtype) {
  std::vector<Id> nodes;
  for (const Value& input : inputs) {
    if (input->is_fixed() && input->count() == 1 && (is_float(input->type) || input->type == Type::boolean)) {
      const Number number = elements(input)[0];
      depend_on(number);
      nodes.push_back(
          add_node(Scalar{static_cast<double>(number.value), stored_dtype(input->type)}, {}, name_));
    } else {
      nodes.push_back(node_of(reshape(input, with_rank(input->shape, std::ssize(shape)))));
    }
  }
  return add_node(Pointwise{function, dtype}, std::move(nodes), name_);
}

Value Builder::apply(Function function, const std::vector<Operand>& operands, std::optional<Type> type) {
  const auto first = std::find_if(operands.begin() + (function == Function::where ? 1 : 0), operands.end(),
                                  [](const Operand& operand) { return operand.value != nullptr; });
  const Type input_type = first != operands.end() ? first->value->type : type.value();
  const bool compares =
      function == Function::less || function == Function::less_equal || function == Function::equal;
  const Type result_type = type.value_or(compares ? Type::boolean : input_type);

  Values inputs;
  Dims shape;
  for (const Operand& operand : operands) {
    inputs.push_back(operand.value ? operand.value : constant(input_type, {}, Numbers{{operand.literal}}));
    shape = broadcast(shape, inputs.back()->shape);
  }
  const auto fold = [&] {
    std::vector<Numbers> columns;
    for (const Value& input : inputs) {
      const i64 rank = std::ssize(shape);
      const Resample repeat{shape, filled(rank, 1), filled(rank, 0), filled(rank, 1), Border::edge};
      columns.push_back(gather_elements(elements(input), offsets_of(repeat, with_rank(input->shape, rank))));
    }
    Numbers result, row(columns.size());
    for (std::size_t i = 0; i < columns[0].size(); ++i) {
      for (std::size_t k = 0; k < columns.size(); ++k) row[k] = columns[k][i];
      result.push_back(evaluate(function, row, result_type, batch_));
    }
    return result;
  };
  const auto emit = [&] {
    if (is_integral(result_type))
      refuse("it computes in {}, but kernels compute in floats", name_of(result_type));
    // The node states its type only where its inputs do not imply it.
    const bool is_implied =
        std::ranges::all_of(inputs, [&](const Value& x) { return x->type == result_type; });
    std::optional<DType> dtype;
    if (result_type != Type::boolean && (type || !is_implied)) dtype = stored_dtype(result_type);
    return add_pointwise(function, inputs, shape, dtype);
  };
  return make(result_type, shape, inputs, fold, emit);
}

Value Builder::cast(const Value& x, Type type) {
  check_supported(type);
  if (x->type == type) return x;
  if (is_integral(x->type) && is_integral(type)) {
    const auto fold = [&] {
      Numbers numbers = elements(x);
      for (Number& number : numbers) {
        const Real wrapped = wrap_to(type, number.value);
        if (wrapped != number.value && number.batch != BatchUse::none) number.batch = BatchUse::other;
        number.value = wrapped;
      }
      return numbers;
    };
    return make(type, x->shape, {x}, fold, [&] {
      if (type != Type::i64) refuse("it computes in {}, but kernels compute in floats", name_of(type));
      return node_of(x);
    });
  }
  if (type != Type::boolean || x->is_fixed()) return apply(Function::identity, {x}, type);
  const Value real = is_integral(x->type) ? cast(x, Type::f32) : x;
  return apply(Function::equal, {apply(Function::equal, {real, 0.0}), 0.0});
}

}  // namespace kstamp::graph::onnx
