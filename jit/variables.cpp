#include "jit/variables.hpp"

#include <elf.h>

#include <cstring>

#include "base/text.hpp"
#include "jit/interface.hpp"

namespace kstamp::jit {
namespace {

template <class T>
T elf_entry(std::string_view cubin, std::size_t table, std::size_t index) {
  const std::size_t at = table + index * sizeof(T);
  if (at > cubin.size() || cubin.size() - at < sizeof(T)) fail(ErrorKind::bad_file, "a cubin is cut short");
  T entry;
  std::memcpy(&entry, &cubin[at], sizeof entry);
  return entry;
}

std::string source_name(const std::string& symbol) {
  std::string name = demangled(symbol);
  // NVRTC puts what has internal linkage into a namespace of its own.
  if (name.starts_with("_INTERNAL_")) name.erase(0, name.find("::") + 2);
  constexpr std::string_view unnamed = "(anonymous namespace)::";
  for (std::size_t at = name.find(unnamed); at != std::string::npos; at = name.find(unnamed))
    name.erase(at, unnamed.size());
  return name;
}

}  // namespace

std::vector<Variable> variables_of(std::string_view cubin) {
  const auto header = elf_entry<Elf64_Ehdr>(cubin, 0, 0);
  const auto section = [&](std::size_t index) { return elf_entry<Elf64_Shdr>(cubin, header.e_shoff, index); };
  const auto string_in = [&](std::size_t table, std::size_t offset) {
    const std::string_view rest = cubin.substr(section(table).sh_offset + offset);
    return std::string(rest.substr(0, rest.find('\0')));
  };
  std::vector<Variable> variables;
  for (std::size_t index = 0; index < header.e_shnum; ++index) {
    const Elf64_Shdr table = section(index);
    for (std::size_t i = 0; table.sh_type == SHT_SYMTAB && i < table.sh_size / sizeof(Elf64_Sym); ++i) {
      const auto symbol = elf_entry<Elf64_Sym>(cubin, table.sh_offset, i);
      if (ELF64_ST_TYPE(symbol.st_info) != STT_OBJECT || symbol.st_shndx >= header.e_shnum) continue;
      const std::string home = string_in(header.e_shstrndx, section(symbol.st_shndx).sh_name);
      const std::string name = string_in(table.sh_link, symbol.st_name);
      const bool is_constant = home.starts_with(".nv.constant");
      if ((is_constant || home.starts_with(".nv.global")) && !name.starts_with('$'))
        variables.push_back({source_name(name), name, symbol.st_size, is_constant});
    }
  }
  return variables;
}

}  // namespace kstamp::jit
