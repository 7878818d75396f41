// What an embedding bag and its gradient share: the fields and their checks, the sizes and the operands.
#pragma once

#include "kstamp/embedding_bag.hpp"
#include "plan/op.hpp"
#include "templates/embedding_bag/operands.cuh"

namespace kstamp::detail {

/// All but the fields that every op has.
void list_bag_fields(Fields& fields, EmbeddingBagDescriptor& bag);

/// With `offset` filled in. Throws where a field is wrong.
EmbeddingBagDescriptor checked_bag(EmbeddingBagDescriptor bag);

// Fields that many tables have too.
void list_mode(Fields& fields, BagMode& mode);
void list_out_of_range(Fields& fields, OutOfRange& response);
void check_out_of_range(const EmbeddingBagDescriptor& bag);

/// From 0 on, in sorted uniform draws: bags of varied lengths that together cover every index.
std::vector<double> sorted_offsets(i64 bags, i64 total, bool include_last, std::uint64_t seed);

/// For a checked descriptor.
inline DType offset_dtype_of(const EmbeddingBagDescriptor& bag) {
  return bag.offset == BagOffset::i32 ? DType::i32 : DType::i64;
}

/// As the reference kernels take them.
struct BagTypes {
  explicit BagTypes(const EmbeddingBagDescriptor& bag)
      : values(bag.dtype), index(bag.index), offset(offset_dtype_of(bag)) {}

  DType values;
  DType index;
  DType offset;
};

inline i64 bytes_of(DType dtype) { return static_cast<i64>(size_of(dtype)); }
/// The most columns, dividing `limit`, that one aligned access can move anywhere in a matrix.
i64 vector_of(const Slot& slot, i64 limit);
/// At most `most` lanes, and no more than equal slices of a row of `pieces` need.
inline int even_lanes(i64 pieces, i64 most) {
  return static_cast<int>(ceil_div(pieces, ceil_div(pieces, most)));
}

class BagProblem : public Op {
 public:
  enum Size { num_embeddings, total_indices, num_bags, offset_count };

  /// With `offset` filled in.
  const EmbeddingBagDescriptor& descriptor() const { return descriptor_; }
  bool is_lookup() const { return descriptor_.offset == BagOffset::none; }
  DType offset_dtype() const { return offset_dtype_of(descriptor_); }

  Sku sku() const override;
  void derive(Sizes& sizes) const override;

 protected:
  explicit BagProblem(EmbeddingBagDescriptor descriptor);

  void add_if(bool used, std::string_view name, Signature::Role role, DType dtype,
              const std::vector<Axis>& shape);
  /// Null where the problem does not take the slot.
  BagTensor tensor_in(const Call& call, std::size_t slot) const;
  /// `slots` are those of the operands' tensors, in their order.
  BagOperands operands_in(const Call& call, const std::array<std::size_t, 6>& slots) const;
  Sample sample_indices(const Sizes& sizes) const;
  Sample sample_offsets(const Sizes& sizes, std::uint64_t seed) const;

  EmbeddingBagDescriptor descriptor_;
};

}  // namespace kstamp::detail
