#include "api/workload/synonyms.hpp"

#include <algorithm>
#include <span>

#include "base/json_document.hpp"
#include "plan/fields.hpp"

namespace kstamp::detail {
namespace {

using json::Value;

struct Entry {
  std::string_view scope;  ///< How the name of the op, or of the field, starts.
  std::string_view words;  ///< Separated by spaces.
  std::string_view answer;
};

/// Each holds for the ops that have the field it stands for.
constexpr Entry field_synonyms[] = {{"", "kernel_size", "kernel"},
                                    {"", "batch_size", "batch"},
                                    {"", "memory_format", "layout"},
                                    {"", "output_size", "pooled"}};

constexpr Entry value_synonyms[] = {{"layout", "nlc nwc nhwc ndhwc channels_last_3d", "channels_last"},
                                    {"layout", "ncl ncw nchw ncdhw contiguous_format", "channels_first"},
                                    {"index", "long", "i64"},
                                    {"index", "int", "i32"},
                                    {"offset", "long", "i64"},
                                    {"offset", "int", "i32"}};

constexpr Entry field_advice[] = {
    {"conv_backward", "activation act relu", "A gradient is that of the bare convolution, so leave it out."},
    {"conv", "activation act relu", R"(An activation is a step of the epilogue: "epilogue": ["relu"].)"},
    {"conv_backward_weight", "bias", "The bias has no part in the weight's gradient, so leave it out."},
    {"conv", "bias", R"(For a bias write "epilogue": ["bias"], and for none leave the field out.)"},
    {"conv_backward_data", "output_padding transposed",
     R"(This op is the transposed convolution, and "input" is the size of its result, so leave it out.)"},
    {"conv", "output_padding transposed", R"(A transposed convolution is "op": "conv_transpose".)"},
    {"conv", "pad pads",
     R"(Give the zeros before each axis as "padding", and those after as "padding_end".)"},
    {"conv", "tf32 allow_tf32", R"(For TF32 write "dtype": "f32", "math": "tf32".)"},
    {"conv", "channels", R"(A convolution has "in_channels" and "out_channels".)"},
    {"conv", "output output_size", R"(The output's size follows from "input", so leave it out.)"},
    {"linear", "bias", R"(For a bias write "epilogue": ["bias"], and for none leave the field out.)"},
    {"linear", "batch batch_size", R"(The batch is the first extent of "rows".)"},
    {"linear", "in_channels out_channels", R"(A linear layer has "in_features" and "out_features".)"},
    {"max_pool", "in_channels out_channels", R"(Pooling has "channels" alone.)"},
    {"avg_pool", "in_channels out_channels", R"(Pooling has "channels" alone.)"},
    {"resize", "size output_size scale_factor", R"(Give the output's extents as "output".)"},
    {"roi", "in_channels out_channels", R"(A RoI op has "channels" alone.)"},
    {"embedding_bag", "offsets", R"("offset" is the type of the offsets, and "num_bags" their number.)"},
    {"embedding_bag", "indices", R"("index" is the type of the indices, and "total_indices" their number.)"},
    {"", "data_format format", R"(The order of the axes is "layout".)"},
    {"", "device", "A row names no device, so leave it out."}};

constexpr Entry value_advice[] = {
    {"dtype", "tf32 tfloat32 tensorfloat32",
     R"(TF32 is a convolution's arithmetic on f32 tensors: "dtype": "f32", "math": "tf32".)"},
    {"dtype", "bfloat bf", R"(Did you mean "bf16"?)"},
    {"op", "max_pool1d max_pool2d max_pool3d maxpool1d maxpool2d maxpool3d",
     R"(Did you mean "max_pool"? Its "input" sets the number of axes.)"},
    {"op", "avg_pool1d avg_pool2d avg_pool3d avgpool2d adaptive_avg_pool2d average_pool",
     R"(Did you mean "avg_pool"? Its "input" sets the number of axes.)"},
    {"op", "interpolate upsample", R"(Linear interpolation is "resize", and nearest is "pointwise".)"},
    {"op", "conv1d conv2d conv3d convolution",
     R"(Did you mean "conv"? Its "input" sets the number of axes.)"},
    {"op", "conv_transpose1d conv_transpose2d conv_transpose3d convtranspose2d deconv",
     R"(Did you mean "conv_transpose"? Its "input" sets the number of axes.)"},
    {"epilogue", "hardtanh clip", R"(Write it as {"clamp": [-1, 1]}, with your bounds.)"},
    {"epilogue", "swish", R"(Did you mean "silu"?)"},
    {"epilogue", "batch_norm batchnorm batchnorm2d bn",
     R"(An inference batch-norm folds into "scale_shift".)"},
    {"epilogue", "elu selu celu rrelu glu tanh hardsigmoid logsigmoid softplus",
     R"(It is no built-in step. Write it as a CUDA expression in x: {"expr": "..."}.)"}};

std::string_view look_up(std::span<const Entry> entries, std::string_view scope, std::string_view word) {
  for (const Entry& entry : entries) {
    if (!scope.starts_with(entry.scope)) continue;
    const std::vector<std::string_view> words = split(entry.words, ' ');
    if (std::find(words.begin(), words.end(), word) != words.end()) return entry.answer;
  }
  return {};
}

void rename_fields(json::Document& row, const OpFields& fields) {
  std::vector<std::string> keys;
  for (const auto& [key, value] : row.root.items()) keys.push_back(key);
  for (const std::string& key : keys) {
    const std::string own(look_up(field_synonyms, {}, key));
    if (!fields.has(own) || fields.has(key)) continue;
    if (const Value* value = json::find(row.root, key)) {
      if (json::find(row.root, own) != nullptr) reject_field(key, "and \"{}\" are one field. Keep one.", own);
      row.set(own, *value, key);
    }
    row.root.erase(key);
  }
}

void drop_padding_mode(json::Document& row) {
  const Value* mode = json::find(row.root, "padding_mode");
  if (mode != nullptr && !(mode->is_string() && lower_case(mode->get<std::string>()) == "zeros")) {
    reject_field("padding_mode",
                 "is {}, but kstamp pads only with \"zeros\". Pad the input beforehand, and give its padded "
                 "size as \"input\".",
                 row.describe(*mode));
  }
  row.root.erase("padding_mode");
}

}  // namespace

bool OpFields::has(std::string_view name) const { return std::ranges::count(names, name) > 0; }

std::optional<LayoutRank> replace_synonyms(json::Document& row, const OpFields& fields) {
  constexpr std::string_view module = "torch.";
  constexpr std::string_view typed_fields[] = {"dtype", "index", "offset", "layout"};
  rename_fields(row, fields);
  if (fields.has("padding")) drop_padding_mode(row);

  std::optional<LayoutRank> stated;
  for (const auto& [key, member] : row.root.items()) {
    if (!member.is_string() || std::ranges::count(typed_fields, key) == 0) continue;
    auto& given = member.get_ref<std::string&>();
    if (lower_case(given).starts_with(module)) given.erase(0, module.size());
    const std::string word = lower_case(given);
    const std::string_view own = look_up(value_synonyms, key, word);
    if (own.empty()) continue;
    // One letter is the batch and one the channels.
    if (key == "layout" && word.starts_with('n')) stated = {given, word.size() - 2};
    given = own;
  }
  return stated;
}

std::string_view advice_on_field(std::string_view op, std::string_view field) {
  return look_up(field_advice, op, lower_case(field));
}

std::string_view advice_on_value(std::string_view field, std::string_view value) {
  return look_up(value_advice, field, lower_case(value));
}

}  // namespace kstamp::detail
