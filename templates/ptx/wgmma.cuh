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

// Call this once on accumulators that a loop's first wgmma overwrites. Before 12.9, ptxas waits after every
// wgmma of a kernel whose loop starts with undefined accumulators (message C7515). Later versions need no
// value.
template <int COUNT>
__device__ __forceinline__ void wgmma_define([[maybe_unused]] f32 (&d)[COUNT]) {
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ < 1209
#pragma unroll
  for (int i = 0; i < COUNT; ++i) d[i] = 0;
  // Otherwise a loop that may run no step gets its zeros between the last wgmma and the wait.
  wgmma_pin(d);
#endif
}

// Inline PTX names every register, so each width has its own lists.
// clang-format off
#define KSTAMP_NAMES_8 "%0, %1, %2, %3"
#define KSTAMP_NAMES_16 KSTAMP_NAMES_8 ", %4, %5, %6, %7"
#define KSTAMP_NAMES_24 KSTAMP_NAMES_16 ", %8, %9, %10, %11"
#define KSTAMP_NAMES_32 KSTAMP_NAMES_24 ", %12, %13, %14, %15"
#define KSTAMP_NAMES_40 KSTAMP_NAMES_32 ", %16, %17, %18, %19"
#define KSTAMP_NAMES_48 KSTAMP_NAMES_40 ", %20, %21, %22, %23"
#define KSTAMP_NAMES_56 KSTAMP_NAMES_48 ", %24, %25, %26, %27"
#define KSTAMP_NAMES_64 KSTAMP_NAMES_56 ", %28, %29, %30, %31"
#define KSTAMP_NAMES_72 KSTAMP_NAMES_64 ", %32, %33, %34, %35"
#define KSTAMP_NAMES_80 KSTAMP_NAMES_72 ", %36, %37, %38, %39"
#define KSTAMP_NAMES_88 KSTAMP_NAMES_80 ", %40, %41, %42, %43"
#define KSTAMP_NAMES_96 KSTAMP_NAMES_88 ", %44, %45, %46, %47"
#define KSTAMP_NAMES_104 KSTAMP_NAMES_96 ", %48, %49, %50, %51"
#define KSTAMP_NAMES_112 KSTAMP_NAMES_104 ", %52, %53, %54, %55"
#define KSTAMP_NAMES_120 KSTAMP_NAMES_112 ", %56, %57, %58, %59"
#define KSTAMP_NAMES_128 KSTAMP_NAMES_120 ", %60, %61, %62, %63"
#define KSTAMP_NAMES_136 KSTAMP_NAMES_128 ", %64, %65, %66, %67"
#define KSTAMP_NAMES_144 KSTAMP_NAMES_136 ", %68, %69, %70, %71"
#define KSTAMP_NAMES_152 KSTAMP_NAMES_144 ", %72, %73, %74, %75"
#define KSTAMP_NAMES_160 KSTAMP_NAMES_152 ", %76, %77, %78, %79"
#define KSTAMP_NAMES_168 KSTAMP_NAMES_160 ", %80, %81, %82, %83"
#define KSTAMP_NAMES_176 KSTAMP_NAMES_168 ", %84, %85, %86, %87"
#define KSTAMP_NAMES_184 KSTAMP_NAMES_176 ", %88, %89, %90, %91"
#define KSTAMP_NAMES_192 KSTAMP_NAMES_184 ", %92, %93, %94, %95"
#define KSTAMP_NAMES_200 KSTAMP_NAMES_192 ", %96, %97, %98, %99"
#define KSTAMP_NAMES_208 KSTAMP_NAMES_200 ", %100, %101, %102, %103"
#define KSTAMP_NAMES_216 KSTAMP_NAMES_208 ", %104, %105, %106, %107"
#define KSTAMP_NAMES_224 KSTAMP_NAMES_216 ", %108, %109, %110, %111"
#define KSTAMP_NAMES_232 KSTAMP_NAMES_224 ", %112, %113, %114, %115"
#define KSTAMP_NAMES_240 KSTAMP_NAMES_232 ", %116, %117, %118, %119"
#define KSTAMP_NAMES_248 KSTAMP_NAMES_240 ", %120, %121, %122, %123"
#define KSTAMP_NAMES_256 KSTAMP_NAMES_248 ", %124, %125, %126, %127"
#define KSTAMP_SUMS_8 "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
#define KSTAMP_SUMS_16 KSTAMP_SUMS_8, "+f"(d[4]), "+f"(d[5]), "+f"(d[6]), "+f"(d[7])
#define KSTAMP_SUMS_24 KSTAMP_SUMS_16, "+f"(d[8]), "+f"(d[9]), "+f"(d[10]), "+f"(d[11])
#define KSTAMP_SUMS_32 KSTAMP_SUMS_24, "+f"(d[12]), "+f"(d[13]), "+f"(d[14]), "+f"(d[15])
#define KSTAMP_SUMS_40 KSTAMP_SUMS_32, "+f"(d[16]), "+f"(d[17]), "+f"(d[18]), "+f"(d[19])
#define KSTAMP_SUMS_48 KSTAMP_SUMS_40, "+f"(d[20]), "+f"(d[21]), "+f"(d[22]), "+f"(d[23])
#define KSTAMP_SUMS_56 KSTAMP_SUMS_48, "+f"(d[24]), "+f"(d[25]), "+f"(d[26]), "+f"(d[27])
#define KSTAMP_SUMS_64 KSTAMP_SUMS_56, "+f"(d[28]), "+f"(d[29]), "+f"(d[30]), "+f"(d[31])
#define KSTAMP_SUMS_72 KSTAMP_SUMS_64, "+f"(d[32]), "+f"(d[33]), "+f"(d[34]), "+f"(d[35])
#define KSTAMP_SUMS_80 KSTAMP_SUMS_72, "+f"(d[36]), "+f"(d[37]), "+f"(d[38]), "+f"(d[39])
#define KSTAMP_SUMS_88 KSTAMP_SUMS_80, "+f"(d[40]), "+f"(d[41]), "+f"(d[42]), "+f"(d[43])
#define KSTAMP_SUMS_96 KSTAMP_SUMS_88, "+f"(d[44]), "+f"(d[45]), "+f"(d[46]), "+f"(d[47])
#define KSTAMP_SUMS_104 KSTAMP_SUMS_96, "+f"(d[48]), "+f"(d[49]), "+f"(d[50]), "+f"(d[51])
#define KSTAMP_SUMS_112 KSTAMP_SUMS_104, "+f"(d[52]), "+f"(d[53]), "+f"(d[54]), "+f"(d[55])
#define KSTAMP_SUMS_120 KSTAMP_SUMS_112, "+f"(d[56]), "+f"(d[57]), "+f"(d[58]), "+f"(d[59])
#define KSTAMP_SUMS_128 KSTAMP_SUMS_120, "+f"(d[60]), "+f"(d[61]), "+f"(d[62]), "+f"(d[63])
#define KSTAMP_SUMS_136 KSTAMP_SUMS_128, "+f"(d[64]), "+f"(d[65]), "+f"(d[66]), "+f"(d[67])
#define KSTAMP_SUMS_144 KSTAMP_SUMS_136, "+f"(d[68]), "+f"(d[69]), "+f"(d[70]), "+f"(d[71])
#define KSTAMP_SUMS_152 KSTAMP_SUMS_144, "+f"(d[72]), "+f"(d[73]), "+f"(d[74]), "+f"(d[75])
#define KSTAMP_SUMS_160 KSTAMP_SUMS_152, "+f"(d[76]), "+f"(d[77]), "+f"(d[78]), "+f"(d[79])
#define KSTAMP_SUMS_168 KSTAMP_SUMS_160, "+f"(d[80]), "+f"(d[81]), "+f"(d[82]), "+f"(d[83])
#define KSTAMP_SUMS_176 KSTAMP_SUMS_168, "+f"(d[84]), "+f"(d[85]), "+f"(d[86]), "+f"(d[87])
#define KSTAMP_SUMS_184 KSTAMP_SUMS_176, "+f"(d[88]), "+f"(d[89]), "+f"(d[90]), "+f"(d[91])
#define KSTAMP_SUMS_192 KSTAMP_SUMS_184, "+f"(d[92]), "+f"(d[93]), "+f"(d[94]), "+f"(d[95])
#define KSTAMP_SUMS_200 KSTAMP_SUMS_192, "+f"(d[96]), "+f"(d[97]), "+f"(d[98]), "+f"(d[99])
#define KSTAMP_SUMS_208 KSTAMP_SUMS_200, "+f"(d[100]), "+f"(d[101]), "+f"(d[102]), "+f"(d[103])
#define KSTAMP_SUMS_216 KSTAMP_SUMS_208, "+f"(d[104]), "+f"(d[105]), "+f"(d[106]), "+f"(d[107])
#define KSTAMP_SUMS_224 KSTAMP_SUMS_216, "+f"(d[108]), "+f"(d[109]), "+f"(d[110]), "+f"(d[111])
#define KSTAMP_SUMS_232 KSTAMP_SUMS_224, "+f"(d[112]), "+f"(d[113]), "+f"(d[114]), "+f"(d[115])
#define KSTAMP_SUMS_240 KSTAMP_SUMS_232, "+f"(d[116]), "+f"(d[117]), "+f"(d[118]), "+f"(d[119])
#define KSTAMP_SUMS_248 KSTAMP_SUMS_240, "+f"(d[120]), "+f"(d[121]), "+f"(d[122]), "+f"(d[123])
#define KSTAMP_SUMS_256 KSTAMP_SUMS_248, "+f"(d[124]), "+f"(d[125]), "+f"(d[126]), "+f"(d[127])

