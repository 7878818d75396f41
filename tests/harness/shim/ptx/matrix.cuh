// The host's version of templates/ptx/matrix.cuh.
#pragma once

#include "ptx/block.cuh"

inline Vector<u32, 4> load_matrices(const void* row) {
  Vector<u32, 4> m;
  kstamp::emulator::load_matrices(m.at, row, 4, false);
  return m;
}

inline Vector<u32, 4> load_matrices_transposed(const void* row) {
  Vector<u32, 4> m;
  kstamp::emulator::load_matrices(m.at, row, 4, true);
  return m;
}

inline void store_matrices(void* row, const Vector<u32, 4>& m) {
  kstamp::emulator::store_matrices(row, m.at, 4, false);
}

inline void store_matrices_transposed(void* row, const Vector<u32, 4>& m) {
  kstamp::emulator::store_matrices(row, m.at, 4, true);
}
