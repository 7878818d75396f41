// Fills tensors and compares them with a reference. It takes no constants; each kernel is a loop of all the
// grid's threads over the elements.
#include "check/elements.cuh"
#include "check/mix.cuh"

__device__ inline int bytes_of(DType dtype) {
  return dtype == DType::f16 || dtype == DType::bf16 ? 2 : dtype == DType::f32 || dtype == DType::i32 ? 4 : 8;
}

extern "C" __global__ void fill_tensor(const __grid_constant__ TensorView view, FillRule rule) {
  const auto dtype = static_cast<DType>(view.dtype);
  for (i64 index = grid_thread(); index < view.count; index += grid_threads()) {
    const i64 at = offset_of(view, index);
    if (rule.poison >= 0) {
      for (int byte = 0; byte < bytes_of(dtype); ++byte) {
        static_cast<u8*>(view.data)[at * bytes_of(dtype) + byte] = static_cast<u8>(rule.poison);
      }
    } else if (rule.values != nullptr) {
      write_value(view.data, dtype, at, rule.values[index]);
    } else {
      const f64 unit = static_cast<f64>(mix(mix(rule.seed) + at * 0x9e3779b97f4a7c15ull) >> 11) * 0x1p-53;
      write_value(view.data, dtype, at, rule.low + unit * (rule.high - rule.low));
    }
  }
}

// The error as a share of the slack.
__device__ inline f64 error_share(DType dtype, f64 given, Expected wanted) {
  constexpr f64 hopeless = 1e30;
  if (wanted.slack < 0) return hopeless;  // The reference did not write this element.
  if (wanted.slack == ANY_RESULT) return 0;
  if (given == wanted.value || (given != given && wanted.value != wanted.value)) return 0;
  const f64 overflow = dtype == DType::f16 ? 65520.0 : dtype == DType::f64 ? 0x1p1023 : 0x1.ffp127;
  const bool is_infinite = given == given && given - given != 0;
  if (is_infinite && given * wanted.value > 0 && fabs(wanted.value) + wanted.slack >= overflow) return 0;
  const f64 share = fabs(given - wanted.value) / wanted.slack;
  return share < hopeless ? share : hopeless;
}

extern "C" __global__ void compare_tensor(const __grid_constant__ TensorView view, const Expected* expected,
                                          i64 probe, Findings* findings) {
  const auto dtype = static_cast<DType>(view.dtype);
  u64 wrong = 0;
  u64 checksum = 0;
  f64 worst = 0;
  for (i64 index = grid_thread(); index < view.count; index += grid_threads()) {
    const f64 given = read_value(view.data, dtype, offset_of(view, index));
    const f64 share = error_share(dtype, given, expected[index]);
    if (share > 1 && wrong++ == 0) atomicMin(&findings->first_wrong, static_cast<u64>(index));
    if (index == probe) findings->probed = given;
    worst = larger(worst, share);
    checksum += mix(mix(index) ^ static_cast<u64>(__double_as_longlong(given)));
  }
  if (wrong > 0) atomicAdd(&findings->wrong, wrong);
  if (checksum != 0) atomicAdd(&findings->checksum, checksum);
  if (worst > 0) atomicMax(&findings->worst_error_bits, __float_as_uint(static_cast<f32>(worst)));
}

extern "C" __global__ void count_stray_bytes(const u8* memory, i64 bytes, int poison, Findings* findings) {
  u64 stray = 0;
  for (i64 at = grid_thread(); at < bytes; at += grid_threads()) stray += memory[at] != poison;
  if (stray > 0) atomicAdd(&findings->stray_bytes, stray);
}
