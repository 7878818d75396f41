#include "cli/report.hpp"

#include <cerrno>
#include <cstdio>
#include <system_error>

#include "base/printable.hpp"

namespace kstamp::cli {
namespace {

/// Nothing that the command writes can steer a terminal. In JSON the escapes keep the text's meaning.
bool write_line(std::FILE* stream, std::string_view line) {
  const std::string whole = escape_controls(line, "\n\t") + '\n';
  return std::fwrite(whole.data(), 1, whole.size(), stream) == whole.size() && std::fflush(stream) == 0;
}

}  // namespace

Exit exit_for(const Error& error) {
  const bool bad_input = error.kind() == ErrorKind::invalid_problem || error.kind() == ErrorKind::bad_file;
  return bad_input ? Exit::bad_input : Exit::failed;
}

void print_line(std::string_view line) {
  if (!write_line(stdout, line))
    throw std::system_error(errno, std::generic_category(), "cannot write to stdout");
}

void tell_line(std::string_view line) {
  // A compiler's log quotes whole lines of a user's code.
  constexpr std::size_t longest_line = 2000;
  std::string message;
  for (std::size_t end = 0; (end = line.find('\n')) != std::string_view::npos; line.remove_prefix(end + 1))
    message += shortened(line.substr(0, end), longest_line) + '\n';
  write_line(stderr, message + shortened(line, longest_line));
}

}  // namespace kstamp::cli
