#include "cli/shape_name.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "plan/setting.hpp"

namespace kstamp::cli {
namespace {

using json::Value;
using Type = Value::Type;

/// How a field shows in a name.
struct Part {
  std::string_view field;
  std::string_view prefix;
  std::string_view usual{};  ///< The value that is left out.
};

/// In the order of the name. A flag that is set shows as its prefix alone.
constexpr Part parts[] = {{"op", ""},
                          {"entry", ""},
                          {"dtype", ""},
                          {"math", "", "exact"},
                          {"layout", ""},
                          {"batch", "n"},
                          {"in_channels", ""},
                          {"out_channels", "->"},
                          {"channels", "c"},
                          {"input", ""},
                          {"kernel", "k"},
                          {"stride", "s", "1"},
                          {"padding", "p", "0"},
                          {"padding_end", "pe"},
                          {"dilation", "d", "1"},
                          {"groups", "g", "1"},
                          {"num_rois", "rois="},
                          {"pooled", "pooled="},
                          {"spatial_scale", "scale=", "1"},
                          {"sampling_ratio", "samples=", "-1"},
                          {"aligned", "aligned"},
                          {"num_embeddings", "rows="},
                          {"embedding_dim", "dim="},
                          {"num_bags", "bags="},
                          {"total_indices", "indices="},
                          {"index", "", "i64"},
                          {"mode", ""},
                          {"per_sample_weights", "weighted"},
                          {"argmax", "argmax"},
                          {"bias", "+bias"},
                          {"epilogue", "+"},
                          {"output_dtype", "to="},
                          {"dynamic", "dynamic="},
                          {"tensors", "view="}};

std::string layout_letters(const Value& row) {
  constexpr std::string_view spatial[] = {"L", "HW", "DHW"};
  const std::string_view axes = spatial[row.find("input")->items.size() - 1];
  return row.find("layout")->string == "channels_last" ? text("N{}C", axes) : text("NC{}", axes);
}

std::string words_of(const Value& value) {
  if (value.type == Type::string || value.type == Type::number) return value.string;
  std::vector<std::string> words;
  for (const Value& item : value.items)
    words.push_back(value.type == Type::object ? item.key : words_of(item));
  if (words.empty()) return {};
  if (value.items.front().type != Type::number) return join(words, "+");
  const bool is_uniform = std::equal(words.begin() + 1, words.end(), words.begin());
  const bool is_extent = value.key == "input" || value.key == "kernel" || value.key == "pooled";
  return is_uniform && !is_extent ? words.front() : join(words, "x");
}

}  // namespace

std::string shape_name(const Problem& problem) {
  const Value row = tuning::parse_object(problem.to_json());
  std::string name;
  for (const Part& part : parts) {
    const Value* value = row.find(part.field);
    if (value == nullptr || (value->type == Type::flag && !value->flag)) continue;
    const std::string words = part.field == "layout" ? layout_letters(row) : words_of(*value);
    if (!part.usual.empty() && words == part.usual) continue;
    name += text("{}{}{}", name.empty() || part.prefix == "->" ? "" : " ", part.prefix, words);
  }
  return name;
}

}  // namespace kstamp::cli
