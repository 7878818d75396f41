// A warpgroup's asynchronous products. Registers are written only at the wait, and any 16 bytes of an operand
// that differ between the issue and the wait count as NaN.
#include <cstring>
#include <memory>

#include "tests/harness/machine.hpp"

namespace kstamp::emulator {
namespace {

constexpr int group_threads = 128;
constexpr int a_rows = 64;
constexpr int row_bytes = 2 * chunk_bytes;

/// An operand in shared memory.
class Descriptor {
 public:
  explicit Descriptor(u64 bits)
      : start_(field(bits, 0)),
        leading_(field(bits, 16)),
        stride_(field(bits, 32)),
        swizzle_bytes_(bits >> 62 ? 256 >> (bits >> 62) : 0),
        is_transposed_(bits & transposed_operand) {
    if (is_transposed_ && !swizzle_bytes_)
      refuse("the emulator does not model a transposed operand with no swizzle");
    if (bits >> 49 & 7)
      refuse("the emulator does not model the base offset of matrix descriptor {:#x}", bits);
  }

  /// The offset into dynamic shared memory of 16 bytes: the first or second of a row, or in a transposed
  /// operand one term of eight rows.
  std::ptrdiff_t offset_of(int index) const {
    if (is_transposed_) {
      const u32 term = index % 16;
      const u32 across = index / 16 * chunk_bytes;
      const u32 within = across / swizzle_bytes_ * leading_ + across % swizzle_bytes_ + term / 8 * stride_ +
                         term % 8 * swizzle_bytes_;
      return std::ptrdiff_t(swizzled(start_ + within, swizzle_bytes_)) - shared_base;
    }
    const int row = index / 2, chunk = index % 2;
    const u32 within = swizzle_bytes_ ? row % 8 * swizzle_bytes_ + chunk * chunk_bytes
                                      : row % 8 * chunk_bytes + chunk * leading_;
    return std::ptrdiff_t(swizzled(start_ + row / 8 * stride_ + within, swizzle_bytes_)) - shared_base;
  }

 private:
  static u32 field(u64 bits, int first) { return (bits >> first & 0x3fff) * chunk_bytes; }

