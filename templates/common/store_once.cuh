// Stores of results that the kernel will not read again.
#pragma once

template <class To, class From>
__device__ __forceinline__ To bits_as(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

// Marks the lines to be evicted first, which leaves the caches to the inputs.
template <class Piece>
__device__ __forceinline__ void store_once(Piece* to, Piece piece) {
  if constexpr (sizeof(Piece) == 16) {
    __stcs(reinterpret_cast<uint4*>(to), bits_as<uint4>(piece));
  } else {
    *to = piece;
  }
}
