// A maximum's gradient by dealing its terms into bins of neighbouring rows: templates/embedding_bag/binned/.
#include <algorithm>

#include "ops/embedding_bag/backward_op.hpp"
#include "templates/embedding_bag/binned/layout.cuh"

namespace kstamp::detail {
namespace {

using Backward = BagBackwardOp;
constexpr i64 warp_lanes = 32;
constexpr i64 block_warps = BIN_THREADS / warp_lanes;
constexpr i64 most_row_bytes = 32768;
constexpr TileValues usual{32, 8};

/// What follows from a tile: the grids, and the workspace, which holds the counts, the bits and the terms.
struct Bins {
  i64 rows = 0;  ///< Of a slab.
  i64 slab_bits = 0;
  i64 capacity = 0;
  i64 slices = 0;  ///< Warps that deal one bag.
  i64 spilled_start = 0;
  i64 terms_start = 0;
  i64 bytes = 0;

  i64 dealers(const Call& call) const {
    return ceil_div(call.sizes[Backward::num_bags] * slices, block_warps);
  }

  BagBins of(const Call& call) const {
    const i64 bins = ceil_div(call.sizes[Backward::num_embeddings], rows << slab_bits);
    return {.counts = reinterpret_cast<unsigned*>(call.workspace),
            .terms = call.workspace + terms_start,
            .spilled = reinterpret_cast<unsigned*>(call.workspace + spilled_start),
            .bins = static_cast<unsigned>(bins),
            .slab_bits = static_cast<unsigned>(slab_bits),
            .capacity = static_cast<unsigned>(capacity)};
  }
};

class Binned final : public Strategy {
 public:
  Binned(const Backward& op, const Target& target) : op_(op), bag_(op.descriptor()), target_(target) {}

  std::string_view name() const override { return "binned"; }
  std::string refusal() const override {
    constexpr double limit = 0x1p31;
    if (bag_.mode != BagMode::max) return "takes only the mode max";
    if (accumulator_of(bag_.dtype) != bag_.dtype) return "takes only f32 and f64";
    if (row_bytes() == 0 || row_bytes() > most_row_bytes)
      return text("needs rows of 1 to {} bytes, but they have {}", most_row_bytes, row_bytes());
    if (real(bag_.num_embeddings) >= limit || terms() >= limit)
      return "needs fewer than 2^31 rows, and fewer than 2^31 elements in grad_output";
    return "";
  }

  /// One warp reads all of a bag's indices.
  bool recommended() const override { return mean_length() <= 2048; }

  std::vector<TileAxis> axes() const override {
    return {{"SLAB_KIB", {usual[slab_kib], 64}}, {"BIN_SLABS", {usual[bin_slabs], 4, 16}}};
  }

  double cost(TileValues& tile, Rejection reject) const override {
    if (const i64 bytes = bins_of(tile).rows * row_bytes(); bytes > target_.shared_per_block)
      return reject("a block needs {} bytes of shared memory, but has {}", bytes, target_.shared_per_block);

    constexpr double launch_microseconds = 3;
    constexpr double sm_bytes_per_microsecond = 22e3;
    constexpr double sm_terms_per_microsecond = 750;
    constexpr double warp_indices_per_microsecond = 32;  // Of the mean bag, as the longest is waited for.
    const double sms = target_.sm_count;
    const double dealt = std::max(terms(), real(bag_.num_bags * warp_lanes));
    const double time = 4 * launch_microseconds + op_.work().bytes / (sm_bytes_per_microsecond * sms) +
                        dealt / (sm_terms_per_microsecond * sms) +
                        mean_length() / warp_indices_per_microsecond;
    return tile == usual ? time : 1.01 * time;
  }

