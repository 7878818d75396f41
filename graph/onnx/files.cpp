#include "graph/onnx/files.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "base/json.hpp"
#include "base/text.hpp"
#include "cache/file.hpp"
#include "graph/onnx/limits.hpp"

namespace kstamp::graph::onnx {
namespace {

[[noreturn]] void cannot_read() { fail(ErrorKind::bad_file, "it cannot be read: {}", std::strerror(errno)); }

/// A mapping of the file itself would change, or kill the process, when the model is exported again.
Bytes read_whole(const std::string& path, i64 room, std::string_view limit) {
  const cache::File file(path, O_RDONLY);
  if (!file) cannot_read();
  const std::optional<std::uint64_t> found = file.size();
  if (!found) fail(ErrorKind::bad_file, "it is a folder, a pipe or a device, not a file");
  const std::size_t size = *found;
  if (size > static_cast<std::size_t>(room))
    fail(ErrorKind::unsupported, "it has {} bytes, but {}", size, limit);
  if (size == 0) return Bytes::copy_of("");

  void* const memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) cannot_read();
  const std::shared_ptr<std::byte> buffer(static_cast<std::byte*>(memory),
                                          [size](std::byte* start) { munmap(start, size); });
  madvise(memory, size, MADV_HUGEPAGE);  // Page faults would take longer than the copy.
  for (std::size_t done = 0; done < size;) {
    const ssize_t count = read(file.descriptor(), buffer.get() + done, size - done);
    if (count == 0) fail(ErrorKind::bad_file, "it was cut short while it was read");
    if (count < 0 && errno != EINTR) cannot_read();
    if (count > 0) done += static_cast<std::size_t>(count);
  }
  return {buffer, size};
}

std::string resolved(const std::string& path) {
  const std::unique_ptr<char, void (*)(void*)> real(realpath(path.c_str(), nullptr), std::free);
  if (!real) cannot_read();
  return real.get();
}

}  // namespace

Bytes read_model_file(const std::string& path) {
  if (path.find('\0') != std::string::npos) fail(ErrorKind::bad_file, "its name holds a null character");
  return read_whole(path, max_file_bytes, "an ONNX file holds less than 2 GiB. Export it with external data");
}

const Bytes& ExternalFiles::file_at(std::string_view location) {
  if (location.empty() || location.find('\0') != std::string_view::npos)
    fail(ErrorKind::bad_file, "that is no file's name");
  const Names steps = split(location, '/');
  if (location.starts_with('/') || std::ranges::count(steps, "..") > 0)
    fail(ErrorKind::bad_file, "it must be a relative path inside the model's folder, with no \"..\"");
  std::string folder = resolved(model_path_.substr(0, model_path_.rfind('/') + 1) + ".");
  if (!folder.ends_with('/')) folder += '/';
  const std::string path = resolved(folder + std::string(location));
  if (!(path + '/').starts_with(folder))
    fail(ErrorKind::bad_file, "it is a link that leaves the model's folder. Copy the file into the folder");
  auto found = files_.find(path);
  if (found == files_.end()) {
    const std::string limit = text("the limit for all external data is {} GiB", max_external_bytes >> 30);
    found = files_.emplace(path, read_whole(path, max_external_bytes - bytes_read_, limit)).first;
    bytes_read_ += static_cast<i64>(found->second.size);
  }
  return found->second;
}

Bytes ExternalFiles::data_of(const TensorProto& tensor) {
  if (!tensor.external) return tensor.bytes;
  try {
    const Bytes& file = file_at(tensor.external->location);
    const auto offset = static_cast<std::size_t>(tensor.external->offset);
    if (offset > file.size || tensor.bytes.size > file.size - offset) {
      fail(ErrorKind::bad_file, "it has {} bytes, but the tensor takes {} from offset {}", file.size,
           tensor.bytes.size, offset);
    }
    return file.part(file.view().substr(offset, tensor.bytes.size));
  } catch (const Error& error) {
    fail(ErrorKind::bad_file, "the tensor {} is stored in {}: {}", json::excerpt(tensor.name),
         json::excerpt(tensor.external->location), error.what());
  }
}

}  // namespace kstamp::graph::onnx
