// The layout copies: of images, weights and flipped filters, and back from channels-last.
#include "plan/access.hpp"
#include "plan/select.hpp"
#include "tests/conv/problems.hpp"
#include "tests/support/backends.hpp"

namespace kstamp::test {
namespace {

ConvDescriptor planes(DType dtype, i64 in_channels, i64 out_channels, Dims input, std::string strategy) {
  return {.dtype = dtype,
          .layout = Layout::channels_first,
          .batch = 3,
          .in_channels = in_channels,
          .out_channels = out_channels,
          .input = input,
          .kernel = {3},
          .padding = {1},
          .math = dtype == DType::f32 ? Math::tf32 : Math::exact,
          .strategy = std::move(strategy)};
}

std::vector<std::string> entries_of(const Problem& problem) {
  std::vector<std::string> entries;
  const detail::Choice choice = detail::first_choice(detail::Access::op(problem), Target::named("h100"));
  for (const detail::Launch& launch : choice.recipe.launches) entries.push_back(launch.kernel.entry);
  return entries;
}

}  // namespace

KERNEL_TEST("planes are copied right in runs of 1, 2 and 4 pixels, with whole and ragged tiles") {
  std::vector<Problem> problems{planes(DType::f16, 85, 8, {7, 7}, "gemm_async_mma"),
                                planes(DType::bf16, 6, 8, {10, 9}, "gemm_async_mma"),
                                planes(DType::f16, 40, 8, {6, 14}, "gemm_async_mma"),
                                weight_gradient(planes(DType::f16, 20, 76, {5, 9}, "gemm_packed_mma"))};
  for (const auto& [channels, input] : {std::pair<i64, Dims>{80, {6, 10}}, {48, {7, 5}}, {32, {5, 6}}}) {
    ConvDescriptor grouped = planes(DType::f16, channels, channels, input, "packed_grouped_mma");
    grouped.groups = channels / 16;
    problems.emplace_back(grouped);
  }
  check_passes(backend.runtime("a100"), problems, Tiles::first_choice);
}

KERNEL_TEST("filters are flipped right from either layout into either") {
  std::vector<Problem> problems;
  for (const Layout layout : {Layout::channels_first, Layout::channels_last}) {
    for (const auto& [dtype, strategy] :
         {std::pair{DType::f32, "direct_tiled"}, {DType::f16, "gemm_async_mma"}}) {
      ConvBackwardDataDescriptor gradient = data_gradient(planes(dtype, 36, 74, {5, 4}, strategy));
      gradient.layout = layout;
      gradient.stride = {2};
      gradient.bias = true;
      problems.emplace_back(gradient);
    }
  }
  check_passes(backend.runtime("a100"), problems, Tiles::first_choice);
}

HOPPER_TEST("a transposed filter is copied right") {
  ConvDescriptor forward = planes(DType::f32, 44, 38, {5, 4}, "gemm_tma_wgmma");
  forward.layout = Layout::channels_last;
  forward.stride = {2};
  check_passes(backend.runtime(), {data_gradient(forward)}, Tiles::first_choice);
}

KERNEL_TEST("groups of an odd size are padded, and then read in whole vectors") {
  std::vector<Problem> problems;
  for (const Layout layout : {Layout::channels_first, Layout::channels_last}) {
    ConvDescriptor forward = planes(layout == Layout::channels_last ? DType::f16 : DType::f32, 3 * 21, 3 * 13,
                                    {6, 5}, "gemm_async_mma");
    forward.layout = layout;
    forward.groups = 3;
    problems.insert(problems.end(), {forward, data_gradient(forward)});
  }
  check_passes(backend.runtime("a100"), problems, Tiles::first_choice);
}

TEST_CASE("a plan copies all its operands in one launch, and a flipped filter only once") {
  using Entries = std::vector<std::string>;
  CHECK(entries_of(weight_gradient(planes(DType::f16, 256, 256, {7, 7}, ""))) ==
        Entries{"conv_repack", "conv_backward_weight_wgmma", "conv_sum_of_parts"});

  ConvDescriptor odd = planes(DType::f16, 5 * 93, 5 * 93, {14, 14}, "");
  odd.groups = 5;
  CHECK(entries_of(odd) == Entries{"conv_repack", "conv_gemm_mma"});
  const Problem gradient = data_gradient(odd);
  const detail::Choice choice = detail::first_choice(detail::Access::op(gradient), Target::named("h100"));
  CHECK(choice.strategy == "gemm_async_mma");
  CHECK(choice.recipe.launches.at(1).stage == detail::Stage::run);

  const ConvBackwardDataDescriptor squeeze{
      .in_channels = 45, .out_channels = 540, .input = {1, 1}, .kernel = {1}};
  CHECK(entries_of(squeeze) == Entries{"conv_few_rows"});
}

}  // namespace kstamp::test
