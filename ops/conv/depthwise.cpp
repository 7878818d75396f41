// The host side of templates/conv/depthwise.cu.
#include <algorithm>

#include "ops/conv/strategies.hpp"
#include "ops/conv/strip.hpp"

namespace kstamp::detail::conv {
namespace {

class Depthwise final : public StripStrategy {
 public:
  Depthwise(const Geometry& geometry, const Target& target, Filter filter)
      : StripStrategy(geometry, target), filter_(filter) {}

  std::string_view name() const override { return "depthwise"; }

  std::string refusal() const override {
    if (g_.group_in() != 1 || g_.group_out() != 1) {
      return text("needs one input and one output channel a group, but a group has {} and {}", g_.group_in(),
                  g_.group_out());
    }
    if (g_.taps() > most_registers || registers(1, 1) > most_registers) {
      return text("keeps a channel's filter in registers, which {} taps of {} do not fit", g_.taps(),
                  to_string(g_.dtype));
    }
    return strip_refusal();
  }

  std::vector<TileAxis> axes() const override {
    std::vector<int> channels;
    for (const int count : {4, 2, 1}) {
      if (channels.size() < 2 && copy_width(count) == count &&
          (count == 1 || registers(count, 4) <= most_registers)) {
        channels.push_back(count);
      }
    }
    std::vector<TileAxis> all = strip_axes(channels[0]);
    // A short window and a long one, each the length that pads the block's columns least.
    const int width = all[block_ow_axis].values[0];
    const auto least_padding = [&](std::initializer_list<int> lengths) {
      return std::min(lengths, [&](int a, int b) { return round_up(width, a) < round_up(width, b); });
    };
    std::vector<int> columns{least_padding({4, 3, 2}), least_padding({8, 7, 6, 5})};
    if (width == 1 || registers(channels.back(), columns[0]) > most_registers) columns = {1};
    all.push_back({"THREAD_N", channels});
    all.push_back({"THREAD_OW", columns});
    return all;
  }

 private:
  static constexpr std::size_t thread_n_axis = first_own_axis;
  static constexpr std::size_t thread_ow_axis = first_own_axis + 1;

  i64 registers(i64 channels, i64 columns) const {
    const i64 sums = g_.mean_dtype ? 1 : 0;
    const i64 values = g_.taps() + open_rows() * columns + lines() * columns_.inputs(columns) + sums;
    return values * channels * (g_.dtype == DType::f64 ? 2 : 1) + common_registers(channels);
  }

  bool branches(const TileValues& tile) const {
    return lines() * g_.kernel[2] * tile[thread_n_axis] * tile[thread_ow_axis] >= 48 && open_rows() > 3;
  }

  double check(const TileValues& tile, Rejection reject) const override {
    const i64 widest = copy_width(tile[block_n_axis]);
    if (widest % tile[thread_n_axis] != 0) {
      return reject(
          "THREAD_N must divide {}, the channels that BLOCK_N and the input's alignment allow in one access",
          widest);
    }
    return 0;
  }

  void describe(const TileValues& tile, StripBlock& block) const override {
    const i64 channels = tile[thread_n_axis];
    const i64 columns = tile[thread_ow_axis];
    block.padded_ow = round_up(block.block_ow, columns);
    block.pixel_bytes = block.block_n * g_.element_bytes();
    block.threads = block.block_n / channels * (block.padded_ow / columns);
    block.registers = registers(channels, columns);

    const i64 conversions = g_.element_bytes() == 2 ? 1 : 0;
    const auto reads = static_cast<double>(lines() * columns_.inputs(columns) * (1 + channels * conversions));
    const auto products =
        static_cast<double>(g_.taps() * channels * columns * (g_.dtype == DType::f64 ? 2 : 1));
    block.setup_cycles = static_cast<double>(g_.taps() * channels * (2 + conversions));
    block.step_cycles =
        reads + products +
        static_cast<double>(columns) * (2 + static_cast<double>(channels) * epilogue_cycles());
    // With branches, what the opening steps add is what the last ones leave out.
    block.opening_cycles =
        reads + (branches(tile) ? 0 : products * (1 - 1 / static_cast<double>(open_rows())));
  }

  jit::KernelSpec kernel(const TileValues& tile) const override {
    return {jit::Template::builtin("conv/depthwise.cu"),
            "conv_depthwise",
            {{"BRANCHES", branches(tile)},
             {"FLIPPED_FILTER", filter_ == Filter::flipped},
             {"HAS_MEAN", g_.mean_dtype.has_value()},
             {"MEAN_T", type_of(g_.mean_dtype.value_or(g_.dtype))}}};
  }

  Filter filter_;
};

}  // namespace

void add_depthwise(Strategies& strategies, const Geometry& geometry, const Target& target, Filter filter) {
  strategies.push_back(std::make_unique<Depthwise>(geometry, target, filter));
}

}  // namespace kstamp::detail::conv
