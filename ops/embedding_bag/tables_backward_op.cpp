#include "ops/embedding_bag/tables_backward_op.hpp"

#include <algorithm>

#include "plan/access.hpp"
#include "templates/check/expected.cuh"

namespace kstamp {
namespace detail {
namespace {

static_assert(TablesBackwardOp::grad_count < max_slots &&
              TablesProblem::first_total + 2 * max_embedding_tables <= max_sizes);

void list_fields(Fields& fields, EmbeddingTablesDescriptor& tables, WantedGradients& wanted) {
  list_tables_fields(fields, tables);
  fields.flag("grad_table", wanted.table);
  fields.flag("grad_per_sample_weights", wanted.weights);
  fields.flag("sparse", wanted.sparse);
  fields.common(tables.strategy, tables.tile, tables.tensors);
}

}  // namespace

TablesBackwardOp::TablesBackwardOp(EmbeddingTablesDescriptor forward, WantedGradients wanted)
    : TablesProblem(std::move(forward),
                    {grad_output, per_table, table, indices, offsets, per_sample_weights}),
      wanted_(wanted) {
  if (descriptor_.mode == BagMode::max) {
    reject_field("mode",
                 "is max, but the gradient of many tables takes sum or mean. Use embedding_bag_backward for "
                 "each table.");
  }
  check_wanted(bags_[0], wanted);
  for (const EmbeddingBagDescriptor& bag : bags_) {
    if (wanted.sparse)
      signature_.add_size({"total_indices", std::min(bag.num_embeddings, bag.total_indices)});
  }

  const DType dtype = descriptor_.dtype;
  signature_.add("grad_output", Signature::input, dtype, {sized(num_bags), fixed(width())});
  for (std::size_t each = 0; each < max_embedding_tables; ++each) {
    const Axis listed = sized(static_cast<int>(sparse_rows(each)));
    std::vector<Axis> gradient = table_shape(each);
    if (wanted.sparse && !gradient.empty()) gradient[0] = listed;
    add_bags(each);
    add_for(each, wanted.weights, "table", Signature::input, dtype, table_shape(each));
    add_for(each, wanted.table, "grad_table", Signature::output, dtype, gradient);
    add_for(each, wanted.weights, "grad_per_sample_weights", Signature::output, dtype, indices_shape(each));
    add_for(each, wanted.sparse, "grad_rows", Signature::output, DType::i64, {listed});
  }
  wanted.sparse ? signature_.add("grad_count", Signature::output, DType::i64, {fixed(std::ssize(bags_))})
                : signature_.add_unused("grad_count");
  finish_signature();
}

void TablesBackwardOp::derive(Sizes& sizes) const {
  TablesProblem::derive(sizes);
  for (std::size_t each = 0; wanted_.sparse && each < bags_.size(); ++each)
    sizes[sparse_rows(each)] = std::min(bags_[each].num_embeddings, sizes[first_total + each]);
}

i64 TablesBackwardOp::vector_in(Matrix matrix, i64 limit) const {
  if (matrix == Matrix::argmax) return 1;
  if (matrix == Matrix::grad_output) return vector_of(signature_.slot(grad_output), limit);
  return common_vector(matrix == Matrix::table ? table : grad_table, limit);
}

BagGradient::Extents TablesBackwardOp::extents(const Call& call, std::size_t each) const {
  return {bags_[each].num_embeddings, call.sizes[first_total + each], call.sizes[num_bags]};
}

void TablesBackwardOp::pass_tables(const Call& call, Written written, Binding& binding) const {
  ManyTables tables{operands(call), {}};
  const SlotName slot = written == Written::grad_weights ? grad_per_sample_weights
                        : written == Written::grad_rows  ? grad_rows
                                                         : grad_table;
  for (std::size_t each = 0; written != Written::nothing && each < bags_.size(); ++each)
    tables.written[each] = tensor_in(call, slot, each);
  binding.pass(tables);
}

BagTensor TablesBackwardOp::row_counts(const Call& call) const {
  const TableTensor counts = tensor_in(call, grad_count, 0);
  return {counts.data, counts.stride, 0};
}

void TablesBackwardOp::write(Fields& fields) const {
  EmbeddingTablesDescriptor tables = descriptor_;
  WantedGradients wanted = wanted_;
  list_fields(fields, tables, wanted);
}

std::vector<std::unique_ptr<Strategy>> TablesBackwardOp::strategies(const Target& target) const {
  std::vector<std::unique_ptr<Strategy>> all;
  all.push_back(sorted_strategy(*this, bytes_moved(), target));
  return all;
}

Work TablesBackwardOp::work() const {
  const int for_table = wanted_.table ? (descriptor_.per_sample_weights ? 2 : 1) : 0;
  return {terms() * (for_table + (wanted_.weights ? 2 : 0)), bytes_moved()};
}

Launch TablesBackwardOp::reference(const PrecisionGuarantee& /*precision*/) const {
  Launch launch = gradient_reference("tables_reference", wanted_);
  launch.bind = [this](const Call& call, Binding& binding) {
    auto* const counts = static_cast<Expected*>(call.data[grad_count]);
    ExpectedGradientList expected{};
    i64 blocks = 0;
    for (std::size_t each = 0; each < bags_.size(); ++each) {
      expected.tables[each] = {
          tensor_in(call, grad_table, each).data, tensor_in(call, grad_per_sample_weights, each).data,
          tensor_in(call, grad_rows, each).data, wanted_.sparse ? counts + each : nullptr};
      const Extents own = extents(call, each);
      blocks = std::max(blocks, reference_blocks(wanted_, own.rows, bags_[each].embedding_dim, own.indices));
    }
    binding.pass(operands(call));
    binding.pass(expected);
    binding.pass(BagTypes(bags_[0]));
    binding.pass(descriptor_.mode);
    binding.set_grid(blocks, std::ssize(bags_));
  };
  return launch;
}

Problem read_embedding_tables_backward(Fields& fields, const std::function<void()>& done) {
  EmbeddingTablesDescriptor tables;
  WantedGradients wanted;
  list_fields(fields, tables, wanted);
  done();
  return Access::problem(std::make_shared<TablesBackwardOp>(std::move(tables), wanted));
}

}  // namespace detail

EmbeddingTablesBackwardDescriptor::operator Problem() const {
  EmbeddingTablesDescriptor forward{.dtype = dtype,
                                    .index = index,
                                    .offset = offset,
                                    .tables = tables,
                                    .num_embeddings = num_embeddings,
                                    .embedding_dim = embedding_dim,
                                    .num_bags = num_bags,
                                    .total_indices = total_indices,
                                    .bag_length = bag_length,
                                    .mode = mode,
                                    .padding_idx = padding_idx,
                                    .per_sample_weights = per_sample_weights,
                                    .include_last_offset = include_last_offset,
                                    .strategy = strategy,
                                    .tile = tile,
                                    .tensors = tensors};
  const detail::WantedGradients wanted{grad_table, grad_per_sample_weights, sparse};
  return detail::Access::problem(std::make_shared<detail::TablesBackwardOp>(std::move(forward), wanted));
}

}  // namespace kstamp
