#include "ops/conv/tile_copy.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace kstamp::detail::conv {
namespace {

constexpr i64 stored_bytes = 128;  // Of each pixel of a transposed tile: a cache line.
constexpr i64 most_turns = 4;
/// Fewer vectors than this leave SMs idle, unless each thread takes as few as it can.
constexpr i64 vectors_to_fill_a_gpu = 1 << 17;

/// Cuts a line into even tiles, which end on whole sectors where they can.
i64 vectors_across(const CopySource& source) {
  const i64 most =
      source.transposes ? std::min<i64>(stored_bytes / (source.width * source.element_bytes), 16) : 32;
  if (source.vectors <= most) return std::max<i64>(source.vectors, 1);
  return round_up(ceil_div(source.vectors, ceil_div(source.vectors, most)), 2);
}

}  // namespace

TileCopy::TileCopy(const CopySource& source)
    : source_(source), across_(vectors_across(source)), along_(threads / across_), turns_(most_turns) {
  source_.run = source.transposes ? std::min(source.run, most_turns) : 1;
  source_.transposes = source.transposes && across_ * source_.run > 1;
  if (source_.transposes) along_ -= along_ % 8;
  if (source.pixels && *source.pixels * source.vectors < vectors_to_fill_a_gpu) turns_ = source_.run;
}

std::uint32_t TileCopy::shared_bytes() const {
  const i64 slots = source_.transposes ? turns_ * (along_ + 2) * (across_ | 1) : 0;
  return static_cast<std::uint32_t>(slots * source_.width * source_.element_bytes);
}

jit::TypeName TileCopy::shape() const {
  return {text("CopyShape<{}, {}, {}, {}, {}, {}>", source_.width, across_, along_, turns_, source_.run,
               source_.transposes)};
}

}  // namespace kstamp::detail::conv
