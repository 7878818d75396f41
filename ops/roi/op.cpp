// The four descriptors: their fields, their checks, and what trials need.
#include <algorithm>
#include <limits>
#include <type_traits>

#include "base/json.hpp"
#include "kstamp/roi.hpp"
#include "ops/roi/roi.hpp"
#include "plan/access.hpp"
#include "templates/roi/reference_problem.cuh"

namespace kstamp::detail {
namespace roi {
namespace {

// Kernels hold extents in an int, and add a little to them.
constexpr i64 max_extent = i64{1} << 30;
constexpr i64 max_pooled = 1 << 15;
constexpr i64 max_sampling_ratio = 1024;

template <class Descriptor>
constexpr bool is_pool =
    std::is_same_v<Descriptor, RoiPoolDescriptor> || std::is_same_v<Descriptor, RoiPoolBackwardDescriptor>;
template <class Descriptor>
constexpr bool is_backward = std::is_same_v<Descriptor, RoiPoolBackwardDescriptor> ||
                             std::is_same_v<Descriptor, RoiAlignBackwardDescriptor>;

template <class Descriptor>
void list_fields(Fields& fields, Descriptor& descriptor) {
  fields.dtype(descriptor.dtype);
  fields.layout(descriptor.layout, Fields::optional);
  fields.integer("batch", descriptor.batch, Fields::optional);
  fields.integer("channels", descriptor.channels, Fields::required);
  fields.per_axis("input", descriptor.input, Fields::required, 2);
  fields.integer("num_rois", descriptor.num_rois, Fields::required);
  fields.per_axis("pooled", descriptor.pooled, Fields::required, 2);
  fields.number("spatial_scale", descriptor.spatial_scale, Fields::optional);
  if constexpr (is_pool<Descriptor>) {
    fields.flag("argmax", descriptor.argmax);
  } else {
    fields.integer("sampling_ratio", descriptor.sampling_ratio, Fields::optional);
    fields.flag("aligned", descriptor.aligned);
  }
  fields.words("dynamic", descriptor.dynamic);
  fields.common(descriptor.strategy, descriptor.tile, descriptor.tensors);
}

void check_count(std::string_view field, i64 value, i64 most) {
  if (value < 0 || value > most) reject_field(field, "is {}, but must be 0 to {}", value, most);
}

Dims height_and_width(std::string_view field, const Dims& given, i64 most) {
  if (given.empty() || given.size() > 2) {
    reject_field(field, "is {}, but must be a height and a width, or one value for both", to_string(given));
  }
  if (std::any_of(given.begin(), given.end(), [&](i64 extent) { return extent < 0 || extent > most; })) {
    reject_field(field, "is {}, but an extent must be 0 to {}", to_string(given), most);
  }
  return {given[0], given[given.size() - 1]};
}

void check_scale(double scale, DType dtype) {
  const bool is_wide = dtype == DType::f64;
  const double least = is_wide ? std::numeric_limits<double>::min() : std::numeric_limits<float>::min();
  const double most = is_wide ? std::numeric_limits<double>::max() : std::numeric_limits<float>::max();
  if (scale >= least && scale <= most) return;
  reject_field("spatial_scale", "is {}, but must be positive and finite in {}", scale,
               to_string(accumulator_of(dtype)));
}

template <class Descriptor>
Descriptor checked(Descriptor descriptor) {
  check_float_dtype(descriptor.dtype);
  check_enum("layout", descriptor.layout, Layout::channels_first);
  check_count("batch", descriptor.batch, max_int32);
  check_count("channels", descriptor.channels, max_extent);
  check_count("num_rois", descriptor.num_rois, max_int32);
  descriptor.input = height_and_width("input", descriptor.input, max_extent);
  descriptor.pooled = height_and_width("pooled", descriptor.pooled, max_pooled);
  check_scale(descriptor.spatial_scale, descriptor.dtype);
  for (const std::string& field : descriptor.dynamic) {
    if (lower_case(field) != "input") {
      reject_field(
          "dynamic",
          "names {}, but only \"input\" can be made dynamic; the batch and the number of boxes always are",
          json::excerpt(field));
    }
  }
  if (!descriptor.dynamic.empty()) descriptor.dynamic = {"input"};
  if constexpr (is_pool<Descriptor>) {
    if (is_backward<Descriptor>) descriptor.argmax = true;
    if (descriptor.argmax && descriptor.input[0] * descriptor.input[1] > max_int32) {
      reject_field("input", "is {}, which has more pixels than an i32 argmax can name.{}",
                   to_string(descriptor.input), is_backward<Descriptor> ? "" : " Set \"argmax\" to false.");
    }
  } else if (descriptor.sampling_ratio > max_sampling_ratio) {
    reject_field("sampling_ratio", "is {}, but must be at most {}", descriptor.sampling_ratio,
                 max_sampling_ratio);
  }
  return descriptor;
}

std::vector<Axis> image_axes(Layout layout, SizeIndex outer, i64 channels, Axis height, Axis width) {
  if (layout == Layout::channels_last) return {sized(outer), height, width, fixed(channels)};
  return {sized(outer), fixed(channels), height, width};
}

Axes named(const Dims& dims, Layout layout) {
  return layout == Layout::channels_last ? Axes{dims[0], dims[3], dims[1], dims[2]}
                                         : Axes{dims[0], dims[1], dims[2], dims[3]};
}

/// Whether `size` is a factor of the axis's stride.
bool stride_follows(const Slot& slot, std::size_t axis, SizeIndex size) {
  return slot.stride_varies(axis) &&
         (slot.size_of_axis[axis + 1] == size || stride_follows(slot, axis + 1, size));
}

View view_of(const Slot& slot, Layout layout) {
  const Argument& argument = slot.argument;
  Dims units;
  Dims follows_height;
  Dims follows_width;
  for (std::size_t axis = 0; axis < argument.shape.size(); ++axis) {
    units.push_back(slot.stride_multiple(axis));
    follows_height.push_back(stride_follows(slot, axis, height_size) ? 1 : 0);
    follows_width.push_back(stride_follows(slot, axis, width_size) ? 1 : 0);
  }
  return {.extents = named(argument.shape, layout),
          .strides = named(argument.strides, layout),
          .element_bytes = static_cast<i64>(size_of(argument.dtype)),
          .align = argument.align,
          .is_dynamic = slot.size_of_axis[2] >= 0,  // The height or the width, in either layout.
          .stride_units = named(units, layout),
          .follows_height = named(follows_height, layout),
          .follows_width = named(follows_width, layout)};
}

template <class Descriptor>
class RoiOp final : public Op {
  static constexpr bool backward = is_backward<Descriptor>;
  // The slots of the forward op's tensors, or of their gradients.
  static constexpr std::size_t features_slot =
      backward ? grad_input_slot(is_pool<Descriptor>) : std::size_t{input_slot};
  static constexpr std::size_t bins_slot = backward ? grad_output_slot : std::size_t{output_slot};
  static constexpr std::size_t winners_slot = backward ? given_argmax_slot : std::size_t{argmax_slot};

