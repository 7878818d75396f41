// A file that the search for NVRTC takes for it, and that cannot be loaded.
#pragma once

#include <elf.h>

#include <cstring>
#include <string>

#include "cache/bytes.hpp"

namespace kstamp::test {

/// The least that passes for a shared library with a build id.
inline std::string library_with_id(std::string_view four_letters) {
  Elf64_Ehdr header{};
  std::memcpy(header.e_ident, ELFMAG "\2", SELFMAG + 1);
  header.e_type = ET_DYN;
  header.e_phoff = sizeof(header);
  header.e_phnum = 1;
  Elf64_Phdr segment{};
  segment.p_type = PT_NOTE;
  segment.p_offset = sizeof(header) + sizeof(segment);
  segment.p_filesz = sizeof(Elf64_Nhdr) + 8;
  std::string bytes = std::string(cache::bytes_of(header)).append(cache::bytes_of(segment));
  return bytes.append(cache::bytes_of(Elf64_Nhdr{4, 4, NT_GNU_BUILD_ID}))
      .append("GNU\0", 4)
      .append(four_letters);
}

}  // namespace kstamp::test