  Recipe recipe(const TileValues& tile) const override {
    const Bins bins = bins_of(tile);
    const Constants table{{"T", type_of(bag_.dtype)},
                          int_constant("DIM", bag_.embedding_dim),
                          int_constant("VECTOR", vector()),
                          int_constant("ROWS", bins.rows)};
    const auto with = [&](Constants more) {
      more.insert(more.end(), table.begin(), table.end());
      return more;
    };
    const jit::Constant index{"Index", type_of(bag_.index)};

    const Launch empty = launch_of("empty_bins", {}, 0, [bins](const Call& call, Binding& binding) {
      binding.pass(bins.of(call));
      binding.set_grid(ceil_div(i64{bins.of(call).bins}, BIN_THREADS));
    });

    // Two slots of two words for each of a warp's terms.
    constexpr i64 hash_bytes = i64{BIN_THREADS} * MOST_COLUMNS * 16;
    Launch deal = launch_of("deal_terms",
                            with({index,
                                  {"Offset", type_of(op_.offset_dtype())},
                                  {"LOOKUP", op_.is_lookup()},
                                  int_constant("COLUMNS", columns()),
                                  int_constant("SHARED_BYTES", hash_bytes)}),
                            hash_bytes, [&op = op_, bins](const Call& call, Binding& binding) {
                              binding.pass(op.operands(call));
                              binding.pass(bins.of(call));
                              binding.set_grid(bins.dealers(call));
                            });
    stamp_tile(tile, deal.kernel);

    const Launch write = launch_of(
        "write_bins", table, bins.rows * row_bytes(), [&op = op_, bins](const Call& call, Binding& binding) {
          binding.pass(op.table_gradient(call));
          binding.pass(bins.of(call));
          binding.pass(call.sizes[Backward::num_embeddings]);
          binding.set_grid(ceil_div(call.sizes[Backward::num_embeddings], bins.rows));
        });

    const Launch add =
        launch_of("add_spilled", with({index}), 0,
                  [&op = op_, bins, dim = bag_.embedding_dim](const Call& call, Binding& binding) {
                    const i64 groups = ceil_div(call.sizes[Backward::num_bags], SPILL_BAGS);
                    binding.pass(op.operands(call));
                    binding.pass(op.table_gradient(call));
                    binding.pass(bins.of(call));
                    binding.set_grid(ceil_div(groups * dim, BIN_THREADS));
                  });
    return {.launches = {empty, deal, write, add},
            .workspace_bytes = static_cast<std::size_t>(bins.bytes),
            .precision = {bag_.dtype, Math::exact, bag_.dtype, false, false}};
  }

 private:
  enum AxisName { slab_kib, bin_slabs };
  using Constants = std::vector<jit::Constant>;

  i64 row_bytes() const { return bag_.embedding_dim * bytes_of(bag_.dtype); }
  double terms() const { return real(bag_.num_bags) * real(bag_.embedding_dim); }
  double mean_length() const { return real(bag_.total_indices) / real(std::max<i64>(bag_.num_bags, 1)); }
  i64 vector() const { return vector_of(op_.signature().slot(Backward::grad_table), bag_.embedding_dim); }
  i64 columns() const { return std::min<i64>(ceil_div(bag_.embedding_dim, warp_lanes), MOST_COLUMNS); }

  Bins bins_of(const TileValues& tile) const {
    constexpr i64 aligning_rows = 8;  // So many rows of whole vectors are whole cache lines.
    constexpr i64 spare_terms = 64;
    const i64 dim = bag_.embedding_dim;
    Bins bins{.rows = std::max<i64>(i64{tile[slab_kib]} * 1024 / row_bytes(), 1)};
    if (bins.rows > aligning_rows) bins.rows -= bins.rows % aligning_rows;
    // Room for twice the mean, but not for so many terms that reading them holds up a block.
    const i64 most_terms = ceil_div(bins.rows * dim, 2);
    const auto count_at = [&](i64 bits) {
      return std::max<i64>(ceil_div(bag_.num_embeddings, bins.rows << bits), 1);
    };
    const auto wanted_at = [&](i64 bits) { return 2 * (bag_.num_bags * dim / count_at(bits)) + spare_terms; };
    while (2 << bins.slab_bits <= tile[bin_slabs] && wanted_at(bins.slab_bits + 1) <= most_terms)
      ++bins.slab_bits;
    const i64 count = count_at(bins.slab_bits);
    bins.capacity = round_up(std::min(wanted_at(bins.slab_bits), most_terms), 16);
    bins.slices = ceil_div(dim, warp_lanes * columns());
    bins.spilled_start = round_up(count * 4, workspace_alignment);
    bins.terms_start =
        bins.spilled_start + round_up(bag_.num_bags * ceil_div(dim, 32) * 4, workspace_alignment);
    bins.bytes = bins.terms_start + count * bins.capacity * 2 * bytes_of(bag_.dtype);
    return bins;
  }

  static Launch launch_of(const std::string& name, Constants constants, i64 shared_bytes,
                          std::function<void(const Call&, Binding&)> bind) {
    return {{jit::Template::builtin(text("embedding_bag/binned/{}.cu", name)), name, std::move(constants)},
            {.block = {BIN_THREADS},
             .shared_bytes = static_cast<std::uint32_t>(shared_bytes),
             .overlap_prior = true},
            std::move(bind)};
  }

  const Backward& op_;
  const EmbeddingBagDescriptor& bag_;
  const Target& target_;
};

}  // namespace

std::unique_ptr<Strategy> binned_strategy(const BagBackwardOp& op, const Target& target) {
  return std::make_unique<Binned>(op, target);
}

}  // namespace kstamp::detail
