// A warpgroup's asynchronous matrix product from shared memory (sm_90a):
// d (64xN) = a (64 x 32 bytes) * b (N x 32 bytes)^T, plus d if asked.
//
// Warp w of the four holds rows 16w to 16w + 15. With g = lane / 4 and t = lane % 4, d[4j] and d[4j + 1] are
// columns 8j + 2t and the next of its row g; d[4j + 2] and d[4j + 3] are those of its row g + 8.
#pragma once

#include "common/types.cuh"

// Before a warpgroup's first product, and after its registers were touched in any other way.
__device__ __forceinline__ void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

// Closes a group of products.
__device__ __forceinline__ void wgmma_commit() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits until all but the newest PENDING groups have read their operands and written their results.
template <int PENDING>
__device__ __forceinline__ void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// Keeps the compiler from moving a use of these results across the wait before it.
template <int COUNT>
__device__ __forceinline__ void wgmma_pin(f32 (&d)[COUNT]) {
#pragma unroll
  for (int i = 0; i < COUNT; ++i) asm volatile("" : "+f"(d[i])::"memory");
}

// Inline PTX names every register, so each width has its own list. The other operands come first, as
// in-out copies, so that their numbers do not depend on the width.
// clang-format off
#define KSTAMP_D4(I) , "+f"(d[I]), "+f"(d[I + 1]), "+f"(d[I + 2]), "+f"(d[I + 3])
#define KSTAMP_NAMES_8 "%7, %8, %9, %10"
#define KSTAMP_NAMES_16 KSTAMP_NAMES_8 ", %11, %12, %13, %14"
#define KSTAMP_NAMES_24 KSTAMP_NAMES_16 ", %15, %16, %17, %18"
#define KSTAMP_NAMES_32 KSTAMP_NAMES_24 ", %19, %20, %21, %22"
#define KSTAMP_NAMES_40 KSTAMP_NAMES_32 ", %23, %24, %25, %26"
#define KSTAMP_NAMES_48 KSTAMP_NAMES_40 ", %27, %28, %29, %30"
#define KSTAMP_NAMES_56 KSTAMP_NAMES_48 ", %31, %32, %33, %34"
#define KSTAMP_NAMES_64 KSTAMP_NAMES_56 ", %35, %36, %37, %38"
#define KSTAMP_NAMES_72 KSTAMP_NAMES_64 ", %39, %40, %41, %42"
#define KSTAMP_NAMES_80 KSTAMP_NAMES_72 ", %43, %44, %45, %46"
#define KSTAMP_NAMES_88 KSTAMP_NAMES_80 ", %47, %48, %49, %50"
#define KSTAMP_NAMES_96 KSTAMP_NAMES_88 ", %51, %52, %53, %54"
#define KSTAMP_NAMES_104 KSTAMP_NAMES_96 ", %55, %56, %57, %58"
#define KSTAMP_NAMES_112 KSTAMP_NAMES_104 ", %59, %60, %61, %62"
#define KSTAMP_NAMES_120 KSTAMP_NAMES_112 ", %63, %64, %65, %66"
#define KSTAMP_NAMES_128 KSTAMP_NAMES_120 ", %67, %68, %69, %70"
#define KSTAMP_NAMES_136 KSTAMP_NAMES_128 ", %71, %72, %73, %74"
#define KSTAMP_NAMES_144 KSTAMP_NAMES_136 ", %75, %76, %77, %78"
#define KSTAMP_NAMES_152 KSTAMP_NAMES_144 ", %79, %80, %81, %82"
#define KSTAMP_NAMES_160 KSTAMP_NAMES_152 ", %83, %84, %85, %86"
#define KSTAMP_NAMES_168 KSTAMP_NAMES_160 ", %87, %88, %89, %90"
#define KSTAMP_NAMES_176 KSTAMP_NAMES_168 ", %91, %92, %93, %94"
#define KSTAMP_NAMES_184 KSTAMP_NAMES_176 ", %95, %96, %97, %98"
#define KSTAMP_NAMES_192 KSTAMP_NAMES_184 ", %99, %100, %101, %102"
#define KSTAMP_NAMES_200 KSTAMP_NAMES_192 ", %103, %104, %105, %106"
#define KSTAMP_NAMES_208 KSTAMP_NAMES_200 ", %107, %108, %109, %110"
#define KSTAMP_NAMES_216 KSTAMP_NAMES_208 ", %111, %112, %113, %114"
#define KSTAMP_NAMES_224 KSTAMP_NAMES_216 ", %115, %116, %117, %118"
#define KSTAMP_NAMES_232 KSTAMP_NAMES_224 ", %119, %120, %121, %122"
#define KSTAMP_NAMES_240 KSTAMP_NAMES_232 ", %123, %124, %125, %126"
#define KSTAMP_NAMES_248 KSTAMP_NAMES_240 ", %127, %128, %129, %130"
#define KSTAMP_NAMES_256 KSTAMP_NAMES_248 ", %131, %132, %133, %134"
#define KSTAMP_VALUES_8 KSTAMP_D4(0)
#define KSTAMP_VALUES_16 KSTAMP_VALUES_8 KSTAMP_D4(4)
#define KSTAMP_VALUES_24 KSTAMP_VALUES_16 KSTAMP_D4(8)
#define KSTAMP_VALUES_32 KSTAMP_VALUES_24 KSTAMP_D4(12)
#define KSTAMP_VALUES_40 KSTAMP_VALUES_32 KSTAMP_D4(16)
#define KSTAMP_VALUES_48 KSTAMP_VALUES_40 KSTAMP_D4(20)
#define KSTAMP_VALUES_56 KSTAMP_VALUES_48 KSTAMP_D4(24)
#define KSTAMP_VALUES_64 KSTAMP_VALUES_56 KSTAMP_D4(28)
#define KSTAMP_VALUES_72 KSTAMP_VALUES_64 KSTAMP_D4(32)
#define KSTAMP_VALUES_80 KSTAMP_VALUES_72 KSTAMP_D4(36)
#define KSTAMP_VALUES_88 KSTAMP_VALUES_80 KSTAMP_D4(40)
#define KSTAMP_VALUES_96 KSTAMP_VALUES_88 KSTAMP_D4(44)
#define KSTAMP_VALUES_104 KSTAMP_VALUES_96 KSTAMP_D4(48)
#define KSTAMP_VALUES_112 KSTAMP_VALUES_104 KSTAMP_D4(52)
#define KSTAMP_VALUES_120 KSTAMP_VALUES_112 KSTAMP_D4(56)
#define KSTAMP_VALUES_128 KSTAMP_VALUES_120 KSTAMP_D4(60)
#define KSTAMP_VALUES_136 KSTAMP_VALUES_128 KSTAMP_D4(64)
#define KSTAMP_VALUES_144 KSTAMP_VALUES_136 KSTAMP_D4(68)
#define KSTAMP_VALUES_152 KSTAMP_VALUES_144 KSTAMP_D4(72)
#define KSTAMP_VALUES_160 KSTAMP_VALUES_152 KSTAMP_D4(76)
#define KSTAMP_VALUES_168 KSTAMP_VALUES_160 KSTAMP_D4(80)
#define KSTAMP_VALUES_176 KSTAMP_VALUES_168 KSTAMP_D4(84)
#define KSTAMP_VALUES_184 KSTAMP_VALUES_176 KSTAMP_D4(88)
#define KSTAMP_VALUES_192 KSTAMP_VALUES_184 KSTAMP_D4(92)
#define KSTAMP_VALUES_200 KSTAMP_VALUES_192 KSTAMP_D4(96)
#define KSTAMP_VALUES_208 KSTAMP_VALUES_200 KSTAMP_D4(100)
#define KSTAMP_VALUES_216 KSTAMP_VALUES_208 KSTAMP_D4(104)
#define KSTAMP_VALUES_224 KSTAMP_VALUES_216 KSTAMP_D4(108)
#define KSTAMP_VALUES_232 KSTAMP_VALUES_224 KSTAMP_D4(112)
#define KSTAMP_VALUES_240 KSTAMP_VALUES_232 KSTAMP_D4(116)
#define KSTAMP_VALUES_248 KSTAMP_VALUES_240 KSTAMP_D4(120)
#define KSTAMP_VALUES_256 KSTAMP_VALUES_248 KSTAMP_D4(124)
#define KSTAMP_PRODUCT(WIDTH, KIND, LEFT, TAIL)                                                      \
  asm volatile("{ .reg .pred add; setp.ne.u32 add, %2, 0; wgmma.mma_async.sync.aligned.m64n" #WIDTH \
               KIND " {" KSTAMP_NAMES_##WIDTH "}, " LEFT ", %1, add, 1, 1" TAIL "; }"               \
               : "+l"(a), "+l"(b), "+r"(add), "+r"(r.at[0]), "+r"(r.at[1]), "+r"(r.at[2]), "+r"(r.at[3]) \
                 KSTAMP_VALUES_##WIDTH                                                               \
               : "n"(int{TRANSPOSE_A}), "n"(int{TRANSPOSE_B}))