// Each width, with the numbers of the eight operands that follow its sums.
#define KSTAMP_EACH_WIDTH(CASE) \
  CASE(8, 4, 5, 6, 7, 8, 9, 10, 11) CASE(16, 8, 9, 10, 11, 12, 13, 14, 15) \
  CASE(24, 12, 13, 14, 15, 16, 17, 18, 19) CASE(32, 16, 17, 18, 19, 20, 21, 22, 23) \
  CASE(40, 20, 21, 22, 23, 24, 25, 26, 27) CASE(48, 24, 25, 26, 27, 28, 29, 30, 31) \
  CASE(56, 28, 29, 30, 31, 32, 33, 34, 35) CASE(64, 32, 33, 34, 35, 36, 37, 38, 39) \
  CASE(72, 36, 37, 38, 39, 40, 41, 42, 43) CASE(80, 40, 41, 42, 43, 44, 45, 46, 47) \
  CASE(88, 44, 45, 46, 47, 48, 49, 50, 51) CASE(96, 48, 49, 50, 51, 52, 53, 54, 55) \
  CASE(104, 52, 53, 54, 55, 56, 57, 58, 59) CASE(112, 56, 57, 58, 59, 60, 61, 62, 63) \
  CASE(120, 60, 61, 62, 63, 64, 65, 66, 67) CASE(128, 64, 65, 66, 67, 68, 69, 70, 71) \
  CASE(136, 68, 69, 70, 71, 72, 73, 74, 75) CASE(144, 72, 73, 74, 75, 76, 77, 78, 79) \
  CASE(152, 76, 77, 78, 79, 80, 81, 82, 83) CASE(160, 80, 81, 82, 83, 84, 85, 86, 87) \
  CASE(168, 84, 85, 86, 87, 88, 89, 90, 91) CASE(176, 88, 89, 90, 91, 92, 93, 94, 95) \
  CASE(184, 92, 93, 94, 95, 96, 97, 98, 99) CASE(192, 96, 97, 98, 99, 100, 101, 102, 103) \
  CASE(200, 100, 101, 102, 103, 104, 105, 106, 107) CASE(208, 104, 105, 106, 107, 108, 109, 110, 111) \
  CASE(216, 108, 109, 110, 111, 112, 113, 114, 115) CASE(224, 112, 113, 114, 115, 116, 117, 118, 119) \
  CASE(232, 116, 117, 118, 119, 120, 121, 122, 123) CASE(240, 120, 121, 122, 123, 124, 125, 126, 127) \
  CASE(248, 124, 125, 126, 127, 128, 129, 130, 131) CASE(256, 128, 129, 130, 131, 132, 133, 134, 135)

