#include "ops/embedding_bag/backward_op.hpp"

#include <algorithm>

#include "base/random.hpp"
#include "plan/access.hpp"

namespace kstamp {
namespace detail {
namespace {

void list_fields(Fields& fields, EmbeddingBagDescriptor& bag, WantedGradients& wanted, bool lists_sparse) {
  list_bag_fields(fields, bag);
  fields.flag("grad_table", wanted.table);
  fields.flag("grad_per_sample_weights", wanted.weights);
  if (lists_sparse) fields.flag("sparse", wanted.sparse);
  fields.common(bag.strategy, bag.tile, bag.tensors);
}

}  // namespace

BagBackwardOp::BagBackwardOp(EmbeddingBagDescriptor forward, WantedGradients wanted)
    : BagProblem(std::move(forward)), wanted_(wanted) {
  const EmbeddingBagDescriptor& bag = descriptor_;
  check_wanted(bag, wanted);
  descriptor_.argmax = false;  // It changes nothing, so both spellings are one problem.

  const int whole_table = wanted.table && !wanted.sparse ? grad_table : wanted.weights ? table : -1;
  signature_.add_size({"num_embeddings", bag.num_embeddings, whole_table});
  signature_.add_size({"total_indices", bag.total_indices, indices});
  signature_.add_size({"num_bags", bag.num_bags, is_lookup() ? -1 : grad_output});
  signature_.add_size({"num_bags", bag.num_bags + (bag.include_last_offset ? 1 : 0)});
  if (wanted.sparse) signature_.add_size({"total_indices", std::min(bag.num_embeddings, bag.total_indices)});

  const std::vector<Axis> per_bag{sized(num_bags), fixed(bag.embedding_dim)};
  const std::vector<Axis> rows{sized(num_embeddings), fixed(bag.embedding_dim)};
  const std::vector<Axis> positions{sized(total_indices)};
  signature_.add("grad_output", Signature::input, bag.dtype, per_bag);
  signature_.add("indices", Signature::input, bag.index, positions);
  add_if(!is_lookup(), "offsets", Signature::input, offset_dtype(), {sized(offset_count)});
  add_if(bag.per_sample_weights, "per_sample_weights", Signature::input, bag.dtype, positions);
  add_if(bag.mode == BagMode::max, "argmax", Signature::input, bag.index, per_bag);
  add_if(wanted.weights, "table", Signature::input, bag.dtype, rows);
  add_if(wanted.table, "grad_table", Signature::output, bag.dtype,
         {sized(wanted.sparse ? sparse_rows : int{num_embeddings}), fixed(bag.embedding_dim)});
  add_if(wanted.weights, "grad_per_sample_weights", Signature::output, bag.dtype, positions);
  add_if(wanted.sparse, "grad_rows", Signature::output, DType::i64, {sized(sparse_rows)});
  add_if(wanted.sparse, "grad_count", Signature::output, DType::i64, {fixed(1)});
  signature_.finish(bag.tensors);
}

BagOperands BagBackwardOp::operands(const Call& call) const {
  return operands_in(call, {table, indices, offsets, per_sample_weights, grad_output, argmax});
}

void BagBackwardOp::derive(Sizes& sizes) const {
  BagProblem::derive(sizes);
  if (wanted_.sparse) sizes[sparse_rows] = std::min(sizes[num_embeddings], sizes[total_indices]);
}

i64 BagBackwardOp::vector_in(Matrix matrix, i64 limit) const {
  constexpr std::array slots{grad_output, argmax, table, grad_table};
  return vector_of(signature_.slot(slots[static_cast<std::size_t>(matrix)]), limit);
}

BagGradient::Extents BagBackwardOp::extents(const Call& call, std::size_t /*table*/) const {
  return {call.sizes[num_embeddings], call.sizes[total_indices], call.sizes[num_bags]};
}

void BagBackwardOp::pass_tables(const Call& call, Written written, Binding& binding) const {
  const SlotName slot = written == Written::grad_weights ? grad_per_sample_weights
                        : written == Written::grad_rows  ? grad_rows
                                                         : grad_table;
  binding.pass(OneTable{operands(call), tensor_in(call, slot)});
}

void BagBackwardOp::write(Fields& fields) const {
  EmbeddingBagDescriptor bag = descriptor_;
  WantedGradients wanted = wanted_;
  list_fields(fields, bag, wanted, wanted.sparse);  // The default is not written.
}

std::vector<std::unique_ptr<Strategy>> BagBackwardOp::strategies(const Target& target) const {
  std::vector<std::unique_ptr<Strategy>> all;
  all.push_back(binned_strategy(*this, target));
  all.push_back(sorted_strategy(*this, work().bytes, target));
  return all;
}

Work BagBackwardOp::work() const {
  const EmbeddingBagDescriptor& bag = descriptor_;
  double bytes = 0;
  for (const Argument& argument : signature_.arguments()) {
    Dims shape = argument.shape;
    if (argument.name == "table") shape[0] = std::min(shape[0], bag.total_indices);
    bytes += real(element_count(shape)) * real(bytes_of(argument.dtype));
  }
  const double terms =
      real(bag.mode == BagMode::max ? bag.num_bags : bag.total_indices) * real(bag.embedding_dim);
  return {terms * ((wanted_.table ? (bag.per_sample_weights ? 2 : 1) : 0) + (wanted_.weights ? 2 : 0)),
          bytes};
}

std::vector<double> BagBackwardOp::draw_indices(const Sizes& sizes, std::uint64_t seed) const {
  const auto rows = static_cast<std::uint64_t>(std::max(sample_indices(sizes).high, 1.0));
  SplitMix64 random(seed);
  std::vector<double> drawn(static_cast<std::size_t>(sizes[total_indices]));
  for (double& index : drawn) index = static_cast<double>(random.next() % rows);
  return drawn;
}

/// Any row of each bag. The seeds of one trial's slots are consecutive, so the bags can be drawn again.
std::vector<double> BagBackwardOp::draw_winners(const Sizes& sizes, std::uint64_t seed) const {
  const std::vector<double> rows = draw_indices(sizes, seed - argmax + indices);
  std::vector<double> bounds = sample_offsets(sizes, seed - argmax + offsets).values;
  bounds.push_back(real(sizes[total_indices]));
  SplitMix64 random(seed);
  std::vector<double> winners;
  for (std::size_t bag = 0; bag < static_cast<std::size_t>(sizes[num_bags]); ++bag) {
    const std::size_t begin = is_lookup() ? bag : static_cast<std::size_t>(bounds[bag]);
    const std::size_t length = is_lookup() ? 1 : static_cast<std::size_t>(bounds[bag + 1]) - begin;
    for (i64 column = 0; column < descriptor_.embedding_dim; ++column) {
      winners.push_back(length == 0 ? -1 : rows[begin + random.next() % length]);
    }
  }
  return winners;
}

Sample BagBackwardOp::sample(std::size_t slot, const Sizes& sizes, std::uint64_t seed) const {
  if (slot == offsets) return sample_offsets(sizes, seed);
  if (slot == argmax) return {.values = draw_winners(sizes, seed)};
  if (slot != indices) return {};
  return descriptor_.mode == BagMode::max ? Sample{.values = draw_indices(sizes, seed)}
                                          : sample_indices(sizes);
}

Launch BagBackwardOp::reference(const PrecisionGuarantee& /*precision*/) const {
  Launch launch = gradient_reference("reference", wanted_);
  launch.bind = [this](const Call& call, Binding& binding) {
    const i64 dim = descriptor_.embedding_dim;
    binding.pass(operands(call));
    binding.pass(ExpectedGradients{call.data[grad_table], call.data[grad_per_sample_weights],
                                   call.data[grad_rows], call.data[grad_count]});
    binding.pass(dim);
    binding.pass(BagTypes(descriptor_));
    binding.pass(descriptor_.mode);
    binding.set_grid(reference_blocks(wanted_, call.sizes[num_embeddings], dim, call.sizes[total_indices]));
  };
  return launch;
}

Problem read_embedding_bag_backward(Fields& fields, const std::function<void()>& done) {
  EmbeddingBagDescriptor bag;
  WantedGradients wanted;
  list_fields(fields, bag, wanted, true);
  done();
  return Access::problem(std::make_shared<BagBackwardOp>(std::move(bag), wanted));
}

}  // namespace detail

EmbeddingBagBackwardDescriptor::operator Problem() const {
  EmbeddingBagDescriptor forward{.dtype = dtype,
                                 .index = index,
                                 .offset = offset,
                                 .num_embeddings = num_embeddings,
                                 .embedding_dim = embedding_dim,
                                 .num_bags = num_bags,
                                 .total_indices = total_indices,
                                 .mode = mode,
                                 .padding_idx = padding_idx,
                                 .per_sample_weights = per_sample_weights,
                                 .include_last_offset = include_last_offset,
                                 .argmax = argmax,
                                 .strategy = strategy,
                                 .tile = tile,
                                 .tensors = tensors};
  const detail::WantedGradients wanted{grad_table, grad_per_sample_weights, sparse};
  return detail::Access::problem(std::make_shared<detail::BagBackwardOp>(std::move(forward), wanted));
}

}  // namespace kstamp
