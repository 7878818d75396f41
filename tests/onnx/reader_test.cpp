// Files: how tensors are stored, what is wrong with damaged ones, and the limits.
#include <doctest/doctest.h>

#include <cmath>
#include <filesystem>

#include "base/text.hpp"
#include "graph/onnx/limits.hpp"
#include "tests/onnx/writer.hpp"
#include "tests/support/temporary_folder.hpp"
#include "tests/support/throws.hpp"

namespace kstamp::test::onnx {
namespace {

using Reals = std::vector<double>;

Thrown is_bad(const std::string& bytes, std::string_view cause) {
  return throws(ErrorKind::bad_file, {"model.onnx: ", cause}, [&] { load(bytes); });
}

Thrown is_past_limit(const std::string& bytes, std::string_view cause) {
  return throws(ErrorKind::unsupported, {"model.onnx: ", cause}, [&] { load(bytes); });
}

/// A model whose output is the tensor "w", as f32.
std::string showing(const std::string& tensor) {
  return model(initializer(tensor) + node("Cast", {"w"}, {"y"}, {{"to", 1}}) + output("y"));
}

std::string repeated(const std::string& part, i64 count) {
  std::string all;
  for (i64 i = 0; i < count; ++i) all += part;
  return all;
}

std::string external(const std::string& location, const std::string& offset = "0",
                     const std::string& length = "8") {
  const auto entry = [](std::string_view key, std::string_view value) {
    return field(13, field(1, key) + field(2, value));
  };
  return showing(tensor("w", Type::f32, {2}) + varint_field(14, 1) + entry("location", location) +
                 entry("offset", offset) + entry("length", length));
}

const std::string relu = input("x", {"1", "4"}) + node("Relu", {"x"}, {"y"}) + output("y");

TEST_CASE("a tensor's data may be raw or in its type's field, packed or not") {
  const auto read = [](Type type, const std::string& data) {
    return numbers_of(load(showing(tensor("w", type, {2}) + data)));
  };
  const std::string pair = raw<float>({1.5F, -2});
  CHECK(read(Type::f32, field(9, pair)) == Reals{1.5, -2});
  CHECK(read(Type::f32, field(4, pair)) == Reals{1.5, -2});
  CHECK(read(Type::f32, "\x25" + pair.substr(0, 4) + "\x25" + pair.substr(4)) == Reals{1.5, -2});
  CHECK(read(Type::f64, field(10, raw<double>({0.25, 1e300}))) == Reals{0.25, HUGE_VAL});
  CHECK(read(Type::i64, varint_field(7, -3) + varint_field(7, i64{1} << 40)) == Reals{-3, 0x1p40});
  CHECK(read(Type::i64, field(7, "\x05\xac\x02")) == Reals{5, 300});
  CHECK(read(Type::i8, varint_field(5, -128) + varint_field(5, 127)) == Reals{-128, 127});
  CHECK(read(Type::u32, varint_field(11, 0x80000000) + varint_field(11, 1)) == Reals{0x1p31, 1});
  CHECK(read(Type::boolean, varint_field(5, 1) + varint_field(5, 0)) == Reals{1, 0});
  for (const auto& [type, bits] : {std::pair{Type::f16, 0xbe00}, {Type::bf16, 0xbfc0}}) {
    const std::string half = tensor("w", type, {1}) + varint_field(5, bits);
    CHECK(numbers_of(load(model(initializer(half) + output("w")))) == Reals{-1.5});
  }
}

TEST_CASE("weights point into one buffer, which outlives the file") {
  const std::string bytes =
      model(floats("a", {2}, {1, 2}) + floats("b", {2}, {7, 8}) + output("a") + output("b"));
  const Network network = load(bytes);
  const auto data = [&](std::size_t i) { return result_of(network, i).as<graph::Weight>()->data.get(); };
  CHECK(static_cast<std::size_t>(data(1) - data(0)) ==
        bytes.find(raw<float>({7, 8})) - bytes.find(raw<float>({1, 2})));
  CHECK(numbers_of(network, 1) == Reals{7, 8});
}

TEST_CASE("what is no model is named") {
  CHECK(is_bad("", "the file is empty"));
  CHECK(is_bad("version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"));
  CHECK(is_bad("PK\x03\x04 archive/data.pkl", "torch.onnx.export"));
  CHECK(is_bad("\x80\x02\x8a\x0a pickle", "PyTorch checkpoint"));
  CHECK(is_bad("<!DOCTYPE html>", "web page"));
  CHECK(is_bad("{\"op\": \"conv\"}", "JSON"));
  CHECK(is_bad(std::string(64, '\0'), "not valid protobuf"));
  CHECK(is_bad(model(relu).substr(0, 20), "cut short"));
  CHECK(is_bad(varint_field(1, 10), "no graph"));
  CHECK(is_bad(field(7, relu), "no opset"));
  CHECK(is_bad(model(relu) + model(relu), "more than one graph"));

  const TemporaryFolder folder;
  CHECK(throws(ErrorKind::bad_file, {"none.onnx", "No such file"},
               [&] { Network::from_onnx(folder / "none.onnx"); }));
  CHECK(throws(ErrorKind::bad_file, "a folder", [&] { Network::from_onnx(folder.path()); }));
}

TEST_CASE("an inconsistent model is refused with its cause") {
  const std::string x = input("x", {"1", "4"}), y = output("y");
  CHECK(is_bad(model(x + node("Add", {"x", "z"}, {"y"}) + node("Relu", {"y"}, {"z"}) + y), "cycle"));
  CHECK(is_bad(model(node("Relu", {"y"}, {"y"}) + y), "\"y_node\" depends on its own result"));
  CHECK(is_bad(model(x + node("Relu", {"q"}, {"y"}) + y), "\"y_node\" reads \"q\", which nothing defines"));
  CHECK(is_bad(model(x + y), "nothing defines the output \"y\""));
  CHECK(is_bad(model(x), "no outputs"));
  CHECK(is_bad(model(relu + node("Neg", {"x"}, {"y"})), "\"y\" is defined twice"));
  CHECK(is_bad(model(relu + x), "\"x\" is defined twice"));
  CHECK(is_bad(model(relu + floats("w", {1}) + floats("w", {1})), "\"w\" is defined twice"));
  CHECK(is_bad(model(relu + floats("w", {3}, {1, 2})),
               "\"w\" holds 8 bytes, but its 3 elements of f32 take 12"));
  CHECK(is_bad(showing(tensor("w", Type::i64, {2}) + varint_field(7, 1)), "holds 8 bytes"));
  CHECK(is_bad(showing(tensor("w", Type::f32, {-1})), "impossible extent -1"));
  CHECK(is_bad(showing(tensor("w", Type::f32, {i64{1} << 32, i64{1} << 32})), "impossible extent"));
  CHECK(is_bad(model(x + floats("w", {3}) + node("Add", {"x", "w"}, {"y"}) + y),
               "\"y_node\" (Add): [1, 4] and [3] do not broadcast"));
  CHECK(is_bad(model(x + node("Add", {"x"}, {"y"}) + y), "input 1 is missing"));
  CHECK(is_bad(model(x + node("Relu", {"x", "x"}, {"y"}) + y), "takes at most 1"));
  CHECK(is_bad(model(x + node("Flatten", {"x"}, {"y"}, {{"axis", 1.5}}) + y), "\"axis\" must be an integer"));
  CHECK(is_bad(model(x + node("Flatten", {"x"}, {"y"}, {{"axis", 1}}, attribute("axis", 0)) + y), "twice"));
}

TEST_CASE("nodes may be in any order, and an initializer may be listed as an input") {
  const Network network = load(model(node("Relu", {"s"}, {"y"}) + node("Add", {"x", "w"}, {"s"}) +
                                     output("y") + input("w", {"4"}) + input("x", {"4"}) + floats("w", {4})));
  CHECK(formula(network) == "relu(add(x, w))");
  CHECK(graph_of(network)[0].name == "x");
  CHECK(graph_of(network)[1].as<graph::Weight>() != nullptr);
}

TEST_CASE("external data is read from inside the model's folder alone") {
  const TemporaryFolder top;
  const std::string data = raw<float>({1, 2, 3});
  const std::string outside = top.write("model_2/w.bin", data);
  top.write("model/parts/w.bin", data);
  std::filesystem::create_symlink("parts/w.bin", top / "model/inner");
  std::filesystem::create_symlink("../model_2/w.bin", top / "model/outer");
  std::filesystem::create_symlink("../model_2", top / "model/away");
  std::filesystem::create_symlink("model", top / "alias");
  const auto read = [&](const std::string& bytes) {
    return numbers_of(Network::from_onnx(top.write("alias/model.onnx", bytes)));
  };
  const auto refuses = [&](const std::string& bytes, std::string_view cause) {
    return throws(ErrorKind::bad_file, {"model.onnx: ", cause}, [&] { read(bytes); });
  };

  CHECK(read(external("parts/w.bin")) == Reals{1, 2});
  CHECK(read(external("./inner", "4")) == Reals{2, 3});
  CHECK(refuses(external("../model_2/w.bin"), "inside the model's folder"));
  CHECK(refuses(external(outside), "inside the model's folder"));
  CHECK(refuses(external("outer"), "leaves the model's folder"));
  CHECK(refuses(external("away/w.bin"), "leaves the model's folder"));
  CHECK(refuses(external("lost.bin"), "\"w\" is stored in \"lost.bin\": it cannot be read"));
  CHECK(refuses(external("parts"), "a folder"));
  CHECK(refuses(external(""), "no file's name"));
  CHECK(refuses(external(std::string("inner\0x", 7)), "no file's name"));
  CHECK(refuses(external("inner", "8"), "it has 12 bytes, but the tensor takes 8 from offset 8"));
  CHECK(refuses(external("inner", "9223372036854775807"), "it has 12 bytes"));
  CHECK(refuses(external("inner", "-4"), "no count of bytes"));
  CHECK(refuses(external("inner", "99999999999999999999"), "no count of bytes"));
  CHECK(refuses(external("inner", "0", "12"), "holds 12 bytes"));
}

TEST_CASE("a file past a limit is refused") {
  using namespace graph::onnx;
  CHECK(is_past_limit(model(relu, 10), "opset 10"));
  CHECK(is_past_limit(model(relu, newest_opset + 1), "opset_version"));
  CHECK(is_past_limit(model(repeated(field(1, ""), max_nodes + 1)), "more than 250000 nodes"));
  CHECK(is_past_limit(model(output(std::string(max_name_bytes + 1, 'n'))), "4097 bytes"));

  std::string nested = relu;
  for (int depth = 0; depth <= max_nesting; ++depth)
    nested = node("If", {"c"}, {"y"}, {}, graph_attribute("then_branch", nested));
  CHECK(is_past_limit(model(nested), "nest more than 16 deep"));

  const std::string range = integer("0", 0) + integer("1", 1) + node("Range", {"0", "n", "1"}, {"v0"});
  const auto counting = [&](i64 count, int steps) {
    std::string graph = range + integer("n", count);
    for (int i = 0; i < steps; ++i) graph += node("Gather", {"v0", text("v{}", i)}, {text("v{}", i + 1)});
    return model(graph + node("Cast", {text("v{}", steps)}, {"y"}, {{"to", 1}}) + output("y"));
  };
  CHECK(is_past_limit(counting(i64{1} << 40, 0), "the limit is 262144"));
  CHECK(is_past_limit(counting(max_host_elements, 1000), "more than 8388608 steps on the host"));

  const TemporaryFolder folder;
  const std::string huge = folder.write("huge.onnx", "");
  std::filesystem::resize_file(huge, std::uintmax_t{1} << 31);
  CHECK(throws(ErrorKind::unsupported, "external data", [&] { Network::from_onnx(huge); }));
}

}  // namespace
}  // namespace kstamp::test::onnx
