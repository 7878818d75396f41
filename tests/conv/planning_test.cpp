// What select makes of a convolution, with no GPU.
#include <set>

#include "kstamp/kstamp.hpp"
#include "plan/access.hpp"
#include "plan/select.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/repository.hpp"
#include "tests/support/throws.hpp"

namespace kstamp::test {
namespace {

ConvDescriptor layer() {
  return {
      .batch = 8, .in_channels = 64, .out_channels = 128, .input = {28, 28}, .kernel = {3}, .padding = {1}};
}

template <class Change>
ConvDescriptor layer_with(const Change& change) {
  ConvDescriptor descriptor = layer();
  change(descriptor);
  return descriptor;
}

detail::Choice choice_for(const Problem& problem, const Preference& preference = {},
                          std::string_view target = "h100") {
  return detail::first_choice(detail::Access::op(problem), Target::named(target), preference);
}

std::set<std::string> kernels_of(const Problem& problem, std::string_view target = "h100") {
  std::set<std::string> kernels;
  for (const detail::Launch& launch : choice_for(problem, {}, target).recipe.launches)
    kernels.insert(jit::describe(launch.kernel));
  return kernels;
}

std::vector<Problem> problems_of(const std::string& suite) {
  std::vector<Problem> problems;
  for (const WorkloadRow& row : read_workload(repository_path("workloads/" + suite + ".jsonl")))
    problems.push_back(row.problem);
  return problems;
}

void check_no_spill(std::string_view target, const std::vector<Problem>& problems) {
  for (const Plan& plan : select_all(Runtime({.target = Target::named(target)}), problems)) {
    for (const KernelInfo& kernel : plan.kernels()) {
      CHECK_MESSAGE(kernel.spill_bytes == 0, (plan.problem().to_json() + "\n" + to_string(plan.sku())));
      CHECK(kernel.registers > 0);
    }
  }
}

}  // namespace

TEST_CASE("a wrong convolution descriptor is refused with its field and its value") {
  const auto refused = [](std::initializer_list<std::string_view> parts, const auto& change) {
    return throws(ErrorKind::invalid_problem, parts, [&] { choice_for(layer_with(change)); });
  };
  CHECK(refused({"batch", "-1"}, [](auto& d) { d.batch = -1; }));
  CHECK(refused({"in_channels", "-4"}, [](auto& d) { d.in_channels = -4; }));
  CHECK(refused({"input", "[28, -1]"}, [](auto& d) { d.input = {28, -1}; }));
  CHECK(refused({"input", "one to three"}, [](auto& d) { d.input = {2, 2, 2, 2}; }));
  CHECK(refused({"input", "one to three"}, [](auto& d) { d.input = {}; }));
  CHECK(refused({"kernel", "missing"}, [](auto& d) { d.kernel = {}; }));
  CHECK(refused({"kernel", "[3, 3, 3]", "2 spatial axes"}, [](auto& d) { d.kernel = {3, 3, 3}; }));
  CHECK(refused({"kernel", "31", "30"}, [](auto& d) { d.kernel = {3, 31}; }));
  CHECK(refused({"kernel", "41", "30"}, [](auto& d) { d.dilation = {20}; }));
  CHECK(refused({"stride", "at least 1"}, [](auto& d) { d.stride = {1, 0}; }));
  CHECK(refused({"padding_end", "at least 0"}, [](auto& d) { d.padding_end = {-1}; }));
  CHECK(refused({"groups", "3", "64", "128"}, [](auto& d) { d.groups = 3; }));
  CHECK(refused({"dtype", "i32"}, [](auto& d) { d.dtype = DType::i32; }));
  CHECK(refused({"math", "f16"}, [](auto& d) { d.math = Math::tf32; }));
  CHECK(refused({"dynamic", "kernel"}, [](auto& d) { d.dynamic = {"kernel"}; }));
  CHECK(refused({"epilogue", "bias twice"}, [](auto& d) { d.epilogue = {bias, relu, bias}; }));
  CHECK(refused({"epilogue", "empty expr"}, [](auto& d) { d.epilogue = {expr(" ")}; }));
  CHECK(refused({"too large"}, [](auto& d) { d.batch = 1 << 30, d.input = {1 << 30, 1 << 30}; }));
  CHECK(refused({"strategy", "\"direct_tiled\""}, [](auto& d) { d.strategy = "direct_tile"; }));
  CHECK(refused({"tile", "\"BLOCK_N\""}, [](auto& d) { d.tile = {{"block_n", 64}}; }));
  CHECK(refused({"tile", "BLOCK_N", "0"}, [](auto& d) { d.tile = {{"BLOCK_N", 0}}; }));
  CHECK(refused({"tensors", "\"input\""}, [](auto& d) { d.tensors["inptu"] = {}; }));
  CHECK(refused({"tensors", "align 3"}, [](auto& d) { d.tensors["input"].align = 3; }));
  CHECK(refused({"tensors", "4 axes"}, [](auto& d) { d.tensors["input"].strides = {64, 1}; }));
  CHECK(refused({"tensors", "negative"}, [](auto& d) { d.tensors["input"].strides = {1, 1, 1, -1}; }));
  CHECK(refused({"output", "overlap"}, [](auto& d) { d.tensors["output"].strides = {128, 128, 128, 1}; }));
}

TEST_CASE("select picks the family that suits the GPU and the type") {
  CHECK(choice_for(layer()).strategy == "halo_wgmma");
  CHECK(choice_for(layer_with([](auto& d) { d.tile = {{"BLOCK_M", 128}}; })).strategy == "gemm_tma_wgmma");
  CHECK(choice_for(layer(), {}, "a100").strategy == "gemm_async_mma");
  CHECK(choice_for(layer(), {}, "t4").strategy == "gemm_sync_mma");
  CHECK(choice_for(layer_with([](auto& d) { d.dtype = DType::bf16; }), {}, "t4").strategy == "direct_tiled");
  CHECK(choice_for(layer_with([](auto& d) { d.dtype = DType::f32; })).strategy == "direct_tiled");
  CHECK(choice_for(layer_with([](auto& d) {
          d.dtype = DType::f32, d.math = Math::tf32;
        })).recipe.precision.math == Math::tf32);
  CHECK(choice_for(layer_with([](auto& d) { d.tile = {{"THREAD_OW", 4}}; })).strategy == "direct_tiled");
  CHECK(choice_for(layer_with([](auto& d) { d.tile = {{"BLOCK_N", 112}}; })).tile.at("BLOCK_N") == 112);
  CHECK(choice_for(layer_with([](auto& d) { d.strategy = "direct_tiled"; }), {.strategy = "gemm_sync_cmma"})
            .strategy == "gemm_sync_cmma");
}

TEST_CASE("a cap on the workspace is met by another strategy, or is an error") {
  const ConvDescriptor misaligned = layer_with([](auto& d) { d.tensors["input"].align = 2; });
  CHECK(choice_for(misaligned).recipe.workspace_bytes == 8 * 28 * 28 * 64 * 2);
  CHECK(choice_for(misaligned, {.max_workspace = 0}).recipe.workspace_bytes == 0);
  CHECK(throws(ErrorKind::unsupported, {"workspace", "max_workspace is 100"},
               [&] { choice_for(misaligned, {.max_workspace = 100, .strategy = "gemm_tma_wgmma"}); }));
}

TEST_CASE("the preferred pitch spares the layout correction") {
  ConvDescriptor odd = layer_with([](auto& d) { d.in_channels = 45; });
  CHECK(choice_for(odd).recipe.workspace_bytes > 0);
  const Problem dense = odd;
  CHECK(dense.arguments()[0].preferred_strides == Dims{28 * 28 * 48, 28 * 48, 48, 1});
  for (const Argument& argument : dense.arguments())
    odd.tensors[argument.name].strides = argument.preferred_strides;
  CHECK(choice_for(odd).strategy == "halo_wgmma");
  CHECK(choice_for(odd).recipe.workspace_bytes == 0);
}

TEST_CASE("200 batch sizes of one layer need at most 16 kernels") {
  for (const char* suite : {"resnet50", "yolov8s", "yolov8s_nchw_tf32", "yolov8s_nchw_f32", "grouped"}) {
    const std::vector<Problem> problems = problems_of(suite);
    for (std::size_t row = 0; row < problems.size(); row += 7) {
      const std::string json = problems[row].to_json();
      const std::size_t start = json.find_first_of("0123456789", json.find("\"batch\""));
      const std::size_t length = json.find(',', start) - start;
      std::set<std::string> kernels;
      for (int batch = 1; batch <= 200; ++batch) {
        kernels.merge(
            kernels_of(Problem::from_json(std::string(json).replace(start, length, std::to_string(batch)))));
      }
      CHECK_MESSAGE(kernels.size() <= 16, json);
    }
  }
}

TEST_CASE("dynamic extents are no part of the kernel") {
  for (const Layout layout : {Layout::channels_last, Layout::channels_first}) {
    std::set<std::string> kernels;
    for (std::int64_t size = 20; size < 220; ++size) {
      kernels.merge(kernels_of(layer_with([&](auto& d) {
        d.layout = layout, d.input = {size, size + 3}, d.dynamic = {"input"};
      })));
    }
    CHECK(kernels.size() <= 16);
  }
}

TEST_CASE("a model's name and its GPU's description get the same kernels") {
  for (const Problem& problem : problems_of("resnet50")) {
    CHECK(kernels_of(problem, "h100") == kernels_of(problem, "h100-80gb-hbm3:sm_90a:132sm:228kib"));
    CHECK(kernels_of(problem, "h200") == kernels_of(problem, "h200-nvl:sm_90a:132sm:228kib"));
  }
}

TEST_CASE("no default kernel of the workloads spills on Hopper") {
  for (const char* suite : {"resnet50", "resnet50_batch1", "yolov8s", "yolov8s_nchw_tf32", "yolov8s_nchw_f32",
                            "grouped", "large", "linear", "conv_transpose"}) {
    check_no_spill("h100", problems_of(suite));
  }
}

TEST_CASE("stacked_wgmma does not spill where threads store its results") {
  std::vector<Problem> problems;
  for (const i64 out_channels : {3, 18, 32}) {
    problems.emplace_back(ConvDescriptor{.layout = Layout::channels_first,
                                         .batch = 24,
                                         .in_channels = 32,
                                         .out_channels = out_channels,
                                         .input = {96, 120},
                                         .kernel = {3},
                                         .padding = {1},
                                         .epilogue = {bias, residual, relu},
                                         .strategy = "stacked_wgmma"});
  }
  check_no_spill("h100", problems);
}

TEST_CASE("the convolution compiles for every architecture without a spill") {
  std::vector<Problem> problems;
  for (const DType dtype : {DType::f16, DType::bf16, DType::f32, DType::f64}) {
    problems.push_back(layer_with([&](auto& d) { d.dtype = dtype, d.epilogue = {bias, residual, gelu}; }));
  }
  problems.push_back(layer_with(
      [](auto& d) { d.dtype = DType::f32, d.math = Math::tf32, d.layout = Layout::channels_first; }));
  for (const char* target : {"sm_75", "sm_80", "sm_89", "sm_90a", "sm_100", "sm_120"})
    check_no_spill(target, problems);
}

TEST_CASE("a broken expression gives the compiler's log") {
  const Runtime runtime({.target = Target::named("h100")});
  CHECK(throws(ErrorKind::compile_failed, {"EPILOGUE_STEP_1(1)", "nonsense"}, [&] {
    Plan::select(runtime, layer_with([](auto& d) { d.epilogue = {relu, expr("nonsense(x)")}; }));
  }));
}

TEST_CASE("batch-norm folds into a scale and a shift") {
  using Floats = std::vector<float>;
  const ScaleShift<float> folded =
      fold_batch_norm(Floats{6, 1}, Floats{1, 0}, Floats{2, -8}, Floats{3, 15}, 1.0);
  CHECK(folded.scale == Floats{3, 0.25});
  CHECK(folded.shift == Floats{-5, 2});
  CHECK(throws(ErrorKind::invalid_problem, "2, 1, 2 and 2", [] {
    fold_batch_norm(Floats{1, 1}, Floats{1}, Floats{1, 1}, Floats{1, 1});
  }));
  CHECK(throws(ErrorKind::invalid_problem, "channel 0",
               [] { fold_batch_norm(Floats{1}, Floats{1}, Floats{1}, Floats{-1}); }));
}

}  // namespace kstamp::test