#define KSTAMP_PRODUCT(WIDTH, KIND, ADD, OPERANDS, TRANSPOSES, ...)                                     \
  asm volatile("{ .reg .pred add; setp.ne.u32 add, " ADD ", 0; wgmma.mma_async.sync.aligned.m64n" #WIDTH \
               KIND " {" KSTAMP_NAMES_##WIDTH "}, " OPERANDS ", add, 1, 1" TRANSPOSES ";\n}"            \
               : KSTAMP_SUMS_##WIDTH : __VA_ARGS__)

// The product for type T. KIND_AT and END_AT are the numbers of two inputs that it puts before those given.
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1206
// An input can be text, so one statement serves every type, and compiles in a third of the time of three.
template <class T> struct WgmmaText;
template <> struct WgmmaText<f16> { static constexpr char KIND[] = "k16.f32.f16.f16", END[] = " "; };
template <> struct WgmmaText<bf16> { static constexpr char KIND[] = "k16.f32.bf16.bf16", END[] = " "; };
// TF32 takes no transposes, so its instruction ends before them.
template <> struct WgmmaText<f32> { static constexpr char KIND[] = "k8.f32.tf32.tf32", END[] = "; //"; };
#define KSTAMP_TYPED_PRODUCT(WIDTH, KIND_AT, END_AT, ADD, OPERANDS, TRANSPOSES, ...) \
  KSTAMP_PRODUCT(WIDTH, "%" #KIND_AT, ADD, OPERANDS, "%" #END_AT TRANSPOSES,         \
                 "C"(WgmmaText<T>::KIND), "C"(WgmmaText<T>::END), __VA_ARGS__)
#else
#define KSTAMP_TYPED_PRODUCT(WIDTH, KIND_AT, END_AT, ADD, OPERANDS, TRANSPOSES, ...)                    \
  if constexpr (is_same<T, f16>)                                                                        \
    KSTAMP_PRODUCT(WIDTH, "k16.f32.f16.f16", ADD, OPERANDS, TRANSPOSES, "n"(0), "n"(0), __VA_ARGS__);   \
  else if constexpr (is_same<T, bf16>)                                                                  \
    KSTAMP_PRODUCT(WIDTH, "k16.f32.bf16.bf16", ADD, OPERANDS, TRANSPOSES, "n"(0), "n"(0), __VA_ARGS__); \
  else                                                                                                  \
    KSTAMP_PRODUCT(WIDTH, "k8.f32.tf32.tf32", ADD, OPERANDS, "", "n"(0), "n"(0), __VA_ARGS__)
#endif

// An overload for each width, since an instantiation reads even the branches that it discards.
#define KSTAMP_FROM_SHARED(WIDTH, KIND_AT, END_AT, ADD, A, B, A_FLAG, B_FLAG, UNUSED)                      \
  template <class T, int TRANSPOSE_A, int TRANSPOSE_B>                                                     \
  __device__ __forceinline__ void wgmma_from_shared(f32 (&d)[WIDTH / 2], u64 a, u64 b, u32 add) {          \
    KSTAMP_TYPED_PRODUCT(WIDTH, KIND_AT, END_AT, "%" #ADD, "%" #A ", %" #B, ", %" #A_FLAG ", %" #B_FLAG,   \
                         "r"(add), "l"(a), "l"(b), "n"(TRANSPOSE_A), "n"(TRANSPOSE_B));                    \
  }
KSTAMP_EACH_WIDTH(KSTAMP_FROM_SHARED)
// clang-format on

// `a` and `b` are matrix descriptors of operands whose rows run along the reduction. T is f16, bf16, or f32
// for TF32, whose low 13 bits are ignored. A 16-bit operand may be transposed: its rows then run across the
// reduction.
template <class T, int N, bool TRANSPOSE_A = false, bool TRANSPOSE_B = false>
__device__ __forceinline__ void wgmma(f32 (&d)[N / 2], u64 a, u64 b, u32 add) {
  static_assert(N % 8 == 0 && N >= 8 && N <= 256);
  static_assert(sizeof(T) == 2 || (!TRANSPOSE_A && !TRANSPOSE_B));
  wgmma_from_shared<T, TRANSPOSE_A, TRANSPOSE_B>(d, a, b, add);
}
