// The strategy of templates/pointwise/direct.cu.
#include "ops/pointwise/stamped.hpp"
#include "ops/pointwise/strategies.hpp"
#include "plan/streaming.hpp"

namespace kstamp::detail::pointwise {
namespace {

/// The output's vectors, where axis 0 has that extent.
i64 count_vectors(const Nest& nest, i64 outer_extent, i64 vector) {
  if (nest.inner() == 0) return ceil_div(outer_extent, vector);
  i64 count = outer_extent * ceil_div(nest.extent(nest.inner()), vector);
  for (std::size_t axis = 1; axis < nest.inner(); ++axis) count *= nest.extent(axis);
  return count;
}

class Direct final : public Strategy {
 public:
  Direct(const Nest& nest, const Target& target) : nest_(nest), target_(target) {}

  std::string_view name() const override { return "direct"; }
  std::string refusal() const override { return {}; }

  std::vector<TileAxis> axes() const override {
    const int vector = natural_vector(nest_);
    std::vector<int> vectors{vector};
    if (vector > 1) vectors.push_back(vector / 2);
    if (vector < nest_.vector_width(output_tensor, nest_.inner())) vectors.push_back(2 * vector);
    return {{"THREADS", {256, 128, 512}}, {"VECTOR", vectors}, {"UNROLL", {1, 2, 4, 8}}};
  }

  bool worth_trying(const TileValues& tile) const override { return tile[vector_at] * tile[unroll_at] <= 32; }

  double cost(TileValues& tile, Rejection reject) const override {
    const i64 vector = tile[vector_at];
    const i64 unroll = tile[unroll_at];
    if (!is_block_size(tile[threads_at])) return reject("THREADS must be a multiple of 32, and at most 1024");
    if (!is_power_of_two(vector) || vector > 16) return reject("VECTOR must be 1, 2, 4, 8 or 16");
    if (vector * unroll > 64) return reject("VECTOR times UNROLL must be at most 64");

    // Of one vector.
    double registers = 2;
    double instructions = 6 * real(std::ssize(nest_.axes)) +
                          real(vector) * (2 * static_cast<double>(nest_.epilogue.node_count()) +
                                          8 * nest_.epilogue.transcendental_cost());
    for (std::size_t i = 0; i < nest_.tensors.size(); ++i) {
      const i64 width = std::min(nest_.vector_width(i, nest_.inner()), vector);
      const i64 accesses = nest_.axes.back().strides[i] == 0 ? 1 : vector / width;
      if (i != output_tensor)
        registers += real(accesses * ceil_div(width * nest_.tensors[i].element_bytes(), 4));
      instructions += real(4 + accesses + vector);
    }
    // The model knows nothing of sectors, so other vectors are there for the tuner.
    const double penalty = vector == natural_vector(nest_) ? 1 : 1.25;
    return penalty * streaming_microseconds(
                         {.bytes = nest_.bytes(),
                          .threads = real(count_vectors(nest_, nest_.extent(0), vector)) / real(unroll),
                          .registers = 12 + real(vector) + real(unroll) * registers,
                          .instructions = 20 + real(unroll) * instructions},
                         target_);
  }

  Recipe recipe(const TileValues& tile) const override {
    const std::vector<std::size_t> load_axes(nest_.tensors.size(), nest_.inner());
    Launch launch{
        {jit::Template::builtin("pointwise/direct.cu"), "pointwise", nest_constants(nest_, load_axes)},
        {.block = {static_cast<std::uint32_t>(tile[threads_at])}, .overlap_prior = true},
        [&nest = nest_, vector = tile[vector_at], per_block = tile[threads_at] * tile[unroll_at]](
            const Call& call, Binding& binding) {
          const PointwiseParams params = nest_params(nest, call);
          binding.pass(params);
          binding.set_grid(ceil_div(count_vectors(nest, params.outer_extent, vector), per_block));
        }};
    launch.can_go_backwards = true;
    stamp_tile(tile, launch.kernel);
    return {.launches = {std::move(launch)}, .precision = nest_.precision()};
  }

 private:
  enum { threads_at, vector_at, unroll_at };

  const Nest& nest_;
  const Target& target_;
};

}  // namespace

std::unique_ptr<Strategy> make_direct(const Nest& nest, const Target& target) {
  return std::make_unique<Direct>(nest, target);
}

}  // namespace kstamp::detail::pointwise
