// PyTorch's words in a row, what is ambiguous, and the hints for what is unknown.
#include <doctest/doctest.h>

#include "base/text.hpp"
#include "kstamp/problem.hpp"
#include "tests/support/throws.hpp"

namespace kstamp::test {
namespace {

std::string conv(std::string_view fields, std::string_view op = "conv") {
  return text(R"({{"op": "{}", "dtype": "f16", "in_channels": 3, "out_channels": 8, {}}})", op, fields);
}

std::string image(std::string_view more) { return conv(text(R"("input": [9, 9], "kernel": 3, {})", more)); }

std::string canonical(const std::string& row) { return Problem::from_json(row).to_json(); }

Thrown refused(const std::string& row, std::initializer_list<std::string_view> parts) {
  return throws(ErrorKind::invalid_problem, parts, [&] { Problem::from_json(row); });
}

TEST_CASE("a convolution of bare numbers is ambiguous, unless its layout gives the rank") {
  for (const char* op : {"conv", "conv_backward_data", "conv_backward_weight"}) {
    for (const char* fields :
         {R"("input": 224, "kernel": 7)",
          R"("input": 224.0, "kernel_size": 7, "padding": "same", "stride": [])",
          R"("input": 224, "kernel": 7, "layout": "channels_first", "epilogue": ["relu"])"})
      CHECK(refused(conv(fields, op), {"ambiguous", R"("input": [224, 224])", R"("input": [224])"}));
  }
  const std::pair<const char*, const char*> ranks[] = {
      {"NLC", "[9]"}, {"NHWC", "[9, 9]"}, {"ndhwc", "[9, 9, 9]"}};
  for (const auto& [layout, input] : ranks) {
    CHECK(canonical(conv(text(R"("input": 9, "kernel": 3, "layout": "{}")", layout))) ==
          canonical(conv(text(R"("input": {}, "kernel": 3)", input))));
  }
  CHECK(refused(conv(R"("input": [3, 224, 224], "kernel": 3, "layout": "NCHW")"),
                {"NCHW, which is 2-D", "is 3-D"}));
}

TEST_CASE("PyTorch's words mean what kstamp's do") {
  const std::pair<std::string, std::string> same[] = {
      {image(R"("layout": "NCHW")"), image(R"("layout": "channels_first")")},
      {image(R"("memory_format": "torch.contiguous_format")"), image(R"("layout": "channels_first")")},
      {image(R"("layout": "torch.channels_last", "batch_size": 4)"), image(R"("batch": 4)")},
      {image(R"("padding": "Valid", "padding_mode": "zeros", "kernel_size": null)"),
       image(R"("padding": 0)")},
      {image(R"("padding": "same", "padding_end": null)"), image(R"("padding": 1)")},
      {conv(
           R"("input": [9, 9, 9], "kernel": null, "kernel_size": [4, 2, 3], "dilation": [1, 3, 2], "padding": "same")"),
       conv(R"("input": [9, 9, 9], "kernel": [4, 2, 3], "dilation": [1, 3, 2], "padding": [1, 1, 2], )"
            R"("padding_end": [2, 2, 2])")},
      {R"({"op": "roi_align", "dtype": "torch.bfloat16", "layout": "NHWC", "channels": 8, "input": 9, )"
       R"("num_rois": 4, "output_size": 7})",
       R"({"op": "roi_align", "dtype": "bf16", "layout": "channels_last", "channels": 8, "input": [9, 9], )"
       R"("num_rois": 4, "pooled": [7, 7]})"},
      {R"({"op": "embedding_bag", "dtype": "torch.float16", "index": "torch.int32", "offset": "torch.long", )"
       R"("num_embeddings": 9, "embedding_dim": 8, "num_bags": 2, "total_indices": 4})",
       R"({"op": "embedding_bag", "dtype": "f16", "index": "i32", "offset": "i64", )"
       R"("num_embeddings": 9, "embedding_dim": 8, "num_bags": 2, "total_indices": 4})"}};
  for (const auto& [theirs, ours] : same) CHECK(canonical(theirs) == canonical(ours));

  CHECK(refused(image(R"("kernel_size": 3)"), {R"("kernel_size" and "kernel" are one field)"}));
  CHECK(refused(image(R"("padding": "same", "stride": [1, 2])"), {"stride of 1"}));
  CHECK(refused(image(R"("padding": "same", "padding_end": 1)"), {"sets both ends"}));
  CHECK(refused(image(R"("padding": "full")"), {R"("same" or "valid", not "full")"}));
  CHECK(refused(image(R"("padding": "same", "dilation": -9223372036854775808)"), {R"("dilation" is)"}));
}

TEST_CASE("pooling takes the shorthand and the words that a convolution does") {
  const auto pool = [](std::string_view fields) {
    return text(R"({{"op": "max_pool", "dtype": "f16", "channels": 8, {}}})", fields);
  };
  for (const char* fields :
       {R"("input": 9, "kernel": 3, "layout": "NHWC")", R"("input": 9, "kernel": [3, 3])",
        R"("input": [9, 9], "kernel_size": 3, "batch_size": 1, "memory_format": "NHWC", "padding": "valid")"})
    CHECK(canonical(pool(fields)) == canonical(pool(R"("input": [9, 9], "kernel": 3)")));
  CHECK(refused(pool(R"("input": 9, "kernel": 3)"), {"ambiguous"}));
  CHECK(refused(pool(R"("input": [9, 9], "kernel": 3, "layout": "NCDHW")"), {"which is 3-D"}));
  CHECK(refused(pool(R"("input": [9, 9], "kernel": 3, "padding": "same")"), {R"(or "valid", not "same")"}));
  CHECK(refused(pool(R"("input": [9, 9], "kernel": 3, "padding": [1, 1, 0, 0])"),
                {R"(those after as "padding_end")"}));
  CHECK(refused(R"({"op": "max_pool2d"})", {R"(Did you mean "max_pool"?)"}));
  CHECK(refused(R"({"op": "roi_pool", "layout": "NCL"})", {"always 2-D"}));
}

TEST_CASE("a list of the wrong length is the one that is blamed") {
  for (const char* input : {"[9, 9]", "9"}) {
    CHECK(refused(conv(text(R"("input": {}, "kernel": 3, "padding": [1, 1, 2, 2])", input)),
                  {R"("padding" is [1, 1, 2, 2])", R"(those after as "padding_end")"}));
  }
  CHECK(refused(image(R"("stride": [1, 1, 1])"), {R"("stride" is [1, 1, 1])"}));
  CHECK(refused(conv(R"("input": 9, "kernel": [3, 3], "stride": [1, 1, 1])"), {R"("stride" is [1, 1, 1])"}));
  CHECK(refused(conv(R"("input": [1, 3, 9, 9], "kernel": 3)"), {R"("input" is)", R"("batch")"}));
  CHECK(refused(
      R"({"op": "roi_pool", "dtype": "f32", "channels": 8, "input": 9, "num_rois": 4, "pooled": [7, 7, 7]})",
      {R"("pooled" is)"}));
}

TEST_CASE("another library's word gets advice, not a name that looks like it") {
  CHECK(refused(image(R"("activation": "relu")"), {R"("epilogue": ["relu"])"}));
  CHECK(refused(image(R"("bias": true)"), {R"("epilogue": ["bias"])"}));
  CHECK(refused(image(R"("padding_mode": "reflect")"), {R"(pads only with "zeros")"}));
  CHECK(refused(image(R"("output_padding": 1)"), {"conv_transpose"}));
  CHECK(refused(image(R"("epilogue": "SELU")"), {R"({"expr")"}));
  CHECK(refused(R"({"op": "conv", "dtype": "tf32"})", {R"("dtype": "f32", "math": "tf32")"}));
  CHECK(refused(R"({"op": "conv", "dtype": "bfloat"})", {R"(Did you mean "bf16"?)"}));
  CHECK(refused(R"({"op": "conv", "dtype": "cfloat"})", {"Valid names"}));
  CHECK(refused(conv(R"("output_padding": 1)", "conv_backward_data"), {"leave it out"}));
  CHECK(refused(R"({"optimizer": "sgd"})", {R"("op" is missing)"}));
}

TEST_CASE("a hint names only what a slip of the hand explains") {
  const std::vector<std::string> names = {"a10",         "a100",     "h100",        "h200",         "l40s",
                                          "sm_86",       "f32",      "float16",     "dilation",     "padding",
                                          "padding_end", "epilogue", "in_channels", "out_channels", "BLOCK_N",
                                          "math",        "stride"};
  const std::pair<const char*, const char*> slips[] = {
      {"h1000", "h100"},     {"sm86", "sm_86"},      {"flaot16", "float16"},        {"dialation", "dilation"},
      {"strides", "stride"}, {"epilog", "epilogue"}, {"inChannels", "in_channels"}, {"block_n", "BLOCK_N"}};
  for (const auto& [typed, meant] : slips)
    CHECK(suggest(typed, names) == text("Did you mean \"{}\"?", meant));
  for (const char* other : {"a10g", "a30", "h800", "h20", "gh200", "l40", "sm_87", "tf32", "i32", "float8",
                            "activation", "padding_mode", "num_channels", "BLOCK_K", "path", ""})
    CHECK_MESSAGE(suggest(other, names).starts_with("Valid names: a10, a100"), std::string(other));
}

}  // namespace
}  // namespace kstamp::test
