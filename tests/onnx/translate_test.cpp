// What models become. tests/python/test_onnx_nodes.py checks the numbers of each operator.
#include <doctest/doctest.h>

#include <ctime>

#include "base/text.hpp"
#include "graph/onnx/operators.hpp"
#include "graph/program.hpp"
#include "tests/onnx/writer.hpp"
#include "tests/support/repository.hpp"
#include "tests/support/temporary_folder.hpp"
#include "tests/support/throws.hpp"

namespace kstamp::test::onnx {
namespace {

using Reals = std::vector<double>;

const std::string image = input("x", {"n", "4", "6", "6"});

/// The nodes read "x", of the shape [8, 4, 6, 6], and make "y".
Network of_image(const std::string& nodes, i64 opset = 21) {
  return load(model(image + nodes + output("y"), opset), {.sizes = {{"n", 8}}});
}

Thrown is_refused(const std::string& nodes, std::initializer_list<std::string_view> parts) {
  return throws(ErrorKind::unsupported, parts, [&] { of_image(nodes); });
}

std::string function(const std::string& name, const std::string& nodes, const std::string& more = {}) {
  // A function's nodes are its field 7, and a graph's are field 1.
  std::string body;
  for (const std::string_view one : split(nodes, '|')) body += "\x3a" + std::string(one.substr(1));
  return field(25, field(1, name) + field(10, "local") + field(4, "a") + field(5, "b") + body + more);
}

const std::string local = field(7, "local");

TEST_CASE("layers become the nodes that the passes expect") {
  const std::string vectors = floats("g", {4}) + floats("b", {4}) + floats("m", {4}) + floats("v", {4});
  CHECK(formula(of_image(vectors + floats("w", {4, 4, 3, 3}) + node("Conv", {"x", "w", "b"}, {"y"}))) ==
        "add(conv(x, w), reshape(b))");
  CHECK(formula(of_image(vectors + node("BatchNormalization", {"x", "g", "b", "m", "v"}, {"y"}))) ==
        "add(mul(x, reshape(div(g, sqrt(add(v, 1e-05))))), reshape(sub(b, mul(m, div(g, sqrt(add(v, "
        "1e-05)))))))");
  CHECK(formula(of_image(vectors + node("InstanceNormalization", {"x", "g", "b"}, {"y"}))) ==
        "add(mul(group_norm(x), reshape(g)), reshape(b))");
  CHECK(formula(of_image(floats("w", {6, 2}) + node("MatMul", {"x", "w"}, {"y"}))) ==
        "linear(x, permute(w))");
  CHECK(formula(of_image(node("LeakyRelu", {"x"}, {"y"}, {{"alpha", 0.25}}))) == "prelu(x, 0.25)");
  CHECK(formula(of_image(node("HardSigmoid", {"x"}, {"y"}))) == "min(max(add(mul(x, 0.2), 0.5), 0), 1)");
  CHECK(formula(of_image(floats("six", {}, {6}) + node("Clip", {"x", "", "six"}, {"y"}))) == "min(x, 6)");
  CHECK(formula(of_image(integer("e", 3) + node("Pow", {"x", "e"}, {"y"}))) == "mul(mul(x, x), x)");
  CHECK(formula(of_image(node("GlobalAveragePool", {"x"}, {"y"}))) == "reduce(x)");
  CHECK(formula(of_image(integers("i", {0, 2, 1}) + node("Gather", {"x", "i"}, {"y"}, {{"axis", 1}}))) ==
        "concat(slice(x), slice(x))");
}

TEST_CASE("older opsets keep their own meanings") {
  const auto softmax_axes = [](i64 opset) {
    return result_of(of_image(node("Softmax", {"x"}, {"y"}), opset)).as<graph::Softmax>()->axes;
  };
  CHECK(softmax_axes(12) == Dims{1, 2, 3});
  CHECK(softmax_axes(13) == Dims{3});

  const std::string roi =
      input("r", {"5", "4"}) + input("i", {"5"}, Type::i64) + node("RoiAlign", {"x", "r", "i"}, {"y"});
  CHECK(formula(of_image(roi)) == "roi(x, concat(identity(reshape(i)), r))");
  CHECK(result_of(of_image(roi, 16)).as<graph::Roi>()->aligned);
  CHECK(!result_of(of_image(roi, 15)).as<graph::Roi>()->aligned);

  const std::string norm =
      floats("g", {2}) + node("GroupNormalization", {"x", "g", "g"}, {"y"}, {{"num_groups", 2}});
  CHECK(formula(of_image(norm, 18)).starts_with("add(mul(group_norm(x), reshape(reshape(expand("));
  CHECK(throws(ErrorKind::invalid_problem, "its scale is [2], but must be [4]", [&] { of_image(norm, 21); }));
}

TEST_CASE("a resize's scale is the simplest fraction that its f32 stands for") {
  const auto resized = [](float scale, const Attributes& attributes) {
    const std::string graph = input("x", {"1", "1", "30"}) + floats("s", {3}, {1, 1, scale}) +
                              node("Resize", {"x", "", "s"}, {"y"}, attributes) + output("y");
    const auto op = std::get<graph::Resample>(result_of(load(model(graph))).operation);
    return Ints{op.shape[2], op.step[2], op.offset[2], op.divisor[2]};
  };
  const Attributes pytorch{{"coordinate_transformation_mode", "asymmetric"}, {"nearest_mode", "floor"}};
  CHECK(resized(2, pytorch) == Ints{60, 1, 0, 2});
  CHECK(resized(1.0F / 3, pytorch) == Ints{10, 3, 0, 1});
  CHECK(resized(0.7F, pytorch) == Ints{21, 10, 0, 7});
  CHECK(resized(0.5F, {}) == Ints{15, 2, 0, 1});
  CHECK(resized(0.5F, {{"nearest_mode", "round_prefer_ceil"}}) == Ints{15, 2, 1, 1});
}

TEST_CASE("a one-element constant is a scalar that keeps its rank") {
  const std::string one =
      field(5, field(1, "value") + varint_field(20, 4) +
                   field(5, tensor("", Type::f32, {1, 1, 1, 1, 1}) + field(9, raw<float>({2}))));
  const Network network = of_image(node("Constant", {}, {"c"}, {}, one) + node("Mul", {"c", "x"}, {"y"}));
  CHECK(formula(network) == "mul(2, reshape(x))");
  CHECK(result_of(network).shape == Dims{1, 8, 4, 6, 6});
}

TEST_CASE("weights stay replaceable unless their values are read") {
  const Network network = of_image(
      floats("w", {1}) + floats("k", {}) + floats("half", {4}, {0.5, 0.5, 1, 1}) + floats("unused", {}) +
      node("Add", {"half", "half"}, {"scales"}) + node("Resize", {"x", "", "scales"}, {"up"}) +
      node("Mul", {"w", "k"}, {"wk"}) + node("Add", {"up", "wk"}, {"y"}));
  CHECK(formula(network) == "add(resample(x), reshape(mul(w, 1)))");
  CHECK(result_of(network).shape == Dims{8, 4, 12, 12});
  CHECK(graph_of(network).compiled_weights == Strings{"half", "k"});
}

TEST_CASE("initializers that an exporter merged are separate weights again") {
  const std::string copy = floats("a", {6}) + node("Identity", {"a"}, {"b"});
  CHECK(formula(of_image(copy + node("Sum", {"x", "a", "b"}, {"y"}))) ==
        "add(add(x, reshape(a)), reshape(b))");
  CHECK(formula(of_image(copy + node("Add", {"x", "b"}, {"y"}))) == "add(x, reshape(a))");
}

TEST_CASE("shape arithmetic is exact on the host") {
  const auto computed = [](const std::string& op, const Ints& a, const Ints& b,
                           const Attributes& attributes = {}) {
    return numbers_of(
        load(model(integers("a", a) + integers("b", b) + node(op, {"a", "b"}, {"c"}, attributes) +
                   node("Cast", {"c"}, {"y"}, {{"to", 1}}) + output("y"))));
  };
  CHECK(computed("Div", {7, -7, INT64_MAX - 1}, {2, 2, INT64_MAX}) == Reals{3, -3, 0});
  CHECK(computed("Mod", {7, -7, 7, -6}, {3, 3, -3, 3}) == Reals{1, 2, -2, 0});
  CHECK(computed("Mod", {7, -7}, {-3, 3}, {{"fmod", 1}}) == Reals{1, -1});
  CHECK(computed("Sub", {INT64_MAX}, {INT64_MAX - 1}) == Reals{1});
  CHECK(computed("Equal", {INT64_MAX, 2}, {INT64_MAX - 1, 2}) == Reals{0, 1});
  CHECK(computed("ReduceProd", {2, 3, 4, 5, 6}, {0}) == Reals{720});
  CHECK(throws(ErrorKind::unsupported, "outside the range of i64", [&] { computed("Div", {1}, {0}); }));
  CHECK(
      throws(ErrorKind::unsupported, "outside the range of i64", [&] { computed("Add", {INT64_MAX}, {1}); }));
}

TEST_CASE("GatherND reads points that form a grid, and any others") {
  const auto points = [](const Ints& dims, const Ints& values) {
    return initializer(tensor("i", Type::i64, dims) + field(9, raw(values)));
  };
  const auto gathered = [&](const Ints& dims, const Ints& values, i64 batch_axes = 0) {
    const std::string data = attribute("value_floats", Reals{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12});
    return numbers_of(
        load(model(node("Constant", {}, {"c"}, {}, data) + integers("s", {2, 3, 2}) +
                   node("Reshape", {"c", "s"}, {"w"}) + points(dims, values) +
                   node("GatherND", {"w", "i"}, {"y"}, {{"batch_dims", batch_axes}}) + output("y"))));
  };
  CHECK(gathered({2, 2, 3}, {1, 2, 0, 1, 0, 1, 0, 2, 0, 0, 0, 1}) == Reals{11, 8, 5, 2});
  CHECK(gathered({3, 2}, {0, 1, -1, 2, 0, 0}) == Reals{3, 4, 11, 12, 1, 2});
  CHECK(gathered({3}, {1, 1, 0}) == Reals{9});
  CHECK(gathered({2, 1}, {2, 0}, 1) == Reals{5, 6, 7, 8});
  CHECK(throws(ErrorKind::bad_file, "no index 3", [&] { gathered({2}, {0, 3}); }));
  CHECK(throws(ErrorKind::bad_file, "do not fit", [&] { gathered({4}, {0, 0, 0, 0}); }));
}

TEST_CASE("only a first extent may follow the batch") {
  const std::string known = integers("0", {0}) + integers("1", {1}) + integers("2", {2}) +
                            integers("-1", {-1}) + integers("16", {16}) + node("Shape", {"x"}, {"shape"}) +
                            node("Gather", {"shape", "0"}, {"n"}) + node("Gather", {"shape", "1"}, {"c"});
  const auto reader = [&](const std::string& nodes) {
    return graph_of(of_image(known + nodes)).reads_batch.value_or("");
  };
  const auto reshaped = [&](const Strings& extents, const std::string& nodes = {}) {
    return reader(nodes + node("Concat", extents, {"to"}, {{"axis", 0}}) +
                  node("Reshape", {"x", "to"}, {"y"}));
  };
  CHECK(reshaped({"n", "c", "-1"}).empty());
  CHECK(reshaped({"m", "-1"}, node("Mul", {"c", "n"}, {"m"})).empty());
  CHECK(reshaped({"h", "-1"}, node("Mul", {"c", "n"}, {"m"}) + node("Div", {"m", "2"}, {"h"})).empty());
  CHECK(reshaped({"m"}, node("Size", {"x"}, {"s"}) + node("Unsqueeze", {"s", "0"}, {"m"})).empty());
  CHECK(reshaped({"-1", "n"}) == "y_node");
  CHECK(reshaped({"h", "-1"}, node("Div", {"n", "2"}, {"h"})) == "y_node");
  CHECK(reshaped({"m", "-1"}, node("Add", {"n", "1"}, {"m"})) == "y_node");
  CHECK(reshaped({"m", "-1"}, node("Mul", {"n", "n"}, {"m"})) == "y_node");
  CHECK(reshaped({"m", "-1"}, node("Min", {"n", "16"}, {"m"})) == "y_node");
  CHECK(reader(node("Cast", {"n"}, {"f"}, {{"to", 1}}) + node("Div", {"x", "f"}, {"y"})) == "y_node");
  CHECK(reader(node("Cast", {"c"}, {"f"}, {{"to", 1}}) + node("Div", {"x", "f"}, {"y"})).empty());
  CHECK(reader(node("Cast", {"shape"}, {"y"}, {{"to", 1}})) == "y");
  CHECK(reader(node("Slice", {"x", "0", "n", "1"}, {"y"})) == "y_node");

  // How exporters write `token.expand(n, -1)`. The result's shape follows the batch too.
  const std::string token = floats("t", {1, 3}) + node("Concat", {"n", "-1"}, {"to"}, {{"axis", 0}}) +
                            node("Equal", {"to", "-1"}, {"keep"}) +
                            node("Where", {"keep", "1", "to"}, {"full"}) +
                            node("Expand", {"t", "full"}, {"e"});
  CHECK(reader(token + node("Relu", {"e"}, {"y"})).empty());
  CHECK(reader(token + node("Size", {"e"}, {"s"}) + node("Cast", {"s"}, {"y"}, {{"to", 1}})) == "y");
  CHECK(formula(of_image(known + node("ConstantOfShape", {"n"}, {"y"}))) == "expand(constant)");
}

TEST_CASE("a model that would compute something else in a smaller batch runs only its own") {
  const auto obstacle = [](const Network& network) {
    return graph::compile(graph_of(network), {}).batching.obstacle.value_or("");
  };
  const std::string known =
      integers("0", {0}) + integers("1", {1}) + integers("2", {2}) + integers("99", {99});
  const auto over_extent = [&](const std::string& nodes, const std::string& axis) {
    return of_image(known + nodes + node("Shape", {"t"}, {"shape"}) + node("Gather", {"shape", axis}, {"n"}) +
                    node("Cast", {"n"}, {"f"}, {{"to", 1}}) + node("Div", {"x", "f"}, {"y"}));
  };
  CHECK(obstacle(over_extent(node("Transpose", {"x"}, {"t"}, {{"perm", Ints{0, 2, 1, 3}}}), "1")).empty());
  CHECK(obstacle(over_extent(node("Transpose", {"x"}, {"t"}, {{"perm", Ints{1, 0, 2, 3}}}), "1")) ==
        "t_node");
  CHECK(obstacle(over_extent(node("Slice", {"x", "1", "99", "0"}, {"t"}), "0")) == "t_node");

  const std::string twice = node("Shape", {"x"}, {"n"}, {{"end", 1}}) + node("Mul", {"n", "2"}, {"m"}) +
                            floats("w", {1}) + node("Expand", {"w", "m"}, {"e"}) +
                            node("ReduceSum", {"e"}, {"s"}) + node("Div", {"x", "s"}, {"y"});
  CHECK(obstacle(of_image(known + twice)) == "e_node");

  const std::string rows = integers("to", {8, -1}) + node("Reshape", {"x", "to"}, {"y"});
  CHECK(obstacle(of_image(rows)) == "y_node");
  CHECK(obstacle(load(model(input("x", {"8", "4", "6"}) + rows + output("y")))).empty());
}

TEST_CASE("symbolic sizes are set by name") {
  const std::string bytes = model(input("x", {"n", "3", "h", ""}) + input("z", {"1", "k"}) +
                                  node("Relu", {"x"}, {"y"}) + output("y"));
  const auto fails = [&](const std::map<std::string, i64>& sizes,
                         std::initializer_list<std::string_view> parts) {
    return throws(ErrorKind::invalid_problem, parts, [&] { load(bytes, {.sizes = sizes}); });
  };
  CHECK(load(bytes, {.sizes = {{"h", 5}, {"x.3", 7}}}).shape("y") == Dims{1, 3, 5, 7});
  CHECK(load(bytes, {.sizes = {{"n", 2}, {"h", 5}, {"x.3", 7}, {"k", 9}}}).shape("y") == Dims{2, 3, 5, 7});
  CHECK(fails({}, {"model.onnx: ", "\"h\" (axis 2 of \"x\")", "--size h=VALUE --size x.3=VALUE",
                   "OnnxOptions::sizes"}));
  CHECK(fails({{"batch", 2}}, {"no symbolic size \"batch\"", "h, k, n, x.3"}));
  CHECK(fails({{"n", 0}}, {"\"n\" is 0"}));
}

TEST_CASE("other outputs leave out what they do not need") {
  const std::string bytes = model(input("k", {"1"}, Type::u8) + image + node("Relu", {"x"}, {"r"}) +
                                  node("TopK", {"r", "k"}, {"y", "i"}) + output("y"));
  const Network network = load(bytes, {.outputs = {"r", "x"}});
  CHECK(graph_of(network).size() == 2);
  CHECK(graph_of(network).outputs.at(1).name == "x");
  const auto fails = [&](const Strings& outputs, std::string_view cause) {
    return throws(ErrorKind::invalid_problem, cause, [&] { load(bytes, {.outputs = outputs}); });
  };
  CHECK(fails({"q"}, "no value \"q\""));
  CHECK(fails({"r_node"}, "That node's result is \"r\""));
  CHECK(fails({"r", "r"}, "twice"));
}

TEST_CASE("one error lists every node that cannot be compiled") {
  CHECK(is_refused(
      node("Relu", {"x"}, {"r"}) + node("MatMul", {"r", "r"}, {"a"}) + node("MatMul", {"a", "a"}, {"b"}) +
          node("TopK", {"b"}, {"t"}) + node("Relu", {"t"}, {"fine"}) +
          node("Resize", {"fine"}, {"u"}, {{"mode", "cubic"}}) + node("Relu", {"u"}, {"v"}, {{"slope", 1}}) +
          node("Relu", {"v"}, {"y"}, {}, field(7, "com.example")),
      {"model.onnx: 6 nodes cannot be compiled:\n", "\"a_node\", \"b_node\" (MatMul): ", "attention",
       "\"t_node\" (TopK): the operator is not supported.",
       "its mode is \"cubic\", but must be nearest or linear", "its attribute \"slope\" is not supported",
       "(com.example.Relu)", "with --output r, or"}));

  std::string many = node("Relu", {"x"}, {"v0"});
  for (int i = 0; i < 900; ++i)
    many += node(i < 500 ? "Hardmax" : text("Op{}", i), {text("v{}", i)}, {text("v{}", i + 1)});
  CHECK(is_refused(many + node("Relu", {"v900"}, {"y"}),
                   {"900 nodes", "and 488 more (Hardmax)", "337 (others)"}));
  CHECK(is_refused(node("\x1b[2J", {"x"}, {"y"}), {"\\u001b[2J"}));
}

TEST_CASE("values that kernels cannot hold are refused") {
  CHECK(is_refused(node("Less", {"x", "x"}, {"y"}), {"\"y\" (output): it is bool"}));
  CHECK(is_refused(node("Shape", {"x"}, {"y"}), {"\"y\" (output): it is i64"}));
  CHECK(is_refused(node("Cast", {"x"}, {"y"}, {{"to", 7}}), {"it computes in i64"}));
  CHECK(is_refused(node("Cast", {"x"}, {"y"}, {{"to", 11}}), {"it computes in f64"}));
  CHECK(is_refused(integers("a", {0, 1, 2}) + node("Unsqueeze", {"x", "a"}, {"y"}), {"7 axes"}));
  CHECK(is_refused(input("s", {"2"}, Type::i64) + node("Reshape", {"x", "s"}, {"y"}),
                   {"its shape must be constant"}));
  CHECK(is_refused(input("u", {"2"}, Type::u8) + node("Cast", {"u"}, {"y"}, {{"to", 1}}),
                   {"\"u\" (input): it is u8"}));
}

TEST_CASE("an If on a constant becomes its branch, which may read outer values") {
  const auto chosen = [](i64 channels) {
    // The value that only a branch reads comes last in the file.
    const std::string branches = graph_attribute("then_branch", node("Neg", {"late"}, {"t"}) + output("t")) +
                                 graph_attribute("else_branch", node("Hardmax", {"x"}, {"e"}) + output("e"));
    return formula(of_image(integers("k", {channels}) +
                            node("Shape", {"x"}, {"c"}, {{"start", 1}, {"end", 2}}) +
                            node("Equal", {"c", "k"}, {"same"}) + node("If", {"same"}, {"y"}, {}, branches) +
                            node("Relu", {"x"}, {"late"})));
  };
  CHECK(chosen(4) == "neg(relu(x))");
  CHECK(throws(ErrorKind::unsupported, "\"e_node\" (Hardmax)", [&] { chosen(5); }));
}

TEST_CASE("a model's own functions are expanded") {
  const std::string reference = field(5, field(1, "alpha") + field(21, "slope") + varint_field(20, 1));
  const std::string leaky = function("Leaky", node("LeakyRelu", {"a"}, {"b"}, {}, reference));
  const std::string calls =
      node("Leaky", {"x"}, {"l"}, {{"slope", 0.5}}, local) + node("Leaky", {"l"}, {"y"}, {}, local);
  CHECK(formula(load(model(image + calls + output("y")) + leaky)) == "prelu(prelu(x, 0.5), 0.01)");

  const std::string call = model(image + node("F0", {"x"}, {"y"}, {}, local) + output("y"));
  CHECK(throws(ErrorKind::unsupported, "nest more than 16 deep",
               [&] { load(call + function("F0", node("F0", {"a"}, {"b"}, {}, local))); }));
  // Each level calls the next four times.
  std::string levels = function("F15", node("Identity", {"a"}, {"b"}));
  for (int i = 0; i < 15; ++i) {
    Strings nodes;
    for (const char* step : {"ap", "pq", "qr", "rb"})
      nodes.push_back(node(text("F{}", i + 1), {{step[0]}}, {{step[1]}}, {}, local));
    levels += function(text("F{}", i), join(nodes, "|"));
  }
  CHECK(throws(ErrorKind::unsupported, "steps on the host", [&] { load(call + levels); }));
}

TEST_CASE("the time to translate grows linearly") {
  const auto seconds = [](int count) {
    // Backwards, which is the worst order.
    std::string graph = input("v0", {"1", "4"}) + output(text("v{}", count));
    for (int i = count; i-- > 0;)
      graph +=
          floats(text("w{}", i), {4}) + node("Add", {text("v{}", i), text("w{}", i)}, {text("v{}", i + 1)});
    const std::clock_t start = std::clock();
    CHECK(graph_of(load(model(graph))).size() == static_cast<std::size_t>(3 * count + 1));
    return static_cast<double>(std::clock() - start);
  };
  const double small = seconds(2000);
  CHECK(seconds(32'000) < 16 * 5 * small);
}

TEST_CASE("docs/onnx.md lists the operators that there are") {
  const std::string page = file_contents(repository_path("docs/onnx.md"));
  const std::size_t start = page.find("## Operators");
  const std::string table = page.substr(start, page.find("Calls of") - start);
  Strings listed;
  const std::vector<std::string_view> parts = split(table, '`');
  for (std::size_t i = 1; i < parts.size(); i += 2) {
    if (parts[i] != "If") listed.emplace_back(parts[i]);
  }
  std::ranges::sort(listed);
  CHECK(join(listed) == join(graph::onnx::operator_names()));
}

}  // namespace
}  // namespace kstamp::test::onnx
