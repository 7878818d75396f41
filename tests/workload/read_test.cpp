#include <doctest/doctest.h>

#include <filesystem>

#include "api/workload/row.hpp"
#include "api/workload/source.hpp"
#include "base/text.hpp"
#include "kstamp/conv.hpp"
#include "tests/support/temporary_folder.hpp"
#include "tests/support/throws.hpp"

namespace kstamp::test {
namespace {

using namespace std::string_literals;

const std::string fields = R"("op": "conv", "dtype": "f16", "layout": "channels_last", "batch": 2, )"
                           R"("in_channels": 8, "out_channels": 16, "input": [10, 12], "kernel": [3, 3])";
const std::string plain = "{" + fields + "}";

std::string with(std::string_view more) { return text("{{{}, {}}}", fields, more); }

std::string replaced(std::string_view from, std::string_view to, std::string row = plain) {
  return row.replace(row.find(from), from.size(), to);
}

ConvDescriptor descriptor() {
  return {.batch = 2, .in_channels = 8, .out_channels = 16, .input = {10, 12}, .kernel = {3, 3}};
}

std::vector<WorkloadRow> rows_of(const std::string& bytes) {
  return detail::parse_workload(bytes, "m.jsonl");
}

std::string canonical(const std::string& row) { return Problem::from_json(row).to_json(); }

Thrown refused(ErrorKind kind, const std::string& bytes, std::initializer_list<std::string_view> parts) {
  return throws(kind, parts, [&] { rows_of(bytes); });
}

Thrown invalid(const std::string& bytes, std::initializer_list<std::string_view> parts) {
  return refused(ErrorKind::invalid_problem, bytes, parts);
}

Thrown malformed(const std::string& bytes, std::initializer_list<std::string_view> parts) {
  return refused(ErrorKind::bad_file, bytes, parts);
}

std::string utf16(std::u16string_view units, bool big_endian) {
  std::string bytes;
  for (const char16_t unit : units) {
    bytes += static_cast<char>(big_endian ? unit >> 8 : unit);
    bytes += static_cast<char>(big_endian ? unit : unit >> 8);
  }
  return bytes;
}

TEST_CASE("a row gives its descriptor, label, count and place") {
  const auto rows =
      rows_of("\n" + with(R"("name": "stem #1 // ,} \"x\\", "count": 3, "version": 1)") + "\n" + plain);
  REQUIRE(rows.size() == 2);
  CHECK(rows[0].problem.to_json() == Problem(descriptor()).to_json());
  CHECK(rows[0].name == R"(stem #1 // ,} "x\)");
  CHECK(rows[0].count == 3);
  CHECK(rows[0].file == "m.jsonl");
  CHECK(rows[0].line == 2);
  CHECK(rows[1].name.empty());
  CHECK(rows[1].count == 1);
}

TEST_CASE("every kind of field reaches the descriptor, and is written back") {
  ConvDescriptor wanted = descriptor();
  wanted.stride = {2, 1};
  wanted.padding = {1, 0};
  wanted.padding_end = {0, 2};
  wanted.groups = 2;
  wanted.epilogue = {bias, leaky_relu(), leaky_relu(0.1), expr("x * X")};
  wanted.strategy = "direct_tiled";
  wanted.tile = {{"BLOCK_N", 8}};
  wanted.tensors = {{"input", {.strides = {1920, 192, 16, 1}, .align = 2}}};
  const std::string written = Problem(wanted).to_json();
  const std::string tail =
      R"("epilogue": ["bias", "leaky_relu", {"leaky_relu": 0.1}, {"expr": "x * X"}], "strategy": "direct_tiled", )"
      R"("tile": {"BLOCK_N": 8}, "tensors": {"input": {"strides": [1920, 192, 16, 1], "align": 2}})";
  CHECK(canonical(with(R"("stride": [2, 1], "padding": [1, 0], "padding_end": [0, 2], "groups": 2, )" +
                       tail)) == written);
  CHECK(written.starts_with(R"({"op": "conv", "dtype": "f16", )"));
  CHECK(written.ends_with(tail + "}"));
  CHECK(canonical(written) == written);
}

TEST_CASE("empty optional fields are not written") {
  const std::string written = canonical(
      with(R"("epilogue": [], "dynamic": [], "strategy": "", "tile": {}, "tensors": {"input": {}})"));
  CHECK(written == canonical(plain));
  for (const char* name : {"epilogue", "dynamic", "strategy", "tile", "tensors"}) {
    CHECK(written.find(name) == std::string::npos);
  }
}

TEST_CASE("a file as people save it reads like a clean one") {
  const std::string mark = "\xEF\xBB\xBF";
  const std::pair<std::string, i64> files[] = {
      {plain + "\n" + plain, 2},
      {mark + plain + "\r\n" + plain + "\r\n", 2},
      {mark + plain + "\n" + mark + plain, 2},
      {plain + "\r" + plain + "\r", 2},
      {"# caf\xE9 \"{\n\n  \t\n" + plain + " # why\n  # more\n" + plain + "\n\n", 6},
      {"[" + plain + ",\n" + plain + "]", 2},
      {"// note\n{" + fields + ", // last\n}\n" + replaced("[3, 3]", "[3, 3,],"), 4},
      {"[\n" + plain + ",\n" + plain + ",\n]\n", 3},
      {"[" + plain + "]\n[" + plain + "]", 2},
      {"{\n  # inside\n" + fields + "\n}\n{\n" + fields + "\n}", 5},
  };
  for (const auto& [bytes, second_line] : files) {
    const auto rows = rows_of(bytes);
    REQUIRE(rows.size() == 2);
    CHECK(rows[0].problem.to_json() == canonical(plain));
    CHECK(rows[1].problem.to_json() == canonical(plain));
    CHECK(rows[1].line == second_line);
  }
  for (const char* empty : {"", "\n", "[]", "# nothing"}) CHECK(rows_of(empty).empty());
}

TEST_CASE("UTF-16 reads in either byte order, with or without its mark") {
  const std::u16string row = u"\r\n{\"name\": \"\u00E9\u4E2D\U0001F600\", " +
                             std::u16string(fields.begin(), fields.end()) + u"}\r\n";
  for (const bool big_endian : {false, true}) {
    for (const std::u16string& units : {row, u"\uFEFF" + row}) {
      const auto rows = rows_of(utf16(units, big_endian));
      REQUIRE(rows.size() == 1);
      CHECK(rows[0].name == "\u00E9\u4E2D\U0001F600");
      CHECK(rows[0].line == 2);
    }
    CHECK(malformed(utf16(row, big_endian) + "x", {"m.jsonl:3:", "middle of a character"}));
    CHECK(malformed(utf16(row + char16_t{0xD800} + u"x", big_endian), {"m.jsonl:3:", "damaged"}));
  }
}

TEST_CASE("other spellings of a value mean the same") {
  for (const std::string& row :
       {replaced("f16", "Float16"), replaced("f16", "HALF"), replaced("conv", "Conv"),
        replaced("channels_last", "CHANNELS_LAST"), replaced("2,", "2.0,"), replaced("[10,", "[1e1,"),
        replaced("[3, 3]", "3"), replaced("[3, 3]", "3.0"), with(R"("stride": null, "name": null)")}) {
    CHECK(canonical(row) == canonical(plain));
  }
  CHECK(canonical(with(R"("epilogue": "ReLU", "dynamic": "Input", "strategy": "DIRECT_TILED")")) ==
        canonical(with(R"("epilogue": ["relu"], "dynamic": ["input"], "strategy": "direct_tiled")")));
}

TEST_CASE("one number stands for as many axes as the longest list has") {
  CHECK(canonical(replaced("[10, 12]", "9", replaced("[3, 3]", "[1, 3, 3]"))) ==
        canonical(replaced("[10, 12]", "[9, 9, 9]", replaced("[3, 3]", "[1, 3, 3]"))));
  CHECK(canonical(replaced("[10, 12]", "[9]", replaced("[3, 3]", "3"))) ==
        canonical(replaced("[10, 12]", "[9]", replaced("[3, 3]", "[3]"))));
  CHECK(canonical(replaced("[10, 12]", "9", replaced("[3, 3]", "[3]"))) ==
        canonical(replaced("[10, 12]", "[9]", replaced("[3, 3]", "[3]"))));
}

TEST_CASE("an unknown name is refused with the nearest valid one") {
  CHECK(invalid(plain + "\n" + with("\"name\": \"stem\",\n\"strides\": 2"),
                {R"(m.jsonl:3: conv "stem": unknown field "strides". Did you mean "stride"?)"}));
  CHECK(
      invalid(replaced("in_channels", "in_chanels"), {R"(unknown field "in_chanels")", R"("in_channels"?)"}));
  CHECK(invalid(replaced("\"op\"", "\"Op\""), {R"(unknown field "Op")", R"("op"?)"}));
  CHECK(invalid(with(R"("tensors": {"input": {"aling": 2}})"), {"tensors.input.aling", R"("align"?)"}));
  CHECK(invalid(replaced("conv", "conv2d"), {R"("op" cannot be "conv2d")", R"("conv"?)"}));
  CHECK(invalid(replaced("channels_last", "planar"), {"\"layout\"", "channels_last, channels_first"}));
  CHECK(invalid(with(R"("epilogue": ["sillu"])"), {"\"epilogue\"", R"("silu"?)"}));
  CHECK(invalid(with(R"("\u001b[2J": 1)"), {R"(unknown field "\u001b[2J")"}));
}

TEST_CASE("a missing or repeated field is refused") {
  CHECK(invalid(replaced(R"("dtype": "f16", )", ""), {R"(m.jsonl:1: conv: "dtype" is missing)"}));
  CHECK(invalid(replaced(R"("op": "conv", )", ""), {R"("op" is missing)"}));
  CHECK(invalid(with("\n\"batch\": 4"), {"m.jsonl:2:", R"("batch" is given twice, as 2 and as 4)"}));
  CHECK(invalid(with(R"("tile": {"BLOCK_N": 8, "BLOCK_N": 8})"), {R"("tile.BLOCK_N" is given twice)"}));
}

TEST_CASE("a value of the wrong kind is refused at its line") {
  const std::pair<const char*, const char*> cases[] = {
      {R"("groups": 1.5)", R"("groups" must be a whole number, not 1.5)"},
      {R"("groups": "2")", R"("groups" must be a whole number, not "2")"},
      {R"("groups": true)", "not true"},
      {R"("groups": 9223372036854775808)", "at most 64 bits"},
      {R"("groups": 9007199254740993.0)", "at most 64 bits"},
      {R"("stride": [1, null])", R"("stride" must be a whole number, not null)"},
      {R"("stride": [[1, 1]])", "not a list"},
      {R"("stride": [1, 1, 1, 1, 1, 1, 1])", R"("stride" has 7 values)"},
      {R"("name": 7)", R"("name" must be a string)"},
      {R"("count": -1)", R"("count" must be 0 or more)"},
      {R"("version": 0)", R"("version" must be 1 or more)"},
      {R"("tile": [64])", R"("tile" must be an object)"},
      {R"("tensors": {"input": 2})", R"("tensors.input" must be an object)"},
      {R"("epilogue": [{}])", R"("epilogue" must be a list of steps)"},
      {R"("epilogue": ["expr"])", "with an expression in x"},
      {R"("epilogue": [{"relu": 1}])", "takes no value"},
      {R"("epilogue": [{"leaky_relu": "0.1"}])", R"("epilogue.leaky_relu" must be a number)"},
  };
  for (const auto& [field, complaint] : cases)
    CHECK(invalid(with("\n"s + field + "\n"), {"m.jsonl:2:", complaint}));
}

TEST_CASE("the op's own complaint points at the field's line") {
  CHECK(invalid(with("\n\"name\": \"a\",\n\"stride\": [0, 1]\n"), {R"(m.jsonl:3: conv "a": "stride")"}));
}

TEST_CASE("what a later kstamp may read is unsupported, not invalid") {
  CHECK(refused(ErrorKind::unsupported, R"({"op": "new", "new": 1, "version": 2})",
                {"m.jsonl:1:", "\"version\" is 2", "up to version 1"}));
}

TEST_CASE("text that is not JSON is refused at its line") {
  CHECK(
      malformed(plain + "\n{" + fields + "\n" + plain, {"m.jsonl:3:", "not valid JSON", "starts on line 2"}));
  CHECK(malformed(plain + "\n{\"op\": \n\n", {"m.jsonl:2:", "end of input"}));
  CHECK(malformed("\n[" + plain + ",\n", {"m.jsonl:2:", "no closing"}));
  CHECK(malformed(plain + "]", {"expected a row"}));
  CHECK(malformed("name,op\n", {"m.jsonl:1:", "expected a row", "\"name,op\""}));
  CHECK(malformed(with("\"name\": \"caf\xE9\""), {"Save the file as UTF-8"}));
  CHECK(malformed(with("\"groups\": 1e999"), {"overflow"}));
  CHECK(malformed(plain + "\n\0\0"s, {"m.jsonl:2:", "not a text file"}));
}

TEST_CASE("the limits are stated when they are passed") {
  CHECK(malformed("{\"a\": " + std::string(100000, '['), {"limit of 16"}));
  CHECK(malformed(with("\"name\": \"" + std::string(json::max_bytes, 'n') + "\""), {"limit of 1 MiB"}));
  CHECK(malformed(with("\"stride\": " + json::list(std::vector<std::string>(257, "1"))), {"limit of 256"}));

  const TemporaryFolder folder;
  const std::string path = folder.write("huge.jsonl", plain);
  std::filesystem::resize_file(path, detail::max_workload_bytes + 1);
  CHECK(throws(ErrorKind::bad_file, {path, "limit of 256 MiB"}, [&] { read_workload(path); }));
}

TEST_CASE("the limits of a row do not apply to a list of rows") {
  const std::string row = with("\"name\": \"" + std::string(4000, 'n') + "\"");
  CHECK(rows_of(json::list(std::vector<std::string>(300, row))).size() == 300);
}

TEST_CASE("a file that cannot be read is named") {
  const TemporaryFolder folder;
  CHECK(throws(ErrorKind::bad_file, {"none.jsonl", "No such file"},
               [&] { read_workload(folder / "none.jsonl"); }));
  CHECK(
      throws(ErrorKind::bad_file, {folder.path(), "Is a directory"}, [&] { read_workload(folder.path()); }));
}

TEST_CASE("from_json takes exactly one row") {
  CHECK(throws(ErrorKind::invalid_problem, "has 2", [] { Problem::from_json(plain + plain); }));
  CHECK(throws(ErrorKind::invalid_problem, "has 0", [] { Problem::from_json(""); }));
  CHECK(throws(ErrorKind::invalid_problem, "not valid JSON", [] { Problem::from_json("{"); }));
}

TEST_CASE("every shipped workload reads, and round-trips") {
  std::size_t rows = 0;
  for (const auto& file : std::filesystem::directory_iterator("workloads")) {
    for (const WorkloadRow& row : read_workload(file.path())) {
      CHECK(canonical(row.problem.to_json()) == row.problem.to_json());
      ++rows;
    }
  }
  CHECK(rows >= 172);
}

}  // namespace
}  // namespace kstamp::test
