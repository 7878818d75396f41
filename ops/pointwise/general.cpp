// The strategy of templates/pointwise/general.cu.
#include "ops/pointwise/strategies.hpp"
#include "plan/streaming.hpp"

namespace kstamp::detail::pointwise {
namespace {

constexpr i64 elements_per_thread = 4;

void bind_general(const Nest& nest, i64 threads, const Call& call, Binding& binding) {
  PointwiseLoops loops{.rank = static_cast<int>(nest.axes.size()),
                       .border = static_cast<int>(nest.border),
                       .mapped = 0,
                       .fill = nest.fill,
                       .count = call.sizes[0] * nest.elements_per_image(),
                       .extents = {},
                       .maps = {}};
  for (std::size_t axis = 0; axis < nest.axes.size(); ++axis) {
    loops.extents[axis] = nest.extent(axis);
    if (const std::optional<IndexMap>& map = nest.axes[axis].map) {
      loops.mapped |= 1U << axis;
      loops.maps[axis] = *map;
    }
  }
  PointwiseTensors<pointwise_max_inputs> tensors{};
  for (std::size_t i = 0; i < nest.tensors.size(); ++i) {
    PointwiseTensor& tensor = i == output_tensor ? tensors.output : tensors.inputs[i - input_tensor];
    tensor.data = nest.tensors[i].address(call);
    for (std::size_t axis = 0; axis < nest.axes.size(); ++axis)
      tensor.strides[axis] = nest.axes[axis].strides[i];
  }
  binding.pass(loops);
  binding.pass(tensors);
  binding.set_grid(std::min(ceil_div(loops.count, threads * elements_per_thread), max_int32));
}

class General final : public Strategy {
 public:
  General(const Nest& nest, const Target& target) : nest_(nest), target_(target) {}

  std::string_view name() const override { return "general"; }
  std::string refusal() const override { return {}; }
  bool recommended() const override { return false; }
  std::vector<TileAxis> axes() const override { return {{"THREADS", {256}}}; }

  double cost(TileValues& tile, Rejection reject) const override {
    if (!is_block_size(tile[0])) return reject("THREADS must be a multiple of 32, and at most 1024");
    return streaming_microseconds({.bytes = nest_.bytes(),
                                   .threads = real(nest_.batch * nest_.elements_per_image()),
                                   .instructions = 50 * real(std::ssize(nest_.axes))},
                                  target_);
  }

  Recipe recipe(const TileValues& tile) const override {
    std::vector<std::string> inputs;
    for (std::size_t i = input_tensor; i < nest_.tensors.size(); ++i)
      inputs.push_back(text("Typed<{}, {}>", i - input_tensor, to_string(nest_.tensors[i].dtype)));
    Launch launch{{jit::Template::builtin("pointwise/general.cu"), "pointwise", nest_.element_constants()},
                  {.block = {static_cast<std::uint32_t>(tile[0])}, .overlap_prior = true},
                  [&nest = nest_, threads = tile[0]](const Call& call, Binding& binding) {
                    bind_general(nest, threads, call, binding);
                  }};
    launch.kernel.constants.push_back({"INPUTS", jit::TypeName{text("Inputs<{}>", join(inputs))}});
    launch.kernel.constants.push_back({"OUTPUT_T", type_of(nest_.tensors[output_tensor].dtype)});
    stamp_tile(tile, launch.kernel);
    return {.launches = {std::move(launch)}, .precision = nest_.precision()};
  }

 private:
  const Nest& nest_;
  const Target& target_;
};

}  // namespace

std::unique_ptr<Strategy> make_general(const Nest& nest, const Target& target) {
  return std::make_unique<General>(nest, target);
}

}  // namespace kstamp::detail::pointwise
