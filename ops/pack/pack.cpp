// Packing filters as an op, and its one strategy: templates/pack/pack.cu.
#include "kstamp/pack.hpp"

#include <algorithm>

#include "plan/access.hpp"
#include "plan/epilogue_op.hpp"
#include "plan/op.hpp"
#include "templates/pack/params.cuh"

namespace kstamp {
namespace detail {
namespace {

static_assert(std::size(PackParams{}.inputs) == max_packed_inputs && max_packed_inputs < max_slots);

void list_fields(Fields& fields, PackDescriptor& d) {
  fields.dtype(d.dtype);
  fields.shapes("shapes", d.shapes);
  fields.dtype("output_dtype", d.output_dtype);
  fields.common(d.strategy, d.tile, d.tensors);
}

void check_descriptor(const PackDescriptor& d) {
  check_float_dtype(d.dtype);
  check_float_dtype(d.output_dtype.value_or(d.dtype), "output_dtype");
  if (d.dtype == DType::f64 || d.output_dtype == DType::f64)
    reject_field(d.dtype == DType::f64 ? "dtype" : "output_dtype", "is f64, but must be f16, bf16 or f32");
  if (d.shapes.empty() || d.shapes.size() > max_packed_inputs)
    reject_field("shapes", "has {} shapes, but must have 1 to {}", d.shapes.size(), max_packed_inputs);
  double elements = 0;
  for (const Dims& shape : d.shapes) {
    if (shape.size() != 3 || std::ranges::min(shape) < 1)
      reject_field("shapes", "has {}, but each must be [filters, taps, channels], all positive",
                   to_string(shape));
    elements += real(shape[0]) * real(shape[1]) * (real(shape[2]) + 7);
  }
  if (elements > real(max_int32)) reject_field("shapes", "has more than 2^31 elements with their padding");
  if (const auto given = d.tensors.find("output"); given != d.tensors.end()) {
    if (given->second.align != 16 || (!given->second.strides.empty() && given->second.strides != Dims{1}))
      reject_field("tensors", "makes output a view, but it must be dense and aligned to 16 bytes");
  }
}

class PackOp final : public Op {
 public:
  explicit PackOp(const PackDescriptor& d) : Op(d.strategy, d.tile), descriptor_(d) {
    check_descriptor(d);
    for (const Dims& shape : d.shapes) {
      const i64 row_vectors = ceil_div(shape[2], width());
      vectors_ += shape[0] * shape[1] * row_vectors;
      PackedInput& input = params_.inputs[params_.count++];
      input.taps = static_cast<unsigned>(shape[1]);
      input.channels = static_cast<unsigned>(shape[2]);
      input.row_vectors = static_cast<unsigned>(row_vectors);
      input.end = static_cast<unsigned>(vectors_);
    }
    signature_.add("output", Signature::output, output_dtype(), {fixed(vectors_ * width())});
    for (std::size_t i = 0; i < max_packed_inputs; ++i) {
      const std::string name = text("input{}", i);
      if (i >= d.shapes.size()) {
        signature_.add_unused(name);
        continue;
      }
      const Dims& shape = d.shapes[i];
      signature_.add(name, Signature::input, d.dtype, {fixed(shape[0]), fixed(shape[1]), fixed(shape[2])});
    }
    signature_.finish(d.tensors);
  }

  DType output_dtype() const { return descriptor_.output_dtype.value_or(descriptor_.dtype); }
  i64 width() const { return 16 / static_cast<i64>(size_of(output_dtype())); }
  i64 vectors() const { return vectors_; }

  PackParams params(const Call& call) const {
    PackParams params = params_;
    params.output = call.data[0];
    for (std::size_t i = 0; i < descriptor_.shapes.size(); ++i) {
      const Dims& strides = signature_.slot(1 + i).argument.strides;
      params.inputs[i].data = call.data[1 + i];
      params.inputs[i].filter_stride = strides[0];
      params.inputs[i].tap_stride = strides[1];
      params.inputs[i].channel_stride = strides[2];
    }
    return params;
  }

  std::string_view name() const override { return "pack"; }

  Sku sku() const override {
    return {.category = "copy",
            .op = "pack",
            .dtype = descriptor_.dtype,
            .epilogue = epilogue_sku({}, descriptor_.output_dtype)};
  }

  void write(Fields& fields) const override {
    PackDescriptor copy = descriptor_;
    list_fields(fields, copy);
  }

  std::vector<std::unique_ptr<Strategy>> strategies(const Target& target) const override;

  Work work() const override {
    double bytes = 16 * real(vectors_);
    for (const Dims& shape : descriptor_.shapes)
      bytes += real(element_count(shape)) * static_cast<double>(size_of(descriptor_.dtype));
    return {0, bytes};
  }

  Sample sample(std::size_t /*slot*/, const Sizes& /*sizes*/, std::uint64_t /*seed*/) const override {
    return {};
  }

  Launch reference(const PrecisionGuarantee& /*precision*/) const override {
    return {{jit::Template::builtin("pack/reference.cu"), "pack_reference", {}},
            {.block = {loop_threads}},
            [this](const Call& call, Binding& binding) {
              binding.pass(params(call));
              binding.pass(descriptor_.dtype);
              binding.pass(output_dtype());
              binding.pass(static_cast<int>(width()));
              binding.set_grid(ceil_div(vectors_, loop_threads));
            }};
  }

 private:
  PackDescriptor descriptor_;
  PackParams params_{};
  i64 vectors_ = 0;
};

class Direct final : public Strategy {
 public:
  explicit Direct(const PackOp& op) : op_(op) {}

  std::string_view name() const override { return "direct"; }
  std::string refusal() const override { return {}; }
  std::vector<TileAxis> axes() const override { return {{"THREADS", {256, 512}}}; }

  double cost(TileValues& tile, Rejection reject) const override {
    constexpr double bytes_per_microsecond = 2e6;
    return tile[0] > 1024 ? reject("THREADS can be at most 1024") : op_.work().bytes / bytes_per_microsecond;
  }

  Recipe recipe(const TileValues& tile) const override {
    const DType dtype = op_.sku().dtype;
    Launch launch{{jit::Template::builtin("pack/pack.cu"),
                   "pack",
                   {{"T", type_of(dtype)}, {"OUTPUT_T", type_of(op_.output_dtype())}}},
                  {.block = {static_cast<std::uint32_t>(tile[0])}, .overlap_prior = true},
                  [&op = op_, threads = tile[0]](const Call& call, Binding& binding) {
                    binding.pass(op.params(call));
                    binding.set_grid(ceil_div(op.vectors(), threads));
                  }};
    stamp_tile(tile, launch.kernel);
    return {.launches = {std::move(launch)}, .precision = fixed_order(dtype)};
  }

 private:
  const PackOp& op_;
};

std::vector<std::unique_ptr<Strategy>> PackOp::strategies(const Target& /*target*/) const {
  std::vector<std::unique_ptr<Strategy>> all;
  all.push_back(std::make_unique<Direct>(*this));
  return all;
}

}  // namespace

Problem read_pack(Fields& fields, const std::function<void()>& done) {
  return read_descriptor<PackDescriptor, list_fields>(fields, done);
}

}  // namespace detail

PackDescriptor::operator Problem() const {
  return detail::Access::problem(std::make_shared<detail::PackOp>(*this));
}

}  // namespace kstamp