 public:
  explicit RoiOp(const Descriptor& given) : Op(given.strategy, given.tile), descriptor_(checked(given)) {
    const Descriptor& d = descriptor_;
    shape_ = {.is_pool = is_pool<Descriptor>, .dtype = d.dtype, .spatial_scale = d.spatial_scale};
    if constexpr (is_pool<Descriptor>) {
      shape_.has_argmax = d.argmax;
    } else {
      shape_.sampling_ratio = std::max<i64>(d.sampling_ratio, 0);
      shape_.aligned = d.aligned;
    }
    add_arguments();
    shape_.input = view_of(signature_.slot(features_slot), d.layout);
    shape_.roi_strides = signature_.slot(rois_slot).argument.strides;
    shape_.output = view_of(signature_.slot(bins_slot), d.layout);
    if (shape_.has_argmax) shape_.argmax = view_of(signature_.slot(winners_slot), d.layout);
  }

  std::string_view name() const override {
    if (backward) return shape_.is_pool ? "roi_pool_backward" : "roi_align_backward";
    return shape_.is_pool ? "roi_pool" : "roi_align";
  }

  Sku sku() const override {
    Sku sku{
        .category = "roi", .op = std::string(name()), .dtype = shape_.dtype, .layout = descriptor_.layout};
    if (shape_.has_argmax) sku.index_dtype = DType::i32;
    return sku;
  }

