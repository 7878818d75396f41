#include "graph/onnx/translate.hpp"

#include <set>
#include <tuple>

#include "base/json.hpp"
#include "base/printable.hpp"
#include "graph/onnx/limits.hpp"
#include "graph/onnx/operators.hpp"
#include "graph/onnx/order.hpp"
#include "graph/onnx/refusals.hpp"
#include "graph/onnx/sizes.hpp"

namespace kstamp::graph::onnx {
namespace {

using AttributeMap = std::unordered_map<std::string_view, const AttributeProto*>;

/// The names of the main graph, of a branch of an `If`, or of one call of a function.
struct Scope {
  Scope* outer = nullptr;                ///< For a branch, the graph around it.
  const AttributeMap* caller = nullptr;  ///< In a function, the attributes of its call.
  i64 opset = 0;
  int depth = 0;
  Order order{};
  std::unordered_map<std::string_view, const TensorProto*> initializers{};
  /// Null for the result of a node that was refused, or that reads such a result.
  std::unordered_map<std::string_view, Value> values{};
  std::set<std::string_view> absent{};  ///< A function's inputs that the call leaves out.
};

/// Carries an error that is no single node's refusal past the nodes that enclose its place.
struct Fatal {
  Error error;
};

i64 checked_opset(std::optional<i64> opset) {
  if (!opset) fail(ErrorKind::bad_file, "it names no opset, so it is cut short or incomplete");
  if (*opset >= oldest_opset && *opset <= newest_opset) return *opset;
  refuse(
      "it uses opset {}, but opsets {} to {} are supported. Export it with another opset_version, or convert "
      "it with onnx.version_converter",
      *opset, oldest_opset, newest_opset);
}

std::string operator_label(const NodeProto& node) {
  return is_standard(node.domain) ? std::string(node.op) : text("{}.{}", node.domain, node.op);
}

class Translator {
 public:
  Translator(const ModelProto& model, const std::string& path, const OnnxOptions& options, Builder& builder)
      : model_(model), options_(options), builder_(builder), files_(path) {
    for (const FunctionProto& function : model.functions) {
      if (!functions_.emplace(std::tuple(function.domain, function.name, function.overload), &function)
               .second)
        fail(ErrorKind::bad_file, "the function {} is defined twice", json::excerpt(function.name));
    }
  }

  NamedValues run() {
    Scope scope{.opset = checked_opset(model_.opset)};
    const Names outputs = chosen_outputs();
    open(scope, model_.graph, outputs);
    add_inputs(scope);
    for (const NodeProto* node : scope.order.nodes) translate(*node, scope);
    for (const std::string_view name : outputs) {
      attempt(name, "output", [&] {
        if (const Value value = look_up(name, scope)) builder_.output(name, value);
      });
    }
    if (!refusals_.empty()) throw Error(ErrorKind::unsupported, refusals_.message());
    NamedValues values;
    for (const auto& [name, value] : scope.values) {
      if (value) values.emplace(name, value);
    }
    return values;
  }

 private:
  Names chosen_outputs() const {
    const GraphProto& graph = model_.graph;
    if (options_.outputs.empty()) {
      if (graph.outputs.empty()) fail(ErrorKind::bad_file, "its graph has no outputs");
      return graph.outputs;
    }
    std::set<std::string_view> defined, chosen;
    for (const ValueInfoProto& input : graph.inputs) defined.insert(input.name);
    for (const TensorProto& tensor : graph.initializers) defined.insert(tensor.name);
    for (const NodeProto& node : graph.nodes) defined.insert(node.outputs.begin(), node.outputs.end());
    for (const std::string& name : options_.outputs) {
      expect(chosen.insert(name).second, "the output {} is asked for twice", json::excerpt(name));
      if (!name.empty() && defined.contains(name)) continue;
      const auto node = std::ranges::find(graph.nodes, name, &NodeProto::name);
      if (node != graph.nodes.end() && !node->outputs.empty()) {
        fail(ErrorKind::invalid_problem, "{} is a node, but an output is a value. That node's result is {}",
             json::excerpt(name), json::excerpt(node->outputs[0]));
      }
      std::vector<std::string> own;
      for (std::size_t i = 0; i < std::min<std::size_t>(graph.outputs.size(), 8); ++i)
        own.push_back(json::excerpt(graph.outputs[i]));
      fail(ErrorKind::invalid_problem,
           "it has no value {}. An output may be any node's result; the model's own are {}",
           json::excerpt(name), join(own));
    }
    return {options_.outputs.begin(), options_.outputs.end()};
  }

  static void open(Scope& scope, const GraphProto& graph, const Names& outputs) {
    scope.order = order_nodes(graph, outputs, scope.outer != nullptr);
    for (const TensorProto& tensor : graph.initializers) scope.initializers[tensor.name] = &tensor;
  }

