// The host side of templates/conv/grouped_mma.cu.
#include <algorithm>

#include "ops/conv/strategies.hpp"
#include "ops/conv/strip.hpp"

namespace kstamp::detail::conv {
namespace {

class GroupedMma final : public StripStrategy {
 public:
  using StripStrategy::StripStrategy;

  std::string_view name() const override { return "grouped_mma"; }

  std::string refusal() const override {
    if (g_.group_in() != g_.group_out() || !is_power_of_two(g_.group_in()) || g_.group_in() > 16) {
      return text("needs 1, 2, 4, 8 or 16 channels a group, in and out alike, but a group has {} and {}",
                  g_.group_in(), g_.group_out());
    }
    if (g_.element_bytes() != 2)
      return text("takes f16 and bf16, but the tensors are {}", to_string(g_.dtype));
    if (g_.taps() > most_registers || registers(bundle()) > most_registers) {
      return text("keeps the filter in registers, which {} taps of {} channels a group do not fit", g_.taps(),
                  g_.group_in());
    }
    const std::string reason = tensor_core_refusal(g_, target_);
    return reason.empty() ? strip_refusal() : reason;
  }

  std::vector<TileAxis> axes() const override {
    std::vector<TileAxis> all = strip_axes(bundle());
    std::vector<int> channels;
    for (const int count : {32, 16, 8}) {
      if (count >= bundle()) channels.push_back(count);
    }
    all.push_back({"WARP_N", channels});
    return all;
  }

 private:
  static constexpr std::size_t warp_n_axis = first_own_axis;
  static constexpr i64 warp_columns = 16;

  /// The channels that share their products' input.
  i64 bundle() const { return std::max<i64>(g_.group_in(), 8); }
  /// Registers of the filter for 8 output channels, each half of one product.
  i64 units() const { return g_.taps() * bundle() / 8; }

  i64 registers(i64 warp_n) const {
    return warp_n / 8 * (units() + 4 * open_rows() + 6) + 16 + common_registers(4);
  }

  double check(const TileValues& tile, Rejection reject) const override {
    const i64 warp_n = tile[warp_n_axis];
    if (!is_power_of_two(warp_n) || warp_n < bundle() || warp_n > 32) {
      return reject("WARP_N must be a power of two from {} to 32", bundle());
    }
    if (tile[block_n_axis] % warp_n != 0) return reject("BLOCK_N must be a multiple of WARP_N");
    return 0;
  }

  void describe(const TileValues& tile, StripBlock& block) const override {
    const i64 warp_n = tile[warp_n_axis];
    block.padded_ow = round_up(block.block_ow, warp_columns);
    // An odd number of 16-byte pieces spreads ldmatrix's rows over all banks.
    block.pixel_bytes = (block.block_n / 8 | 1) * 16;
    block.threads = 32 * (block.block_n / warp_n) * (block.padded_ow / warp_columns);
    block.registers = registers(warp_n);
    block.scratch_bytes = 2 * block.padded_ow * (4 * block.block_n + 32);

    // For 8 channels of 16 columns. The four schedulers share 128 bytes of shared memory a cycle.
    const auto halves = static_cast<double>(units());
    const auto reads = static_cast<double>(lines() * ceil_div(g_.kernel[2] * bundle() / 8, 2) * 8) /
                       static_cast<double>(bundle());
    const double tensor = 3.2 * halves;
    const double shared = 4 * (4 * reads * static_cast<double>(columns_.fresh) + 10);
    const double issue = halves + reads + 12 + 4 * epilogue_cycles();
    const auto tiles = static_cast<double>(warp_n) / 8;
    block.setup_cycles = tiles * halves * 6;
    block.step_cycles = tiles * std::max({tensor, shared, issue});
    block.opening_cycles = block.step_cycles;
    if (g_.group_in() == 1) block.time_factor = 1.15;  // As measured against `depthwise`.
  }

  jit::KernelSpec kernel(const TileValues& /*tile*/) const override {
    return {jit::Template::builtin("conv/grouped_mma.cu"), "conv_grouped_mma", {}};
  }
};

}  // namespace

void add_grouped_mma(Strategies& strategies, const Geometry& geometry, const Target& target) {
  strategies.push_back(std::make_unique<GroupedMma>(geometry, target));
}

}  // namespace kstamp::detail::conv
