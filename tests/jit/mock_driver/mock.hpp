// What the parts of the mock driver share.
#pragma once

#include "jit/driver.hpp"

namespace kstamp::jit::cu {

inline constexpr Result invalid_value = 1;
inline constexpr Result invalid_context = 201;
inline constexpr Result invalid_handle = 400;
inline constexpr Result context_is_destroyed = 709;

struct Context {
  int device = 0;
  bool is_alive = true;
};

inline thread_local Context* current = nullptr;

/// The current one for a default stream.
Context* context_of(Stream stream);

template <class T, class Value>
Result give(T* out, Value value) {
  *out = value;
  return success;
}

}  // namespace kstamp::jit::cu