  u32 start_, leading_, stride_, swizzle_bytes_;
  bool is_transposed_;
};

/// Calls `visit(shared, kept)` for each chunk of both operands and its place in `at_issue`.
template <class Visit>
void for_each_chunk(Product& product, Visit visit) {
  const u8* const shared = self().block->shared;
  u8* kept = product.at_issue.data();
  for (const auto& [bits, rows] : {std::pair(product.a, a_rows), std::pair(product.b, product.width)}) {
    if (bits == 0) {  // The operand came from registers.
      kept += rows * row_bytes;
      continue;
    }
    const Descriptor descriptor(bits);
    for (int i = 0; i < 2 * rows; ++i, kept += chunk_bytes) visit(shared + descriptor.offset_of(i), kept);
  }
}

void keep_operands(Product& product) {
  for_each_chunk(product, [](const u8* shared, u8* kept) {
    require_shared("wgmma", shared, chunk_bytes, chunk_bytes);
    require_fenced("wgmma", shared);
    std::memcpy(kept, shared, chunk_bytes);
  });
}

/// Eight of a thread's accumulators: two column pairs of its two rows.
using Eight [[gnu::vector_size(32), gnu::aligned(4), gnu::may_alias]] = float;

struct Operands {
  float a[a_rows][16];
  /// By lane % 4, eighth of the accumulators and depth: the factor from b of each accumulator.
  Eight b[4][16][16];
};

#if defined(__x86_64__)
__attribute__((target_clones("avx2", "default")))
#endif
void accumulate(const Product& product, const Operands& operands) {
  const int depth = depth_of(product.operand);
  for (int quad = 0; quad < group_threads / 4; ++quad) {
    const int row = quad / 8 * 16 + quad % 8;
    Eight a[16];
    for (int k = 0; k < depth; ++k) {
      const float upper = operands.a[row][k];
      const float lower = operands.a[row + 8][k];
      a[k] = Eight{upper, upper, lower, lower, upper, upper, lower, lower};
    }
    for (int i = 0; 16 * i < product.width; ++i) {
      Eight sums[4] = {};
      for (int k = 0; k < depth; ++k) {
#pragma GCC unroll 4
        for (int lane = 0; lane < 4; ++lane) sums[lane] += a[k] * operands.b[lane][i][k];
      }
#pragma GCC unroll 4
      for (int lane = 0; lane < 4; ++lane) {
        float* const four = product.accumulators[4 * quad + lane] + 8 * i;
        if (16 * i + 8 == product.width) {
          for (int j = 0; j < 4; ++j) four[j] = product.add ? four[j] + sums[lane][j] : sums[lane][j];
        } else {
          Eight& d = *reinterpret_cast<Eight*>(four);
          d = product.add ? d + sums[lane] : sums[lane];
        }
      }
    }
  }
}

/// Turns each 16 terms of 8 rows into 8 rows of 16 terms.
void transpose(u8* operand, int rows) {
  using Block = std::array<std::uint16_t, 8 * 16>;
  for (; rows > 0; rows -= 8, operand += sizeof(Block)) {
    Block from, to;
    std::memcpy(from.data(), operand, sizeof from);
    for (std::size_t i = 0; i < to.size(); ++i) to[i] = from[i % 16 * 8 + i / 16];
    std::memcpy(operand, to.data(), sizeof to);
  }
}

void complete(Product& product) {
  for_each_chunk(product, [](const u8* shared, u8* kept) {
    if (std::memcmp(shared, kept, chunk_bytes) != 0) std::memset(kept, poison, chunk_bytes);
  });
  if (product.a & transposed_operand) transpose(product.at_issue.data(), a_rows);
  if (product.b & transposed_operand) transpose(&product.at_issue[a_rows * row_bytes], product.width);
  // On the heap, since a library that Python loads has little room for thread-local data.
  static thread_local const auto storage = std::make_unique<Operands>();
  Operands& operands = *storage;
  const u8* row = product.at_issue.data();
  for (int i = 0; i < a_rows; ++i, row += row_bytes) widen_row(product.operand, row, operands.a[i]);
  for (int i = 0; 16 * i < product.width; ++i) {
    float b[16][16] = {};
    for (int n = 0; n < 16 && 16 * i + n < product.width; ++n, row += row_bytes)
      widen_row(product.operand, row, b[n]);
    for (int n = 0; n < 8; n += 2) {
      for (int k = 0; k < depth_of(product.operand); ++k) {
        const float b0 = b[n][k], b1 = b[n + 1][k], b8 = b[n + 8][k], b9 = b[n + 9][k];
        operands.b[n / 2][i][k] = Eight{b0, b1, b0, b1, b8, b9, b8, b9};
      }
    }
  }
  accumulate(product, operands);
}

Warpgroup& own_warpgroup() { return self().block->warpgroups[self().number / group_threads]; }

}  // namespace

void wgmma_fence() {
  const int capability = cluster().launch->compute_capability;
  if (capability != 90) refuse("wgmma needs sm_90a, but the target is sm_{}", capability);
  self().progress.wgmma_fenced = true;
}

void wgmma(Operand operand, int width, float* d, u64 a, u64 b, bool add, const u32* registers) {
  Thread::Progress& progress = self().progress;
  if (!progress.wgmma_fenced) refuse("wgmma comes with no wgmma_fence before it");
  Warpgroup& warpgroup = own_warpgroup();
  const std::size_t position = progress.products++ - warpgroup.retired;
  if (position == warpgroup.products.size()) {
    warpgroup.products.push_back({operand, width, a, b, add, progress.product_groups});
    warpgroup.products.back().at_issue.resize((a_rows + width) * row_bytes);
  }
  Product& product = warpgroup.products[position];
  if (product.a != a || product.b != b || product.width != width || product.add != add) {
    refuse("its wgmma differs from that of others in its warpgroup: a {:#x} and {:#x}, b {:#x} and {:#x}", a,
           product.a, b, product.b);
  }
  const int thread = self().number % group_threads;
  product.accumulators[thread] = d;
  for (int i = 0; i < 4 && registers != nullptr; ++i) {
    const int row = thread / 32 * 16 + i % 2 * 8 + thread % 32 / 4;
    std::memcpy(&product.at_issue[row * row_bytes + i / 2 * chunk_bytes + thread % 4 * 4], &registers[i], 4);
  }
  if (++product.issuers == group_threads) keep_operands(product);
}

void wgmma_commit() { ++self().progress.product_groups; }

void wgmma_wait(int pending) {
  Warpgroup& warpgroup = own_warpgroup();
  const auto oldest_is_due = [&] {
    return !warpgroup.products.empty() &&
           warpgroup.products.front().group < self().progress.product_groups - pending;
  };
  if (!oldest_is_due()) return;
  if (++warpgroup.waiting == group_threads) {
    warpgroup.waiting = 0;
    for (; oldest_is_due(); warpgroup.products.pop_front(), ++warpgroup.retired) {
      if (warpgroup.products.front().issuers != group_threads)
        refuse("only part of its warpgroup issued a wgmma");
      complete(warpgroup.products.front());
    }
    Warp* const warps = &self().block->warps[self().number / group_threads * 4];
    for (int i = 0; i < 4; ++i) wake(warps[cluster().backwards ? i : 3 - i], all_lanes);
  }
  suspend("wgmma_wait");
}

}  // namespace kstamp::emulator
