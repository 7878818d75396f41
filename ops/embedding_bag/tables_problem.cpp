#include "ops/embedding_bag/tables_problem.hpp"

#include <algorithm>

namespace kstamp::detail {
namespace {

static_assert(MAX_TABLES == max_embedding_tables);

// Kernels count the output's columns in 32 bits, with room for a block's overhang.
constexpr i64 max_width = i64{1} << 30;

std::size_t count_tables(const EmbeddingTablesDescriptor& d) {
  const std::pair<std::string_view, std::size_t> lengths[] = {{"num_embeddings", d.num_embeddings.size()},
                                                              {"embedding_dim", d.embedding_dim.size()},
                                                              {"total_indices", d.total_indices.size()},
                                                              {"bag_length", d.bag_length.size()},
                                                              {"padding_idx", d.padding_idx.size()}};
  if (d.num_embeddings.empty()) reject_field("num_embeddings", "is empty, but needs the rows of each table");
  if (d.embedding_dim.empty()) reject_field("embedding_dim", "is empty, but needs the columns of each table");
  const auto [longest, most] = std::ranges::max(lengths, {}, [](const auto& list) { return list.second; });
  const i64 count = d.tables.value_or(static_cast<i64>(most));
  if (count < 1 || count > MAX_TABLES) {
    reject_field(
        d.tables ? "tables" : longest,
        "makes {} tables, but a plan takes 1 to {}. Further plans can write further columns of one output.",
        count, MAX_TABLES);
  }
  for (const auto& [name, length] : lengths) {
    if (length > 1 && static_cast<i64>(length) != count)
      reject_field(name, "has {} values, but there are {} tables. Give one for each, or one for all.", length,
                   count);
  }
  return static_cast<std::size_t>(count);
}

template <class T>
T value_for(const std::vector<T>& list, std::size_t table) {
  return list.empty() ? T{} : list[list.size() == 1 ? 0 : table];
}

/// The one spelling of a list: one value if all are equal, and none if that is the default.
template <class T>
void shorten(std::vector<T>& list, bool is_optional) {
  if (list.empty() || std::ranges::count(list, list[0]) != std::ssize(list)) return;
  list.resize(is_optional && list[0] == T{} ? 0 : 1);
}

void check_count(std::string_view field, i64 value, i64 least, std::size_t table) {
  if (value < least || value > max_int32)
    reject_field(field, "is {} for table {}, but must be from {} to {}", value, table, least, max_int32);
}

EmbeddingBagDescriptor table_of(const EmbeddingTablesDescriptor& d, std::size_t table) {
  const i64 length = value_for(d.bag_length, table);
  check_count("bag_length", length, 0, table);
  if (length * d.num_bags > max_int32)
    reject_field("bag_length", "is {} for table {}, so {} bags have 2^31 indices or more", length, table,
                 d.num_bags);
  if (length == 0 && d.total_indices.empty())
    reject_field("total_indices", "is missing, and table {} has no \"bag_length\". Give either.", table);
  const EmbeddingBagDescriptor bag{
      .dtype = d.dtype,
      .index = d.index,
      .offset = d.offset == DType::i32 ? BagOffset::i32 : BagOffset::i64,
      .num_embeddings = value_for(d.num_embeddings, table),
      .embedding_dim = value_for(d.embedding_dim, table),
      .num_bags = d.num_bags,
      .total_indices = length > 0 ? length * d.num_bags : value_for(d.total_indices, table),
      .mode = d.mode,
      .padding_idx = value_for(d.padding_idx, table),
      .per_sample_weights = d.per_sample_weights,
      .include_last_offset = d.include_last_offset,
      .out_of_range = d.out_of_range};
  check_count("num_embeddings", bag.num_embeddings, 0, table);
  check_count("embedding_dim", bag.embedding_dim, 1, table);
  check_count("total_indices", bag.total_indices, 0, table);
  check_out_of_range(bag);
  return checked_bag(bag);
}

}  // namespace

void list_tables_fields(Fields& fields, EmbeddingTablesDescriptor& tables) {
  fields.dtype(tables.dtype);
  fields.one_of("index", tables.index, integer_spellings(), Fields::optional);
  std::optional<int> offset;
  if (tables.offset) offset = static_cast<int>(*tables.offset);
  fields.choice("offset", offset, integer_spellings(), Fields::optional);
  if (offset) tables.offset = static_cast<DType>(*offset);

  fields.integer("tables", tables.tables);
  fields.integers("num_embeddings", tables.num_embeddings, Fields::required);
  fields.integers("embedding_dim", tables.embedding_dim, Fields::required);
  fields.integer("num_bags", tables.num_bags, Fields::required);
  fields.integers("total_indices", tables.total_indices, Fields::optional);
  fields.integers("bag_length", tables.bag_length, Fields::optional);
  list_mode(fields, tables.mode);
  fields.integers("padding_idx", tables.padding_idx);
  fields.flag("per_sample_weights", tables.per_sample_weights);
  fields.flag("include_last_offset", tables.include_last_offset);
}

TablesProblem::TablesProblem(EmbeddingTablesDescriptor descriptor, const SlotOrder& order)
    : Op(descriptor.strategy, descriptor.tile), descriptor_(std::move(descriptor)), order_(order) {
  EmbeddingTablesDescriptor& d = descriptor_;
  if (d.offset && !is_integer(*d.offset))
    reject_field("offset", "is {}, but must be i32 or i64", to_string(*d.offset));
  if (d.num_bags < 0 || d.num_bags >= max_int32)
    reject_field("num_bags", "is {}, but must be from 0 to {}", d.num_bags, max_int32 - 1);
  d.offset = d.offset.value_or(d.index);
  const std::size_t count = count_tables(d);
  d.tables = static_cast<i64>(count);

  signature_.add_size({"num_bags", d.num_bags, static_cast<int>(order.output)});
  signature_.add_size({"num_bags", d.num_bags + (d.include_last_offset ? 1 : 0)});
  std::vector<i64> totals;
  for (std::size_t table = 0; table < count; ++table) {
    const EmbeddingBagDescriptor& bag = bags_.emplace_back(table_of(d, table));
    const i64 padding = bag.padding_idx.value_or(-1);
    ListedTable& listed = list_.tables[table];
    listed.num_embeddings = static_cast<int>(bag.num_embeddings);
    listed.padding_row =
        static_cast<int>(bag.padding_idx && padding < 0 ? padding + bag.num_embeddings : padding);
    listed.bag_length = static_cast<int>(value_for(d.bag_length, table));
    listed.dim = static_cast<int>(bag.embedding_dim);
    listed.first_column = static_cast<int>(width_);
    width_ += bag.embedding_dim;
    if (width_ > max_width) reject_field("embedding_dim", "adds up to more than {} columns", max_width);

    const bool has_offsets = listed.bag_length == 0;
    const auto indices = static_cast<int>(order.indices + order.per_table * table);
    signature_.add_size({"total_indices", bag.total_indices, has_offsets ? indices : -1});
    totals.push_back(has_offsets ? bag.total_indices : 0);
  }
  const bool takes_offsets = d.bag_length.empty() || std::ranges::min(d.bag_length) == 0;
  d.total_indices = std::move(totals);
  shorten(d.total_indices, !takes_offsets);
  shorten(d.num_embeddings, false);
  shorten(d.embedding_dim, false);
  shorten(d.bag_length, true);
  shorten(d.padding_idx, true);
}

std::vector<Axis> TablesProblem::table_shape(std::size_t table) const {
  if (table >= bags_.size()) return {};
  return {fixed(bags_[table].num_embeddings), fixed(bags_[table].embedding_dim)};
}

std::vector<Axis> TablesProblem::indices_shape(std::size_t table) const {
  if (table >= bags_.size()) return {};
  const i64 length = list_.tables[table].bag_length;
  if (length > 0) return {sized(num_bags), fixed(length)};
  return {sized(first_total + static_cast<int>(table))};
}

void TablesProblem::add_for(std::size_t table, bool used, std::string_view name, Signature::Role role,
                            DType dtype, const std::vector<Axis>& shape) {
  const std::string numbered = text("{}{}", name, table);
  used&& table < bags_.size() ? signature_.add(numbered, role, dtype, shape)
                              : signature_.add_unused(numbered);
}

void TablesProblem::add_bags(std::size_t table) {
  const EmbeddingTablesDescriptor& d = descriptor_;
  add_for(table, true, "indices", Signature::input, d.index, indices_shape(table));
  add_for(table, list_.tables[table].bag_length == 0, "offsets", Signature::input, offset_dtype_of(bags_[0]),
          {sized(offset_count)});
  add_for(table, d.per_sample_weights, "per_sample_weights", Signature::input, d.dtype, indices_shape(table));
}

void TablesProblem::finish_signature() {
  signature_.finish(descriptor_.tensors);
  for (const Argument& argument : signature_.arguments()) {
    if (std::ranges::max(argument.strides) > max_int32) {
      reject_field("tensors", "gives {} the strides {}, but a stride can be at most {}", argument.name,
                   to_string(argument.strides), max_int32);
    }
  }
}

Sku TablesProblem::sku() const {
  return {.category = "embedding",
          .op = std::string(name()),
          .dtype = descriptor_.dtype,
          .index_dtype = descriptor_.index};
}

void TablesProblem::derive(Sizes& sizes) const {
  sizes[offset_count] = sizes[num_bags] + (descriptor_.include_last_offset ? 1 : 0);
  for (std::size_t table = 0; table < bags_.size(); ++table) {
    if (const i64 length = list_.tables[table].bag_length; length > 0)
      sizes[first_total + table] = sizes[num_bags] * length;
  }
}

Sample TablesProblem::sample(std::size_t slot, const Sizes& sizes, std::uint64_t seed) const {
  for (std::size_t table = 0; table < bags_.size(); ++table) {
    if (slot == order_.indices + order_.per_table * table) return {0, real(bags_[table].num_embeddings)};
    if (slot == order_.offsets + order_.per_table * table) {
      return {.values = sorted_offsets(sizes[num_bags], sizes[first_total + table],
                                       descriptor_.include_last_offset, seed)};
    }
  }
  return {};
}

TableTensor TablesProblem::tensor_in(const Call& call, std::size_t slot, std::size_t table) const {
  const std::size_t own = slot + order_.per_table * table;
  if (!signature_.slot(own).used) return {};
  // Only a tensor's first axis changes with the call, so its strides do not.
  const Dims& strides = signature_.slot(own).argument.strides;
  return {call.data[own], static_cast<int>(strides[0]),
          strides.size() > 1 ? static_cast<int>(strides[1]) : 0};
}

TableList TablesProblem::operands(const Call& call) const {
  TableList list = list_;
  for (std::size_t table = 0; table < bags_.size(); ++table) {
    ListedTable& listed = list.tables[table];
    const TableTensor offsets = tensor_in(call, order_.offsets, table);
    listed.table = tensor_in(call, order_.table, table);
    listed.indices = tensor_in(call, order_.indices, table);
    listed.weights = tensor_in(call, order_.weights, table);
    listed.offsets = offsets.data;
    listed.offset_stride = offsets.stride;
    listed.total_indices = static_cast<int>(call.sizes[first_total + table]);
  }
  const TableTensor output = tensor_in(call, order_.output, 0);
  list.output = {output.data, output.stride, output.column_stride};
  list.num_bags = call.sizes[num_bags];
  list.offset_count = call.sizes[offset_count];
  return list;
}

i64 TablesProblem::common_vector(std::size_t slot, i64 limit) const {
  for (std::size_t table = 0; table < bags_.size(); ++table)
    limit = vector_of(signature_.slot(slot + order_.per_table * table), limit);
  return limit;
}

double TablesProblem::bytes_moved() const {
  double bytes = 0;
  for (const Argument& argument : signature_.arguments())
    bytes += real(element_count(argument.shape)) * real(bytes_of(argument.dtype));
  if (!signature_.slot(order_.table).used) return bytes;
  for (const EmbeddingBagDescriptor& bag : bags_) {
    const i64 unread = std::max<i64>(bag.num_embeddings - bag.total_indices, 0);
    bytes -= real(unread) * real(bag.embedding_dim * bytes_of(bag.dtype));
  }
  return bytes;
}

double TablesProblem::terms() const {
  double count = 0;
  for (const EmbeddingBagDescriptor& bag : bags_) count += real(bag.total_indices) * real(bag.embedding_dim);
  return count;
}

}  // namespace kstamp::detail
