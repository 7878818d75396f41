#include "ops/embedding_bag/problem.hpp"

#include <algorithm>
#include <numeric>

namespace kstamp::detail {
namespace {

// Kernels count columns in 32 bits, with room for a block's overhang.
constexpr i64 max_embedding_dim = i64{1} << 30;
constexpr i64 max_count = i64{1} << 48;

constexpr Spelling offset_spellings[] = {{"i32", BagOffset::i32},
                                         {"int32", BagOffset::i32},
                                         {"i64", BagOffset::i64},
                                         {"int64", BagOffset::i64},
                                         {"none", BagOffset::none}};
constexpr Spelling mode_spellings[] = {{"sum", BagMode::sum}, {"mean", BagMode::mean}, {"max", BagMode::max}};

template <class Enum>
std::string_view word_of(std::string_view field, Enum value, std::span<const Spelling> spellings) {
  for (const Spelling& spelling : spellings) {
    if (spelling.value == static_cast<int>(value)) return spelling.word;
  }
  reject_field(field, "has the value {}, which has no name", static_cast<int>(value));
}

void check_extent(std::string_view field, i64 value, i64 most) {
  if (value < 0) reject_field(field, "is {}, but cannot be negative", value);
  if (value > most) reject_field(field, "is {}, but can be at most {}", value, most);
}

i64 within(DType dtype, i64 value) { return dtype == DType::i32 ? std::min(value, max_int32) : value; }

}  // namespace

EmbeddingBagDescriptor checked_bag(EmbeddingBagDescriptor bag) {
  check_float_dtype(bag.dtype);
  if (!is_integer(bag.index)) reject_field("index", "is {}, but must be i32 or i64", to_string(bag.index));
  if (!bag.offset) bag.offset = bag.index == DType::i32 ? BagOffset::i32 : BagOffset::i64;
  word_of("offset", *bag.offset, offset_spellings);
  const std::string_view mode = word_of("mode", bag.mode, mode_spellings);

  check_extent("num_embeddings", bag.num_embeddings, max_count);
  check_extent("embedding_dim", bag.embedding_dim, max_embedding_dim);
  check_extent("total_indices", bag.total_indices, max_count);
  check_extent("num_bags", bag.num_bags, max_count);
  if (bag.padding_idx && (*bag.padding_idx < -bag.num_embeddings || *bag.padding_idx >= bag.num_embeddings)) {
    reject_field("padding_idx", "is {}, which is no row of a table of {}. Leave it out to skip no row.",
                 *bag.padding_idx, bag.num_embeddings);
  }
  if (bag.per_sample_weights && bag.mode != BagMode::sum) {
    reject_field("per_sample_weights", "needs the mode sum, but \"mode\" is {}", mode);
  }
  if (bag.argmax && bag.mode != BagMode::max)
    reject_field("argmax", "needs the mode max, but \"mode\" is {}", mode);
  if (bag.offset == BagOffset::none && bag.include_last_offset) {
    reject_field("include_last_offset", "needs offsets, but \"offset\" is none");
  }
  if (bag.offset == BagOffset::none && bag.num_bags != bag.total_indices) {
    reject_field("num_bags", "is {}, but must equal \"total_indices\", {}, since \"offset\" is none",
                 bag.num_bags, bag.total_indices);
  }
  return bag;
}

std::vector<double> sorted_offsets(i64 bags, i64 total, bool include_last, std::uint64_t seed) {
  std::vector<double> offsets(static_cast<std::size_t>(bags));
  for (std::size_t bag = 1; bag < offsets.size(); ++bag) {
    seed = seed * 6364136223846793005ULL + 1442695040888963407ULL;  // Knuth's MMIX generator.
    offsets[bag] = static_cast<double>((seed >> 16) % static_cast<std::uint64_t>(total + 1));
  }
  std::sort(offsets.begin(), offsets.end());
  if (include_last) offsets.push_back(static_cast<double>(total));
  return offsets;
}

void list_mode(Fields& fields, BagMode& mode) {
  fields.one_of("mode", mode, mode_spellings, Fields::optional);
}

void list_out_of_range(Fields& fields, OutOfRange& response) {
  static constexpr Spelling responses[] = {{"skip", OutOfRange::skip}, {"trap", OutOfRange::trap}};
  // The default is not written.
  std::optional<int> chosen;
  if (response != OutOfRange::skip) chosen = static_cast<int>(response);
  fields.choice("out_of_range", chosen, responses, Fields::optional);
  if (chosen) response = static_cast<OutOfRange>(*chosen);
}

void check_out_of_range(const EmbeddingBagDescriptor& bag) {
  check_enum("out_of_range", bag.out_of_range, OutOfRange::trap);
  if (bag.out_of_range == OutOfRange::trap && bag.num_embeddings == 0 && bag.total_indices > 0)
    reject_field("num_embeddings", "is 0, so every index is out of range");
}

void list_bag_fields(Fields& fields, EmbeddingBagDescriptor& bag) {
  fields.dtype(bag.dtype);
  fields.one_of("index", bag.index, integer_spellings(), Fields::optional);
  std::optional<int> offset;
  if (bag.offset) offset = static_cast<int>(*bag.offset);
  fields.choice("offset", offset, offset_spellings, Fields::optional);
  if (offset) bag.offset = static_cast<BagOffset>(*offset);

  fields.integer("num_embeddings", bag.num_embeddings, Fields::required);
  fields.integer("embedding_dim", bag.embedding_dim, Fields::required);
  if (bag.offset == BagOffset::none) {
    // The two are one number here, so a row may give either.
    std::optional<i64> bags = bag.num_bags == 0 ? std::nullopt : std::optional(bag.num_bags);
    fields.integer("num_bags", bags);
    if (bags) bag.total_indices = *bags;
    fields.integer("total_indices", bag.total_indices, bags ? Fields::optional : Fields::required);
    bag.num_bags = bags.value_or(bag.total_indices);
  } else {
    fields.integer("num_bags", bag.num_bags, Fields::required);
    fields.integer("total_indices", bag.total_indices, Fields::required);
  }

  list_mode(fields, bag.mode);
  fields.integer("padding_idx", bag.padding_idx);
  fields.flag("per_sample_weights", bag.per_sample_weights);
  fields.flag("include_last_offset", bag.include_last_offset);
  fields.flag("argmax", bag.argmax);
}

i64 vector_of(const Slot& slot, i64 limit) {
  constexpr i64 widest_access = 16;
  const Argument& matrix = slot.argument;
  if (!slot.used || matrix.strides[1] != 1) return 1;
  const i64 aligned = std::min(matrix.align, widest_access) / bytes_of(matrix.dtype);
  return std::gcd(std::gcd(aligned, limit), matrix.strides[0]);
}

BagProblem::BagProblem(EmbeddingBagDescriptor descriptor)
    : Op(descriptor.strategy, descriptor.tile), descriptor_(checked_bag(std::move(descriptor))) {}

void BagProblem::add_if(bool used, std::string_view name, Signature::Role role, DType dtype,
                        const std::vector<Axis>& shape) {
  used ? signature_.add(name, role, dtype, shape) : signature_.add_unused(name);
}

void BagProblem::derive(Sizes& sizes) const {
  if (is_lookup()) sizes[num_bags] = sizes[total_indices];
  sizes[offset_count] = sizes[num_bags] + (descriptor_.include_last_offset ? 1 : 0);
}

Sku BagProblem::sku() const {
  return {.category = "embedding",
          .op = std::string(name()),
          .dtype = descriptor_.dtype,
          .index_dtype = descriptor_.index};
}

BagTensor BagProblem::tensor_in(const Call& call, std::size_t slot) const {
  if (!signature_.slot(slot).used) return {};
  // Only a tensor's first axis changes with the call, so its strides do not.
  const Dims& strides = signature_.slot(slot).argument.strides;
  return {call.data[slot], strides[0], strides.size() > 1 ? strides[1] : 0};
}

BagOperands BagProblem::operands_in(const Call& call, const std::array<std::size_t, 6>& slots) const {
  const i64 rows = call.sizes[num_embeddings];
  const i64 padding = descriptor_.padding_idx.value_or(-1);
  return {.table = tensor_in(call, slots[0]),
          .indices = tensor_in(call, slots[1]),
          .offsets = tensor_in(call, slots[2]),
          .weights = tensor_in(call, slots[3]),
          .output = tensor_in(call, slots[4]),
          .argmax = tensor_in(call, slots[5]),
          .num_embeddings = rows,
          .num_bags = call.sizes[num_bags],
          .total_indices = call.sizes[total_indices],
          .offset_count = call.sizes[offset_count],
          .padding_row = descriptor_.padding_idx && padding < 0 ? padding + rows : padding};
}

Sample BagProblem::sample_indices(const Sizes& sizes) const {
  return {0, static_cast<double>(within(descriptor_.index, sizes[num_embeddings]))};
}

Sample BagProblem::sample_offsets(const Sizes& sizes, std::uint64_t seed) const {
  return {.values = sorted_offsets(sizes[num_bags], within(offset_dtype(), sizes[total_indices]),
                                   descriptor_.include_last_offset, seed)};
}

}  // namespace kstamp::detail
