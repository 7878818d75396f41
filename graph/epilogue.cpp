#include "graph/epilogue.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <set>
#include <span>

#include "base/text.hpp"
#include "plan/functions.hpp"
#include "plan/recipe.hpp"

namespace kstamp::graph {
namespace {

std::string literal(double value) {
  if (std::isfinite(value)) return text("X({:#})", value);
  return text("X(__uint_as_float({:#x}u))", std::bit_cast<std::uint32_t>(static_cast<float>(value)));
}

class EpilogueWriter {
 public:
  EpilogueWriter(const Graph& graph, const std::vector<Id>& nodes, Id x, DType dtype,
                 const std::function<Broadcast(Id)>& broadcast_of)
      : graph_(graph), left_(nodes), x_(x), dtype_(dtype), broadcast_of_(broadcast_of) {
    for (const Id id : nodes) {
      for (const Id input : graph[id].inputs) last_reader_[input] = id;
    }
  }

  GroupEpilogue write() && {
    while (!left_.empty()) {
      const bool is_last_step = epilogue_.steps.size() + 1 == max_epilogue_steps;
      std::size_t count = is_last_step ? left_.size() : next_cut();
      const std::size_t taken = count == 1 ? add_builtin() : 0;
      if (taken == 0) add_expr(left_.first(count));
      count = std::max(count, taken);
      x_ = left_[count - 1];
      left_ = left_.subspan(count);
    }
    return std::move(epilogue_);
  }

 private:
  /// The fewest nodes after which only the last one's value is still needed, since a step passes on one
  /// value.
  std::size_t next_cut() const {
    Id needed_until = last_reader_.at(x_);
    std::size_t count = 1;
    for (; left_[count - 1] < needed_until; ++count)
      needed_until = std::max(needed_until, last_reader_.at(left_[count - 1]));
    return count;
  }

  Function function_at(std::size_t index) const { return graph_[left_[index]].as<Pointwise>()->function; }

  /// The other input of the node at `index`, if it is that function of the value before it and of no later
  /// one.
  std::optional<Id> other_input(std::size_t index, Function function) const {
    if (index >= left_.size() || function_at(index) != function) return std::nullopt;
    const Id previous = index == 0 ? x_ : left_[index - 1];
    const std::vector<Id>& inputs = graph_[left_[index]].inputs;
    if (last_reader_.at(previous) != left_[index] || inputs[0] == inputs[1]) return std::nullopt;
    if (inputs[0] == previous) return inputs[1];
    return function == Function::prelu ? std::nullopt : std::optional(inputs[0]);
  }

  std::optional<double> finite_number(std::optional<Id> id) const {
    const Scalar* scalar = id ? graph_[*id].as<Scalar>() : nullptr;
    return scalar != nullptr && std::isfinite(scalar->value) ? std::optional(scalar->value) : std::nullopt;
  }

  const std::string* name_of(Id id) const {
    const auto found = std::ranges::find(epilogue_.tensors, id, &std::pair<Id, std::string>::first);
    return found == epilogue_.tensors.end() ? nullptr : &found->second;
  }

  bool is_taken(std::string_view name) const {
    return std::ranges::count(epilogue_.tensors, name, &std::pair<Id, std::string>::second) > 0;
  }

  bool is_new_tensor(std::optional<Id> id) const {
    return id && graph_[*id].as<Scalar>() == nullptr && name_of(*id) == nullptr;
  }

  /// Names a tensor, after the default of the step that reads it if there is one.
  std::string add_tensor(Id id, const detail::Function::DefaultTensor* usual) {
    std::string name(usual != nullptr ? usual->name : "t");
    if (usual == nullptr || is_taken(name)) name += std::to_string(epilogue_.tensors.size());
    EpilogueOperand operand;
    if (usual == nullptr || usual->broadcast != broadcast_of_(id)) operand.per = broadcast_of_(id);
    const bool is_wide = usual != nullptr && usual->has_accumulator_type;
    if (graph_[id].dtype != (is_wide ? detail::accumulator_of(dtype_) : dtype_))
      operand.dtype = graph_[id].dtype;
    if (operand != EpilogueOperand{}) epilogue_.operands[name] = operand;
    epilogue_.tensors.emplace_back(id, name);
    return name;
  }

  std::size_t add_step(EpilogueStep step, std::size_t nodes) {
    epilogue_.steps.push_back(std::move(step));
    return nodes;
  }

