#include "ops/embedding_bag/tables_op.hpp"

#include <algorithm>
#include <numeric>

#include "plan/access.hpp"

namespace kstamp {
namespace detail {
namespace {

void list_forward_fields(Fields& fields, EmbeddingTablesDescriptor& tables) {
  list_tables_fields(fields, tables);
  list_out_of_range(fields, tables.out_of_range);
  fields.common(tables.strategy, tables.tile, tables.tensors);
}

}  // namespace

TablesOp::TablesOp(EmbeddingTablesDescriptor descriptor)
    : TablesProblem(std::move(descriptor), {output, per_table, table, indices, offsets, per_sample_weights}) {
  for (std::size_t each = 0; each < max_embedding_tables; ++each) {
    add_for(each, true, "table", Signature::input, descriptor_.dtype, table_shape(each));
    add_bags(each);
  }
  signature_.add("output", Signature::output, descriptor_.dtype, {sized(num_bags), fixed(width())});
  finish_signature();
}

RowVectors TablesOp::vectors() const {
  i64 divisor = 0;
  for (const EmbeddingBagDescriptor& bag : bags_) divisor = std::gcd(divisor, bag.embedding_dim);
  const i64 vector = common_vector(table, divisor);
  return {.table = vector, .output = vector_of(signature_.slot(output), vector)};
}

void TablesOp::write(Fields& fields) const {
  EmbeddingTablesDescriptor copy = descriptor_;
  list_forward_fields(fields, copy);
}

std::vector<std::unique_ptr<Strategy>> TablesOp::strategies(const Target& target) const {
  std::vector<std::unique_ptr<Strategy>> all;
  all.push_back(segmented_strategy(*this, target));
  return all;
}

Work TablesOp::work() const { return {terms() * (descriptor_.per_sample_weights ? 2 : 1), bytes_moved()}; }

Launch TablesOp::reference(const PrecisionGuarantee& /*precision*/) const {
  const auto bind = [this](const Call& call, Binding& binding) {
    constexpr i64 most_blocks = 1024;
    const i64 count = std::ssize(bags_);
    binding.pass(operands(call));
    binding.pass(width());
    binding.pass(BagTypes(bags_[0]));
    binding.pass(descriptor_.mode);
    binding.set_grid(std::min(ceil_div(call.sizes[num_bags] * width(), count * loop_threads), most_blocks),
                     count);
  };
  return {{jit::Template::builtin("embedding_bag/reference.cu"), "tables_reference", {}},
          {.block = {loop_threads}},
          bind};
}

Problem read_embedding_tables(Fields& fields, const std::function<void()>& done) {
  return read_descriptor<EmbeddingTablesDescriptor, list_forward_fields>(fields, done);
}

}  // namespace detail

EmbeddingTablesDescriptor::operator Problem() const {
  return detail::Access::problem(std::make_shared<detail::TablesOp>(*this));
}

}  // namespace kstamp
