#include "api/workload/npy.hpp"

#include <fcntl.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <charconv>
#include <cstring>
#include <system_error>

#include "base/json.hpp"
#include "base/printable.hpp"
#include "base/text.hpp"
#include "cache/file.hpp"

namespace kstamp::detail {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view npy_magic = "\x93NUMPY";
constexpr std::size_t longest_npy_header = 65535;

/// An element type as NumPy spells it, less the byte order, and the type that it is read as.
struct NpyType {
  std::string_view code;
  DType dtype;

  std::size_t bytes() const { return static_cast<std::size_t>(code[1] - '0'); }
};

constexpr NpyType npy_types[] = {{"f2", DType::f16}, {"f4", DType::f32}, {"f8", DType::f64},
                                 {"i4", DType::i32}, {"i8", DType::i64}, {"b1", DType::i32},
                                 {"i1", DType::i32}, {"u1", DType::i32}, {"i2", DType::i32},
                                 {"u2", DType::i32}, {"u4", DType::i64}};

struct NpyHeader {
  NpyType type{};
  bool is_big_endian = false;
  bool is_fortran_order = false;
  Dims shape{};
};

/// Reads a Python literal such as `{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }`.
class NpyHeaderParser {
 public:
  explicit NpyHeaderParser(std::string_view literal) : rest_(literal) {}

  NpyHeader parse() {
    std::vector<std::string> missing{"descr", "fortran_order", "shape"};
    expect("{");
    read_items("}", [&] {
      const std::string_view key = string();
      if (std::erase(missing, key) == 0)
        fail(ErrorKind::bad_file, "its header has an unknown or repeated key {}", json::excerpt(key));
      expect(":");
      if (key == "descr") read_type();
      if (key == "fortran_order") read_order();
      if (key == "shape") read_shape();
    });
    if (!missing.empty()) fail(ErrorKind::bad_file, "its header lacks {}", join(missing));
    return header_;
  }

 private:
  [[noreturn]] void reject(std::string_view wanted) const {
    fail(ErrorKind::bad_file, "its header is damaged: {} should come at {}", wanted,
         json::excerpt(rest_.substr(0, 20)));
  }

  void skip_spaces() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size())); }

  bool take(std::string_view token) {
    skip_spaces();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!take(token)) reject(json::quoted(token));
  }

  /// Items with commas between them, and perhaps after the last, up to the bracket `end`.
  template <class Read>
  void read_items(std::string_view end, const Read& read_item) {
    while (!take(end)) {
      read_item();
      if (!take(",")) return expect(end);
    }
  }

  std::string_view string() {
    skip_spaces();
    const bool is_quoted = rest_.starts_with('\'') || rest_.starts_with('"');
    const std::size_t end = is_quoted ? rest_.find(rest_[0], 1) : std::string_view::npos;
    if (end == std::string_view::npos) reject("a string");
    const std::string_view content = rest_.substr(1, end - 1);
    rest_.remove_prefix(end + 1);
    return content;
  }

  void read_type() {
    if (take("[")) fail(ErrorKind::bad_file, "it holds a structured array, but must hold plain numbers");
    const std::string_view spelled = string();
    const std::string_view code = spelled.substr(spelled.find_first_of("<>|=") == 0 ? 1 : 0);
    const NpyType* type = std::ranges::find(npy_types, code, &NpyType::code);
    if (type == std::end(npy_types)) {
      fail(ErrorKind::bad_file,
           "its type is {}, but must be float16, float32, float64, bool, or an integer other than uint64",
           json::excerpt(spelled));
    }
    header_.type = *type;
    header_.is_big_endian = spelled.starts_with('>');
  }

  void read_order() {
    header_.is_fortran_order = take("True");
    if (!header_.is_fortran_order && !take("False")) reject("True or False");
  }

  void read_shape() {
    expect("(");
    read_items(")", [&] {
      i64 extent = 0;
      const auto [end, error] = std::from_chars(rest_.begin(), rest_.end(), extent);
      if (error != std::errc() || extent < 0) reject("an extent");
      if (header_.shape.size() == Dims::max_rank)
        fail(ErrorKind::bad_file, "it has more than {} axes", Dims::max_rank);
      header_.shape.push_back(extent);
      rest_ = {end, rest_.end()};
      take("L");  // Python 2 wrote this after a long integer.
    });
  }

  std::string_view rest_;
  NpyHeader header_;
};

/// Reads a file's parts in order.
class NpyFile {
 public:
  explicit NpyFile(const std::string& path) : file_(path, O_RDONLY) {
    if (!file_) fail(ErrorKind::bad_file, "it cannot be read: {}", std::generic_category().message(errno));
    const std::optional<std::uint64_t> size = file_.size();
    if (!size) fail(ErrorKind::bad_file, "it is not a regular file");
    size_ = *size;
  }