  std::size_t add_step_of(const EpilogueStep& step, Id tensor) {
    const detail::Function::DefaultTensor& usual = detail::find_function(step.name)->tensors.front();
    const std::string name = add_tensor(tensor, &usual);
    return add_step(name == usual.name ? step : step.of(name), 1);
  }

  std::size_t add_batch_norm() {
    const std::vector<Id>& inputs = graph_[left_[0]].inputs;
    const auto& usual = detail::find_function("batch_norm")->tensors;
    if (inputs[0] != x_ || is_taken(usual[0].name) ||
        std::set(inputs.begin(), inputs.end()).size() < inputs.size() ||
        !std::all_of(&inputs[1], &inputs[5], [&](Id id) { return is_new_tensor(id); }))
      return 0;
    for (std::size_t i = 0; i < usual.size(); ++i) add_tensor(inputs[1 + i], &usual[i]);
    return add_step(batch_norm(graph_[inputs[5]].as<Scalar>()->value), 1);
  }

  /// Returns how many nodes a built-in step took.
  std::size_t add_builtin() {
    if (function_at(0) == Function::identity) return 1;
    if (function_at(0) == Function::batch_norm) return add_batch_norm();
    const FunctionInfo& info = info_of(function_at(0));
    if (info.arity == 1)
      return detail::find_function(info.name) != nullptr ? add_step({std::string(info.name)}, 1) : 0;

    const auto low = finite_number(other_input(0, Function::max));
    const auto high = finite_number(other_input(1, Function::min));
    if (low && high && *low <= *high) return add_step(clamp(*low, *high), 2);
    const std::optional<Id> slope = other_input(0, Function::prelu);
    if (const auto number = finite_number(slope)) return add_step(leaky_relu(*number), 1);
    if (slope && is_new_tensor(slope)) return add_step_of(prelu, *slope);

    if (const std::optional<Id> term = other_input(0, Function::add); term && is_new_tensor(term))
      return add_step_of(broadcast_of_(*term) <= Broadcast::channel ? bias : residual, *term);
    const std::optional<Id> factor = other_input(0, Function::mul);
    if (!factor || !is_new_tensor(factor)) return 0;
    const std::optional<Id> shift = other_input(1, Function::add);
    if (!shift || !is_new_tensor(shift) || shift == factor || is_taken("scale") ||
        broadcast_of_(*shift) == Broadcast::element)
      return add_step_of(gate, *factor);
    const auto& usual = detail::find_function(scale_shift.name)->tensors;
    add_tensor(*factor, &usual.front());
    add_tensor(*shift, &usual.back());
    return add_step(scale_shift, 2);
  }

  std::string code_of(Id id, const std::map<Id, std::string>& locals) {
    if (const auto local = locals.find(id); local != locals.end()) return local->second;
    if (const auto* scalar = graph_[id].as<Scalar>()) return literal(scalar->value);
    const std::string* name = name_of(id);
    return name != nullptr ? *name : add_tensor(id, nullptr);
  }

  void add_expr(std::span<const Id> nodes) {
    std::map<Id, std::string> locals{{x_, "x"}};
    std::string statements;
    std::string code;
    for (const Id id : nodes) {
      const std::string_view pattern = info_of(graph_[id].as<Pointwise>()->function).code;
      code.clear();
      for (std::size_t at = 0; at < pattern.size(); ++at) {
        code += pattern[at] == '$'
                    ? code_of(graph_[id].inputs[static_cast<std::size_t>(pattern[++at] - '0')], locals)
                    : std::string(1, pattern[at]);
      }
      const std::string local = text("v{}", locals.size());
      if (id != nodes.back()) statements += text("const X {} = {}; ", local, code);
      locals[id] = local;
    }
    epilogue_.steps.push_back(
        expr(statements.empty() ? code : text("[&] {{ {}return {}; }}()", statements, code)));
  }

  const Graph& graph_;
  std::span<const Id> left_;
  Id x_;
  DType dtype_;
  const std::function<Broadcast(Id)>& broadcast_of_;
  std::map<Id, Id> last_reader_;
  GroupEpilogue epilogue_;
};

}  // namespace

GroupEpilogue make_epilogue(const Graph& graph, const std::vector<Id>& nodes, Id x, DType dtype,
                            const std::function<Broadcast(Id)>& broadcast_of) {
  return EpilogueWriter(graph, nodes, x, dtype, broadcast_of).write();
}

}  // namespace kstamp::graph
