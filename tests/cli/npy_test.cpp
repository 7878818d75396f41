// The .npy files of `kstamp run`, and their names.
#include "api/workload/npy.hpp"

#include <cstring>

#include "cli/tensor_files.hpp"
#include "tests/cli/network_files.hpp"
#include "tests/support/temporary_folder.hpp"
#include "tests/support/throws.hpp"

namespace kstamp::test {
namespace {

using onnx::raw;
using namespace std::string_literals;

HostTensor read_bytes(const std::string& bytes) {
  const TemporaryFolder folder;
  return detail::read_npy(folder.write("t.npy", bytes));
}

template <class T>
std::vector<T> values_of(const HostTensor& tensor) {
  std::vector<T> values(tensor.data.size() / sizeof(T));
  std::memcpy(values.data(), tensor.data.data(), tensor.data.size());
  return values;
}

TEST_CASE("npy: every version, order and spelling of a header gives the same tensor") {
  const std::vector<float> values{1, 2, 3, 4, 5, 6};
  std::string big_endian = raw<float>({6, 5, 4, 3, 2, 1});
  std::ranges::reverse(big_endian);
  const std::string header = npy_header("<f4", "2, 1, 3");
  for (const std::string& file :
       {npy_file(header, raw(values)), npy_file(header, raw(values), 2), npy_file(header, raw(values), 3),
        npy_file(R"({"shape":(2L,1L,3L,),"fortran_order":False,"descr":"=f4"}   )", raw(values)),
        npy_file(npy_header(">f4", "2, 1, 3"), big_endian),
        npy_file(npy_header("<f4", "2, 1, 3", true), raw<float>({1, 4, 2, 5, 3, 6}))}) {
    const HostTensor tensor = read_bytes(file);
    CHECK(tensor.dtype == DType::f32);
    CHECK(tensor.shape == Dims{2, 1, 3});
    CHECK(values_of<float>(tensor) == values);
  }
}

TEST_CASE("npy: narrow integers widen and keep their values") {
  const auto read = [](const char* type, const std::string& data) {
    return read_bytes(npy_file(npy_header(type, "2,"), data));
  };
  CHECK(values_of<std::int32_t>(read("|u1", "\xff\x01")) == std::vector{255, 1});
  CHECK(values_of<std::int32_t>(read("|i1", "\xff\x01")) == std::vector{-1, 1});
  CHECK(values_of<std::int32_t>(read("|b1", "\0\1"s)) == std::vector{0, 1});
  CHECK(values_of<std::int32_t>(read(">i2", "\xff\xfe\x01\x80")) == std::vector{-2, 384});
  CHECK(values_of<i64>(read("<u4", raw<std::uint32_t>({4'000'000'000, 7}))) ==
        std::vector<i64>{4'000'000'000, 7});
}

TEST_CASE("npy: what is written reads back, and bf16 does so as f32") {
  const TemporaryFolder folder;
  const std::string path = folder / "t.npy";
  for (const DType dtype : {DType::f16, DType::f32, DType::f64, DType::i32, DType::i64}) {
    for (const auto& [shape, count] : {std::pair{Dims{}, 1U}, {Dims{3}, 3U}, {Dims{2, 0}, 0U}}) {
      const HostTensor written{dtype, shape, std::vector(count * size_of(dtype), std::byte{0x91})};
      detail::write_npy(path, written);
      const HostTensor read = detail::read_npy(path);
      CHECK((read.dtype == dtype && read.shape == shape && read.data == written.data));
      CHECK((file_contents(path).size() - written.data.size()) % 64 == 0);
    }
  }
  detail::write_npy(path,
                    {DType::bf16, {2}, {std::byte{0xc0}, std::byte{0x3f}, std::byte{0}, std::byte{0xc0}}});
  CHECK(values_of<float>(detail::read_npy(path)) == std::vector{1.5F, -2.0F});
}

TEST_CASE("npy: a wrong or cut file is refused with the cause") {
  const std::string good = npy_file(npy_header("<f4", "2,"), "12345678");
  const std::pair<std::string, const char*> cases[] = {
      {"1, 2, 3\n", "does not start as"},
      {"PK\3\4", ".npz"},
      {good + "9", "too long"},
      {npy_file(npy_header("<f4", "2,"), "12345678", 4), "version 4"},
      {"\x93NUMPY\2\0\xff\xff\xff\xff"s, "claims 4294967295 bytes"},
      {npy_file(npy_header("<c8", "1,"), "12345678"), R"(type is "<c8")"},
      {npy_file(npy_header("", "1,"), ""), R"(type is "")"},
      {npy_file("{'descr': [('a', '<f4')]}", ""), "structured"},
      {npy_file("{'descr': '<f4', 'shape': ()}", "1234"), "lacks fortran_order"},
      {npy_file("{'shape': (), 'shape': ()}", ""), "repeated key"},
      {npy_file("{'descr", ""), "a string should come"},
      {npy_file(npy_header("<f4", "-2,"), ""), "an extent should come"},
      {npy_file(npy_header("<f4", "1, 1, 1, 1, 1, 1, 1"), "1234"), "more than 6 axes"},
      {npy_file(npy_header("<f4", "1000000000000,"), ""), "needs 4000000000000 bytes"},
      {npy_file(npy_header("<f4", "4294967296, 4294967296"), ""), "too large"}};
  for (const auto& one : cases)
    CHECK(throws(ErrorKind::bad_file, {"t.npy: ", one.second}, [&] { read_bytes(one.first); }));
  for (std::size_t size = 0; size < good.size(); ++size)
    CHECK(throws(ErrorKind::bad_file, "cut short", [&] { read_bytes(good.substr(0, size)); }));

  const TemporaryFolder folder;
  CHECK(throws(ErrorKind::bad_file, "No such file", [&] { detail::read_npy(folder / "none.npy"); }));
  CHECK(throws(ErrorKind::bad_file, "not a regular file", [&] { detail::read_npy(folder.path()); }));
}

TEST_CASE("each output gets a file of its own, inside the folder") {
  const cli::TensorPaths wanted{{"/head/Conv:0", "out/head_Conv_0-2.npy"},
                                {"head_Conv_0", "out/head_Conv_0.npy"},
                                {"../../up", "out/up.npy"},
                                {"..", "out/output.npy"},
                                {"Y", "out/Y.npy"},
                                {"y", "out/y-2.npy"},
                                {std::string(4000, 'n'), "out/" + std::string(100, 'n') + ".npy"}};
  std::vector<Argument> arguments{{.name = "up"}};
  for (const auto& entry : wanted) arguments.push_back({.name = entry.first, .is_output = true});
  CHECK(cli::output_paths("out", arguments) == wanted);
}

TEST_CASE("--input tells a name from a path that holds an equals sign") {
  const TemporaryFolder folder;
  const std::string path = folder.write("seed=3/x.npy", "");
  CHECK(cli::parse_input_paths({path}) == cli::TensorPaths{{"", path}});
  CHECK(cli::parse_input_paths({"x=" + path, "a=b=" + path}) == cli::TensorPaths{{"x", path}, {"a=b", path}});
  CHECK(throws(ErrorKind::invalid_problem, "needs a name", [&] {
    cli::parse_input_paths({"x=" + path, path});
  }));
  CHECK(throws(ErrorKind::invalid_problem, "twice", [&] {
    cli::parse_input_paths({"x=" + path, "x=" + path});
  }));
}

}  // namespace
}  // namespace kstamp::test