  void write(Fields& fields) const override {
    Descriptor copy = descriptor_;
    list_fields(fields, copy);
  }

  std::vector<std::unique_ptr<Strategy>> strategies(const Target& target) const override {
    std::vector<std::unique_ptr<Strategy>> all;
    if (!backward) {
      all.push_back(make_gather(shape_, target));
      all.push_back(make_direct(shape_, target));
    } else if (shape_.is_pool) {
      for (const bool ordered : {false, true}) all.push_back(make_planes(shape_, target, ordered));
    } else {
      all.push_back(make_tiles(shape_, target));
    }
    return all;
  }

  /// The operations depend on the boxes, and memory is the limit, so none are counted.
  Work work() const override {
    const auto box_bytes = static_cast<double>(box_fields * size_of(accumulator_of(shape_.dtype)));
    return {0, shape_.input_bytes() + shape_.output_bytes() +
                   static_cast<double>(descriptor_.num_rois) * box_bytes};
  }

  Sample sample(std::size_t slot, const Sizes& sizes, std::uint64_t seed) const override {
    return slot == rois_slot ? Sample{.values = random_boxes(shape_, sizes, seed)} : Sample{};
  }

  std::optional<Launch> sampler(std::size_t slot) const override {
    if (!backward || !shape_.is_pool || slot != winners_slot) return std::nullopt;
    const auto bind = [this](const Call& call, Binding& binding) {
      binding.pass(reference_problem(call));
      binding.pass(call.data[winners_slot]);
      binding.set_grid(blocks_over_bins(call));
    };
    return Launch{{jit::Template::builtin("roi/sample_argmax.cu"), "sample_argmax", {}},
                  {.block = {loop_threads}},
                  bind};
  }

  Launch reference(const PrecisionGuarantee& /*precision*/) const override {
    const auto bind = [this](const Call& call, Binding& binding) {
      binding.pass(reference_problem(call));
      if (backward) {
        binding.pass(call.data[features_slot]);
        return binding.set_grid(std::min(call.sizes[batch_size] * descriptor_.channels, most_blocks));
      }
      binding.pass(call.data[output_slot]);
      if (shape_.is_pool) binding.pass(call.data[argmax_slot]);
      binding.set_grid(blocks_over_bins(call));
    };
    return {{jit::Template::builtin(backward ? "roi/backward_reference.cu" : "roi/reference.cu"),
             shape_.is_pool ? "pool_reference" : "align_reference",
             {}},
            {.block = {loop_threads}},
            bind};
  }

 private:
  static constexpr i64 most_blocks = 1 << 16;

  /// Of a kernel that loops over the elements of the forward output.
  i64 blocks_over_bins(const Call& call) const {
    const i64 outputs = call.sizes[num_rois_size] * descriptor_.channels * shape_.bins();
    return std::min(ceil_div(outputs, loop_threads), most_blocks);
  }

