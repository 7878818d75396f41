#include "jit/stalls.hpp"

#include <elf.h>

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "cache/bytes.hpp"

namespace kstamp::jit {
namespace {

constexpr std::uint64_t zeroing_cycles = 6;  // What ptxas leaves between a CS2R and a direct reader.

struct Instruction {
  static constexpr int stall_at = 41;
  std::uint64_t low, high;

  bool zeroes_pair() const { return (low & 0xfff) == 0x805 && (high >> 8 & 0xff) == 0xff; }
  bool is_predicated_wide_product() const { return (low & 0x1ff) == 0x25 && (low >> 12 & 0xf) != 7; }
  std::uint64_t destination() const { return low >> 16 & 0xff; }
  /// The cycles until the next instruction.
  std::uint64_t stall() const { return high >> stall_at & 0xf; }
  void set_stall(std::uint64_t cycles) { high ^= (stall() ^ cycles) << stall_at; }
};

bool is_overtaken(const Instruction& zeroing, std::span<const Instruction> later) {
  std::uint64_t cycles = zeroing.stall();
  for (const Instruction& next : later) {
    if (cycles >= zeroing_cycles) break;
    if (next.is_predicated_wide_product() && next.destination() == zeroing.destination()) return true;
    cycles += next.stall();
  }
  return false;
}

int lengthen_in(std::span<char> section) {
  std::vector<Instruction> code(section.size() / sizeof(Instruction));
  if (code.empty()) return 0;
  std::memcpy(code.data(), section.data(), code.size() * sizeof(Instruction));
  int lengthened = 0;
  for (auto at = code.begin(); at != code.end(); ++at) {
    if (!at->zeroes_pair() || !is_overtaken(*at, {at + 1, code.end()})) continue;
    at->set_stall(zeroing_cycles);
    ++lengthened;
  }
  std::memcpy(section.data(), code.data(), code.size() * sizeof(Instruction));
  return lengthened;
}

}  // namespace

int lengthen_short_stalls(std::string& cubin, std::string_view architecture) {
  Elf64_Ehdr header{};
  if (!architecture.starts_with("sm_90") || !cache::read_from(cubin, header)) return 0;
  const auto from = [&](std::size_t at) { return std::span(cubin).subspan(std::min(at, cubin.size())); };
  int lengthened = 0;
  for (std::size_t i = 0; i < header.e_shnum; ++i) {
    Elf64_Shdr section{};
    const std::span<char> entry = from(header.e_shoff + i * sizeof(section));
    if (!cache::read_from({entry.data(), entry.size()}, section)) break;
    const std::span<char> rest = from(section.sh_offset);
    if ((section.sh_flags & SHF_EXECINSTR) != 0 && section.sh_size <= rest.size())
      lengthened += lengthen_in(rest.first(section.sh_size));
  }
  return lengthened;
}

}  // namespace kstamp::jit
