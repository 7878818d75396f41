#include "cli/shape_name.hpp"

#include <algorithm>
#include <deque>
#include <nlohmann/json.hpp>

#include "base/json.hpp"
#include "base/text.hpp"
#include "ops/custom/row.hpp"
#include "ops/custom/row_state.hpp"

namespace kstamp::cli {
namespace {

using json::Value;

/// How a field shows in a name.
struct Part {
  std::string_view field;
  std::string_view prefix;
  std::string_view usual{};  ///< The value that is left out.
};

/// In the order of the name. A flag that is set shows as its prefix alone, unless it has a usual value.
constexpr Part parts[] = {{"op", ""},
                          {"entry", ""},
                          {"dtype", ""},
                          {"math", "", "exact"},
                          {"layout", ""},
                          {"batch", "n"},
                          {"rows", "n"},
                          {"in_features", ""},
                          {"out_features", "->"},
                          {"in_channels", ""},
                          {"out_channels", "->"},
                          {"channels", "c"},
                          {"input", ""},
                          {"shape", ""},
                          {"output", "->"},
                          {"adaptive", "->"},
                          {"reduction", ""},
                          {"axes", "axes="},
                          {"rms", "rms"},
                          {"log", "log"},
                          {"kernel", "k"},
                          {"stride", "s", "1"},
                          {"padding", "p", "0"},
                          {"padding_end", "pe"},
                          {"output_padding", "op", "0"},
                          {"dilation", "d", "1"},
                          {"groups", "g", "1"},
                          {"eps", "eps=", "1e-05"},
                          {"count_include_pad", "count_include_pad=", "true"},
                          {"border", "border=", "constant"},
                          {"fill", "fill=", "0"},
                          {"num_rois", "rois="},
                          {"pooled", "pooled="},
                          {"spatial_scale", "scale=", "1"},
                          {"sampling_ratio", "samples=", "-1"},
                          {"aligned", "aligned"},
                          {"tables", "tables="},
                          {"num_embeddings", "rows="},
                          {"embedding_dim", "dim="},
                          {"num_bags", "bags="},
                          {"total_indices", "indices="},
                          {"bag_length", "length="},
                          {"index", "", "i64"},
                          {"mode", ""},
                          {"grad_table", "grad_table=", "true"},
                          {"per_sample_weights", "weighted"},
                          {"argmax", "argmax"},
                          {"bias", "+bias"},
                          {"epilogue", "+"},
                          {"output_dtype", "to="},
                          {"dynamic", "dynamic="},
                          {"tensors", "view="}};

/// They choose a kernel, or are paths. Any other field that `parts` lacks shows as `field=value`.
constexpr std::string_view unnamed_fields[] = {"strategy", "tile", "template", "source", "include_folders"};

std::string layout_letters(const Value& row) {
  constexpr std::string_view spatial[] = {"L", "HW", "DHW"};
  const std::string_view axes = spatial[row.at("input").size() - 1];
  return row.at("layout") == "channels_last" ? text("N{}C", axes) : text("NC{}", axes);
}

std::string words_of(const Value& value, std::string_view field = {}) {
  if (value.is_string()) return value.get<std::string>();
  if (value.is_number()) return json::to_line(value);
  if (!value.is_structured() || value.empty()) return {};
  std::vector<std::string> words;
  for (const auto& [key, item] : value.items()) words.push_back(value.is_object() ? key : words_of(item));
  if (!value.front().is_number()) return join(words, "+");
  if (field == "axes") return join(words, ",");
  const bool is_uniform = std::equal(words.begin() + 1, words.end(), words.begin());
  const bool is_extent = field == "input" || field == "kernel" || field == "pooled" || field == "rows" ||
                         field == "shape" || field == "output" || field == "adaptive";
  return is_uniform && !is_extent ? words.front() : join(words, "x");
}

}  // namespace

std::string shape_name(const Problem& problem) {
  Value row = json::parse_object(problem.to_json());
  if (const auto custom = detail::custom::row_state_of(problem); custom && custom->geometry) {
    std::string name = "custom " + custom->entries.front();
    for (const auto& [size, value] : custom->sizes) name += text(" {}={}", size, value);
    return name;
  }
  if (row.contains("offset") && row.at("offset") == row.value("index", Value())) row.erase("offset");
  if (row.contains("shape") && row.contains("input")) {
    // A pointwise op that pads or resizes.
    const Value output = row.at("shape");
    row.erase("shape");
    row["output"] = output;
  }
  std::vector<Part> shown(std::begin(parts), std::end(parts));
  std::deque<std::string> prefixes;
  for (auto member = row.begin(); member != row.end(); ++member) {
    const std::string& field = member.key();
    if (std::ranges::count(parts, field, &Part::field) + std::ranges::count(unnamed_fields, field) > 0)
      continue;
    shown.push_back({field, prefixes.emplace_back(member->is_boolean() ? field : field + '=')});
  }

  std::string name;
  for (const Part& part : shown) {
    const Value* value = json::find(row, part.field);
    if (value == nullptr || (*value == false && part.usual.empty())) continue;
    const bool is_spelled_flag = value->is_boolean() && !part.usual.empty();
    const std::string words = part.field == "layout" ? layout_letters(row)
                              : is_spelled_flag      ? json::to_line(*value)
                                                     : words_of(*value, part.field);
    if (!part.usual.empty() && words == part.usual) continue;
    name += text("{}{}{}", name.empty() || part.prefix == "->" ? "" : " ", part.prefix, words);
  }
  return name;
}

}  // namespace kstamp::cli
