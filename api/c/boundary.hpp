// What every C function does at the boundary: it checks handles and structs, and turns exceptions into codes.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

#include "base/text.hpp"
#include "kstamp/custom.hpp"
#include "kstamp/kstamp.h"
#include "kstamp/network_plan.hpp"
#include "kstamp/plan.hpp"

// Many hosts hold the handles as plain pointers, so each begins with a tag that tells it from the others.
struct kstamp_runtime {
  static constexpr std::uint64_t own_tag = 0x6b7374616d707274;
  std::uint64_t tag = own_tag;
  kstamp::Runtime runtime;
};

struct kstamp_plan {
  static constexpr std::uint64_t own_tag = 0x6b7374616d70706c;
  std::uint64_t tag = own_tag;
  kstamp::Plan plan;
  std::string sku;
};

struct kstamp_kernel {
  static constexpr std::uint64_t own_tag = 0x6b7374616d706b6e;
  std::uint64_t tag = own_tag;
  kstamp::CustomKernel kernel;
  std::string constants;
};

struct kstamp_network {
  static constexpr std::uint64_t own_tag = 0x6b7374616d706e77;
  std::uint64_t tag = own_tag;
  kstamp::Network network;
};

struct kstamp_network_plan {
  static constexpr std::uint64_t own_tag = 0x6b7374616d706e70;
  std::uint64_t tag = own_tag;
  kstamp::NetworkPlan plan;
};

namespace kstamp::c {

/// A check that fails, which C++ returns as a value and C as a status.
struct WrongResult : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Call it only in a catch block.
kstamp_status report_exception(char** message) noexcept;

template <class Body>
kstamp_status guarded(char** message, const Body& body) noexcept {
  if (message != nullptr) *message = nullptr;
  try {
    body();
    return KSTAMP_OK;
  } catch (...) {
    return report_exception(message);
  }
}

template <class T>
T* not_null(T* pointer, std::string_view name) {
  if (pointer == nullptr) fail(ErrorKind::invalid_problem, "{} must not be null", name);
  return pointer;
}

template <class Handle>
const Handle& open(const Handle* handle, std::string_view name) {
  if (not_null(handle, name)->tag != Handle::own_tag) {
    fail(ErrorKind::invalid_problem, "{0} is no handle from kstamp_{0}_create", name);
  }
  return *handle;
}

template <class Handle>
void destroy(Handle* handle) noexcept {
  if (handle != nullptr && handle->tag == Handle::own_tag) delete handle;
}

/// Each struct's size in the release that brought it, and so the least that any caller has. These never
/// change.
template <class Struct>
inline constexpr std::size_t first_size = 0;
template <>
inline constexpr std::size_t first_size<kstamp_argument> = 56;
template <>
inline constexpr std::size_t first_size<kstamp_geometry> = 96;
template <>
inline constexpr std::size_t first_size<kstamp_kernel_info> = 48;
template <>
inline constexpr std::size_t first_size<kstamp_network_plan_info> = 56;
template <>
inline constexpr std::size_t first_size<kstamp_plan_info> = 32;
template <>
inline constexpr std::size_t first_size<kstamp_plan_options> = 24;
template <>
inline constexpr std::size_t first_size<kstamp_runtime_options> = 32;
template <>
inline constexpr std::size_t first_size<kstamp_tensor> = 48;
template <>
inline constexpr std::size_t first_size<kstamp_tune_counts> = 40;
template <>
inline constexpr std::size_t first_size<kstamp_tune_options> = 32;
template <>
inline constexpr std::size_t first_size<kstamp_warm_counts> = 32;

/// The `struct_size` that `theirs` begins with, if any release could have it.
std::size_t checked_size(const void* theirs, std::size_t least, std::string_view name);
void copy_in(void* ours, std::size_t our_size, const void* theirs, std::size_t their_size,
             std::string_view name);
void copy_out(void* theirs, std::size_t their_size, const void* ours, std::size_t our_size);

template <class Struct>
std::size_t size_of_callers(const Struct* theirs, std::string_view name) {
  // A later member could lie in padding, where an older caller leaves rubbish.
  static_assert(std::has_unique_object_representations_v<Struct>);
  static_assert(first_size<Struct> > 0 && first_size<Struct> <= sizeof(Struct));
  return checked_size(not_null(theirs, name), first_size<Struct>, name);
}

/// Members that an older caller lacks are zero. Those that only a newer one has must be zero.
template <class Struct>
Struct read_struct(const Struct* theirs, std::string_view name) {
  Struct ours{};
  copy_in(&ours, sizeof ours, theirs, size_of_callers(theirs, name), name);
  return ours;
}

/// Writes the members that the caller has, but for `struct_size`, and zeroes those that only it has.
template <class Struct>
void write_struct(Struct* theirs, const Struct& ours, std::string_view name) {
  copy_out(theirs, size_of_callers(theirs, name), &ours, sizeof ours);
}

}  // namespace kstamp::c