  RoiReferenceProblem reference_problem(const Call& call) const {
    const Axes extents = named(signature_.shape(features_slot, call.sizes), descriptor_.layout);
    const Axes strides =
        named(signature_.strides(backward ? bins_slot : features_slot, call.sizes), descriptor_.layout);
    const Axes& argmax = shape_.argmax.strides;
    return {.input = call.data[backward ? bins_slot : features_slot],
            .rois = call.data[rois_slot],
            .argmax = backward && shape_.is_pool ? call.data[winners_slot] : nullptr,
            .input_strides = {strides.n, strides.c, strides.h, strides.w},
            .argmax_strides = {argmax.n, argmax.c, argmax.h, argmax.w},
            .roi_strides = {shape_.roi_strides[0], shape_.roi_strides[1]},
            .batch = call.sizes[batch_size],
            .channels = descriptor_.channels,
            .num_rois = call.sizes[num_rois_size],
            .extents = {extents.h, extents.w},
            .pooled = {descriptor_.pooled[0], descriptor_.pooled[1]},
            .sampling_ratio = shape_.sampling_ratio,
            .scale = shape_.spatial_scale,
            .dtype = static_cast<int>(shape_.dtype),
            .channels_last = descriptor_.layout == Layout::channels_last,
            .aligned = shape_.aligned};
  }

  void add_arguments() {
    const Descriptor& d = descriptor_;
    const bool is_dynamic = !d.dynamic.empty();
    const std::vector<Axis> features =
        image_axes(d.layout, batch_size, d.channels, is_dynamic ? sized(height_size) : fixed(d.input[0]),
                   is_dynamic ? sized(width_size) : fixed(d.input[1]));
    const std::vector<Axis> bins =
        image_axes(d.layout, num_rois_size, d.channels, fixed(d.pooled[0]), fixed(d.pooled[1]));
    signature_.add_size({"batch", d.batch, features_slot});
    signature_.add_size({"num_rois", d.num_rois, rois_slot});
    if (is_dynamic) {
      const std::size_t height_axis = d.layout == Layout::channels_last ? 1 : 2;
      signature_.add_size({"input", d.input[0], features_slot, height_axis});
      signature_.add_size({"input", d.input[1], features_slot, height_axis + 1});
    }
    signature_.add(backward ? "grad_output" : "input", Signature::input, d.dtype, backward ? bins : features);
    signature_.add("rois", Signature::input, accumulator_of(d.dtype),
                   {sized(num_rois_size), fixed(box_fields)});
    if (!backward) signature_.add("output", Signature::output, d.dtype, bins);
    if (shape_.has_argmax) {
      signature_.add("argmax", backward ? Signature::input : Signature::output, DType::i32, bins);
    } else if (shape_.is_pool) {
      signature_.add_unused("argmax");
    }
    if (backward) signature_.add("grad_input", Signature::output, d.dtype, features);
    signature_.finish(d.tensors);
  }

  Descriptor descriptor_;
  Shape shape_;
};

template <class Descriptor>
Problem problem_of(const Descriptor& descriptor) {
  return Access::problem(std::make_shared<RoiOp<Descriptor>>(descriptor));
}

}  // namespace
}  // namespace roi

Problem read_roi_pool(Fields& fields, const std::function<void()>& done) {
  return read_descriptor<RoiPoolDescriptor, roi::list_fields>(fields, done);
}

Problem read_roi_align(Fields& fields, const std::function<void()>& done) {
  return read_descriptor<RoiAlignDescriptor, roi::list_fields>(fields, done);
}

Problem read_roi_pool_backward(Fields& fields, const std::function<void()>& done) {
  return read_descriptor<RoiPoolBackwardDescriptor, roi::list_fields>(fields, done);
}

Problem read_roi_align_backward(Fields& fields, const std::function<void()>& done) {
  return read_descriptor<RoiAlignBackwardDescriptor, roi::list_fields>(fields, done);
}

}  // namespace kstamp::detail

kstamp::RoiPoolDescriptor::operator Problem() const { return detail::roi::problem_of(*this); }
kstamp::RoiAlignDescriptor::operator Problem() const { return detail::roi::problem_of(*this); }
kstamp::RoiPoolBackwardDescriptor::operator Problem() const { return detail::roi::problem_of(*this); }
kstamp::RoiAlignBackwardDescriptor::operator Problem() const { return detail::roi::problem_of(*this); }
