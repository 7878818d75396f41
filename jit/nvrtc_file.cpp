#include "jit/nvrtc_file.hpp"

#include <elf.h>
#include <fcntl.h>

#include <algorithm>

#include "base/digest.hpp"
#include "cache/bytes.hpp"
#include "cache/file.hpp"
#include "cache/layers.hpp"
#include "jit/paths.hpp"

namespace kstamp::jit {
namespace {

using cache::File;

std::string build_id_among(std::string_view notes) {
  const auto padded = [](std::uint64_t bytes) { return (bytes + 3) / 4 * 4; };
  for (Elf64_Nhdr note{}; cache::read_from(notes, note);) {
    const std::uint64_t value_at = sizeof(note) + padded(note.n_namesz);
    const std::uint64_t end = value_at + padded(note.n_descsz);
    if (end > notes.size()) break;
    if (note.n_type == NT_GNU_BUILD_ID && notes.substr(sizeof(note)).starts_with("GNU")) {
      return std::string(notes.substr(value_at, note.n_descsz));
    }
    notes.remove_prefix(end);
  }
  return {};
}

CudaVersion version_in_name(const std::string& path) {
  constexpr std::string_view ending = ".so.";
  const std::size_t at = path.find(ending, folder_of(path).size());
  return at == std::string::npos ? CudaVersion{} : CudaVersion::parse(path.substr(at + ending.size()));
}

/// A toolkit's libnvrtc.so.12 is a link to libnvrtc.so.12.4.127. In a wheel, only the name of the builtins
/// has the minor version.
CudaVersion version_of(const std::string& path) {
  constexpr int last_minor = 9;
  const std::string real = real_path(path);
  CudaVersion version = version_in_name(real);
  if (version.major == 0) version = version_in_name(path);
  // A wheel that replaced another may have left the older builtins behind.
  for (int minor = last_minor; minor >= 0 && version.major > 0 && !version.minor; --minor) {
    if (File(text("{}libnvrtc-builtins.so.{}.{}", folder_of(real), version.major, minor), O_PATH))
      version.minor = minor;
  }
  return version;
}

}  // namespace

NvrtcFile identify_nvrtc(const std::string& path) {
  const File file(path, O_RDONLY);
  const std::uint64_t size = file ? file.size().value_or(0) : 0;
  if (size == 0) return {};
  constexpr std::size_t page = 4096;
  const std::string head = file.read(0, page);
  Elf64_Ehdr header{};
  if (!head.starts_with(ELFMAG) || !cache::read_from(head, header)) return {};
  if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_type != ET_DYN) return {};
  const std::string segments = file.read(header.e_phoff, header.e_phnum * sizeof(Elf64_Phdr));
  std::string id;
  Elf64_Phdr segment{};
  for (std::string_view rest = segments; cache::read_from(rest, segment);
       rest.remove_prefix(sizeof(segment))) {
    // The loader would map a file that was cut short, and die on the first page past its end.
    if (segment.p_offset > size || segment.p_filesz > size - segment.p_offset) return {};
    if (segment.p_type != PT_NOTE || !id.empty()) continue;
    id = build_id_among(file.read(segment.p_offset, std::min<std::uint64_t>(segment.p_filesz, page)));
  }
  if (id.empty()) {
    // The two ends hold the address of every export and the size of every section.
    const std::uint64_t end = std::min<std::uint64_t>(size, 16 * page);
    id = file.read(0, end) + file.read(size - end, end);
  }
  // It is loaded only at the first compile, by when the working directory may be another.
  return {cache::absolute(path), digest(id).low, version_of(path)};
}

}  // namespace kstamp::jit
