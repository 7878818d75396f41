// The ops that a workload file can name.
#include "plan/op.hpp"

// One line for each op. The op's own file defines `read_NAME`.
// clang-format off
#define KSTAMP_OPS(OP)          \
  OP(avg_pool)                  \
  OP(conv)                      \
  OP(conv_backward_data)        \
  OP(conv_backward_weight)      \
  OP(conv_transpose)            \
  OP(embedding_bag)             \
  OP(embedding_bag_backward)    \
  OP(embedding_tables)          \
  OP(embedding_tables_backward) \
  OP(group_norm)                \
  OP(layer_norm)                \
  OP(linear)                    \
  OP(max_pool)                  \
  OP(pack)                      \
  OP(pointwise)                 \
  OP(reduce)                    \
  OP(resize)                    \
  OP(roi_align)                 \
  OP(roi_align_backward)        \
  OP(roi_pool)                  \
  OP(roi_pool_backward)         \
  OP(softmax)
// clang-format on

namespace kstamp::detail {

#define KSTAMP_DECLARE_READER(NAME) Problem read_##NAME(Fields& fields, const std::function<void()>& done);
KSTAMP_OPS(KSTAMP_DECLARE_READER)

std::span<const OpEntry> registered_ops() {
#define KSTAMP_ENTRY(NAME) {#NAME, read_##NAME},
  static constexpr OpEntry ops[] = {KSTAMP_OPS(KSTAMP_ENTRY)};
  return ops;
}

}  // namespace kstamp::detail