// Each width, with the names of the two operands that follow its sums.
#define KSTAMP_EACH_WIDTH(CASE)                                                                      \
  static_assert(N % 8 == 0 && N >= 8 && N <= 256);                                                   \
  CASE(8, "%11", "%12") CASE(16, "%15", "%16") CASE(24, "%19", "%20") CASE(32, "%23", "%24") \
  CASE(40, "%27", "%28") CASE(48, "%31", "%32") CASE(56, "%35", "%36") CASE(64, "%39", "%40") \
  CASE(72, "%43", "%44") CASE(80, "%47", "%48") CASE(88, "%51", "%52") CASE(96, "%55", "%56") \
  CASE(104, "%59", "%60") CASE(112, "%63", "%64") CASE(120, "%67", "%68") CASE(128, "%71", "%72") \
  CASE(136, "%75", "%76") CASE(144, "%79", "%80") CASE(152, "%83", "%84") CASE(160, "%87", "%88") \
  CASE(168, "%91", "%92") CASE(176, "%95", "%96") CASE(184, "%99", "%100") CASE(192, "%103", "%104") \
  CASE(200, "%107", "%108") CASE(208, "%111", "%112") CASE(216, "%115", "%116") CASE(224, "%119", "%120") \
  CASE(232, "%123", "%124") CASE(240, "%127", "%128") CASE(248, "%131", "%132") CASE(256, "%135", "%136")
