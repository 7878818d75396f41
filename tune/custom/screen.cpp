#include "tune/custom/screen.hpp"

#include "tune/trial/loop.hpp"

namespace kstamp::detail::custom {

jit::KernelSpec screen_kernel() { return {jit::Template::builtin("check/screen.cu"), "screen_buffer", {}}; }

Screen::Screen(const RuntimeState& runtime, jit::Device& device)
    : device_(device),
      kernel_(runtime, screen_kernel()),
      is_doubtful_(device.allocate(sizeof(std::uint32_t))) {}

GuardedMemory Screen::wanted_of(const JobArgument& argument, const GuardedMemory& buffer) const {
  constexpr std::size_t most_bytes = std::size_t{256} << 20;
  const bool is_scratch = argument.role == TuneArgument::Role::scratch;
  const std::vector<std::byte>& values = is_compared(argument) ? argument.expected : argument.data;
  // A row that is only timed has no expected values.
  if (!buffer.memory || buffer.used > most_bytes || (!is_scratch && values.size() != buffer.used)) return {};
  const auto before = static_cast<std::size_t>(buffer.data - buffer.memory.get());
  GuardedMemory wanted(device_, before, buffer.used, buffer.bytes - before - buffer.used, buffer.poison);
  if (!is_scratch) device_.upload(wanted.data, values.data(), wanted.used);
  return wanted;
}

bool Screen::passes(const JobArgument& argument, const GuardedMemory& buffer,
                    const GuardedMemory& wanted) const {
  if (!wanted.memory) return false;
  const auto screen = [&](i64 first, i64 end, bool has_tolerance) {
    launch_loop(device_.target(), kernel_, end - first, nullptr, buffer.memory.get() + first,
                wanted.memory.get() + first, end - first,
                has_tolerance ? static_cast<int>(element_bytes(argument.dtype)) : 0,
                static_cast<int>(argument.dtype.value_or(DType::f32)), argument.tolerance.absolute,
                argument.tolerance.relative, is_doubtful_.get());
  };
  const i64 first = buffer.data - buffer.memory.get();
  const i64 end = first + static_cast<i64>(buffer.used);
  std::uint32_t is_doubtful = 0;
  device_.fill(is_doubtful_.get(), 0, sizeof is_doubtful);
  screen(0, first, false);
  if (argument.role != TuneArgument::Role::scratch)
    screen(first, end, is_compared(argument) && is_float(argument.dtype));
  screen(end, static_cast<i64>(buffer.bytes), false);
  device_.download(&is_doubtful, is_doubtful_.get(), sizeof is_doubtful);
  return is_doubtful == 0;
}

}  // namespace kstamp::detail::custom
