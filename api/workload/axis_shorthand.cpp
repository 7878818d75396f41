#include "api/workload/axis_shorthand.hpp"

#include <algorithm>

#include "base/json_document.hpp"
#include "plan/fields.hpp"

namespace kstamp::detail {
namespace {

using json::Value;

constexpr std::size_t max_spatial_axes = 3;

/// By the row's lists of numbers, all of which are per-axis, and by its layout. 0 where neither tells.
std::size_t implied_rank(const Value& row, const std::optional<LayoutRank>& stated) {
  std::size_t rank = stated ? stated->rank : 0;
  for (const auto& [key, member] : row.items()) {
    if (!member.is_array() || member.empty() || !member.front().is_number()) continue;
    const std::size_t length = member.size();
    if (key == "kernel" && length > 1 && length <= max_spatial_axes) return length;
    // Any rank will do for a list that is too long, since that list is then the one to be refused.
    if (!stated) rank = std::max(rank, length > max_spatial_axes ? 2 : length);
  }
  return rank;
}

/// Returns the number of spatial axes.
std::size_t expand_input(Value& row, const std::optional<LayoutRank>& stated) {
  const Value* input = json::find(row, "input");
  if (input == nullptr) return 0;
  if (const std::optional<i64> extent = json::whole(*input)) {
    const std::size_t rank = implied_rank(row, stated);
    if (rank == 0) {
      reject_field("input",
                   "is {0} and no field is a list, so the number of spatial axes is ambiguous. Write "
                   "\"input\": [{0}, {0}] for 2-D, or \"input\": [{0}] for 1-D.",
                   *extent);
    }
    row["input"] = std::vector(rank, *extent);
  }
  const std::size_t rank = input->is_array() ? input->size() : 0;
  if (stated && rank != stated->rank && rank > 0 && rank <= max_spatial_axes) {
    reject_field("layout",
                 "is {}, which is {}-D, but the problem is {}-D. Give \"input\" as its spatial extents "
                 "alone, or write \"layout\": \"{}\", which suits any number of them.",
                 stated->layout, stated->rank, rank, row.at("layout").get<std::string>());
  }
  return rank;
}

/// A field's value along one axis; 1 where it is absent or out of range.
i64 along(const Value& row, std::string_view name, std::size_t axis) {
  const Value* value = json::find(row, name);
  if (value != nullptr && value->is_array() && !value->empty())
    value = &value->at(std::min(axis, value->size() - 1));
  const i64 whole = value != nullptr ? json::whole(*value).value_or(1) : 1;
  return whole >= 1 && whole <= max_int32 ? whole : 1;
}

void expand_padding(json::Document& document, std::size_t rank, bool takes_same) {
  Value& row = document.root;
  const Value* padding = json::find(row, "padding");
  if (padding == nullptr || !padding->is_string()) return;
  const std::string word = lower_case(padding->get<std::string>());
  if (!takes_same && word != "valid")
    reject_field("padding", "must be a whole number, a list of them or \"valid\", not {}.",
                 json::describe(*padding));
  if (word != "same" && word != "valid") {
    reject_field("padding", "must be a whole number, a list of them, \"same\" or \"valid\", not {}.",
                 json::describe(*padding));
  }
  if (takes_same && json::find(row, "padding_end") != nullptr)
    reject_field("padding_end", "cannot go with \"padding\": \"{}\", which sets both ends. Keep one.", word);
  if (word == "valid" || rank > max_spatial_axes) {
    row["padding"] = Value::array({0});
    return;
  }

  std::vector<i64> before;
  std::vector<i64> after;
  bool is_strided = false;
  for (std::size_t axis = 0; axis < rank; ++axis) {
    const i64 reach = along(row, "dilation", axis) * (along(row, "kernel", axis) - 1);
    before.push_back(reach / 2);
    after.push_back(reach - reach / 2);
    is_strided = is_strided || along(row, "stride", axis) > 1;
  }
  if (is_strided) {
    reject_field(
        "padding",
        "is \"same\", which needs a stride of 1, as in PyTorch: libraries differ on what else it "
        "means. Give the zeros before each axis as \"padding\", and those after as \"padding_end\".");
  }
  row["padding"] = before;
  document.set("padding_end", after, "padding");
}

}  // namespace

void expand_axis_shorthand(json::Document& row, const OpFields& fields,
                           const std::optional<LayoutRank>& stated) {
  const std::size_t fixed = fields.fixed_rank;
  if (stated && fixed > 0 && stated->rank != fixed) {
    reject_field("layout", "is {}, which is {}-D, but this op is always {}-D.", stated->layout, stated->rank,
                 fixed);
  }
  const std::size_t rank = fixed > 0 || !fields.has("input") ? fixed : expand_input(row.root, stated);
  // Pooling takes no "same", since its stride is by default its kernel.
  if (fields.has("padding")) expand_padding(row, rank, fields.has("padding_end") && !fields.has("ceil_mode"));
}

}  // namespace kstamp::detail