  NpyHeader header() {
    const std::string start = file_.read(0, npy_magic.size());
    if (start.starts_with("PK"))
      fail(ErrorKind::bad_file, "it is a zip archive, such as an .npz file. Save one array with numpy.save");
    if (!npy_magic.starts_with(start)) fail(ErrorKind::bad_file, "it does not start as an .npy file does");
    const int version = static_cast<unsigned char>(next(npy_magic.size() + 2, "header")[npy_magic.size()]);
    if (version < 1 || version > 3)
      fail(ErrorKind::bad_file, "its format has version {}, but only 1 to 3 are known", version);
    const std::string length_bytes = next(version == 1 ? 2 : 4, "header");
    std::uint32_t length = 0;
    std::memcpy(&length, length_bytes.data(), length_bytes.size());
    if (length > longest_npy_header)
      fail(ErrorKind::bad_file, "its header claims {} bytes, but the limit is {}", length,
           longest_npy_header);
    return NpyHeaderParser(next(length, "header")).parse();
  }

  /// The size is checked before anything is allocated.
  std::string elements(const NpyHeader& header) {
    std::uint64_t bytes = header.type.bytes();
    for (const i64 extent : header.shape) {
      if (__builtin_mul_overflow(bytes, extent, &bytes))
        fail(ErrorKind::bad_file, "its shape {} is too large", to_string(header.shape));
    }
    if (bytes != size_ - offset_) {
      fail(ErrorKind::bad_file, "it is {}: its shape {} needs {} bytes of data, but it has {}",
           bytes > size_ - offset_ ? "cut short" : "too long", to_string(header.shape), bytes,
           size_ - offset_);
    }
    return next(bytes, "data");
  }

 private:
  std::string next(std::size_t count, std::string_view part) {
    std::string bytes = file_.read(offset_, count);
    if (bytes.size() < count) fail(ErrorKind::bad_file, "it is cut short within its {}", part);
    offset_ += count;
    return bytes;
  }

  cache::File file_;
  std::uint64_t size_ = 0;
  std::uint64_t offset_ = 0;
};

/// Where the element `index` of C order lies in Fortran order.
std::size_t fortran_index(std::size_t index, const Dims& shape) {
  std::size_t place = 0;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    const auto extent = static_cast<std::size_t>(shape[axis]);
    place = place * extent + index % extent;
    index /= extent;
  }
  return place;
}

/// In C order and the host's byte order, with integers widened.
HostTensor tensor_of_elements(const NpyHeader& header, const std::string& elements) {
  const std::size_t stored = header.type.bytes();
  const std::size_t widened = size_of(header.type.dtype);
  const std::size_t count = elements.size() / stored;
  HostTensor tensor{header.type.dtype, header.shape, std::vector<std::byte>(count * widened)};
  if (count > 0 && stored == widened && !header.is_big_endian && !header.is_fortran_order) {
    std::memcpy(tensor.data.data(), elements.data(), elements.size());
    return tensor;
  }
  for (std::size_t i = 0; i < count; ++i) {
    std::byte* element = &tensor.data[i * widened];
    std::memcpy(element, &elements[(header.is_fortran_order ? fortran_index(i, header.shape) : i) * stored],
                stored);
    if (header.is_big_endian) std::reverse(element, element + stored);
    const bool is_negative = header.type.code[0] == 'i' && element[stored - 1] >= std::byte{0x80};
    if (is_negative) std::memset(element + stored, 0xff, widened - stored);
  }
  return tensor;
}

/// A bf16 number is the upper half of an f32 one.
HostTensor widened_bf16(const HostTensor& tensor) {
  HostTensor wide{DType::f32, tensor.shape, std::vector<std::byte>(2 * tensor.data.size())};
  for (std::size_t at = 0; at < tensor.data.size(); at += 2)
    std::memcpy(&wide.data[2 * at + 2], &tensor.data[at], 2);
  return wide;
}

/// Version 1, padded so that the data starts at a multiple of 64 bytes.
std::string npy_preamble(const HostTensor& tensor) {
  std::string extents;
  for (const i64 extent : tensor.shape) extents += text("{}, ", extent);
  std::string literal = text("{{'descr': '<{}', 'fortran_order': False, 'shape': ({}), }}",
                             std::ranges::find(npy_types, tensor.dtype, &NpyType::dtype)->code, extents);
  const i64 before = std::ssize(npy_magic) + 4;
  const i64 length = round_up(before + std::ssize(literal) + 1, 64) - before;
  literal.resize(static_cast<std::size_t>(length - 1), ' ');
  return std::string(npy_magic) +
         std::string{1, 0, static_cast<char>(length), static_cast<char>(length >> 8)} + literal + '\n';
}

}  // namespace

HostTensor read_npy(const std::string& path) {
  try {
    NpyFile file(path);
    const NpyHeader header = file.header();
    return tensor_of_elements(header, file.elements(header));
  } catch (const Error& error) {
    fail(ErrorKind::bad_file, "{}: {}.", escape_controls(path), error.what());
  }
}

void write_npy(const std::string& path, const HostTensor& tensor) {
  if (tensor.dtype == DType::bf16) return write_npy(path, widened_bf16(tensor));
  cache::AtomicFile file(cache::regular_file_behind(path));
  file.append(npy_preamble(tensor));
  file.append({reinterpret_cast<const char*>(tensor.data.data()), tensor.data.size()});
  file.commit();
}

}  // namespace kstamp::detail