  void add_inputs(Scope& scope) {
    std::vector<const ValueInfoProto*> needed;
    for (const ValueInfoProto& input : model_.graph.inputs) {
      if (scope.order.uses.contains(input.name) && !scope.initializers.contains(input.name))
        needed.push_back(&input);
    }
    const std::vector<List> shapes = input_shapes(model_.graph, needed, options_);
    for (std::size_t i = 0; i < needed.size(); ++i) {
      const ValueInfoProto& input = *needed[i];
      Value& value = scope.values[input.name];
      attempt(input.name, "input", [&] {
        if (!input.type || !input.shape) refuse("it must be a tensor with a type and a number of axes");
        value = builder_.input(input.name, *input.type, dims_of(shapes[i]));
        if (i == 0) builder_.has_symbolic_batch = !input.shape->empty() && !input.shape->front().value;
      });
    }
  }

  /// Runs one step. A refusal is recorded, and any other error ends the translation. False after a refusal.
  bool attempt(std::string_view name, std::string_view kind, const std::function<void()>& step) {
    try {
      step();
      return true;
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::bad_file) throw Fatal{error};
      if (error.kind() == ErrorKind::unsupported && !builder_.is_exhausted()) {
        refusals_.add(name, kind, error.what());
        return false;
      }
      // Shapes that do not fit are the file's fault unless the caller chose sizes.
      const bool blames_file =
          error.kind() == ErrorKind::invalid_problem && options_.sizes.empty() && options_.shapes.empty();
      throw Fatal{{blames_file ? ErrorKind::bad_file : error.kind(),
                   text("{} ({}): {}", json::excerpt(name), printable(kind), error.what())}};
    }
  }

  Value weight(std::string_view name, const TensorProto& tensor, const Scope& scope) {
    if (tensor.is_sparse) refuse("the initializer {} is sparse", json::excerpt(name));
    const Dims shape = dims_of(tensor.dims);
    const Bytes bytes = files_.data_of(tensor);
    // Only the main graph's names are unique, so only its weights can be replaced.
    return scope.depth == 0 ? builder_.weight(name, tensor.type, shape, bytes.data)
                            : Builder::constant(tensor.type, shape, bytes.data);
  }

  Value look_up(std::string_view name, Scope& innermost) {
    for (Scope* scope = &innermost; scope != nullptr; scope = scope->outer) {
      if (const auto found = scope->values.find(name); found != scope->values.end()) return found->second;
      if (const auto found = scope->initializers.find(name); found != scope->initializers.end())
        return scope->values[name] = weight(name, *found->second, *scope);
    }
    fail(ErrorKind::bad_file, "nothing defines the value {}", json::excerpt(name));
  }

  static bool is_left_out(std::string_view name, const Scope& scope) {
    return name.empty() || scope.absent.contains(name) ||
           (scope.outer != nullptr && !scope.values.contains(name) && is_left_out(name, *scope.outer));
  }

  /// Exporters store equal initializers once, and make the others with `Identity`. Each becomes a weight of
  /// its own again, so that replacing one leaves the others as they were.
  static bool restores_initializer(const NodeProto& node, Scope& scope) {
    if (scope.depth > 0 || node.op != "Identity" || !is_standard(node.domain) || node.inputs.size() != 1 ||
        node.outputs.size() != 1 || !node.attributes.empty())
      return false;
    const auto source = scope.initializers.find(node.inputs[0]);
    if (source == scope.initializers.end() || scope.order.uses.at(node.inputs[0]) == 1) return false;
    const TensorProto* const tensor = source->second;
    scope.initializers[node.outputs[0]] = tensor;
    return true;
  }

  /// In a function's body, with the caller's values in place of references to them.
  std::vector<AttributeProto> attributes_of(const NodeProto& node, const Scope& scope) {
    std::vector<AttributeProto> attributes;
    for (const AttributeProto& attribute : node.attributes) {
      if (attribute.reference.empty()) {
        attributes.push_back(attribute);
        continue;
      }
      expect(scope.caller != nullptr, "its attribute {} refers to a caller, outside any function",
             json::excerpt(attribute.name));
      const auto found = scope.caller->find(attribute.reference);
      if (found == scope.caller->end()) continue;
      builder_.spend(std::ssize(found->second->integers) + std::ssize(found->second->reals));
      attributes.emplace_back(*found->second).name = attribute.name;
    }
    return attributes;
  }

  void translate(const NodeProto& node, Scope& scope) {
    if (restores_initializer(node, scope)) return;
    Values results;
    const bool is_accepted = attempt(label_of(node), operator_label(node), [&] {
      try {
        results = results_of(node, scope);
      } catch (const ShapedRefusal& refusal) {
        if (is_kernel_float(refusal.type) && count_of(refusal.shape) > 0)
          results = {builder_.input(label_of(node), refusal.type, refusal.shape)};
        throw;
      }
    });
    if (!is_accepted && scope.depth == 0) offer_cuts(node, scope);
    results.resize(node.outputs.size());
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (!node.outputs[i].empty()) scope.values[node.outputs[i]] = results[i];
    }
    if (scope.depth > 0) return;
    const auto is_lost = [&](std::string_view name) { return lost_.contains(name); };
    if (!is_accepted || std::ranges::any_of(node.inputs, is_lost))
      lost_.insert(node.outputs.begin(), node.outputs.end());
    lost_.erase("");
  }

