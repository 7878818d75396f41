// Users' text in messages and tables, and the names of rows that have none.
#include "base/printable.hpp"
#include "cli/shape_name.hpp"
#include "cli/tune_results.hpp"
#include "tests/cli/warming.hpp"

namespace kstamp::test {
namespace {

bool has_controls(std::string_view shown) {
  return shown.find_first_of("\x1b\r\a\x7f") != shown.npos || mentions(shown, "\xc2\x9b") ||
         mentions(shown, "\nforged");
}

TEST_CASE("printable escapes what steers a terminal, and cuts no character in two") {
  CHECK(printable("a\x1b[2J\n\x7f\xc2\x9b\xe2\x80\xa8 \xc3\xa9") ==
        "a\\u001b[2J\\n\\u007f\\u009b\\u2028 \xc3\xa9");
  CHECK(shortened("\xc3\xa9\xc3\xa9\xc3\xa9\xc3\xa9\xc3\xa9\xc3\xa9", 7) == "\xc3\xa9\xc3\xa9...\xc3\xa9");
  CHECK(json::excerpt("\"\xc2\x9b") == R"("\"\u009b")");
}

TEST_CASE_FIXTURE(Warming, "no field of a row reaches the terminal raw or whole") {
  scratch.write("k.cu", "__global__ void k() {}");
  const auto custom = [](std::string_view fields) { return text(R"({{"op": "custom", {}}})", fields); };
  const std::string rows[] = {small_conv(8, R"("name": @, "strategy": "none")"),
                              small_conv(8, R"("strategy": @)"),
                              small_conv(8, R"("tile": {@: 1})"),
                              small_conv(8, R"("tensors": {@: {}})"),
                              small_conv(8, R"("tensors": {"input": {@: 1}})"),
                              small_conv(8, R"("dynamic": [@])"),
                              small_conv(8, R"("epilogue": [@])"),
                              small_conv(8, R"("padding_mode": @)"),
                              small_conv(8, "@: 1"),
                              custom(R"("template": @, "entry": "k")"),
                              custom(R"("template": "k.cu", "entry": @)"),
                              custom(R"("template": "k.cu", "entry": "k", "include_folders": @)"),
                              custom(R"("template": "k.cu", "entry": "k", "tile": {@: [[1]]})"),
                              custom(R"("template": "k.cu", "entry": "k", "tile": {@: []})"),
                              custom(R"("template": "k.cu", "entry": "k", "tile": {"T": @})")};
  const std::string hostile = R"(\u001b[2J\u009b\u007f\r\u0007\nforged)";
  for (const std::string& row : rows) {
    for (const std::string& value : {hostile, hostile + std::string(900'000, 'x')}) {
      CAPTURE(row);
      const std::string file =
          scratch.write("m.jsonl", std::string(row).replace(row.find('@'), 1, '"' + value + '"'));
      const Finished shown = run_command({"show", file, "--target", "h100"});
      check_exit(shown, 2, {"m.jsonl:1: ", "\\u001b[2"});
      CHECK_FALSE(has_controls(shown.err));
      CHECK(shown.err.size() < 1000);
    }
  }
}

TEST_CASE_FIXTURE(Warming, "show and cache ls shorten a long constant") {
  scratch.write("k.cu", "__global__ void k() {}");
  const std::string file = scratch.write(
      "m.jsonl", text(R"({{"op": "custom", "template": "k.cu", "entry": "k", "tile": {{"{}": 1}}}})",
                      std::string(900'000, 'N')));
  for (const Finished& shown :
       {run_command({"show", file, "--target", "h100"}), run_command({"cache", "ls"})}) {
    check_exit(shown, 0);
    CHECK(mentions(shown.out, "NNN...NNN"));
    CHECK(shown.out.size() < 5000);
  }
}

TEST_CASE("rows that differ in any field of the problem have different names") {
  const std::string pool = R"("op": "max_pool", "channels": 8, "input": [9, 9], "kernel": 2)";
  const std::string sizes = R"("num_embeddings": 9, "embedding_dim": 8, "num_bags": 2, "total_indices": 4)";
  const std::string bag = R"("op": "embedding_bag", )" + sizes;
  const std::pair<std::string, const char*> cases[] = {
      {pool, R"("ceil_mode": true)"},
      {R"("op": "avg_pool", "channels": 8, "input": [9, 9], "kernel": 3, "padding": 1)",
       R"("count_include_pad": false)"},
      {bag, R"("out_of_range": "trap")"},
      {bag, R"("padding_idx": 0)"},
      {bag, R"("offset": "i32")"},
      {bag, R"("include_last_offset": true)"},
      {R"("op": "embedding_bag_backward", "mode": "sum", "per_sample_weights": true, "grad_per_sample_weights": true, )" +
           sizes,
       R"("grad_table": false)"},
      {R"("op": "group_norm", "channels": 8, "input": [4])", R"("eps": 0.001)"}};
  const auto name = [](const std::string& fields) {
    return cli::shape_name(Problem::from_json(text(R"({{"dtype": "f16", {}}})", fields)));
  };
  for (const auto& [row, more] : cases) CHECK(name(row) != name(row + ", " + more));
}

TEST_CASE("a name is one short line in the table and the page, and whole in JSON") {
  const std::string name = "\x1b[2J\nforged" + std::string(900'000, 'x');
  const cli::TuneResults results{Target::named("h100"), 1, {{{Problem::from_json(small_conv(8)), name}, {}}}};
  for (const std::string& shown : {cli::as_table(results), cli::as_html(results)}) {
    CHECK(mentions(shown, "\\u001b[2J\\nforged"));
    CHECK_FALSE(has_controls(shown));
    CHECK(shown.size() < 10'000);
  }
  CHECK(mentions(cli::as_json(results), json::quoted(name)));
}

TEST_CASE("a row with no name is called by its shape") {
  const std::pair<const char*, const char*> cases[] = {
      {R"("op": "conv", "batch": 64, "in_channels": 3, "out_channels": 64, "input": [224, 224], "kernel": 7, )"
       R"("stride": 2, "padding": 3, "epilogue": ["bias", {"expr": "x * x"}])",
       "conv f16 NHWC n64 3->64 224x224 k7x7 s2 p3 +bias+expr"},
      {R"("op": "conv_backward_data", "layout": "channels_first", "in_channels": 8, "out_channels": 8, )"
       R"("input": [30], "kernel": 3, "dilation": 2, "groups": 8, "tensors": {"weight": {"align": 2}})",
       "conv_backward_data f16 NCL n1 8->8 30 k3 d2 g8 view=weight"},
      {R"("op": "roi_align", "layout": "NCHW", "channels": 8, "input": [38, 50], "num_rois": 4, "pooled": 7, )"
       R"("spatial_scale": 0.25, "aligned": true)",
       "roi_align f16 NCHW n1 c8 38x50 rois=4 pooled=7x7 scale=0.25 aligned"},
      {R"("op": "embedding_bag", "num_embeddings": 90, "embedding_dim": 8, "num_bags": 4, "total_indices": 20, )"
       R"("mode": "sum")",
       "embedding_bag f16 rows=90 dim=8 bags=4 indices=20 sum"},
      {R"("op": "linear", "rows": [8, 8], "in_features": 64, "out_features": 10, "epilogue": "bias")",
       "linear f16 n8x8 64->10 +bias"},
      {R"("op": "conv_transpose", "in_channels": 8, "out_channels": 4, "input": [5, 5], "kernel": 3, "stride": 2, )"
       R"("output_padding": 1)",
       "conv_transpose f16 NHWC n1 8->4 5x5 k3x3 s2 op1"},
      {R"("op": "pointwise", "shape": [4, 4], "output_dtype": "f32")", "pointwise f16 4x4 to=f32"},
      {R"("op": "pointwise", "shape": [2, 8], "input": [2, 4], "offset": [0, -2], "border": "edge")",
       "pointwise f16 2x4->2x8 border=edge offset=0x-2"},
      {R"("op": "group_norm", "channels": 64, "input": [7, 7], "groups": 32)",
       "group_norm f16 NHWC n1 c64 7x7 g32"},
      {R"("op": "layer_norm", "shape": [8, 96], "rms": true, "eps": 0.001)",
       "layer_norm f16 8x96 axes=1 rms eps=0.001"},
      {R"("op": "reduce", "shape": [8, 7, 7, 64], "axes": [1, 2], "reduction": "max")",
       "reduce f16 8x7x7x64 max axes=1,2"},
      {R"("op": "softmax", "shape": [8, 10], "axes": [1], "log": true)", "softmax f16 8x10 axes=1 log"},
      {R"("op": "avg_pool", "channels": 8, "input": [9, 9], "adaptive": [3, 3])",
       "avg_pool f16 NHWC n1 c8 9x9->3x3"},
      {R"("op": "resize", "channels": 8, "input": [4, 4], "output": [8, 8], "align_corners": true)",
       "resize f16 NHWC n1 c8 4x4->8x8 align_corners"}};
  for (const auto& [fields, name] : cases) {
    const Problem problem = Problem::from_json(text(R"({{"dtype": "f16", {}}})", fields));
    CHECK(cli::shape_name(problem) == name);
    CHECK(mentions(cli::as_table({Target::named("h100"), 1, {{{problem}, {}}}}), name));
  }
}

}  // namespace
}  // namespace kstamp::test
