#include "ops/embedding_bag/rows.hpp"

#include <algorithm>
#include <cmath>

namespace kstamp::detail {
namespace {

constexpr int threads_in_warp = 32;
constexpr int max_threads = 1024;
constexpr int max_unroll = 16;
constexpr i64 registers_per_sm = 65536;

}  // namespace

RowVectors vectors_of(const BagOp& op) {
  const Signature& signature = op.signature();
  const i64 table = vector_of(signature.slot(BagOp::table), op.descriptor().embedding_dim);
  return {table, vector_of(signature.slot(BagOp::output), table),
          vector_of(signature.slot(BagOp::argmax), table)};
}

RowReading::RowReading(const EmbeddingBagDescriptor& bag, RowVectors vectors, const Target& target)
    : bag_(bag),
      target_(target),
      vectors_(vectors),
      vector_(vectors.table),
      piece_bytes_(vector_ * bytes_of(bag_.dtype)),
      pieces_(std::max<i64>(bag_.embedding_dim / vector_, 1)) {}

jit::KernelSpec RowReading::row_kernel(const std::string& name, std::optional<i64> dim) const {
  return {jit::Template::builtin(text("embedding_bag/{}.cu", name)),
          name,
          {{"T", type_of(bag_.dtype)},
           {"Index", type_of(bag_.index)},
           int_constant("DIM", dim.value_or(bag_.embedding_dim)),
           int_constant("VECTOR", vector_),
           int_constant("OUTPUT_VECTOR", vectors_.output),
           int_constant("ARGMAX_VECTOR", vectors_.argmax),
           {"MEAN", bag_.mode == BagMode::mean},
           {"MAX", bag_.mode == BagMode::max},
           {"ARGMAX", bag_.argmax},
           {"TRAPS", bag_.out_of_range == OutOfRange::trap},
           {"WEIGHTED", bag_.per_sample_weights}}};
}

double RowReading::check_block(int threads, int unroll, Rejection reject) {
  if (threads % threads_in_warp != 0 || threads > max_threads) {
    return reject("THREADS must be a multiple of {}, and at most {}", threads_in_warp, max_threads);
  }
  return unroll > max_unroll ? reject("UNROLL can be at most {}", max_unroll) : 0;
}

i64 RowReading::partial_bytes() const {
  const i64 wide = bytes_of(accumulator_of(bag_.dtype));
  const i64 values = vector_ * wide;
  if (bag_.mode == BagMode::sum) return values;
  if (bag_.mode == BagMode::mean) return round_up(values, 8) + 8;
  if (!bag_.argmax) return values + wide;
  const i64 index = bytes_of(bag_.index);
  return round_up(round_up(values + wide, index) + (vector_ + 1) * index, std::max(wide, index));
}

int RowReading::registers(int unroll) const {
  // Each load in flight also keeps its bag, and its weight. Fetching indices needs registers of its own, but
  // at another time.
  constexpr i64 for_addresses = 24;
  constexpr i64 for_indices = 56;
  const i64 weight_bytes = bag_.per_sample_weights ? bytes_of(accumulator_of(bag_.dtype)) : 0;
  const i64 for_rows = for_addresses + unroll * (std::max<i64>(piece_bytes_ / 4, 2) + 1 + weight_bytes / 4);
  const i64 for_partials = partial_bytes() / 4 * (bag_.argmax ? 2 : 1);
  const i64 for_blackwell = target_.compute_capability >= 100 ? 8 : 0;  // The same source needs more there.
  return static_cast<int>(
      round_up(for_blackwell + for_partials + std::max(for_rows, for_indices + weight_bytes), 8));
}

i64 RowReading::blocks_per_sm(int threads, int unroll) const {
  const int capability = target_.compute_capability;
  const bool is_datacenter = capability == 80 || capability == 90 || capability / 10 == 10;
  const i64 threads_per_sm = is_datacenter ? 2048 : capability <= 75 ? 1024 : 1536;
  constexpr i64 most_blocks = 16;
  return std::min(std::min(threads_per_sm, registers_per_sm / registers(unroll)) / threads, most_blocks);
}

double RowReading::streaming_time(double bytes, double waiting) const {
  // A GPU's bandwidth grows with its SMs; this is an H100's share for each.
  constexpr double sm_bytes_per_microsecond = 22e3;
  const double moving = bytes / (sm_bytes_per_microsecond * target_.sm_count);
  // Queues are never evenly full, so the limit that does not bind still costs when it is close.
  return std::cbrt(moving * moving * moving + waiting * waiting * waiting);
}

}  // namespace kstamp::detail