  void offer_cuts(const NodeProto& node, const Scope& scope) {
    for (const std::string_view name : node.inputs) {
      const auto found = scope.values.find(name);
      if (found == scope.values.end() || !found->second || lost_.contains(name)) continue;
      const ValueState& value = *found->second;
      if (!value.node || !is_kernel_float(value.type)) continue;
      const Node& made = builder_.graph()[*value.node];
      if (!made.is_constant && made.as<Input>() == nullptr) refusals_.add_cut(name);
    }
  }

  /// Empty where an input is the result of a refused node. The operator and its attributes are still checked.
  Values results_of(const NodeProto& node, Scope& scope) {
    const std::vector<AttributeProto> attributes = attributes_of(node, scope);
    const auto function = functions_.find({node.domain, node.op, node.overload});
    const Operator* op = nullptr;
    if (function == functions_.end()) {
      if (!is_standard(node.domain)) refuse("the operator is not supported");
      if (node.op != "If") op = &find_operator(node.op, attributes);
    }

    Call call{builder_, files_, scope.opset, attributes};
    bool is_complete = true;
    for (const std::string_view name : node.inputs) {
      const bool is_given = !is_left_out(name, scope);
      call.inputs.push_back(is_given ? look_up(name, scope) : nullptr);
      is_complete = is_complete && (!is_given || call.inputs.back());
    }
    for (const std::string_view name : node.outputs) call.wanted.push_back(scope.order.uses.contains(name));
    builder_.set_name(label_of(node));
    if (function != functions_.end()) return call_function(*function->second, node, call, scope);
    if (!is_complete) return {};
    return op != nullptr ? translate_call(*op, call) : take_branch(call, scope);
  }

  Values take_branch(const Call& call, Scope& scope) {
    expect(call.inputs.size() == 1 && call.attributes.size() == 2, "it takes one condition and two branches");
    const std::vector<double> condition = call.read_reals(0, "condition");
    expect(condition.size() == 1, "its condition must be one value");
    const AttributeProto* branch = call.find(condition[0] != 0 ? "then_branch" : "else_branch");
    expect(branch != nullptr && branch->graph, "a branch is missing");
    Scope inner{&scope, scope.caller, scope.opset, scope.depth + 1};
    return run_inner(*branch->graph, inner, call);
  }

  Values call_function(const FunctionProto& function, const NodeProto& node, const Call& call,
                       const Scope& scope) {
    const std::vector<ValueInfoProto>& parameters = function.body.inputs;
    expect(call.inputs.size() <= parameters.size(), "it has {} inputs, but takes at most {}",
           call.inputs.size(), parameters.size());
    AttributeMap given;
    for (const AttributeProto& attribute : function.defaults) given[attribute.name] = &attribute;
    for (const AttributeProto& attribute : call.attributes) given[attribute.name] = &attribute;
    Scope inner{nullptr, &given, checked_opset(function.opset.value_or(scope.opset)), scope.depth + 1};
    for (std::size_t i = 0; i < parameters.size(); ++i) {
      if (i < call.inputs.size() && !is_left_out(node.inputs[i], scope)) {
        inner.values[parameters[i].name] = call.inputs[i];
      } else {
        inner.absent.insert(parameters[i].name);
      }
    }
    return run_inner(function.body, inner, call);
  }

  Values run_inner(const GraphProto& graph, Scope& scope, const Call& call) {
    if (scope.depth > max_nesting) {
      throw Fatal{
          {ErrorKind::unsupported,
           text("its functions and subgraphs nest more than {} deep, which is the limit", max_nesting)}};
    }
    expect(call.wanted.size() <= graph.outputs.size(), "it has {} results, but its body has {}",
           call.wanted.size(), graph.outputs.size());
    // A node takes much longer to translate than an element takes to compute.
    builder_.spend(graph.parts + 32 * (std::ssize(graph.nodes) + 1));
    Names outputs;
    for (std::size_t i = 0; i < call.wanted.size(); ++i) {
      if (call.wanted[i]) outputs.push_back(graph.outputs[i]);
    }
    open(scope, graph, outputs);
    for (const NodeProto* node : scope.order.nodes) translate(*node, scope);
    Values results(call.wanted.size());
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (call.wanted[i]) results[i] = look_up(graph.outputs[i], scope);
    }
    return results;
  }

  const ModelProto& model_;
  const OnnxOptions& options_;
  Builder& builder_;
  ExternalFiles files_;
  std::map<std::tuple<std::string_view, std::string_view, std::string_view>, const FunctionProto*> functions_;
  Refusals refusals_;
  std::set<std::string_view> lost_;  ///< Values of the main graph that come from a refused node.
};

}  // namespace

NamedValues translate_model(const Bytes& file, const std::string& path, const OnnxOptions& options,
                            Builder& builder) {
  const ModelProto model = parse_model(file);
  try {
    return Translator(model, path, options, builder).run();
  } catch (const Fatal& fatal) {
    throw Error(fatal.error);
  }
}

}  // namespace kstamp::graph::onnx
