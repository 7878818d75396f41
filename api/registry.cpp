// The ops that a workload file can name.
#include "plan/op.hpp"

namespace kstamp::detail {

Problem read_conv(Fields& fields, const std::function<void()>& done);
Problem read_conv_backward_data(Fields& fields, const std::function<void()>& done);
Problem read_conv_backward_weight(Fields& fields, const std::function<void()>& done);
Problem read_embedding_bag(Fields& fields, const std::function<void()>& done);
Problem read_embedding_bag_backward(Fields& fields, const std::function<void()>& done);
Problem read_fold_batch_norm(Fields& fields, const std::function<void()>& done);
Problem read_max_pool(Fields& fields, const std::function<void()>& done);
Problem read_roi_align(Fields& fields, const std::function<void()>& done);
Problem read_roi_align_backward(Fields& fields, const std::function<void()>& done);
Problem read_roi_pool(Fields& fields, const std::function<void()>& done);
Problem read_roi_pool_backward(Fields& fields, const std::function<void()>& done);

std::span<const OpEntry> registered_ops() {
  static constexpr OpEntry ops[] = {
      {"conv", read_conv},
      {"conv_backward_data", read_conv_backward_data},
      {"conv_backward_weight", read_conv_backward_weight},
      {"embedding_bag", read_embedding_bag},
      {"embedding_bag_backward", read_embedding_bag_backward},
      {"fold_batch_norm", read_fold_batch_norm},
      {"max_pool", read_max_pool},
      {"roi_align", read_roi_align},
      {"roi_align_backward", read_roi_align_backward},
      {"roi_pool", read_roi_pool},
      {"roi_pool_backward", read_roi_pool_backward},
  };
  return ops;
}

}  // namespace kstamp::detail
