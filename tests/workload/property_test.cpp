#include <doctest/doctest.h>

#include <algorithm>
#include <cctype>
#include <random>

#include "base/text.hpp"
#include "kstamp/conv.hpp"
#include "tests/fuzz/workload_property.hpp"

namespace kstamp::test {
namespace {

/// Makes a random convolution, and writes it in a random one of the ways that mean the same.
class Author {
 public:
  explicit Author(unsigned seed) : random_(seed) {}

  i64 between(i64 low, i64 high) { return low + static_cast<i64>(random_() % (high - low + 1)); }
  bool coin() { return between(0, 1) == 1; }

  ConvDescriptor descriptor() {
    const i64 rank = between(1, 3);
    const auto dims = [&](i64 low, i64 high) {
      Dims values;
      for (i64 axis = 0; axis < rank; ++axis) values.push_back(between(low, high));
      return values;
    };
    const i64 groups = between(1, 3);
    return {.dtype = static_cast<DType>(between(0, 3)),
            .layout = coin() ? Layout::channels_first : Layout::channels_last,
            .batch = between(0, 100),
            .in_channels = groups * between(1, 40),
            .out_channels = groups * between(1, 40),
            .input = dims(10, 300),
            .kernel = dims(1, 3),
            .stride = dims(1, 2),
            .padding = dims(0, 1),
            .padding_end = dims(0, 1),
            .dilation = dims(1, 2),
            .groups = groups,
            .epilogue = {bias, leaky_relu(1.0 / static_cast<double>(between(1, 1000)))}};
  }

  std::string row(const ConvDescriptor& conv) {
    std::vector<std::string> members = {
        member("op", word("conv")),
        member("dtype", word(to_string(conv.dtype))),
        member("layout", word(to_string(conv.layout))),
        member("batch", integer(conv.batch)),
        member("in_channels", integer(conv.in_channels)),
        member("out_channels", integer(conv.out_channels)),
        member("input", to_string(conv.input)),
        member("kernel", axes(conv.kernel)),
        member("stride", axes(conv.stride)),
        member("padding", axes(conv.padding)),
        member("padding_end", axes(conv.padding_end)),
        member("dilation", axes(conv.dilation)),
        member("groups", integer(conv.groups)),
        member("epilogue",
               text("[{}, {{\"leaky_relu\": {:.17g}}}]", word("bias"), conv.epilogue[1].constants[0]))};
    std::shuffle(members.begin(), members.end(), random_);
    return gap() + "{" + join(members, ",") + "}" + gap();
  }

  std::string damaged(std::string bytes) {
    const std::vector<std::string> splinters = {
        "\"", "{", "}", "[",    "]",  ",",    ":",   "#",          "\\",
        "-",  "0", "9", "\xFF", "\n", "null", "e18", "2147483648", "9223372036854775807"};
    const auto at = static_cast<std::size_t>(between(0, static_cast<i64>(bytes.size()) - 1));
    switch (between(0, 3)) {
    case 0: return bytes.substr(0, at);
    case 1: return bytes.erase(at, between(1, 8));
    case 2: bytes[at] = static_cast<char>(bytes[at] ^ 1 << between(0, 7)); return bytes;
    default: return bytes.insert(at, splinters[random_() % splinters.size()]);
    }
  }

 private:
  std::string gap() {
    constexpr const char* gaps[] = {"", "", " ", "\t", "\n", "\r\n", " # a \"note\" }\n"};
    return gaps[random_() % std::size(gaps)];
  }

  std::string member(std::string_view name, const std::string& value) {
    return join({"", json::quoted(name), ":", value, ""}, gap());
  }

  std::string word(std::string_view lower) {
    std::string mixed;
    for (const char letter : lower) mixed += coin() ? letter : static_cast<char>(std::toupper(letter));
    return json::quoted(mixed);
  }

  std::string integer(i64 value) { return std::to_string(value) + (coin() ? "" : ".0"); }

  std::string axes(const Dims& dims) {
    const bool uniform = std::all_of(dims.begin(), dims.end(), [&](i64 value) { return value == dims[0]; });
    return uniform && coin() ? integer(dims[0]) : to_string(dims);
  }

  std::mt19937 random_;
};

TEST_CASE("any spelling of a descriptor reads as that descriptor, on the line where it starts") {
  Author author(1);
  std::string file;
  std::vector<std::pair<std::string, i64>> wanted;
  for (int i = 0; i < 200; ++i) {
    const ConvDescriptor conv = author.descriptor();
    const std::size_t start = file.size();
    file += author.row(conv);
    const auto brace = file.begin() + static_cast<i64>(file.find('{', start));
    wanted.emplace_back(Problem(conv).to_json(), 1 + std::count(file.begin(), brace, '\n'));
  }
  const std::vector<WorkloadRow> rows = detail::parse_workload(file, "file");
  REQUIRE(rows.size() == wanted.size());
  for (std::size_t i = 0; i < rows.size(); ++i) {
    CHECK(rows[i].problem.to_json() == wanted[i].first);
    CHECK(rows[i].line == wanted[i].second);
  }
}

TEST_CASE("a damaged row is refused with its place, or round-trips") {
  constexpr std::size_t trials = 2000;
  Author author(2);
  std::size_t accepted = 0;
  for (std::size_t i = 0; i < trials; ++i) {
    const Reading reading = read_any_workload(author.damaged(author.row(author.descriptor())));
    CHECK(reading.broken_promise == "");
    accepted += reading.rows;
  }
  CHECK(accepted > trials / 50);
  CHECK(accepted < trials / 2);
}

}  // namespace
}  // namespace kstamp::test
