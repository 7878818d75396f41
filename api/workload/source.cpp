#include "api/workload/source.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <system_error>

#include "base/encoding.hpp"
#include "base/json.hpp"
#include "base/text.hpp"

namespace kstamp::detail {
namespace {

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};

void unify_line_ends(std::string& content) {
  for (std::size_t at = content.find('\r'); at != std::string::npos; at = content.find('\r', at)) {
    content[at] = content[at + 1] == '\n' ? ' ' : '\n';
  }
}

/// A string cannot span lines, so one that is left open hides no comment on a later line.
void blank_comments_and_last_commas(std::string& content) {
  enum class Within { json, string, escape, comment } within = Within::json;
  char* comma = nullptr;  // Set while only white space has followed it.
  for (std::size_t at = 0; at < content.size(); ++at) {
    char& letter = content[at];
    const bool opens_comment = letter == '#' || (letter == '/' && content[at + 1] == '/');
    if (letter == '\n') {
      within = Within::json;
    } else if (within == Within::comment || (within == Within::json && opens_comment)) {
      within = Within::comment;
      letter = ' ';
    } else if (within == Within::escape) {
      within = Within::string;
    } else if (letter == '"') {
      within = within == Within::json ? Within::string : Within::json;
    } else if (letter == '\\' && within == Within::string) {
      within = Within::escape;
    } else if (within == Within::json && letter == ',') {
      comma = &letter;
    } else if (within == Within::json && (letter == '}' || letter == ']') && comma != nullptr) {
      *comma = ' ';
    }
    if (letter != ',' && letter != ' ' && letter != '\t' && letter != '\n') comma = nullptr;
  }
}

}  // namespace

std::string read_workload_bytes(const std::string& path) {
  const auto fail_to_read = [&] {
    const std::error_code cause(errno, std::generic_category());
    fail(ErrorKind::bad_file, "{}: cannot read the workload file: {}.", path, cause.message());
  };
  const auto check_size = [&](std::size_t bytes) {
    if (bytes <= max_workload_bytes) return;
    fail(ErrorKind::bad_file, "{}: the file is larger than the limit of {} MiB. Split it into several.", path,
         max_workload_bytes >> 20);
  };

  const std::unique_ptr<std::FILE, CloseFile> file(std::fopen(path.c_str(), "rbe"));
  struct stat status {};
  if (!file || fstat(fileno(file.get()), &status) != 0) fail_to_read();
  if (S_ISREG(status.st_mode)) check_size(static_cast<std::size_t>(status.st_size));

  std::string bytes;
  std::array<char, 16384> chunk{};
  while (const std::size_t count = std::fread(chunk.data(), 1, chunk.size(), file.get())) {
    check_size(bytes.size() + count);
    bytes.append(chunk.data(), count);
  }
  if (std::ferror(file.get()) != 0) fail_to_read();
  return bytes;
}

std::string clean_text(std::string bytes) {
  std::string content = to_utf8(std::move(bytes));
  unify_line_ends(content);
  if (const std::size_t zero = content.find('\0'); zero != std::string::npos) {
    const std::string_view before = std::string_view(content).substr(0, zero);
    throw json::LineError(
        ErrorKind::bad_file, 1 + std::count(before.begin(), before.end(), '\n'),
        "a zero byte: this is not a text file. A workload is JSON, saved as UTF-8 or UTF-16, and an ONNX "
        "file's name must end in .onnx.");
  }
  blank_comments_and_last_commas(content);
  return content;
}

}  // namespace kstamp::detail
