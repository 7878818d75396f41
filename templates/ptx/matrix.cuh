// A warp's 8x8 matrices of 16-bit values in shared memory. Lane 8i + r names row r (16 bytes) of matrix i,
// and register i of lane l holds that matrix's row l / 4, columns 2 (l % 4) and the next.
#pragma once

#include "ptx/block.cuh"

// Needs sm_75.
__device__ __forceinline__ Vector<u32, 4> load_matrices(const void* row) {
  Vector<u32, 4> m;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(m.at[0]), "=r"(m.at[1]), "=r"(m.at[2]), "=r"(m.at[3])
               : "r"(shared_address(row))
               : "memory");
  return m;
}

// As that, but the register holds column l / 4, rows 2 (l % 4) and the next.
__device__ __forceinline__ Vector<u32, 4> load_matrices_transposed(const void* row) {
  Vector<u32, 4> m;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(m.at[0]), "=r"(m.at[1]), "=r"(m.at[2]), "=r"(m.at[3])
               : "r"(shared_address(row))
               : "memory");
  return m;
}

// Needs sm_90.
__device__ __forceinline__ void store_matrices(void* row, const Vector<u32, 4>& m) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(shared_address(row)),
               "r"(m.at[0]), "r"(m.at[1]), "r"(m.at[2]), "r"(m.at[3])
               : "memory");
}

__device__ __forceinline__ void store_matrices_transposed(void* row, const Vector<u32, 4>& m) {
  asm volatile(
      "stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(shared_address(row)),
      "r"(m.at[0]), "r"(m.at[1]), "r"(m.at[2]), "r"(m.at[3])
      : "memory");
}
