#include "tune/custom/compare.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "tune/custom/elements.hpp"
#include "tune/trial/guarded_memory.hpp"
#include "tune/trial/mismatch.hpp"

namespace kstamp::detail::custom {
namespace {

template <class Number>
Number slack_at(Number expected, const Tolerance& tolerance) {
  return std::isfinite(expected) ? tolerance.absolute + tolerance.relative * std::abs(expected) : 0;
}

template <class Number>
bool matches(Number given, Number expected, const Tolerance& tolerance) {
  return std::abs(given - expected) <= slack_at(expected, tolerance) || given == expected ||
         (std::isnan(given) && std::isnan(expected));
}

/// `load` gives the number at an address.
template <class Load>
std::string find_fault_with(const TuneArgument& argument, std::span<const std::byte> given,
                            const Load& load) {
  const std::size_t size = element_bytes(argument.dtype);
  Mismatch mismatch{.elements = given.size() / size};
  for (std::size_t at = 0; at < given.size(); at += size) {
    const auto value = load(&given[at]);
    const auto expected = load(&argument.expected[at]);
    if (matches(value, expected, argument.tolerance) || ++mismatch.wrong > 1) continue;
    mismatch.place = text("{} {}", argument.dtype ? "element" : "byte", at / size);
    mismatch.given = static_cast<double>(value);
    mismatch.expected = static_cast<double>(expected);
    mismatch.slack = static_cast<double>(slack_at(expected, argument.tolerance));
  }
  return mismatch.wrong == 0 ? "" : mismatch.message();
}

}  // namespace

std::vector<std::byte> poison_for(const TuneArgument& argument) {
  const std::size_t size = element_bytes(argument.dtype);
  std::vector<std::byte> poison(argument.expected.size(), std::byte{nan_poison});
  for (std::size_t at = 0; at < poison.size(); at += size) {
    if (!is_float(argument.dtype)) {
      // Half the type's range away.
      poison[at + size - 1] = argument.expected[at + size - 1] ^ std::byte{0x80};
    } else if (std::isnan(number_at(&argument.expected[at], argument.dtype))) {
      poison[at + size - 1] = std::byte{0};
    }
  }
  if (std::ranges::all_of(poison, [](std::byte byte) { return byte == std::byte{nan_poison}; })) return {};
  return poison;
}

std::string doubt_about_expected(const TuneArgument& argument) {
  if (!is_float(argument.dtype)) return {};
  const std::size_t size = element_bytes(argument.dtype);
  bool has_finite = false;
  for (std::size_t at = 0; at < argument.expected.size(); at += size) {
    const Exact value = number_at(&argument.expected[at], argument.dtype);
    has_finite = has_finite || std::isfinite(value);
    if (!std::isnan(value)) continue;
    return text(
        "the reference leaves NaN in element {}. If it does not write there, make the tensor \"in_out\" with "
        "a "
        "\"fill\". Otherwise check the inputs' shapes and their \"random\" ranges. A NaN that is right needs "
        "an "
        "\"expected\" file.",
        at / size);
  }
  return has_finite ? "" : "the reference gives only infinities. Narrow the inputs' \"random\" ranges.";
}

std::string find_fault(const TuneArgument& argument, std::span<const std::byte> given) {
  if (given.empty() || std::memcmp(given.data(), argument.expected.data(), given.size()) == 0) return {};
  // The usual types get loops of their own, since comparing a large output can take longer than timing it.
  if (argument.dtype == DType::f32)
    return find_fault_with(argument, given, [](const std::byte* at) -> double { return load_as<float>(at); });
  if (argument.dtype == DType::f16) {
    return find_fault_with(
        argument, given, [](const std::byte* at) -> double { return from_f16(load_as<std::uint16_t>(at)); });
  }
  return find_fault_with(argument, given, [&](const std::byte* at) { return number_at(at, argument.dtype); });
}

}  // namespace kstamp::detail::custom
