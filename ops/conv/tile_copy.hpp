// The host side of templates/conv/tile_copy.cuh: how the blocks and threads share a copy.
#pragma once

#include "ops/conv/geometry.hpp"

namespace kstamp::detail::conv {

/// What a copy reads and writes.
struct CopySource {
  i64 element_bytes = 0;
  i64 width = 0;            ///< The channels of a vector.
  i64 vectors = 0;          ///< The vectors of a line.
  bool transposes = false;  ///< Whether pixels lie closer together than channels.
  i64 run = 1;              ///< The neighbouring pixels that one load can take.
  /// The number of pixels, where it does not change from call to call.
  std::optional<i64> pixels{};
};

class TileCopy {
 public:
  static constexpr std::uint32_t threads = 256;

  explicit TileCopy(const CopySource& source);

  i64 blocks(i64 pixels) const {
    return ceil_div(pixels, along_ * turns_) * ceil_div(source_.vectors, across_);
  }
  std::uint32_t shared_bytes() const;
  /// The `CopyShape`.
  jit::TypeName shape() const;

 private:
  CopySource source_;
  i64 across_, along_, turns_;
};

}  // namespace kstamp::detail::conv
