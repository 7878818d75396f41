// Folding a batch-norm as an op, and its one strategy: templates/batch_norm/fold.cu.
#include <algorithm>
#include <cmath>

#include "kstamp/batch_norm.hpp"
#include "plan/access.hpp"
#include "plan/op.hpp"
#include "templates/batch_norm/vectors.cuh"

namespace kstamp {
namespace detail {
namespace {

constexpr int channels_size = 0;
constexpr std::size_t variance_slot = 3;

void list_fields(Fields& fields, FoldBatchNormDescriptor& d) {
  fields.dtype(d.dtype);
  fields.integer("channels", d.channels, Fields::required);
  fields.number("eps", d.eps, Fields::optional);
  fields.common(d.strategy, d.tile, d.tensors);
}

class FoldOp final : public Op {
 public:
  explicit FoldOp(const FoldBatchNormDescriptor& d) : Op(d.strategy, d.tile), descriptor_(d) {
    check_float_dtype(d.dtype);
    if (d.channels < 0 || d.channels > max_int32)
      reject_field("channels", "is {}, but must be 0 to {}", d.channels, max_int32);
    if (!std::isfinite(d.eps) || d.eps < 0)
      reject_field("eps", "is {}, but must be finite and at least 0", d.eps);
    signature_.add_size({"channels", d.channels, 0});
    for (const std::string_view name : {"gamma", "beta", "mean", "variance"})
      signature_.add(name, Signature::input, d.dtype, {sized(channels_size)});
    for (const std::string_view name : {"scale", "shift"})
      signature_.add(name, Signature::output, accumulator_of(d.dtype), {sized(channels_size)});
    signature_.finish(d.tensors);
  }

  NormVectors vectors(const Call& call) const {
    const auto at = [&](std::size_t slot) {
      return NormVector{call.data[slot], signature_.slot(slot).argument.strides[0]};
    };
    return {at(0), at(1), at(2), at(3), at(4), at(5), call.sizes[channels_size], descriptor_.eps};
  }

  std::string_view name() const override { return "fold_batch_norm"; }

  Sku sku() const override {
    return {.category = "normalization", .op = "fold_batch_norm", .dtype = descriptor_.dtype};
  }

  void write(Fields& fields) const override {
    FoldBatchNormDescriptor copy = descriptor_;
    list_fields(fields, copy);
  }

  std::vector<std::unique_ptr<Strategy>> strategies(const Target& target) const override;

  Work work() const override {
    const std::size_t bytes = 4 * size_of(descriptor_.dtype) + 2 * size_of(accumulator_of(descriptor_.dtype));
    return {5 * real(descriptor_.channels), real(descriptor_.channels) * static_cast<double>(bytes)};
  }

  Sample sample(std::size_t slot, const Sizes& /*sizes*/, std::uint64_t /*seed*/) const override {
    return slot == variance_slot ? Sample{0.01, 4} : Sample{};
  }

  Launch reference(const PrecisionGuarantee& /*precision*/) const override {
    constexpr int threads = 128;
    return {{jit::Template::builtin("batch_norm/reference.cu"), "fold_batch_norm_reference", {}},
            {.block = {threads}},
            [this](const Call& call, Binding& binding) {
              binding.pass(vectors(call));
              binding.pass(descriptor_.dtype);
              binding.set_grid(ceil_div(call.sizes[channels_size], threads));
            }};
  }

 private:
  FoldBatchNormDescriptor descriptor_;
};

class Direct final : public Strategy {
 public:
  explicit Direct(const FoldOp& op) : op_(op) {}

  std::string_view name() const override { return "direct"; }
  std::string refusal() const override { return {}; }
  std::vector<TileAxis> axes() const override { return {{"THREADS", {128, 256}}}; }

  double cost(TileValues& tile, Rejection reject) const override {
    constexpr double launch_microseconds = 2;
    return tile[0] > 1024 ? reject("THREADS can be at most 1024") : launch_microseconds;
  }

  Recipe recipe(const TileValues& tile) const override {
    const DType dtype = op_.sku().dtype;
    Launch launch{{jit::Template::builtin("batch_norm/fold.cu"), "fold_batch_norm", {{"T", type_of(dtype)}}},
                  {.block = {static_cast<std::uint32_t>(tile[0])}, .overlap_prior = true},
                  [&op = op_, threads = tile[0]](const Call& call, Binding& binding) {
                    binding.pass(op.vectors(call));
                    binding.set_grid(ceil_div(call.sizes[channels_size], threads));
                  }};
    stamp_tile(tile, launch.kernel);
    return {.launches = {std::move(launch)}, .precision = fixed_order(dtype)};
  }

 private:
  const FoldOp& op_;
};

std::vector<std::unique_ptr<Strategy>> FoldOp::strategies(const Target& /*target*/) const {
  std::vector<std::unique_ptr<Strategy>> all;
  all.push_back(std::make_unique<Direct>(*this));
  return all;
}

}  // namespace

Problem read_fold_batch_norm(Fields& fields, const std::function<void()>& done) {
  return read_descriptor<FoldBatchNormDescriptor, list_fields>(fields, done);
}

}  // namespace detail

FoldBatchNormDescriptor::operator Problem() const {
  return detail::Access::problem(std::make_shared<detail::FoldOp>(*this));
}

}  // namespace kstamp
