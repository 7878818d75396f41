#include "api/c/boundary.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <new>

namespace kstamp::c {
namespace {

/// Stands in for a message that cannot be allocated.
char no_memory[] = "the host is out of memory";

kstamp_status status_of(ErrorKind kind) {
  switch (kind) {
  case ErrorKind::invalid_problem: return KSTAMP_ERROR_INVALID;
  case ErrorKind::unsupported: return KSTAMP_ERROR_UNSUPPORTED;
  case ErrorKind::buffer_too_small: return KSTAMP_ERROR_BUFFER_TOO_SMALL;
  case ErrorKind::bad_file: return KSTAMP_ERROR_BAD_FILE;
  case ErrorKind::compile_failed: return KSTAMP_ERROR_COMPILE_FAILED;
  case ErrorKind::no_compiler: return KSTAMP_ERROR_NO_COMPILER;
  case ErrorKind::no_device: return KSTAMP_ERROR_NO_DEVICE;
  case ErrorKind::driver: return KSTAMP_ERROR_DRIVER;
  case ErrorKind::cache: return KSTAMP_ERROR_CACHE;
  case ErrorKind::not_cached: return KSTAMP_ERROR_NOT_CACHED;
  }
  return KSTAMP_ERROR_INTERNAL;
}

kstamp_status report(kstamp_status status, const char* account, char** message) {
  if (message != nullptr) {
    char* copy = strdup(account);
    *message = copy != nullptr ? copy : no_memory;
  }
  return status;
}

}  // namespace

kstamp_status report_exception(char** message) noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return report(status_of(error.kind()), error.what(), message);
  } catch (const WrongResult& error) {
    return report(KSTAMP_ERROR_WRONG_RESULT, error.what(), message);
  } catch (const std::bad_alloc&) {
    return report(KSTAMP_ERROR_OUT_OF_MEMORY, no_memory, message);
  } catch (const std::exception& error) {
    return report(KSTAMP_ERROR_INTERNAL, error.what(), message);
  } catch (...) {
    return report(KSTAMP_ERROR_INTERNAL, "an exception of an unknown type was thrown", message);
  }
}

std::size_t checked_size(const void* theirs, std::size_t least, std::string_view name) {
  constexpr std::size_t most = 1024;  // Past this, it is surely a member that was never set.
  std::size_t size = 0;
  std::memcpy(&size, theirs, sizeof size);
  if (size < least || size > most || size % sizeof size != 0) {
    fail(ErrorKind::invalid_problem, "the struct_size of {} is {}. Set it to the struct's sizeof.", name,
         size);
  }
  return size;
}

void copy_in(void* ours, std::size_t our_size, const void* theirs, std::size_t their_size,
             std::string_view name) {
  const auto* bytes = static_cast<const char*>(theirs);
  const std::size_t shared = std::min(our_size, their_size);
  if (std::any_of(bytes + shared, bytes + their_size, [](char byte) { return byte != 0; })) {
    fail(ErrorKind::unsupported,
         "{} sets a member past the {} bytes that kstamp {} knows. Leave it zero, or upgrade the library.",
         name, our_size, KSTAMP_VERSION);
  }
  std::memcpy(ours, theirs, shared);
}

void copy_out(void* theirs, std::size_t their_size, const void* ours, std::size_t our_size) {
  std::memset(theirs, 0, their_size);
  std::memcpy(theirs, ours, std::min(our_size, their_size));
  std::memcpy(theirs, &their_size, sizeof their_size);
}

}  // namespace kstamp::c

void kstamp_message_free(char* message) {
  if (message != kstamp::c::no_memory) std::free(message);
}

const char* kstamp_version() { return KSTAMP_VERSION; }