#define KSTAMP_EACH_TYPE(WIDTH, LEFT, TRANSPOSES)                                                    \
  if constexpr (N == WIDTH && is_same<T, f16>) KSTAMP_PRODUCT(WIDTH, "k16.f32.f16.f16", LEFT, TRANSPOSES);    \
  if constexpr (N == WIDTH && is_same<T, bf16>) KSTAMP_PRODUCT(WIDTH, "k16.f32.bf16.bf16", LEFT, TRANSPOSES); \
  if constexpr (N == WIDTH && is_same<T, f32>) KSTAMP_PRODUCT(WIDTH, "k8.f32.tf32.tf32", LEFT, "");
#define KSTAMP_FROM_SHARED(WIDTH, A, B) KSTAMP_EACH_TYPE(WIDTH, "%0", ", " A ", " B)

// `a` and `b` are matrix descriptors of operands whose rows run along the reduction. T is f16, bf16, or f32 for
// TF32, whose low 13 bits are ignored. A 16-bit operand may be transposed: its rows then run across the reduction.
template <class T, int N, bool TRANSPOSE_A = false, bool TRANSPOSE_B = false>
__device__ __forceinline__ void wgmma(f32 (&d)[N / 2], u64 a, u64 b, u32 add) {
  static_assert(sizeof(T) == 2 || (!TRANSPOSE_A && !TRANSPOSE_B));
  Vector<u32, 4> r{};
  KSTAMP_EACH_WIDTH(KSTAMP_FROM_SHARED)
}
// clang-format on
