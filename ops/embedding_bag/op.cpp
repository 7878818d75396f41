#include "ops/embedding_bag/op.hpp"

#include <algorithm>

#include "plan/access.hpp"

namespace kstamp {
namespace detail {
namespace {

void list_fields(Fields& fields, EmbeddingBagDescriptor& bag) {
  list_bag_fields(fields, bag);
  list_out_of_range(fields, bag.out_of_range);
  fields.common(bag.strategy, bag.tile, bag.tensors);
}

}  // namespace

BagOp::BagOp(EmbeddingBagDescriptor descriptor) : BagProblem(std::move(descriptor)) {
  const EmbeddingBagDescriptor& bag = descriptor_;
  check_out_of_range(bag);
  const i64 extra_offsets = bag.include_last_offset ? 1 : 0;
  signature_.add_size({"num_embeddings", bag.num_embeddings, table});
  signature_.add_size({"total_indices", bag.total_indices, indices});
  signature_.add_size({"num_bags", bag.num_bags, is_lookup() ? -1 : offsets, 0, -extra_offsets});
  signature_.add_size({"num_bags", bag.num_bags + extra_offsets});

  const Axis columns = fixed(bag.embedding_dim);
  signature_.add("table", Signature::input, bag.dtype, {sized(num_embeddings), columns});
  signature_.add("indices", Signature::input, bag.index, {sized(total_indices)});
  add_if(!is_lookup(), "offsets", Signature::input, offset_dtype(), {sized(offset_count)});
  add_if(bag.per_sample_weights, "per_sample_weights", Signature::input, bag.dtype, {sized(total_indices)});
  signature_.add("output", Signature::output, bag.dtype, {sized(num_bags), columns});
  add_if(bag.argmax, "argmax", Signature::output, bag.index, {sized(num_bags), columns});
  signature_.finish(bag.tensors);
}

BagOperands BagOp::operands(const Call& call) const {
  return operands_in(call, {table, indices, offsets, per_sample_weights, output, argmax});
}

void BagOp::write(Fields& fields) const {
  EmbeddingBagDescriptor copy = descriptor_;
  list_fields(fields, copy);
}

std::vector<std::unique_ptr<Strategy>> BagOp::strategies(const Target& target) const {
  std::vector<std::unique_ptr<Strategy>> all;
  all.push_back(segmented_strategy(*this, target));
  all.push_back(lookup_strategy(*this, target));
  return all;
}

Work BagOp::work() const {
  const auto total = static_cast<double>(descriptor_.total_indices);
  const auto dim = static_cast<double>(descriptor_.embedding_dim);
  const double rows_read = std::min(total, static_cast<double>(descriptor_.num_embeddings));
  double bytes = rows_read * dim * static_cast<double>(size_of(descriptor_.dtype));
  for (const Argument& argument : signature_.arguments()) {
    if (argument.name == "table") continue;
    bytes +=
        static_cast<double>(element_count(argument.shape)) * static_cast<double>(size_of(argument.dtype));
  }
  return {total * dim * (descriptor_.per_sample_weights ? 2 : 1), bytes};
}

Sample BagOp::sample(std::size_t slot, const Sizes& sizes, std::uint64_t seed) const {
  if (slot == indices) return sample_indices(sizes);
  return slot == offsets ? sample_offsets(sizes, seed) : Sample{};
}

Launch BagOp::reference(const PrecisionGuarantee& /*precision*/) const {
  const auto bind = [this](const Call& call, Binding& binding) {
    constexpr i64 most_blocks = 4096;
    binding.pass(operands(call));
    binding.pass(descriptor_.embedding_dim);
    binding.pass(BagTypes(descriptor_));
    binding.pass(descriptor_.mode);
    binding.set_grid(
        std::min(ceil_div(call.sizes[num_bags] * descriptor_.embedding_dim, loop_threads), most_blocks));
  };
  return {{jit::Template::builtin("embedding_bag/reference.cu"), "reference", {}},
          {.block = {loop_threads}},
          bind};
}

Problem read_embedding_bag(Fields& fields, const std::function<void()>& done) {
  return read_descriptor<EmbeddingBagDescriptor, list_fields>(fields, done);
}

}  // namespace detail

EmbeddingBagDescriptor::operator Problem() const {
  return detail::Access::problem(std::make_shared<detail::BagOp>(*this));
}

}  // namespace kstamp
